import math

import pytest
import torch
from torch import nn

from unhiss.condition import Condition
from unhiss.diffusion import DDPM
from unhiss.diffusion.continuous import EDM, RectifiedFlow, VPrediction
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.guidance import guide
from unhiss.diffusion.representations import Waveform


class Returns(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, x, time, condition):
        self.seen = x, time
        return self.output(condition) if callable(self.output) else self.output


# Each paper's own network input and target, from (clean, noise, sigma).
def ddpm_noise(clean, noise, sigma):
    alpha_bar = 1 / (1 + sigma**2)
    return alpha_bar.sqrt() * clean + (1 - alpha_bar).sqrt() * noise, noise


def velocity(clean, noise, sigma):
    phi = sigma.atan()
    return phi.cos() * clean + phi.sin() * noise, phi.cos() * noise - phi.sin() * clean


def edm(clean, noise, sigma):
    x, scale = clean + sigma * noise, (sigma**2 + 1).sqrt()
    return x / scale, (clean - x / scale**2) * scale / sigma


def flow(clean, noise, sigma):
    t = sigma / (1 + sigma)
    return (1 - t) * clean + t * noise, noise - clean


@pytest.mark.parametrize(
    ("process", "paper"),
    [
        (DDPM(), ddpm_noise),
        (DDPM(prediction="v"), velocity),
        (VPrediction(), velocity),
        (EDM(), edm),
        (RectifiedFlow(), flow),
    ],
)
def test_the_loss_is_the_squared_error_in_the_papers_own_target(process, paper):
    clean, noise, output = torch.randn(3, 9, 1, 64, generator=torch.Generator().manual_seed(0))
    quantile = torch.linspace(0.02, 0.98, 9)
    network_input, target = paper(clean, noise, process.training_sigmas(quantile)[:, None, None])
    network = Returns(output)
    loss = Diffusion(Waveform(1), network, process)(clean, Condition(), quantile, noise)
    torch.testing.assert_close(network.seen[0], network_input, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(loss, (output - target).square().mean((1, 2)), atol=0, rtol=1e-4)
    assert (network.seen[1].diff() > 0).all()


@pytest.mark.parametrize("kind", [EDM, VPrediction, RectifiedFlow])
def test_training_levels_are_log_normal(kind):
    one_deviation = (1 + math.erf(2**-0.5)) / 2
    levels = kind(0.7, 1.3).training_sigmas(torch.tensor([1 - one_deviation, 0.5, one_deviation]))
    assert levels.log().tolist() == pytest.approx([-0.6, 0.7, 2.0], abs=1e-5)


def test_ddpm_trains_on_every_step_equally():
    process = DDPM(50)
    steps = process.time(process.training_sigmas((torch.arange(500) + 0.5) / 500))
    assert steps.long().bincount().tolist() == [10] * 50


def test_sampling_grids():
    bounds = {"sigma_min": 1.0, "sigma_max": 3.0**7}
    assert EDM(**bounds).sampling_sigmas(3).tolist() == pytest.approx([3**7, 2**7, 1, 0])
    assert RectifiedFlow(**bounds).sampling_sigmas(3).tolist() == pytest.approx(
        [3**7, 3**3.5, 1, 0]
    )
    process = DDPM(201)
    assert process.time(process.sampling_sigmas(3)[:-1].float()).tolist() == [200, 100, 0]
    assert len(process.sampling_sigmas()) == 202


def test_a_gaussian_belief_is_combined_with_the_input_by_bayes_rule():
    mean, log_std, x = torch.randn(3, 4, 2, 8, generator=torch.Generator().manual_seed(0))
    sigma = torch.tensor([0.01, 0.5, 2.0, 80.0])
    diffusion = Diffusion(Waveform(2), Returns((mean, log_std)), EDM())
    prior, data = (-2 * log_std).exp(), sigma[:, None, None] ** -2
    expected = (prior * mean + data * x) / (prior + data)
    torch.testing.assert_close(diffusion.denoise(x, sigma, Condition()), expected)


@pytest.mark.parametrize("scale", [0.0, 1.0, 3.0])
def test_guidance_extrapolates_from_the_unlabelled_estimate(scale):
    def belief(condition):
        mean = 2 + 5 * condition.vector[:, :1, None]
        return mean, torch.full_like(mean, -30)

    diffusion = Diffusion(Waveform(1), Returns(belief), EDM())
    condition = Condition(vector=torch.tensor([[1.0, 0.0]] * 2))
    unlabelled = Condition(vector=torch.zeros(2, 2))
    for max_sigma, when_noisy in (None, 2 + 5 * scale), (4, 7):
        denoise = guide(*map(diffusion.denoiser, [condition, unlabelled]), scale, max_sigma)
        estimates = denoise(torch.zeros(2, 1, 1), torch.tensor([1.0, 9.0]))
        assert estimates.flatten().tolist() == pytest.approx([2 + 5 * scale, when_noisy])
