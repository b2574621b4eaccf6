"""The tempo, the downbeat and the length of loops, by their names, their tags and their sound."""

import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from unhiss.audio.tempo import find_loop, find_loops, looks_like_loops, share_on_grid

RATE = 16_000
TIME = np.arange(RATE // 4) / RATE
NOISE = np.random.default_rng(0).normal(size=4 * RATE)
KICK = np.sin(2 * np.pi * (50 * TIME + 3 * (1 - np.exp(-40 * TIME)))) * np.exp(-25 * TIME)
SNARE = 0.3 * NOISE[: len(TIME)] * np.exp(-30 * TIME)
HAT = 0.06 * np.diff(NOISE[: len(TIME) + 1]) * np.exp(-90 * TIME)
BAR = [(0, KICK), (4, SNARE), (7, KICK), (10, KICK), (12, SNARE)]
BAR += [(step, HAT) for step in range(0, 16, 2)]


def play(bpm, bars=2, lead=0.0, tail=0.0, swing=0.0, rests=0, pattern=BAR):
    audio = np.zeros(round((lead + bars * 240 / bpm + 3) * RATE))
    for bar in range(bars):
        for step, hit in pattern:
            if 16 * bar + step >= rests:
                start = round((lead + (16 * bar + step + swing * (step % 2)) * 15 / bpm) * RATE)
                audio[start : start + len(hit)] += hit
    return audio[: round((lead + bars * 240 / bpm + tail) * RATE)]


def soft(hertz):
    return np.sin(2 * np.pi * hertz * TIME) * np.interp(TIME, [0, 0.04, 0.15, 0.25], [0, 1, 1, 0])


def pad(seconds):
    return np.sin(2 * np.pi * 220 * np.arange(round(seconds * RATE)) / RATE)


def with_acid(path, audio, bpm, beats, flags=0):
    soundfile.write(path, audio / 2, RATE)
    body = path.read_bytes()[8:] + b"acid"
    body += struct.pack("<IIHHfIHHf", 24, flags, 60, 0x8000, 0, beats, 4, 4, bpm)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "92.5bpm_01.wav",
        "Pad 01 92,5 BPM.wav",
        "01_bpm92.5.wav",
        "92.5 BPM/pads/01.wav",
        "80-100 BPM/pad_92.5_Am.wav",
        "120 BPM/01-92.5bpm.wav",
    ],
)
def test_a_name_gives_the_tempo_of_a_sound_with_no_attacks(name):
    audio = pad(8 * 60 / 92.5)
    assert find_loop(None, audio, RATE) is None
    loop = find_loop(Path(name), audio, RATE)
    assert (loop.bpm, loop.beats) == (92.5, 8) and loop.start < RATE / 1000


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"tail": -0.004},
        {"lead": 0.025, "tail": 0.15},
        {"lead": 0.5},
        {"tail": 2.3},
        {"swing": 0.3, "lead": 0.025, "tail": 0.15},
        {"rests": 2},
        {"rests": 2, "lead": 0.025, "tail": 0.15},
        {"rests": 2, "lead": 0.31},
    ],
    ids=str,
)
def test_tempo_downbeat_and_beats_are_found_however_a_loop_is_cut(how, named):
    for bpm, bars in [(88, 1)] if named else [(124, 2), (141, 4)]:
        loop = find_loop(Path(f"{bpm}bpm.wav") if named else None, play(bpm, bars, **how), RATE)
        assert (loop.bpm, loop.beats) == (bpm, 4 * bars)
        assert loop.start / RATE == pytest.approx(how.get("lead", 0), abs=0.001)


def test_soft_attacks_are_found_within_a_few_ms():
    melody = [(0, soft(220)), (4, soft(330)), (6, soft(262)), (10, soft(392)), (12, soft(294))]
    loop = find_loop(None, play(104, lead=0.2, tail=0.3, pattern=melody), RATE)
    assert (loop.bpm, loop.beats) == (104, 8)
    assert loop.start / RATE == pytest.approx(0.2, abs=0.004)


def test_a_trimmed_length_gives_a_tempo_that_is_not_whole():
    assert find_loop(None, play(117.6, 4), RATE).bpm == pytest.approx(117.6, abs=0.002)


