import json

import numpy as np
import pytest
import torch

from unhiss.audio.stft import Stft
from unhiss.diffusion.bands import Bands
from unhiss.evaluation.command import main as evaluate
from unhiss.evaluation.copies import OF_PASSAGES, likeness
from unhiss.evaluation.embedding import SpectralStatistics
from unhiss.evaluation.traits import Traits
from unhiss.evaluation.verdict import Verdict, trend
from unhiss.storage.history import History


def scrambled(audio):
    spectrum = np.fft.rfft(audio, axis=0)
    turns = np.exp(2j * np.pi * np.random.default_rng(0).random((len(spectrum), 1)))
    return np.fft.irfft(spectrum * turns, axis=0)


def blurred(audio):
    """The right levels at the right times, in bins too wide for notes."""
    stft = Stft(64, 16, 64)
    magnitudes = stft(torch.tensor(audio.T).float()).abs()
    angles = (
        2 * torch.pi * torch.rand(magnitudes.shape[1:], generator=torch.Generator().manual_seed(0))
    )
    return stft.inverse(magnitudes * torch.exp(1j * angles), len(audio)).T.numpy()


def test_noise_a_drone_and_tuneless_sound_are_called_noise_like(tmp_path, write_audio, melody):
    for seed in range(4):
        write_audio(tmp_path / "real" / f"{seed}.wav", melody(seed, 24))
    random, results = np.random.default_rng(0), {}
    makers = {
        "white": lambda seed: random.uniform(-0.5, 0.5, (24_000, 2)),
        "drone": lambda seed: scrambled(melody(seed, 3)),
        "tuneless": lambda seed: blurred(melody(seed, 3)),
        "mono": lambda seed: melody(seed, 3).mean(1),
        "new": lambda seed: melody(seed, 3),
        "copied": lambda seed: melody(seed % 4, 24)[999 * seed :][:24_000],
    }
    for name, make in makers.items():
        for seed in range(10, 26):
            write_audio(tmp_path / name / f"{seed}.wav", make(seed))
        folders = [f"evaluate.samples={tmp_path / name}", f"evaluate.reference={tmp_path}/real"]
        evaluate([*folders, f"generate.output_dir={tmp_path}/scores/{name}"])
        results[name] = json.loads((tmp_path / "scores" / name / "scores_1.json").read_text())
    called = {name: result["verdict"] for name, result in results.items()}
    assert [name for name in called if "noise-like" in called[name]] == [
        "white",
        "drone",
        "tuneless",
    ]
    assert [name for name in called if "copy the" in called[name]] == ["copied"]
    kad = {name: result["figures"]["kad"]["samples"]["value"] for name, result in results.items()}
    assert kad["white"] > max(kad["drone"], kad["tuneless"])
    assert min(kad["drone"], kad["tuneless"], kad["mono"]) > kad["new"] + 10


def test_good_noise_is_not_faulted_where_the_data_is_noise(tmp_path, write_audio, capsys):
    random = np.random.default_rng(0)

    def rumble(seconds):
        return np.convolve(random.uniform(-0.2, 0.2, 8000 * seconds), np.hanning(12), "same") / 2

    write_audio(tmp_path / "real" / "a.wav", rumble(60))
    write_audio(tmp_path / "alike" / "a.wav", rumble(30))
    write_audio(tmp_path / "white" / "a.wav", random.uniform(-0.5, 0.5, 240_000))
    for name in "alike", "white":
        evaluate([f"evaluate.samples={tmp_path / name}", f"evaluate.reference={tmp_path}/real"])
        assert ("noise-like" in capsys.readouterr().out) == (name == "white")


def test_traits_have_their_known_values():
    time = torch.arange(24_000) / 8000
    note, other = (torch.sin(2 * torch.pi * hertz * time) for hertz in (1760, 1760 * 2 ** (1 / 24)))
    audio = torch.stack(
        [
            note.expand(2, -1),
            torch.stack([note, -0.9 * note]),
            torch.stack([note + other, 0 * note]),
        ]
    )
    traits = Traits.of(audio, 8000)
    assert traits.tuning[0, 0] > 0.85 and traits.tuning[2, 0] < 0.1  # A quarter tone cancels it.
    assert traits.harmony[0].max() < 0.01
    expected = torch.tensor([[0, 0], [1, 0.19 / 1.81], [0.5**0.5, 1]])
    torch.testing.assert_close(traits.stereo[:, 2:], expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("shape", [(1, 64), (2, 5000), (1, 50_000)])
@pytest.mark.parametrize("rate", [1000, 8000, 44_100])
def test_the_embedding_ignores_gain_and_takes_silence(shape, rate):
    sound = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    embeddings = SpectralStatistics()(torch.stack([sound, -0.01 * sound, 0 * sound]), rate)
    assert embeddings.shape == (3, 78) and embeddings.isfinite().all()
    torch.testing.assert_close(embeddings[0], embeddings[1], atol=0.02, rtol=0)


def test_a_passage_is_found_after_it_has_been_through_the_bands(melody):
    piece, other = (torch.tensor(melody(seed, 20).T).float() for seed in (0, 1))
    space = Bands(2, Stft(1024, 256, 1024), 8000, 0.2)
    copy = 0.1 * space.decode(space.encode(piece[None, :, 70_123:94_123]), 24_000)[0]
    templates = [OF_PASSAGES.template(x.mean(0), 8000) for x in (copy, *other.split(24_000, 1))]
    first, *rest = likeness(templates, lambda: [OF_PASSAGES.outline(piece.mean(0), 8000)])
    assert max(rest) < OF_PASSAGES.least < first


def test_a_model_that_has_memorised_three_clips_is_said_to_copy(
    tmp_path, write_audio, melody, new_project, capsys
):
    for seed in range(3):
        write_audio(tmp_path / "three" / f"{seed}.wav", melody(seed, 3.1).mean(1))
    new_project(tmp_path, tmp_path / "three").train(
        *"model=bands_small model.width=96 model.depth=2 augment.transpose=0".split(),
        *"train.n_iters=400 train.learning_rate=0.01 dataset.labels=prefix".split(),
        *"generate.steps=12 generate.n_samples=8".split(),
    )
    assert "starting to copy" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["val/loss", "train/loss"])
def test_the_trend_follows_the_last_third_of_the_losses(tmp_path, name):
    history = History(tmp_path)
    for step, loss in enumerate([1, 0.7, 0.6, 0.5, 0.5, 0.499, 0.52], 1):
        history.append(100 * step, {name: loss})
    found = [trend(history, step) for step in (100, 400, 600, 700)]
    assert found == [Verdict.IMPROVING, Verdict.IMPROVING, Verdict.LEVEL, Verdict.LEVEL]


def test_scores_in_the_earlier_embedding_rank_only_among_themselves(tmp_path):
    rows = [{"step": step, "val/kad": kad, "format_version": 1} for step, kad in ((1, 2), (2, 3))]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert History(tmp_path).best_step([1, 2]) == 1
    History(tmp_path).append(3, {"val/kad": 9})
    assert History(tmp_path).best_steps([1, 2, 3]) == {"val/kad": 3, "val/kad_log_mel": 1}
