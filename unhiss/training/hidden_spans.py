"""Which frames of a training example are given, so that a network learns to use them."""

import math
from typing import NamedTuple

import numpy as np

_SHORTEST_GAP, _LONGEST_GAP = 4, 128  # In frames. Even a click spoils a window's worth.
_LEAST_BETWEEN = 12


class Shares(NamedTuple):
    """Of the examples. The rest are given nothing, and teach plain generation."""

    filled: float
    continued: float


OF_LONG_SOUNDS, OF_SHORT_SOUNDS = Shares(0.16, 0.17), Shares(0.12, 0.08)


def known_frames(random: np.random.Generator, count: int, shares: Shares) -> np.ndarray:
    """[count]: none, the start, or all but some gaps. One at least is left to estimate."""
    known, kind = np.zeros(count, bool), random.random()
    if kind < shares.filled:
        return ~_gaps(random, count)
    if kind < shares.filled + shares.continued:
        known[: int(0.7 * count * random.random())] = True
    return known


def _gaps(random: np.random.Generator, count: int) -> np.ndarray:
    """Several, as only hidden frames teach. Each doubling of their length is as likely."""
    longest = min(_LONGEST_GAP, max(1, count // 2))
    lengths = math.log(min(_SHORTEST_GAP, longest)), math.log(longest + 1)
    hidden, end = np.zeros(count, bool), 0
    while True:
        size = int(math.exp(random.uniform(*lengths)))
        start = end + int(max(size, _LEAST_BETWEEN) * random.uniform(0.5, 2))
        if start + size >= count:
            break
        hidden[start : (end := start + size)] = True
    if not hidden.any():
        hidden[(count - size) // 2 :][:size] = True
    return hidden
