"""`model.inpainting`: networks that learn to use the frames around a gap."""

import numpy as np
import pytest
import torch

import unhiss
from unhiss.assembly.build import build_diffusion
from unhiss.audio.format import AudioFormat
from unhiss.condition import Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.command_line import parse_jobs
from unhiss.configs.schema import GenerateConfig
from unhiss.diffusion.inpainting import interpolate_gaps, predict_gaps
from unhiss.editing.sources import Source
from unhiss.editing.timeline import Timeline
from unhiss.editing.windows import Memory, render_timeline
from unhiss.inference.rendering import Renderer
from unhiss.models.known_frames import KnownFrames
from unhiss.training.hidden_spans import Shares, known_frames

FORMAT = (
    "dataset.sampling_rate=16000 dataset.channels=1 dataset.segment_length=4096 "
    "dataset.filter_length=256 dataset.win_length=256 dataset.hop_length=64 "
    "diffusion.noise_mean=0 diffusion.sigma_max=80 model.width=32 model.depth=1"
)


def networks(keys):
    """With the key off and on, from one seed."""
    config = parse_jobs("", [*keys.split(), *FORMAT.split()])[0].config
    config = config.replace({"augment.transpose": 0})
    for inpainting in False, True:
        torch.manual_seed(0)
        each = config.replace({"model.inpainting": inpainting})
        yield build_diffusion(each, Conditioning(each, {}))


@pytest.fixture(scope="module")
def model(trained):
    return unhiss.load(trained.run(), device="cpu", precision="fp32")


def tone(hertz, samples=2000):
    time = torch.arange(samples) / 8000
    return 0.5 * torch.sin(2 * torch.pi * hertz * time)[None] * torch.exp(-16 * time)


@pytest.mark.parametrize("count", [1, 2, 5, 33, 1000])
def test_examples_are_hidden_in_their_shares_and_always_leave_something_to_learn(count):
    random = np.random.default_rng(count)
    masks = np.stack([known_frames(random, count, Shares(0.3, 0.2)) for _ in range(1000)])
    assert masks.shape == (1000, count) and not masks.all(1).any()
    if count > 30:
        is_filled = masks[:, 0] & masks[:, -1]
        assert is_filled.mean() == pytest.approx(0.3, abs=0.05)
        assert (~masks.any(1)).mean() == pytest.approx(0.5, abs=0.05)
        assert (np.diff(masks[~is_filled].astype(int)) <= 0).all()  # The rest know only a start.


def test_untrained_a_frame_borrows_by_the_inverse_square_of_distance():
    torch.manual_seed(0)
    x, mean, log_std = torch.randn(3, 1, 4, 9)
    known = torch.tensor([1, 1, 0, 0, 0, 0, 1, 0, 0]).bool()[None, None]
    found, _ = KnownFrames(8, 2, True).borrow(torch.randn(1, 5, 8), x, known, mean, log_std)
    parts = [(1 / 16, mean[..., 3]), (1 / 9, x[..., 0]), (1 / 4, x[..., 1]), (1 / 9, x[..., 6])]
    wanted = sum(weight * part for weight, part in parts) / sum(weight for weight, _ in parts)
    torch.testing.assert_close(found[..., 3], wanted)


