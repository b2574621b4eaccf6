"""Instruments, as the sfizz player plays them."""

import errno
import re

import numpy as np
import pysfizz
import pytest
import soundfile
import torch

from unhiss.audio.sustain import find_sustain_loop, with_loop
from unhiss.errors import InputError
from unhiss.inference.pipeline import Take
from unhiss.inference.sfz import check_sfz_path, write_sfz

RATE = 8000
TIME = np.arange(2 * RATE) / RATE
BOWED = np.minimum(1, TIME / 0.1) * np.exp(-12 * np.maximum(0, TIME - 1.7))
PLUCKED = np.exp(-1.2 * TIME)


def hertz(note):
    return 440 * 2 ** ((note - 69) / 12)


def tone(note, envelope, vibrato=0.003, speed=5.3):
    turns = hertz(note) * (TIME + vibrato * np.sin(2 * np.pi * speed * TIME) / (2 * np.pi * speed))
    audio = envelope * sum(0.4 * np.sin(2 * np.pi * k * turns) / k**2 for k in (1, 2, 3))
    return audio.astype(np.float32)[None]


def take(note, envelope=PLUCKED, label=None):
    return Take(0, label, iter([torch.from_numpy(tone(note, envelope))]), note=note)


def player(path):
    synth = pysfizz.Synth(sample_rate=RATE)
    assert synth.load_sfz_file(path)
    return synth


def cents_off(audio, note):
    spectrum = np.abs(np.fft.rfft(audio * np.hanning(len(audio)), 1 << 17))
    return abs(1200 * np.log2(spectrum.argmax() * RATE / (1 << 17) / hertz(note)))


def contents(folder):
    return {
        x.relative_to(folder).as_posix(): x.is_dir() or x.read_bytes() for x in folder.rglob("*")
    }


