"""Offsets, inverted channels and floats on the scale of integers."""

import numpy as np
import pytest
import soundfile
import torch

from unhiss.audio.mel import LogMel
from unhiss.audio.mono import mono
from unhiss.audio.repairs import Repair, repair_for
from unhiss.audio.stft import Stft
from unhiss.data.corpus import Corpus
from unhiss.data.decode import read_mono
from unhiss.data.survey import survey

TIME = np.arange(8000) / 8000
HIT = np.pad((9000 * np.sin(1500 * TIME) * np.exp(-TIME / 0.04)).round() / 32768, (3000, 20_000))


@pytest.fixture
def opened(tmp_path, write_audio):
    def open_(audio, subtype="FLOAT", rate=8000):
        """The file's description, its mono samples and where they sound."""
        name = f"{len(list(tmp_path.iterdir()))}.wav"
        write_audio(tmp_path / name, audio, subtype=subtype)
        (clip,) = survey(tmp_path, [name])
        if clip.problem:
            return clip.problem
        corpus = Corpus(tmp_path, [clip], rate, 1)
        samples = corpus.read(0, 0, corpus.lengths[0])[0] / corpus.full_scale
        return clip.seconds, samples.tolist(), corpus.active_spans.tolist()

    return open_


@pytest.mark.parametrize("rate", [8000, 11_025])
def test_an_offset_changes_neither_the_samples_nor_where_they_sound(opened, rate):
    expected, offset = opened(HIT, rate=rate), 328 / 32768
    assert opened(HIT + offset, "PCM_16", rate) == expected
    assert opened(np.c_[HIT + offset, HIT - 3 * offset], rate=rate) == expected
    assert opened(np.pad(HIT[2000:] + offset, (2000, 0)), rate=rate) == expected  # Edited later.


def test_a_blank_take_with_an_offset_is_silent(opened):
    dither = np.resize([0, 1, -1], 8000) / 32768
    for blank in dither + 0.01, dither[:300] - 0.2, np.pad(dither + 0.01, 4000):
        assert opened(blank) == "it is silent"


def test_clean_sounds_need_no_repair(melody):
    random = np.random.default_rng(0)
    for _ in range(300):  # Bass notes and kicks have a mean, and frames that are off centre.
        time = TIME[: random.integers(400, 8000)]
        kick = np.sin(2 * np.pi * random.uniform(30, 120) * time) * np.exp(
            -random.uniform(0, 30) * time
        )
        assert repair_for([np.pad(kick, random.choice([0, 4000]))[None]], 8000) == Repair()
    assert repair_for([melody(0, 3).T], 8000) == Repair()


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_floats_on_the_scale_of_integers_are_scaled_down(opened, tmp_path, bits):
    assert opened(HIT * 2.0 ** (bits - 1)) == opened(HIT)
    with pytest.warns(match=f"0.wav holds floats on the scale of {bits}-bit"):
        np.testing.assert_allclose(read_mono(tmp_path / "0.wav", 8000), HIT)


def test_an_inverted_channel_does_not_cancel_in_mono(opened, tmp_path):
    assert opened(np.c_[HIT, -HIT]) == opened(HIT)
    np.testing.assert_allclose(read_mono(tmp_path / "0.wav", 8000), HIT)
    hiss = np.random.default_rng(0).normal(0, 1e-3, (len(HIT), 4))
    np.testing.assert_allclose(opened(HIT[:, None] * [1, -1, 1, -1] + hiss)[1], HIT, atol=3e-3)


def test_only_the_sounds_of_a_batch_that_cancel_are_turned(melody):
    wide = torch.tensor(melody(0, 1).T, dtype=torch.float32)
    batch = torch.stack([wide, torch.stack([wide[0], -wide[0]])])
    expected = torch.stack([wide.mean(0), wide[0]])
    assert torch.equal(mono(batch), expected)
    log_mel = LogMel(Stft(256, 64, 256), 8000, 24, 0, 4000, "tacotron2")
    assert torch.equal(log_mel(batch), log_mel(expected[:, None]))


@pytest.mark.parametrize(
    "shape", [np.sin, lambda x: np.sign(np.sin(x)), lambda x: x / np.pi % 2 - 1]
)
def test_sustained_bass_is_no_offset(shape):
    for hertz in 27.5 * 2 ** (np.arange(-5, 42) / 12):
        for seconds in 1, 3:
            note = 0.5 * shape(2 * np.pi * hertz * (np.arange(8000 * seconds) + 0.5) / 8000)
            assert repair_for([note[None]], 8000) == Repair(), hertz


def test_an_offset_that_an_editor_faded_or_padded_adds_no_length(tmp_path):
    def seconds(audio):
        soundfile.write(tmp_path / "a.wav", audio, 8000, "FLOAT")
        (clip,) = survey(tmp_path, ["a.wav"])
        return clip.seconds

    hit = np.pad(0.5 * np.sin(TIME[:1600] * 2000) * np.exp(-30 * TIME[:1600]), (0, 8000))
    dither = np.random.default_rng(0).integers(-1, 2, 8000) / 32768
    fade = np.linspace(8, 0, len(hit)).clip(max=1)
    for edited in (hit + 0.01) * fade, np.r_[dither, hit + 0.01], np.r_[hit - 0.01, dither]:
        assert seconds(edited) == pytest.approx(seconds(hit), abs=0.005)


@pytest.mark.parametrize("suffix", ["wav", "mp3", "ogg"])
@pytest.mark.parametrize("rate", [8000, 44_100])
def test_a_blank_take_with_an_offset_is_silent_after_fades_or_a_codec(tmp_path, suffix, rate):
    fades = np.minimum(np.arange(rate), np.arange(rate)[::-1]).clip(max=rate // 100) * 100 / rate
    soundfile.write(tmp_path / f"a.{suffix}", 0.01 * fades ** (suffix == "wav"), rate)
    assert survey(tmp_path, [f"a.{suffix}"])[0].problem == "it is silent"


def test_inversion_is_found_in_any_channels_and_beside_other_sound():
    centre, side = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))
    zero, wide = torch.zeros(8000), [centre + side / 3, side / 3 - centre]
    for channels in [zero, zero, centre, -centre], [centre, -centre, side / 2, side / 2], wide:
        kept = mono(torch.stack(channels)) @ centre / (centre @ centre)
        assert float(kept.abs()) == pytest.approx(2 / len(channels), abs=0.03)
