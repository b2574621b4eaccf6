"""From a damaged recording to a restored one, sample for sample, as it is read."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from unhiss.audio.holes import bounds_of, fill_holes
from unhiss.condition import Condition
from unhiss.conditioning.request import Request
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.masking import Masking
from unhiss.editing.overlapping import in_windows
from unhiss.editing.windows import resampled
from unhiss.inference.plan import Plan
from unhiss.registry import find_part

_HOLE_ITERATIONS, _HOLE_SECONDS, _HOLE_OVERLAP = 60, 4, 0.5
_CUT_POWER, _LEAST_GAIN = 2.25, 0.02
Running = Callable[[], AbstractContextManager[object]]  # The context that the network runs in.


def restore(
    plan: Plan,
    diffusion: Diffusion,
    kinds: list[str],
    segment_length: int,
    running: Running,
) -> Iterator[Tensor]:
    """Chunks [channels, samples]."""
    request, space, recording = plan.request, diffusion.representation, plan.request.recording
    assert isinstance(space, Masking) and recording
    rate, blocks = recording.rate, iter(recording.blocks())
    if has_holes(kinds):
        sizes = _HOLE_SECONDS * rate, round(_HOLE_OVERLAP * rate)
        blocks = in_windows(
            blocks, *sizes, lambda x: without_holes(x, rate, recording.clips_at, kinds, request)
        )
    cutoff = recording.known_up_to(space.rate, "bandwidth" in kinds)
    adds_highs = "bandwidth" in kinds and math.isfinite(cutoff)

    def change(window: Tensor) -> Tensor:
        return restored(window, plan, diffusion, kinds, cutoff, adds_highs, running)

    (size, overlap), left = window_sizes(space, segment_length, plan.rate), plan.length
    for chunk in in_windows(resampled(blocks, rate, plan.rate), size, overlap, change):
        yield chunk[:, : max(0, left)]
        left -= chunk.shape[1]


def window_sizes(space: Masking, segment_length: int, rate: int) -> tuple[int, int]:
    """A window's samples at `rate`, and how many of them it shares with the next."""
    size, hop = round(segment_length * rate / space.rate), space.stft_at(rate).hop_length
    # Half a hop more, so that the two windows over a place have their frames apart.
    return size, max(1, size // 2 // hop * hop - hop // 2)


def restored(
    window: Tensor,
    plan: Plan,
    diffusion: Diffusion,
    kinds: list[str],
    cutoff: float | Tensor,
    adds_highs: bool,
    running: Running,
) -> Tensor:
    """[channels, samples] at the plan's rate, whose holes have been filled."""
    space = diffusion.representation
    assert isinstance(space, Masking)
    stft = space.stft_at(plan.rate)

    def estimate(x: Tensor, sigma: Tensor) -> Tensor:
        cutoffs = torch.zeros_like(sigma) + cutoff
        # Past its last whole frame, a sound would hang on a window's thin end.
        padded = torch.nn.functional.pad(x, (0, stft.hop_length))
        seen = space.analyse(stft(padded), cutoffs)
        with running():
            gains, levels = diffusion.denoise(seen.levels, sigma, Condition()).chunk(2, 1)
        spectrum = seen.spectrum
        if kinds != ["bandwidth"]:
            last = seen.is_known.sum(1, keepdim=True).clamp(min=1) - 1  # The rest follow that band.
            gains = gains.where(seen.is_known, gains.take_along_dim(last, 1))
            spectrum = spectrum * _softened(space.in_bins(gains, stft.bins))
        if adds_highs:
            spectrum = space.with_highs(spectrum, levels, cutoffs, stft, padded.shape[1])
        return stft.inverse(spectrum * seen.scale, x.shape[1])

    offsets = window.mean(1, keepdim=True)
    x = (window - offsets).to(space.std.device)
    x = find_part("sampler", plan.request.sampler)(estimate, x, plan.sigmas, lambda: 0 * x)
    return window.lerp(x.cpu() + offsets, _strength(plan.request))


def _softened(roots: Tensor) -> Tensor:
    """Gains from their cube roots. Cuts get three quarters of their decibels, and at most 34.

    A network cuts too much from voices that it has never heard, and a little noise hides that.
    """
    return torch.where(roots < 1, _LEAST_GAIN + (1 - _LEAST_GAIN) * roots**_CUT_POWER, roots**3)


def has_holes(kinds: list[str]) -> bool:
    return "clipping" in kinds or "dropouts" in kinds


def without_holes(
    window: Tensor, rate: int, clips_at: Tensor, kinds: list[str], request: Request
) -> Tensor:
    whole = torch.tensor([-math.inf, math.inf]).expand_as(clips_at)
    limits = clips_at if "clipping" in kinds else whole
    rows = (
        fill_holes(row, *bounds_of(row, rate, ends, "dropouts" in kinds), rate, _HOLE_ITERATIONS)
        for row, ends in zip(window, limits, strict=True)
    )
    return window.lerp(torch.stack(list(rows)), _strength(request))


def _strength(request: Request) -> float:
    return 1.0 if request.strength is None else request.strength
