"""Samplers: plain functions that carry `x` from noise level `sigmas[0]` down to `sigmas[-1]`."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

from unhiss.registry import register

Denoiser = Callable[[Tensor, Tensor], Tensor]  # (x [B, C, T], sigma [B]) -> clean estimate
NoiseSource = Callable[[], Tensor]  # fresh unit noise shaped like x


def _estimate(denoise: Denoiser, x: Tensor, sigma: float) -> Tensor:
    return denoise(x, x.new_full((len(x),), sigma))


@register("sampler", "ancestral")
def sample_ancestral(
    denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: NoiseSource
) -> Tensor:
    """DDPM's reverse step (arXiv:2006.11239, Eq. 7), written in noise levels."""
    for high, low in pairwise(sigmas):
        kept = (low / high) ** 2
        x = _estimate(denoise, x, high).lerp(x, kept)
        if low > 0:
            x = x + low * math.sqrt(1 - kept) * noise()
    return x


@register("sampler", "ddim")
def sample_ddim(
    denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: NoiseSource
) -> Tensor:
    """Deterministic DDIM (arXiv:2010.02502, Eq. 13), which is Euler's method in sigma."""
    for high, low in pairwise(sigmas):
        x = _estimate(denoise, x, high).lerp(x, low / high)
    return x


@register("sampler", "heun")
def sample_heun(
    denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: NoiseSource
) -> Tensor:
    """Karras et al. 2022 (arXiv:2206.00364), Algorithm 1. Two network calls a step."""
    for high, low in pairwise(sigmas):
        clean = _estimate(denoise, x, high)
        euler = clean.lerp(x, low / high)
        if low == 0:  # The slope is undefined at zero noise.
            return euler
        slopes = (x - clean) / high + (euler - _estimate(denoise, euler, low)) / low
        x = x + (low - high) * slopes / 2
    return x


@register("sampler", "dpmpp_2m")
def sample_dpmpp_2m(
    denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: NoiseSource
) -> Tensor:
    """DPM-Solver++(2M) (arXiv:2211.01095, Algorithm 2): second order at one call a step."""
    earlier: tuple[Tensor, float] | None = None
    for high, low in pairwise(sigmas):
        clean = _estimate(denoise, x, high)
        if low == 0:
            return clean
        target, stride = clean, math.log(high / low)
        if earlier:
            target = clean + stride / (2 * earlier[1]) * (clean - earlier[0])
        x, earlier = target.lerp(x, low / high), (clean, stride)
    return x
