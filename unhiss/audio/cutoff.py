"""Where a recording's highs were cut off."""

import numpy as np

LOWEST_CUTOFF = 1500  # Hz
_STEPS = 24  # In an octave.
_TILT_DB = 6  # An octave: about how natural sound falls.
_LEAST_FALL_DB, _LEAST_DEPTH_DB, _KNEE_DB = 12, 25, 6


def find_cutoff(power: np.ndarray, rate: int) -> float:
    """The Hz up to which a mean spectrum [bins] is intact. At most half of the rate."""
    top, half = rate / 2, _STEPS // 2
    octaves = np.arange(-_STEPS, _STEPS * np.log2(top / LOWEST_CUTOFF)) / _STEPS
    if len(octaves) <= _STEPS + 1 or not power.any():
        return top
    hertz = LOWEST_CUTOFF * 2**octaves
    # Each step's mean, from the top down, as a sum from below would drown the quiet end.
    above = power[::-1].cumsum()[::-1]
    edges = np.interp(
        hertz * 2 ** np.array([[-0.5 / _STEPS], [0.5 / _STEPS]]),
        np.linspace(0, top, len(power)),
        above,
    )
    levels = 10 * np.log10((edges[0] - edges[1]) / hertz + 1e-14 * power.max()) + _TILT_DB * octaves

    def fall(step: int) -> float:
        below, beyond = levels[step - half : step].mean(), levels[step : step + half].mean()
        is_deep = levels[step + half // 2 :].max(initial=-np.inf) < below - _LEAST_FALL_DB
        return (below - beyond) * (is_deep and levels[step:].min() < below - _LEAST_DEPTH_DB)

    # The lowest cliff counts: a dull file may have been through a lossy codec since.
    falls = np.array([fall(step) for step in range(_STEPS, len(levels))])
    if falls.max() < _LEAST_FALL_DB:
        return top
    first = int(np.argmax(falls >= _LEAST_FALL_DB))
    cliff = _STEPS + first + int(falls[first : first + half].argmax())
    usual = np.median(levels[cliff - _STEPS : cliff - half // 2])
    return float(hertz[np.flatnonzero(levels[: cliff + 1] >= usual - _KNEE_DB)[-1]])
