"""Noise to learn to remove: the user's, other voices, and hiss, hum and clicks."""

from collections.abc import Callable

import numpy as np

from unhiss.data.variety import equaliser, respeeded

Random = np.random.Generator
Excerpts = Callable[[Random, int], np.ndarray]  # That many samples, from anywhere in a folder.


def noise_spectrum(
    random: Random, length: int, rate: int, clean: Excerpts, recorded: Excerpts | None
) -> np.ndarray:
    """The FFT of one kind of noise, at a power of 1."""
    odds = np.array([0.3, 0.05, 0.07, 0.2, 0.45 * bool(recorded)])
    kind, depth, tilt = random.choice(len(odds), p=odds / odds.sum()), 5.0, random.uniform(-4, 1)
    if kind == 0:
        noise, tilt = _hiss(random, length, rate), random.uniform(-9, 2)
    elif kind == 1:
        noise = _hum(random, length, rate)
    elif kind == 2:
        noise = _clicks(random, length, rate)
    elif kind == 3:
        noise = _crowd(random, length, rate, clean)
    else:
        assert recorded
        noise = respeeded(recorded(random, 2 * length), 2 ** random.uniform(-0.8, 0.6), length)
    spectrum = np.fft.rfft(noise) * equaliser(
        random, np.fft.rfftfreq(length, 1 / rate), depth, tilt
    )
    spectrum[0] = 0
    return (spectrum / (np.linalg.norm(spectrum) + 1e-20)).astype(np.complex64)


def _hiss(random: Random, length: int, rate: int) -> np.ndarray:
    """Steady, or swelling as traffic does."""
    points = 2 + int(length / rate * random.uniform(0, 6))
    levels = np.exp(random.normal(0, random.choice([0, 0, 0.3, 0.7]), points))
    swell = np.interp(np.linspace(0, points - 1, length), np.arange(points), levels)
    return random.standard_normal(length, np.float32) * swell.astype(np.float32)


def _hum(random: Random, length: int, rate: int) -> np.ndarray:
    hertz = random.choice([50, 60, 100, 120, random.uniform(30, 400)]) * random.uniform(0.99, 1.01)
    numbers = np.arange(1, random.integers(2, 40))
    partials = random.lognormal(0, 1, len(numbers)) * np.exp(
        2j * np.pi * random.random(len(numbers))
    )
    partials *= numbers ** -random.uniform(0, 2) * (numbers * hertz < rate / 2)
    cycle = np.fft.irfft([0, *partials], 4096)
    return cycle[(np.arange(length) * (4096 * hertz / rate)).astype(int) % 4096]


def _clicks(random: Random, length: int, rate: int) -> np.ndarray:
    """From a record's crackle to the clatter of dishes."""
    count = 1 + random.poisson(length / rate * np.exp(random.uniform(0, 4)))
    impulses = np.zeros(length, np.float32)
    impulses[random.integers(length, size=count)] = random.standard_t(3, count)
    return _echoed(random, impulses, rate * np.exp(random.uniform(-9, -3)))


def _crowd(random: Random, length: int, rate: int, clean: Excerpts) -> np.ndarray:
    """Several sounds like the clean ones, far off in a room."""
    voices = [
        respeeded(
            np.sum([clean(random, length) for _ in range(random.integers(1, 4))], 0), speed, length
        )
        for speed in random.uniform(0.55, 1.1, 3)
    ]
    return _echoed(random, np.sum(voices, 0), rate * random.uniform(0.02, 0.15))


def _echoed(random: Random, sound: np.ndarray, decay: float) -> np.ndarray:
    count = min(len(sound), 1 + int(7 * decay))
    room = (random.standard_normal(count) * np.exp(-np.arange(count) / decay)).astype(np.float32)
    return np.fft.irfft(np.fft.rfft(sound) * np.fft.rfft(room, len(sound)), len(sound))
