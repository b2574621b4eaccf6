"""Damaging clean audio at random: noise, a cutoff, clipping and dropouts."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch

from unhiss.audio.cutoff import LOWEST_CUTOFF
from unhiss.audio.holes import bounds_of, fill_holes

Random = np.random.Generator
# How often each comes, in a model that learns several.
_ODDS = {"noise": 0.65, "bandwidth": 0.3, "clipping": 0.15, "dropouts": 0.1}
_LOUD_SNRS, _FAINT_SNRS, _FAINT_SHARE = (-5, 15), (15, 45), 0.17  # dB
_TRAINING_ITERATIONS = 12


class Pair(NamedTuple):
    clean: np.ndarray
    damaged: np.ndarray
    cutoff: float = math.inf  # Hz
    clips_at: float = math.inf


def draw_kinds(random: Random, kinds: Collection[str]) -> list[str]:
    """One or more."""
    while not (
        drawn := [kind for kind in _ODDS if kind in kinds and random.random() < _ODDS[kind]]
    ):
        pass
    return drawn


def with_noise(random: Random, clean: np.ndarray, noise: Callable[[], np.ndarray]) -> Pair:
    """`noise` gives spectra, of which one to three are mixed."""
    mixed = sum(
        noise() * np.float32(10 ** -random.uniform(0, 0.8)) for _ in range(random.integers(1, 4))
    )
    added = np.fft.irfft(mixed, len(clean)).astype(np.float32)
    snr = random.uniform(*(_FAINT_SNRS if random.random() < _FAINT_SHARE else _LOUD_SNRS))
    gain = (clean.std() + 1e-6) / (added.std() + 1e-20) * 10 ** (-snr / 20)
    return Pair(clean, clean + np.float32(gain) * added)


def damaged_further(random: Random, pair: Pair, kinds: Collection[str], rate: int) -> Pair:
    """With those of `kinds` that are not noise."""
    audio, cutoff, clips_at = pair.damaged.copy(), math.inf, math.inf
    if "bandwidth" in kinds:
        ends = min(LOWEST_CUTOFF, rate / 8), 0.42 * rate
        corner = np.exp(random.triangular(*np.log([ends[0], min(4000, rate / 4), ends[1]])))
        audio, cutoff = _low_passed(random, audio, corner / rate), corner * random.uniform(0.85, 1)
    if "clipping" in kinds:
        clips_at = float(np.abs(audio).max() * random.uniform(0.1, 0.6))
        audio = audio.clip(-clips_at, clips_at)
    for _ in range(random.poisson(len(audio) / rate * 1.5) + 1 if "dropouts" in kinds else 0):
        count = round(rate * np.exp(random.uniform(np.log(0.003), np.log(0.08))))
        audio[(start := random.integers(len(audio))) : start + count] = 0
    return Pair(pair.clean, audio, cutoff, clips_at)


def with_holes_guessed(pair: Pair, kinds: Collection[str], rate: int) -> np.ndarray:
    """As the network will get it, though more roughly."""
    if not {"clipping", "dropouts"} & {*kinds}:
        return pair.damaged
    audio = torch.from_numpy(pair.damaged)
    bounds = bounds_of(audio, rate, (-pair.clips_at, pair.clips_at), "dropouts" in kinds)
    return fill_holes(audio, *bounds, rate, _TRAINING_ITERATIONS).numpy()


def _low_passed(random: Random, audio: np.ndarray, corner: float) -> np.ndarray:
    """From a gentle slope to a wall, with a Chebyshev filter's ripple."""
    ratios, order = np.fft.rfftfreq(len(audio)) / corner, np.exp(random.uniform(1, 5.5))
    ripple = random.uniform(0, 0.15) * np.cos(min(order, 12) * np.arccos(ratios.clip(max=1))) ** 2
    gains = (
        1
        + ripple * (random.random() < 0.3)
        + np.exp((2 * order * np.log(ratios + 1e-9)).clip(max=60))
    ) ** -0.5
    return np.fft.irfft(np.fft.rfft(audio) * gains.astype(np.float32), len(audio)).astype(
        np.float32
    )