def test_a_bare_number_counts_only_if_the_sound_agrees():
    assert find_loop(Path("break_174_a.wav"), play(174, 4), RATE).bpm == 174
    assert find_loop(Path("break_87_a.wav"), play(174, 4), RATE).bpm == 87
    for counter in (60, 90, 121, 160):
        assert find_loop(Path(f"loop_{counter:03}.wav"), play(120, 4), RATE).bpm == 120


def test_the_acid_chunk_is_read(tmp_path):
    audio, path = pad(8 * 60 / 97.5), tmp_path / "pad.wav"
    assert find_loop(with_acid(path, audio, 97.5, 8), audio, RATE).bpm == 97.5
    assert find_loop(with_acid(path, audio, 0, 8), audio, RATE).bpm == pytest.approx(97.5, abs=0.01)
    assert find_loop(with_acid(path, play(120), 120, 8, flags=1), play(120), RATE) is None
    path.write_bytes(path.read_bytes()[:-20])
    assert find_loop(path, play(120), RATE).bpm == 120


def test_a_tempo_that_the_user_states_comes_before_the_name():
    assert find_loop(Path("140bpm.wav"), play(140), RATE, bpm=70)[::2] == (70, 4)


@pytest.mark.parametrize(
    "audio",
    [NOISE[:53_000], np.pad(KICK, (0, 50_000)), play(120)[:RATE], np.zeros(RATE), np.zeros(0)],
    ids=["noise", "one hit", "half a bar", "silence", "empty"],
)
def test_what_has_no_pulse_or_no_bar_is_no_loop(audio):
    assert find_loop(None, audio, RATE) is None
    assert find_loop(Path("120bpm.wav"), audio, RATE) is None
    assert find_loop(None, audio, RATE, bpm=120) is None


def test_sources_and_contradictions_are_reported():
    names = ["100bpm.wav", "a.wav", "120bpm.wav", "noise.wav"]
    sounds = [play(100), play(110), play(90), NOISE]
    said = []
    loops = find_loops([Path(name) for name in names], sounds.__getitem__, RATE, said.append)
    assert [loop and loop.bpm for loop in loops] == [100, 110, 90, None]
    assert len(said) == 2 and "2 from the length and the sound, 1 from the name" in said[0]
    assert said[1].endswith(": 120bpm.wav (90 BPM, not 120).")


def test_names_alone_tell_loops_from_other_sounds():
    assert looks_like_loops(["120bpm_a.mp3", "124 BPM/b.wav", "top_loop_128.wav", "kick.wav"])
    assert not looks_like_loops(["take_120.wav", "rain_loop.wav", "loop_01.wav", "120bpm.wav"])
    assert not looks_like_loops([])


@pytest.mark.parametrize("hit", [KICK, SNARE, HAT], ids=["kick", "snare", "hat"])
@pytest.mark.parametrize(("late", "share"), [(0, 1), (10, 1), (-10, 1), (20, 0.5), (-20, 0.5)])
def test_the_grid_is_15_ms_wide_on_each_side(hit, late, share):
    audio = play(120, pattern=[(0, hit), (9 + late / 125, hit)])
    assert share_on_grid(audio, RATE, 120) == pytest.approx(share, abs=0.07)


def test_a_wrong_tempo_noise_and_silence_are_off_the_grid():
    assert share_on_grid(play(120, 4), RATE, 131) < 0.4
    assert share_on_grid(NOISE[: 2 * RATE], RATE, 120) < 0.4
    assert share_on_grid(np.zeros(RATE), RATE, 120) == 0


def test_real_loops_are_found_without_their_names(shared_data):
    for path in sorted((shared_data / "loops").glob("*/*.mp3"))[::14]:
        audio, rate = soundfile.read(path)
        loop = find_loop(None, audio.mean(1), rate)
        assert (loop.bpm, loop.beats) == (int(path.name.partition("bpm")[0]), 16)
        # MP3 delays them by 25 ms, and the first hit of one is 5 ms later still.
        assert 0.024 < loop.start / rate < 0.031
