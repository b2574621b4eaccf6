"""Where a recording sounds, measured block by block so that it need not fit in memory."""

import numpy as np

_FRAME_SECONDS = 0.02
_SHORTEST_GAP = 50  # Frames. Shorter silences are pauses, and belong to the sound.
_GAP_MARGIN = 5
_SILENCE = 10**-4.5  # 45 dB below the quietest frame of the loudest second.


class Levels:
    """Feed it the blocks [channels, samples] of one recording in order, then ask."""

    def __init__(self, rate: int) -> None:
        self._rate, self._frame = rate, round(_FRAME_SECONDS * rate)
        self.length, self.peak = 0, 0.0
        # The first sample to reach any level is a record high, so records are all that is kept.
        self._record_places, self._record_levels = np.zeros(0, int), np.zeros(0, np.float32)
        self._end = 0
        self._energies: list[np.ndarray] = []
        self._rest = np.zeros(0, np.float32)

    def add(self, block: np.ndarray) -> None:
        level = np.abs(block).max(axis=0)
        if (peak := float(level.max())) > self.peak:
            highs = np.maximum.accumulate(np.maximum(level[: level.argmax() + 1], self.peak))
            records = np.flatnonzero(np.diff(highs, prepend=self.peak) > 0)
            self._record_places = np.append(self._record_places, self.length + records)
            self._record_levels = np.append(self._record_levels, level[records])
            self.peak = peak
        if peak >= 0.003 * self.peak:
            self._end = self.length + len(level) - int(np.argmax(level[::-1] >= 0.003 * self.peak))
        self.length += len(level)
        power = np.append(self._rest, np.square(block).mean(axis=0))
        whole = len(power) - len(power) % self._frame
        self._energies.append(power[:whole].reshape(-1, self._frame).sum(axis=1))
        self._rest = power[whole:].copy()

    def span(self) -> tuple[int, int]:
        """From a millisecond before the level reaches -40 dB of its peak to its last at -50 dB."""
        reached = self._record_places[self._record_levels >= 0.01 * self.peak]
        return max(0, int(reached[0]) - self._rate // 1000) if len(reached) else 0, self._end

    def rms(self) -> float:
        return float(np.sqrt(self._frames().sum(dtype=np.float64) / self.length))

    def bulk(self) -> int:
        """How long it takes, from the onset, to give off nine tenths of the energy."""
        energy = self._frames().cumsum(dtype=np.float64)
        frames = int(np.searchsorted(energy, 0.9 * energy[-1])) + 1
        return max(0, min(self.length, frames * self._frame) - self.span()[0])

    def active_spans(self) -> list[tuple[int, int]]:
        """The (start, end) of each part that lies between silences of a second or more."""
        energies = self._frames()
        if len(energies) <= 2 * _SHORTEST_GAP:
            return [(0, self.length)]
        reference = np.partition(energies, -_SHORTEST_GAP)[-_SHORTEST_GAP]
        loud = np.flatnonzero(energies > _SILENCE * reference)
        # Silence at either end is a gap too.
        bounds = np.concatenate([[-1], loud, [len(energies)]])
        gaps = np.flatnonzero(np.diff(bounds) > _SHORTEST_GAP)
        starts = np.append(0, bounds[gaps + 1] - _GAP_MARGIN) * self._frame
        ends = np.append(bounds[gaps] + 1 + _GAP_MARGIN, len(energies)) * self._frame
        parts = list(zip(starts.tolist(), ends.clip(max=self.length).tolist(), strict=True))
        first = int(len(gaps) > 0 and gaps[0] == 0)
        last = len(parts) - int(len(gaps) > 0 and gaps[-1] == len(loud))
        return parts[first:last] or [(0, self.length)]

    def _frames(self) -> np.ndarray:
        return np.concatenate([*self._energies, self._rest.sum(keepdims=True)])
