"""When sounds begin, and how near to a grid."""

from typing import NamedTuple

import numpy as np
import soxr

_RATE, _WINDOW, _HOP = 24_000, 512, 60
FRAME_RATE = _RATE / _HOP
_PAST = 16  # Frames: a whole cycle of the lowest bass, and of most beating within a chord.
_BLOCK = 4096


class Onsets(NamedTuple):
    times: np.ndarray  # Seconds.
    strengths: np.ndarray


def onset_strength(audio: np.ndarray, rate: int) -> np.ndarray:
    """How far the spectrum rises above its recent past [frames], after silence before sample 0."""
    peak = np.abs(audio).max(initial=0)
    if not 0 < peak < np.inf:
        return np.zeros(1)
    audio = soxr.resample((audio / peak).astype(np.float32), rate, _RATE)
    # A rise is steepest before the sound reaches the window's middle, so the frames lag a little.
    padded = np.pad(audio, (_PAST * _HOP + _WINDOW * 5 // 8, 0))
    if len(padded) < _WINDOW + _PAST * _HOP:
        return np.zeros(1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP]
    window = np.hanning(_WINDOW).astype(np.float32)
    edges = np.unique(np.geomspace(1, _WINDOW // 2, 48).astype(int))[:-1]
    rises = []
    for first in range(0, len(frames) - _PAST, _BLOCK):
        power = np.abs(np.fft.rfft(frames[first : first + _BLOCK + _PAST] * window)) ** 2
        bands = (np.add.reduceat(power, edges, axis=1) + 1e-3) ** 0.25  # [frames, bands]
        past = np.max([bands[_PAST - lag : -lag] for lag in range(3, _PAST + 1)], axis=0)
        rises.append(np.maximum(bands[_PAST:] - 1.03 * past, 0).sum(1))
    return np.concatenate(rises).astype(np.float64)


def tame_opening(strength: np.ndarray) -> np.ndarray:
    """Hold the first 50 ms to the strongest later onset: even steady noise starts with a bang."""
    opening, rest = np.split(strength, [round(0.05 * FRAME_RATE)])
    scale = min(1.0, rest.max(initial=0) / (opening.max() + 1e-12))
    return np.concatenate([scale * opening, rest])


def pick_onsets(strength: np.ndarray) -> Onsets:
    """The peaks of `strength` that are the highest within 30 ms, and are not tiny."""
    reach = round(0.03 * FRAME_RATE)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(strength, reach), 2 * reach + 1)
    frames = np.flatnonzero((around.argmax(1) == reach) & (strength > 0.04 * strength.max()))
    return Onsets(frames / FRAME_RATE, strength[frames])


def attack_start(audio: np.ndarray, rate: int, seconds: float) -> int:
    """The sample at which the onset at about `seconds` leaves the noise before it."""
    early, first, last = (max(0, round((seconds + t) * rate)) for t in (-0.15, -0.08, 0.03))
    level = np.abs(audio[first:last])
    noise = np.abs(audio[early:first]).max(initial=0)
    above = np.flatnonzero(level > 1.5 * noise + 0.05 * level.max())
    return first + int(above[0]) if len(above) else round(seconds * rate)


def share_on_grid(audio: np.ndarray, rate: int, bpm: float) -> float:
    """The share of onset strength within 15 ms of a sixteenth, counted from sample 0."""
    times, strengths = pick_onsets(tame_opening(onset_strength(audio, rate)))
    sixteenth = 15 / bpm
    on_grid = abs(times - sixteenth * np.round(times / sixteenth)) <= 0.015
    return float(strengths[on_grid].sum() / strengths.sum()) if len(times) else 0.0
