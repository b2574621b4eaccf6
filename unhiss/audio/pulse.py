"""How well a tempo fits a sound."""

import numpy as np

from unhiss.audio.onsets import FRAME_RATE, tame_opening

_SECONDS = 60
# Lags in beats at which a rhythm meets itself again, swung or not, and what each counts for.
_LAGS = np.array([0.5, 1, 2, 3, 4, 8, 16])
_WEIGHTS = np.array([0.5, 1, 1, 0.5, 1.5, 1, 0.5])


class Pulse:
    """The autocorrelation of a sound's onset strength."""

    def __init__(self, strength: np.ndarray) -> None:
        strength = tame_opening(strength[: round(_SECONDS * FRAME_RATE)])
        blur = np.hanning(round(0.03 * FRAME_RATE) | 1)  # Players are not exact.
        wave = np.convolve(strength, blur)[len(blur) // 2 :][: len(strength)]
        wave -= wave.mean()
        products = np.fft.irfft(np.abs(np.fft.rfft(wave, 2 * len(wave))) ** 2)[: len(wave)]
        head, tail = np.cumsum(wave**2)[::-1], np.cumsum(wave[::-1] ** 2)[::-1]
        self._correlation = products / (np.sqrt(head * tail) + 0.05 * head[0] + 1e-12)

    def fit(self, bpm: np.ndarray | float) -> np.ndarray:
        """Near 1 if the sound repeats at every beat and bar of `bpm`, and near 0 by chance."""
        lags = 60 * FRAME_RATE / np.asarray(bpm)[..., None] * _LAGS
        frames = len(self._correlation)
        weights = _WEIGHTS * np.clip(3 * (0.8 - lags / frames), 0, 1)
        found = np.interp(lags, np.arange(frames), self._correlation)
        return (found * weights).sum(-1) / np.maximum(weights.sum(-1), 2)

    def peaks(self, slowest: float, fastest: float) -> list[float]:
        """The tempi that fit better than those beside them, best first."""
        tempi = np.geomspace(slowest, fastest, 10_000)
        fits = self.fit(tempi)
        tops = 1 + np.flatnonzero((fits[1:-1] > fits[:-2]) & (fits[1:-1] >= fits[2:]))
        return tempi[tops[np.argsort(-fits[tops])[:12]]].tolist()
