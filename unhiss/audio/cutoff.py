"""Where a recording's highs were cut off."""

import math

import numpy as np
import torch
from torch import Tensor

LOWEST_CUTOFF = 1500  # Hz
_STEPS = 24  # In an octave.
_TILT_DB = 6  # An octave: about how natural sound falls.
_LEAST_FALL_DB, _LEAST_DEPTH_DB, _KNEE_DB = 12, 25, 6


def find_cutoff(power: np.ndarray, rate: int) -> float:
    """The Hz up to which a mean spectrum [bins] is intact. At most half of the rate."""
    return float(cutoff_of(torch.from_numpy(power).double(), rate))


def cutoff_of(power: Tensor, rate: int) -> Tensor:
    """`find_cutoff`, with no branch on the spectrum, so that a graph can hold it."""
    top, half = torch.tensor(rate / 2, dtype=power.dtype), _STEPS // 2
    count = _STEPS + math.ceil(_STEPS * math.log2(rate / 2 / LOWEST_CUTOFF))
    if count <= _STEPS + 1:
        return top
    steps = torch.arange(count)
    octaves = (steps.to(power.dtype) - _STEPS) / _STEPS
    hertz = LOWEST_CUTOFF * 2**octaves
    # Each step's mean, from the top down, as a sum from below would drown the quiet end.
    above = power.flip(0).cumsum(0).flip(0)
    places = (torch.stack([hertz / 2 ** (0.5 / _STEPS), hertz * 2 ** (0.5 / _STEPS)]) / top).clamp(
        max=1
    )
    places = places * (len(power) - 1)
    lower, upper = above[places.long()].lerp(above[places.ceil().long()], places.frac())
    levels = (
        10 * ((lower - upper) / hertz + 1e-14 * power.max() + 1e-300).log10() + _TILT_DB * octaves
    )

    ahead = steps - steps[_STEPS:, None]  # A row for each step at which a cliff may stand.
    spans = (ahead >= -half) & (ahead < 0), (ahead >= 0) & (ahead < half)
    below, beyond = ((levels * span).sum(1) / span.sum(1) for span in spans)
    is_deep = levels.where(ahead >= half // 2, -math.inf).amax(1) < below - _LEAST_FALL_DB
    is_deep &= levels.where(ahead >= 0, math.inf).amin(1) < below - _LEAST_DEPTH_DB
    falls = (below - beyond) * is_deep

    # The lowest cliff counts: a dull file may have been through a lossy codec since.
    first = steps[_STEPS:].where(falls >= _LEAST_FALL_DB, count).min()
    is_near = (steps[_STEPS:] >= first) & (steps[_STEPS:] < first + half)
    cliff = _STEPS + falls.where(is_near, -math.inf).argmax(0)
    before = levels[cliff + torch.arange(-_STEPS, -(half // 2))]
    usual = (before.median() - (-before).median()) / 2
    knee = (steps * ((steps <= cliff) & (levels >= usual - _KNEE_DB))).max()
    return hertz[knee].where(first < count, top)
