"""Inpainting, continuation and variation, as wrappers around a denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from unhiss.diffusion.samplers import Denoiser

# Beside a known frame, a free one is released at this noise level, and each further one earlier.
_NEAREST_RELEASE, _RELEASE_GROWTH = 0.1, 1.2
_MOST_PREDICTORS = 512  # The known frames nearest to the gaps, which bounds the solve.
# One window's autocorrelation is a rough estimate. It is trusted less at long lags, and at all.
_TAPER_FRAMES, _RIDGE = 400, 0.01


def inpaint(denoise: Denoiser, source: Tensor, release: Tensor) -> Denoiser:
    """Each frame's estimate is `source`'s while the noise is above its level in `release` [frames].

    Zero keeps a frame (Song et al. 2021, arXiv:2011.13456, appendix I.2), infinity frees it, and
    a level between varies it (SDEdit, arXiv:2108.01073; by place as in arXiv:2306.00950).
    """

    def replaced(x: Tensor, sigma: Tensor) -> Tensor:
        return torch.where(sigma[:, None, None] > release, source, denoise(x, sigma))

    return replaced


def reveal(given: Callable[[Tensor], Denoiser], frames: Tensor, below: Tensor) -> Denoiser:
    """Show each of `frames` to a network trained for it, once the noise is under its level in
    `below` [frames]. `given` makes the denoiser for a mask [B, 1, frames] of what is shown.
    """

    def revealed(x: Tensor, sigma: Tensor) -> Tensor:
        known = sigma[:, None, None] < below
        return given(known)(torch.where(known, frames, x), sigma)

    return revealed


def predict_gaps(source: Tensor, is_known: Tensor) -> Tensor:
    """The best linear prediction of the unknown frames from the known ones (kriging).

    The autocorrelation along time is the sound's own, pooled over its rows. So a held note is
    drawn from either side, and a beat from the bars around it.
    """
    count, (before, after) = len(is_known), nearest_known(~is_known)
    frames = torch.arange(count, device=source.device)
    mean = source[..., is_known].mean(-1, keepdim=True)
    centred = (source - mean) * is_known
    power = torch.fft.rfft(centred, 2 * count).abs().square().mean(-2)
    by_lag = torch.fft.irfft(power)[..., :count] * torch.exp(-frames / _TAPER_FRAMES)
    by_lag = by_lag / by_lag[..., :1].clamp(min=1e-12) + _RIDGE * (frames == 0)
    distance = torch.minimum(
        (frames - before).where(before >= 0, count), (after - frames).where(after < count, count)
    )
    used = frames[is_known][distance[is_known].argsort(stable=True)[:_MOST_PREDICTORS]]
    among, towards = (by_lag[..., (used[:, None] - x).abs()] for x in (used, frames[~is_known]))
    predicted = source.clone()
    predicted[..., ~is_known] = mean + centred[..., used] @ torch.linalg.solve(among, towards)
    return predicted


def nearest_known(is_known: Tensor) -> tuple[Tensor, Tensor]:
    """The known frames before and after each of [frames]. Past the ends: -1, and their count."""
    frames = torch.arange(count := len(is_known), device=is_known.device)
    before = torch.where(is_known, frames, -1).cummax(0).values
    return before, torch.where(is_known, frames, count).flip(0).cummin(0).values.flip(0)


def interpolate_gaps(source: Tensor, is_known: Tensor, highest: float) -> tuple[Tensor, Tensor]:
    """A first guess at the unknown frames of magnitudes, and the levels at which to release them.

    The guess runs straight between the nearest known frames. A network that sees its context only
    through noise would otherwise settle on an outline that does not meet it. Far from them the
    guess is their mean, released at `highest`, so that the timbre carries on.
    """
    count, (before, after) = len(is_known), nearest_known(is_known)
    frames = torch.arange(count, device=source.device)
    before, after = (
        torch.where(before < 0, after, before),
        torch.where(after == count, before, after),
    )
    share = (frames - before) / (after - before).clamp(min=1) * (after > before)
    distance = torch.minimum((frames - before).abs(), (after - frames).abs())
    guess = source[..., before].lerp(source[..., after], share)
    release = (_NEAREST_RELEASE * _RELEASE_GROWTH ** (distance - 1.0)).clamp(max=highest)
    mean = source[..., is_known].mean(-1, keepdim=True)
    return guess.lerp(mean, ~is_known * release / highest), release
