"""What the known frames of music say of the unknown ones."""

import pytest
import torch

from unhiss.audio.stft import Stft
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.forecast import follow, predict_levels

SECONDS_A_FRAME = 0.02


@pytest.fixture
def space():
    torch.manual_seed(0)
    space = Bands(1, Stft(512, 128, 512), 8000, 0.2)
    space.mean.uniform_(0.2, 0.6)
    space.std.uniform_(0.05, 0.2)
    return space


def frames_of(space, magnitudes):
    """Every row gets these [frames]."""
    return space.of_batch(magnitudes.expand(1, len(space.mean), -1) ** space.exponent, None)


def magnitudes_of(space, frames):
    rows = slice(len(space.bank))
    return (frames[:, rows] * space.std[rows] + space.mean[rows]) ** (1 / space.exponent)


@pytest.mark.parametrize("exponent", [0.5, 1])
@pytest.mark.parametrize("gap", [slice(560, 640), slice(700, 800)])
@pytest.mark.parametrize("softer", [1, 0.1, 0])
def test_a_beat_is_predicted_as_loud_as_the_nearest_bars(space, exponent, gap, softer):
    truth = torch.where(torch.arange(800) % 10 < 2, 4.0, 1.0)
    truth[200:] *= softer
    is_known = torch.ones(800).bool()
    is_known[gap] = False
    frames = frames_of(space, truth * is_known)
    predicted = predict_levels(space, frames, is_known, SECONDS_A_FRAME, exponent)
    found = magnitudes_of(space, predicted)[0, 0]
    torch.testing.assert_close(found[is_known], truth[is_known], rtol=1e-3, atol=1e-9)
    assert found[gap].mean() == pytest.approx(float(truth[gap].mean()), rel=0.15, abs=1e-4)
    assert not softer or torch.corrcoef(torch.stack([found[gap], truth[gap]]))[0, 1] > 0.9


def test_what_follows_takes_the_forecasts_levels_for_a_while_and_keeps_its_own_beat(space):
    ahead = (torch.arange(1100) - 99).clamp(min=0) * SECONDS_A_FRAME
    beat = torch.where(torch.arange(1100) % 10 < 2, 0.04, 0.01)  # Its mean is 0.016.
    own, forecast = frames_of(space, beat), frames_of(space, torch.full((1100,), 0.16))
    result = follow(lambda x, sigma: own, space, forecast, ahead)(own, torch.ones(1))
    gains = (magnitudes_of(space, result) / beat)[0]
    torch.testing.assert_close(
        gains[:, 100:120], torch.full((len(gains), 20), 10.0), rtol=0.06, atol=0
    )
    assert gains[:, 349] == pytest.approx(10**0.5, rel=0.02)  # Half of it after five seconds.
    assert (gains[:, -100:] - 1).abs().max() < 0.01
    assert torch.equal(result[..., :100], own[..., :100])
    assert torch.equal(result[:, len(space.bank) :], own[:, len(space.bank) :])


def test_silence_on_either_side_stays_finite(space):
    ahead = (torch.arange(60) - 9).clamp(min=0) * SECONDS_A_FRAME
    silent, loud = (frames_of(space, torch.full((60,), x)) for x in (0.0, 30.0))
    for own, forecast in (silent, loud), (loud, silent), (silent - 1, silent):
        result = follow(lambda x, _: x, space, forecast, ahead)(own, torch.ones(1))
        assert result.isfinite().all() and result.max() <= loud.max() + 0.01
