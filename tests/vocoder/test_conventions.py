"""Each style against the steps that its own project takes, done here with other libraries."""

import librosa
import numpy as np
import pytest
import soundfile
import torch
from torchaudio.transforms import MelSpectrogram

from unhiss import InputError
from unhiss.audio.format import build_mel
from unhiss.conditioning.mel_range import diagnose_range, measure_range
from unhiss.configs.command_line import parse_jobs
from unhiss.data.mel_files import as_mels

AUDIO = np.random.default_rng(0).standard_normal(6000).astype(np.float32) * np.hanning(6000) / 9


def dataset_of(*overrides):
    (job,) = parse_jobs("", ["experiment=vocoder", *overrides])
    window = job.config.dataset.win_length or job.config.dataset.filter_length
    return job.config.replace({"dataset.win_length": window}).settings()


def bands(audio, rate, n_mels, fmin, fmax, size=1024, hop=256, window=None, center=True, htk=False):
    # In NumPy, as librosa's own STFT takes half a minute to compile in a new environment.
    taper = np.hanning((window or size) + 1)[:-1]
    spare = size - len(taper)
    padded = np.pad(audio, size // 2 * center, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
    spectrum = np.fft.rfft(frames * np.pad(taper, (spare // 2, spare - spare // 2))).T
    weights = librosa.filters.mel(sr=rate, n_fft=size, n_mels=n_mels, fmin=fmin, fmax=fmax, htk=htk)
    if htk:  # Unit height in place of unit area. librosa's `norm=None` would compile too.
        edges = librosa.mel_frequencies(n_mels + 2, fmin=fmin, fmax=fmax or rate / 2, htk=True)
        weights = weights * (edges[2:] - edges[:-2])[:, None] / 2
    return weights @ np.abs(spectrum)


def hifigan(audio, rate=22050, n_mels=80, fmax=8000, size=1024, hop=256):
    padded = np.pad(audio, (size - hop) // 2, "reflect")
    return np.log(bands(padded, rate, n_mels, 0, fmax, size, hop, center=False).clip(1e-5))


def lmnt(audio):
    transform = MelSpectrogram(22050, 1024, 1024, 256, 20.0, n_mels=80, power=1, normalized=True)
    decibels = 20 * transform(torch.tensor(audio).float()).clamp(min=1e-5).log10() - 20
    return ((decibels + 100) / 100).clamp(0, 1).numpy()


REFERENCES = {
    "": lambda x: np.log(bands(x, 22050, 80, 0, 8000).clip(1e-5)),
    "mel=hifigan": hifigan,
    "mel=hifigan dataset.hop_length=275": lambda x: hifigan(x, hop=275),
    "mel=bigvgan": lambda x: hifigan(x, 24000, 100, None),
    "mel=vocos": lambda x: np.log(bands(x, 24000, 100, 0, None, htk=True).clip(1e-7)),
    "mel=diffwave": lmnt,
    "dataset.sampling_rate=8000 dataset.filter_length=551 dataset.win_length=400": lambda x: np.log(
        bands(x, 8000, 80, 0, 4000, 551, window=400).clip(1e-5)
    ),
}


@pytest.mark.parametrize("overrides", REFERENCES)
def test_each_convention_matches_an_independent_one(overrides):
    log_mel, expected = build_mel(dataset_of(*overrides.split())), REFERENCES[overrides](AUDIO)
    ours = log_mel(torch.tensor(AUDIO[log_mel.offset :]).float()[None, None])[0]
    # With an offset, the outer frames reflect the audio about another sample.
    inner = slice(2, expected.shape[1] - 2) if log_mel.offset else slice(None)
    np.testing.assert_allclose(ours[:, inner], expected[:, inner], atol=3e-3)
    silence = REFERENCES[overrides](0 * AUDIO)
    np.testing.assert_allclose(log_mel(torch.zeros(1, 1, 6000)).unique(), silence[0, :1], atol=1e-5)


def test_the_default_mel_is_that_of_the_ljspeech_recipe():
    (job,) = parse_jobs("", ["experiment=ljspeech"])
    audio = torch.tensor(AUDIO).float()[None, None]
    assert torch.equal(build_mel(dataset_of())(audio), build_mel(job.config.settings())(audio))


def test_styles_with_the_same_filters_convert_exactly():
    dataset, audio = dataset_of("mel=diffwave"), torch.tensor(AUDIO[1000:5000]).float()[None, None]
    ours, theirs = build_mel(dataset), build_mel(dataset, "vocos")
    torch.testing.assert_close(ours.convert(theirs(audio), theirs), ours(audio))
    torch.testing.assert_close(theirs.convert(ours(audio), ours), theirs(audio))


@pytest.mark.parametrize("overrides", ["", "mel=vocos dataset.n_mels=400", "mel=diffwave"])
def test_a_flat_spectrum_is_its_own_envelope(overrides):
    log_mel = build_mel(dataset_of(*overrides.split()))
    flat = torch.full((513, 2), 0.3)
    torch.testing.assert_close(log_mel.envelope(log_mel.compress(log_mel.filters @ flat)), flat)


def test_any_axis_order_and_spare_axes_give_the_same_mel():
    mel = torch.arange(15.0).reshape(3, 5)
    saved = [mel, mel.T, mel[None], mel.T[None], mel[None, None], mel[..., None], mel.half()]
    for array in [*saved, mel.T.numpy().astype(">f8"), mel.clone().requires_grad_()]:
        assert torch.equal(as_mels(array, 3, "x"), mel[None])
    assert torch.equal(as_mels(torch.stack([mel.T] * 3), 3, "x"), torch.stack([mel] * 3))
    assert torch.equal(as_mels(mel[:, :3], 3, "x", "frames_first")[0], mel[:, :3].T)
    assert as_mels(mel[None, :, :1], 3, "x").shape == (1, 3, 1)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 3)), "either axis"),
        (np.zeros((1, 3, 3)), "either axis"),
        (np.zeros((4, 5)), "takes 3 mel bins"),
        (np.zeros((3, 0)), "takes 3 mel bins"),
        (np.zeros(3), "takes 3 mel bins"),
        (np.zeros((2, 2, 3, 5)), "takes 3 mel bins"),
        (np.full((3, 5), -np.inf), "floor"),
        (np.zeros((3, 5), complex), "real numbers"),
        ({"mel": torch.zeros(3, 5)}, "one array"),
    ],
)
def test_other_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        as_mels(array, 3, "x")