@pytest.mark.parametrize("period", [13, 24, 50])
def test_a_gap_in_a_beat_is_predicted_from_the_bars_around_it(period):
    bar = torch.randn(2, 16, period, generator=torch.Generator().manual_seed(period))
    truth, known = bar.tile(600 // period) + 3, torch.ones(600 // period * period).bool()
    known[280:320] = False
    guesses = predict_gaps(truth * known, known), interpolate_gaps(truth, known, torch.inf)[0]
    predicted, straight = ((x - truth)[..., ~known].square().mean() for x in guesses)
    assert predicted < 0.05 and straight > 1
    assert torch.equal(guesses[0][..., known], truth[..., known])


def test_a_gap_in_a_constant_is_that_constant():
    known = torch.arange(9) != 4
    assert torch.equal(predict_gaps(2.0 * known.expand(1, 3, 9), known), torch.full((1, 3, 9), 2.0))


@pytest.mark.parametrize("space", ["magnitudes", "complex", "waveform", "bands"])
def test_the_key_decides_and_changes_nothing_where_nothing_is_known(space):
    off, on = networks(f"experiment=folder model=frame_small model.representation={space}")
    assert on.takes_known_frames and not off.takes_known_frames
    for weight in on.parameters():  # Or the output would not depend on the tokens.
        torch.nn.init.normal_(weight, std=0.1)
    off.load_state_dict(on.state_dict(), strict=False)
    x, sigma = torch.randn(1, *on.representation.shape(4096)), torch.ones(1)
    start = torch.arange(x.shape[-1])[None, None] < x.shape[-1] // 2
    plain = off.denoise(x, sigma, Condition())
    torch.testing.assert_close(on.denoise(x, sigma, Condition(known=start & False)), plain)
    assert (on.denoise(x, sigma, Condition(known=start)) - plain)[..., -4:].abs().max() > 1e-4


@pytest.mark.parametrize("experiment", ["vocoder", "denoise", "instrument", "loops"])
def test_other_models_have_no_use_for_it(experiment):
    off, on = networks(f"experiment={experiment}")
    assert not on.takes_known_frames
    torch.testing.assert_close(on.state_dict(), off.state_dict(), rtol=0, atol=0)


def test_a_run_keeps_its_way_and_fine_tuning_can_change_it(project, capsys, refusal):
    project.train("model.inpainting=false", "train.name=old", "train.n_iters=1")
    project.train("train.name=old", "train.n_iters=2")
    assert "began with model.inpainting=false" in capsys.readouterr().out
    tuning = f"train.init_from={project.run('old')}", "train.n_iters=1"
    project.train(*tuning, "train.name=same")
    project.train(*tuning, "train.name=new", "model.inpainting=true")
    assert "New weights: those of model.inpainting." in capsys.readouterr().out
    back = f"train.init_from={project.run('new')}", "train.n_iters=1", "model.inpainting=false"
    project.train(*back, "train.name=back")
    runs = (unhiss.load(project.run(name)) for name in ("old", "same", "new", "back"))
    assert [x._diffusion.takes_known_frames for x in runs] == [False, False, True, False]
    said = refusal(project.train, "train.name=new", "model.inpainting=false")
    assert "model.inpainting was True, not False" in said


@pytest.mark.parametrize("hertz", [312, 2012])
def test_with_no_label_a_continuation_keeps_to_what_it_hears(model, hertz):
    takes = model.generate(4, input=tone(hertz, 700), seconds=0.2, steps=6)[:, 0, 700:]
    assert (torch.fft.rfft(takes).abs().argmax(1) * 8000 / 900 - hertz).abs().max() < 40


def test_a_continuation_hears_half_of_a_segment(model, monkeypatch):
    heard, solve = [], Renderer._solve
    monkeypatch.setattr(Renderer, "_solve", lambda *x: heard.append(x[-1].is_kept) or solve(*x))
    model.generate(input=tone(312, 4000), seconds=1, steps=1)
    assert len(heard) > 2 and all(x.float().mean() > 0.42 for x in heard)


def test_a_gap_stands_in_the_middle_of_one_window_whatever_the_memory():
    audio, windows = AudioFormat(8000, 1, 2048, 256, 64, 256), []
    source = Source(torch.full((1, 8000), 0.1), 8000, "")
    timeline = Timeline.of(GenerateConfig(inpaint="0.45-0.55"), audio, source)
    list(
        render_timeline(
            timeline, audio, False, Memory(1024), lambda x: windows.append(x) or x.audio
        )
    )
    assert [window.start for window in windows] == [4000 - 1024]