@pytest.mark.parametrize("name", ["cello", "é a=b $x #include <region> ", "大提琴"])
def test_each_key_plays_one_sample_in_tune(tmp_path, name):
    comment = "one\n<region> sample=*sine /* \udce9\r<region> sample=*saw"
    path = write_sfz(tmp_path / name / f"{name}.sfz", map(take, (61, 54, 57)), RATE, comment)
    synth = player(path)
    assert synth.playable_keys == list(range(51, 65))
    for key in synth.playable_keys:
        (region,) = synth.get_note_info(key)
        assert abs(region["pitch_shift_semitones"]) <= (2 if 54 <= key <= 61 else 3)
        assert cents_off(synth.render_note(key, 100, 0.5, 1.5)[0, : RATE // 2], key) < 3


def test_a_held_note_outlasts_its_sample_with_no_click_and_is_released(tmp_path):
    path = write_sfz(tmp_path / "a.sfz", [take(57, BOWED)], RATE, "")
    start, end = re.search(r"loop_start=(\d+) loop_end=(\d+)", path.read_text()).groups()
    with soundfile.SoundFile(tmp_path / "a_samples" / "A3.wav") as file:
        assert re.search(rf"Note +: 57.*Start : +{start} +End : +{end} ", file.extra_info, re.S)
    for key in 57, 59:
        audio = player(path).render_note(key, 127, 6, 7)[0]
        early, held = audio[RATE // 8 : RATE // 2], audio[RATE // 2 : 6 * RATE]
        levels = held.reshape(-1, RATE // 10).std(1) / early.std()
        assert abs(levels - 1).max() < 0.03 and cents_off(held, key) < 3
        assert abs(np.diff(held, 3)).max() < 1.1 * abs(np.diff(early, 3)).max()
        assert audio[6 * RATE :][:80].std() > 0.5 * early.std() and not audio[-RATE // 4 :].any()


@pytest.mark.parametrize("seed", range(8))
def test_a_loop_has_whole_cycles_of_the_note_and_of_its_vibrato(seed):
    random = np.random.default_rng(seed)
    note, speed = random.uniform(45, 75), random.uniform(4.5, 7)
    loop = find_sustain_loop(tone(note, BOWED, 0.02, speed), RATE)
    assert 0.1 * RATE < loop.start < loop.stop < 1.75 * RATE
    seconds = (loop.stop - loop.start) / RATE
    assert seconds > 0.5
    for cycles in seconds * hertz(note), seconds * speed:
        assert abs(cycles - round(cycles)) < 0.1


def test_a_note_that_fades_a_little_is_held_level():
    audio = tone(69, np.exp(-0.3 * TIME), vibrato=0)
    loop = find_sustain_loop(audio, RATE)
    held = np.tile(with_loop(audio, RATE, loop)[0, loop], 4)[: 2 * RATE]
    levels = held.reshape(-1, 200).std(1)
    assert levels.max() < 1.05 * levels.min()


def test_a_crossfade_of_noise_keeps_its_level():
    noise = np.random.default_rng(0).standard_normal((1, 96_000))
    looped = with_loop(noise, 48_000, slice(24_000, 72_000))
    assert looped[0, 67_400:69_400].std() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(looped[0, 71_990:72_010], noise[0, 23_990:24_010], atol=1e-3)


@pytest.mark.parametrize(("most", "odd", "loops"), [(BOWED, PLUCKED, 3), (PLUCKED, BOWED, 0)])
def test_all_of_an_instrument_is_looped_or_none(tmp_path, most, odd, loops):
    path = write_sfz(tmp_path / "a.sfz", [take(50, most), take(53, odd), take(56, most)], RATE, "")
    assert path.read_text().count("loop_start") == loops
    assert all(abs(soundfile.read(x)[0][-5:]).max() < 1e-3 for x in tmp_path.rglob("*.wav"))


def test_takes_of_one_note_play_in_turn(tmp_path):
    synth = player(write_sfz(tmp_path / "a.sfz", [take(60), take(60, PLUCKED / 2)], RATE, ""))
    peaks = np.array([synth.render_note(60, 100, 0.1, 1).max() for _ in range(4)])
    np.testing.assert_allclose(peaks / peaks[0], [1, 0.5, 1, 0.5], atol=0.02)


def test_nothing_is_replaced_or_doubled(tmp_path):
    def export(envelope):
        return write_sfz(tmp_path / "a.b.sfz", [take(60, envelope)], RATE, "").name

    assert export(PLUCKED) == "a.b.sfz"
    first = contents(tmp_path)
    assert export(PLUCKED) == "a.b.sfz" and contents(tmp_path) == first
    assert export(BOWED) == export(BOWED) == "a.b (2).sfz"
    assert first.items() < contents(tmp_path).items() and len(contents(tmp_path)) == 6
    assert player(tmp_path / "a.b (2).sfz").render_note(60, 100, 3, 3)[0, -99:].any()


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    for takes, message in [
        ([take(60), take(61, PLUCKED * np.nan)], "C#4 came out"),
        ([take(60, label="cello"), take(60, label="flute")], "generate.label"),
        ([take(60)._replace(note=None)], "experiment=instrument"),
        ([], "at least one"),
    ]:
        with pytest.raises(InputError, match=message):
            write_sfz(tmp_path / "a.sfz", takes, RATE, "")

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("unhiss.inference.sfz.keep", full_disk)
    with pytest.raises(OSError, match=r"a\.sfz"):
        write_sfz(tmp_path / "a.sfz", [take(60)], RATE, "")
    assert not contents(tmp_path)


def test_a_bad_place_is_refused_beforehand(tmp_path):
    (tmp_path / "folder.sfz").mkdir()
    (tmp_path / "file").touch()
    for name in "folder.sfz", "file/a.sfz", "a.wav", "x" * 300 + ".sfz":
        with pytest.raises(InputError, match=r"generate\.export"):
            check_sfz_path(tmp_path / name)
