"""Samples whose true values are lost, to clipping or a dropout, and a first guess at them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.stft import Stft
from unhiss.runtime.recurrence import recur

CLIP_TOLERANCE = 5e-4  # Of the level at which a recording clips.
DROPOUT_SECONDS = 0.001, 0.2
_QUIETEST_BROKEN = 1e-3  # Zeros amid less than this are silence.
_WINDOW_SECONDS, _FRAMES_AT_ONCE = 0.064, 3
_MOMENTUM, _FIRST_THRESHOLD, _LAST_THRESHOLD = 0.9, 1.0, 0.003


def bounds_of(
    audio: Tensor, rate: int, clips_at: Sequence[float] | Tensor, with_dropouts: bool
) -> tuple[Tensor, Tensor]:
    """The least and the most that each of [samples] can truly have been."""
    bottom, top = (level * (1 - CLIP_TOLERANCE) for level in clips_at)
    low, high = audio.where(audio > bottom, -math.inf), audio.where(audio < top, math.inf)
    if not with_dropouts:
        return low, high
    shortest, longest = (max(4, round(x * rate)) for x in DROPOUT_SECONDS)
    # For each zero: how long its run is, and whether there is sound just before and after it.
    lengths, is_broken = torch.tensor(0), audio == 0
    for turned in (lambda x: x), (lambda x: x.flip(0)):
        samples, places = turned(audio), torch.arange(1, audio.shape[0] + 1)
        start = (places * (samples != 0)).cummax(0).values
        loud = F.pad((samples.abs() > _QUIETEST_BROKEN).cumsum(0), (shortest + 1, 0))
        lengths = lengths + turned(places - start)
        is_broken &= turned(loud[start + shortest] > loud[start])
    is_broken &= (lengths > shortest) & (lengths <= longest + 1)  # Each counted itself twice.
    return low.masked_fill(is_broken, -math.inf), high.masked_fill(is_broken, math.inf)


def fill_holes(audio: Tensor, low: Tensor, high: Tensor, rate: int, iterations: int) -> Tensor:
    """The signal within these bounds whose spectrogram is sparse, and steady over a few frames.

    Social shrinkage with a falling threshold (Siedenburg, Kowalski and Dörfler 2014).
    """
    size = 256 * max(1, round(_WINDOW_SECONDS * rate / 256))
    stft = Stft(size, size // 4, size)
    falling = torch.from_numpy(np.geomspace(_FIRST_THRESHOLD, _LAST_THRESHOLD, iterations))
    thresholds = audio.abs().max() * stft.window.norm() * falling.float()

    def shrunk(number: int, state: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, Tensor], None]:
        before, ahead = state
        spectrum = stft(ahead)
        power = spectrum.real.square() + spectrum.imag.square()
        power = F.avg_pool1d(power, _FRAMES_AT_ONCE, 1, _FRAMES_AT_ONCE // 2)
        kept = spectrum * (1 - thresholds[number] ** 2 / power.clamp(min=1e-20)).clamp(min=0)
        guess = stft.inverse(kept, audio.shape[0]).clamp(low, high)
        return (guess, before.lerp(guess, 1 + _MOMENTUM)), None

    (guess, _), _ = recur(iterations * (low != high).any().long(), shrunk, (audio, audio))
    return guess
