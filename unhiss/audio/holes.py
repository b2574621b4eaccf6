"""Samples whose true values are lost, to clipping or a dropout, and a first guess at them."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.repairs import runs
from unhiss.audio.stft import Stft

CLIP_TOLERANCE = 5e-4  # Of the level at which a recording clips.
DROPOUT_SECONDS = 0.001, 0.2
_QUIETEST_BROKEN = 1e-3  # Zeros amid less than this are silence.
_WINDOW_SECONDS, _FRAMES_AT_ONCE = 0.064, 3
_MOMENTUM, _FIRST_THRESHOLD, _LAST_THRESHOLD = 0.9, 1.0, 0.003


def bounds_of(
    audio: Tensor, rate: int, clips_at: tuple[float, float], with_dropouts: bool
) -> tuple[Tensor, Tensor]:
    """The least and the most that each of [samples] can truly have been."""
    bottom, top = (level * (1 - CLIP_TOLERANCE) for level in clips_at)
    low, high = audio.where(audio > bottom, -math.inf), audio.where(audio < top, math.inf)
    shortest, longest = (max(4, round(x * rate)) for x in DROPOUT_SECONDS)
    for start, end in runs(audio.numpy() == 0, shortest).tolist() if with_dropouts else ():
        sides = audio[max(0, start - shortest) : start], audio[end : end + shortest]
        is_broken = all(len(x) and x.abs().max() > _QUIETEST_BROKEN for x in sides)
        if is_broken and end - start <= longest:
            low[start:end], high[start:end] = -math.inf, math.inf
    return low, high


def fill_holes(audio: Tensor, low: Tensor, high: Tensor, rate: int, iterations: int) -> Tensor:
    """The signal within these bounds whose spectrogram is sparse, and steady over a few frames.

    Social shrinkage with a falling threshold (Siedenburg, Kowalski and Dörfler 2014).
    """
    if torch.equal(low, high):
        return audio
    size = 256 * max(1, round(_WINDOW_SECONDS * rate / 256))
    stft = Stft(size, size // 4, size)
    scale = float(audio.abs().max() * stft.window.norm())
    thresholds = scale * np.geomspace(_FIRST_THRESHOLD, _LAST_THRESHOLD, iterations)
    guess = ahead = audio
    for threshold in thresholds.tolist():
        spectrum = stft(ahead)
        power = spectrum.real.square() + spectrum.imag.square()
        power = F.avg_pool1d(power, _FRAMES_AT_ONCE, 1, _FRAMES_AT_ONCE // 2)
        kept = spectrum * (1 - threshold**2 / power.clamp(min=1e-20)).clamp(min=0)
        guess, before = stft.inverse(kept, len(audio)).clamp(low, high), guess
        ahead = before.lerp(guess, 1 + _MOMENTUM)
    return guess