@pytest.mark.parametrize("recorded", [True, False])
def test_a_wrong_scaling_of_real_speech_is_named(shared_data, recorded):
    dataset = dataset_of()
    files = sorted((shared_data / "ljspeech").glob("LJ0[0-4]*.wav"))[::8]
    clips = [torch.tensor(soundfile.read(file, dtype="float32")[0])[None, None] for file in files]
    mels = [build_mel(dataset)(clip) for clip in clips]
    trained = measure_range(torch.cat(mels, dim=-1)) if recorded else []
    for clip, mel in zip(clips, mels, strict=True):
        for fine in mel, mel - 1.5, mel + 1, torch.nn.functional.pad(mel, (0, 900), value=-11.5):
            assert diagnose_range(measure_range(fine), trained, dataset) is None
        faults = {
            "base-10": mel / np.log(10),
            "decibels": mel * 20 / np.log(10),
            "power spectrogram": 2 * mel,
            "unit variance": (mel + 5.2) / 2.1,
            "32768": mel + np.log(32768),
            "missing log": mel.exp(),
            "dataset.mel_style=vocos": build_mel(dataset, "vocos")(clip),
            "dataset.mel_style=diffwave": build_mel(dataset, "diffwave")(clip),
        }
        for cause, wrong in faults.items():
            assert cause in (diagnose_range(measure_range(wrong), trained, dataset) or "")
