import math

import pytest
import torch
from torch import nn

from unhiss.condition import Condition
from unhiss.diffusion import DDPM
from unhiss.diffusion.continuous import EDM, RectifiedFlow, VPrediction
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.representations import Waveform
from unhiss.registry import PARTS

MEAN, VARIANCE = 0.3, 0.25

SAMPLERS = {name: part.build for name, part in PARTS["sampler"].items() if not part.plugin}


def exact_denoiser(x, sigma):
    return MEAN + (x - MEAN) * VARIANCE / (VARIANCE + sigma[:, None, None] ** 2)


def flow_error(name, steps):
    sigmas = torch.logspace(1.5, -2, steps + 1, dtype=torch.float64).tolist()
    start = torch.tensor([[[40.0]]], dtype=torch.float64)
    shrink = math.sqrt((VARIANCE + sigmas[-1] ** 2) / (VARIANCE + sigmas[0] ** 2))
    return abs(
        SAMPLERS[name](exact_denoiser, start, sigmas, None).item() - MEAN - (40 - MEAN) * shrink
    )


@pytest.mark.parametrize(("name", "order"), [("ddim", 1), ("heun", 2), ("dpmpp_2m", 2)])
def test_solvers_reach_the_exact_flow_at_their_order(name, order):
    coarse, fine = flow_error(name, 128), flow_error(name, 256)
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)
    assert fine < (1e-2 if order == 1 else 3e-4)


def test_ancestral_sampling_is_ddpms_algorithm_2():
    process = DDPM(20, beta_T=0.3)
    draws = torch.randn(
        20, 1, 1, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )

    def predict_noise(scaled):
        return torch.tanh(3 * scaled)

    expected = draws[0]
    for count, t in enumerate(reversed(range(20)), start=1):
        weight = process.beta[t] / (1 - process.alpha_bar[t]).sqrt()
        expected = (expected - weight * predict_noise(expected)) / process.alpha[t].sqrt()
        if t:
            expected = expected + process.sigma[t] * draws[count]

    def denoise(x, sigma):
        return x - sigma * predict_noise(x / (1 + sigma**2).sqrt())

    start = draws[0] / process.alpha_bar[-1].sqrt()
    sigmas = process.sampling_sigmas().tolist()
    actual = SAMPLERS["ancestral"](denoise, start, sigmas, iter(draws[1:]).__next__)
    torch.testing.assert_close(actual, expected)


class IdealNetwork(nn.Module):
    """The best network for Gaussian data. It has to recover the noise level from its time."""

    def __init__(self, process):
        super().__init__()
        self.process, self.levels = process, process.sampling_sigmas(200)[:-1].float()

    def forward(self, scaled, time, condition):
        sigma = self.levels[(self.process.time(self.levels) - time[0]).abs().argmin()]
        c_in, c_skip, c_out = self.process.scalings(sigma)
        return (exact_denoiser(scaled / c_in, sigma[None]) - c_skip * scaled / c_in) / c_out


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize(
    "process",
    [
        DDPM(),
        DDPM(schedule="cosine"),
        DDPM(schedule="zero_snr", prediction="v"),
        EDM(),
        VPrediction(),
        RectifiedFlow(),
    ],
)
def test_every_sampler_recovers_the_data_under_every_process(name, process):
    denoise = Diffusion(Waveform(1), IdealNetwork(process), process).denoiser(Condition())
    sigmas, noise = process.sampling_sigmas(200), SeededNoise([0], (1, 10_000), torch.device("cpu"))
    start = noise() / process.scalings(sigmas[0].float()).c_in
    samples = SAMPLERS[name](denoise, start, sigmas.tolist(), noise)
    assert samples.mean() == pytest.approx(MEAN, abs=0.02)
    assert samples.std() == pytest.approx(VARIANCE**0.5, rel=0.04)


@pytest.mark.parametrize("name", SAMPLERS)
def test_one_step_returns_the_clean_estimate(name):
    x = torch.linspace(-9, 9, 5)[None, None]
    expected = exact_denoiser(x, torch.tensor([3.0]))
    torch.testing.assert_close(SAMPLERS[name](exact_denoiser, x, [3.0, 0.0], None), expected)


def test_noise_follows_the_sample_and_not_the_batch():
    together, alone = (
        SeededNoise(seeds, (2, 9), torch.device("cpu")) for seeds in ([4, 5, 6], [5])
    )
    first, second = together(), together()
    assert torch.equal(first[1], alone()[0]) and torch.equal(second[1], alone()[0])
    assert not torch.equal(first, second) and not torch.equal(first[0], first[1])
