"""`dataset.mel_path`: training on another model's mels."""

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft
from unhiss.diffusion.diffusion import Diffusion
from unhiss.storage.history import History

LOG_MEL = LogMel(Stft(256, 64, 256, "reflect"), 8000, 24, 0, 4000, "tacotron2")


def save_mels(project, change=lambda mel: mel, offset=0):
    folder = project.root / "predicted"
    folder.mkdir(exist_ok=True)
    for path in project.data.iterdir():
        audio = torch.tensor(soundfile.read(path, dtype="float32")[0])
        np.save(folder / f"{path.stem}.npy", change(LOG_MEL(audio[None, None, offset:])[0]).T)
    return folder


@pytest.mark.parametrize(("style", "offset"), [("tacotron2", 0), ("hifigan", 32)])
def test_each_crop_comes_with_its_own_frames(untrained, monkeypatch, capsys, style, offset):
    folder = save_mels(untrained, lambda mel: mel + 1, offset)
    (folder / "5.npy").rename(folder / "other.npy")
    seen, forward = [], Diffusion.forward
    monkeypatch.setattr(Diffusion, "forward", lambda *given: seen.append(given) or forward(*given))
    untrained.train(f"dataset.mel_path={folder}", f"dataset.mel_style={style}", "train.n_iters=5")
    for _, audio, condition, *_ in seen:
        expected = LOG_MEL(audio)[..., 2:-4] + 1
        torch.testing.assert_close(condition.sequence[..., 2:-4], expected, atol=1e-3, rtol=0)
    output = capsys.readouterr().out
    assert "no usable recording: other.npy" in output and "have no mel: 5.wav" in output
    assert "cannot follow: augment.speed" in output and "augment.decay" not in output


def test_fine_tuning_learns_to_undo_a_predictors_bias(vocoder, untrained, voice, refusal):
    tilt = torch.linspace(-0.7, 0.7, 24)[:, None]
    given = f"dataset.mel_path={save_mels(untrained, lambda mel: mel + tilt)}"
    untrained.train(given, f"train.init_from={vocoder.run()}", "train.n_iters=80")
    true = LOG_MEL(torch.tensor(voice(seed=9))[None, None])[0]
    before, after = (
        (LOG_MEL(unhiss.load(run).generate(mel=true + tilt))[0, :, :-1] - true).abs().mean()
        for run in (vocoder.run(), untrained.run())
    )
    assert after < 0.6 * before
    assert "dataset.mel_path" in refusal(untrained.train, "train.n_iters=81")


def test_previews_are_scored_on_the_given_mels(untrained):
    scores = []
    for shift in 0, 12:
        given = f"dataset.mel_path={save_mels(untrained, lambda mel, by=shift: mel.roll(by, 0))}"
        untrained.train(given, f"train.name=by{shift}", "train.n_iters=1", "generate.n_samples=1")
        scores.append(History(untrained.run(f"by{shift}")).series("val/stft_distance")[1])
    assert scores[1] > scores[0] + 1


def test_mels_that_do_not_fit_their_recordings_are_refused(untrained, refusal):
    given = f"dataset.mel_path={untrained.root}/predicted"
    assert "not a folder" in refusal(untrained.train, given)
    folder = save_mels(untrained, lambda mel: mel[:, ::2])
    assert "0.npy has 63 frames, and its recording has 125" in refusal(untrained.train, given)
    save_mels(untrained, lambda mel: mel / np.log(10))
    assert "does not match the recordings" in refusal(untrained.train, given)
    save_mels(untrained, lambda mel: mel[:20])
    assert "takes 24 mel bins" in refusal(untrained.train, given)
    torch.save(torch.zeros(24, 126), folder / "0.wav.pt")
    assert "0.wav has two mels" in refusal(untrained.train, given)
    assert "is named after" in refusal(untrained.train, f"dataset.mel_path={untrained.data}")


@pytest.mark.parametrize(("style", "offset"), [("tacotron2", 0), ("hifigan", 32)])
def test_a_clip_that_ends_while_sounding_has_a_mel_to_its_end(
    untrained, voice, write_audio, style, offset
):
    for take in range(6):
        write_audio(untrained.data / f"{take}.wav", voice(seed=take)[: 600 + 37 * take])
    folder = save_mels(untrained, lambda mel: mel[:, :-1] if offset else mel, offset)
    losses = []
    for name, given in ("own", "null"), ("given", folder):
        keys = f"train.name={name}", f"dataset.mel_path={given}", f"dataset.mel_style={style}"
        untrained.train(*keys, "augment.speed=0", "dataset.standardize=false", "train.n_iters=1")
        losses.append(History(untrained.run(name)).series("val/loss")[1])
    assert losses[1] < 1.3 * losses[0]


def test_a_recordings_offset_and_inverted_channel_change_no_vocoding(
    vocoder, voice, write_audio, tmp_path
):
    sound = np.pad(0.1 * voice(0.5), 2000)
    for name, audio in ("plain", sound), ("odd", np.c_[sound + 0.05, 0.05 - sound]):
        write_audio(tmp_path / "in" / f"{name}.wav", audio, subtype="FLOAT")
    vocoder.generate(f"generate.input={tmp_path}/in", f"generate.output_dir={tmp_path}/out")
    plain, odd = (soundfile.read(tmp_path / "out" / f"{x}.wav")[0] for x in ("plain", "odd"))
    assert odd.std() == pytest.approx(plain.std(), rel=0.01)
    assert np.abs(odd[:1500]).max() < 1e-3
