"""Inpainting, continuation and variation, as wrappers around a denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from unhiss.diffusion.samplers import Denoiser

# Beside a known frame, a free one is released at this noise level, and each further one earlier.
_NEAREST_RELEASE, _RELEASE_GROWTH = 0.1, 1.2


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


def interpolate_gaps(source: Tensor, is_known: Tensor, highest: float) -> tuple[Tensor, Tensor]:
    """A first guess at the unknown frames of magnitudes, and the levels at which to release them.

    The guess runs straight between the nearest known frames. A network that sees its context only
    through noise would otherwise settle on an outline that does not meet it. Far from them the
    guess is their mean, released at `highest`, so that the timbre carries on.
    """
    count = len(is_known)
    frames = torch.arange(count, device=source.device)
    before = torch.where(is_known, frames, -1).cummax(0).values
    after = torch.where(is_known, frames, count).flip(0).cummin(0).values.flip(0)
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
