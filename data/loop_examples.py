"""Training examples for loops: whole bars, rearranged so that few loops give many patterns."""

from collections.abc import Mapping, Sequence

import numpy as np

from unhiss.data.examples import Example, Examples
from unhiss.data.packed import PackedRows
from unhiss.data.segments import Segments

_BARS = (2, 1, 2, 4, 2, 1)  # In each step's examples, in turn.
_EIGHTHS = 8
_REARRANGED_SHARE, _MOVED_SHARE, _LAYERED_SHARE = 0.6, 0.35, 0.6
_CROSSOVERS = 150, 5000  # Hz


class LoopExamples(Examples):
    """`frames` are by transposition, and `heights` has each of their rows' frequency in Hz."""

    def __init__(
        self,
        audio: Segments,
        clips: Sequence[int],
        in_a_step: int | None,
        frames: Mapping[int, PackedRows],
        frames_in_a_bar: int,
        heights: np.ndarray,
    ) -> None:
        super().__init__(audio, clips, in_a_step)
        self._frames, self._bar, self._heights = frames, frames_in_a_bar, heights[:, None]

    def _example(self, number: int, turn: int, random: np.random.Generator) -> Example:
        bars = _BARS[turn % len(_BARS)]
        if not self._is_training:
            clip = self._clips[number % len(self._clips)]
            return Example(self._bars(clip, 0, bars, random), (clip, clip))
        clip, shift = int(random.choice(self._clips)), int(random.choice([0, *self._frames]))
        frames = self._bars(clip, shift, bars, random)
        if random.random() < _LAYERED_SHARE:  # The highs of another loop, as a DJ's EQ swaps them.
            alike = [x for x in self._clips if self._labels[x] == self._labels[clip]]
            highs = self._bars(int(random.choice(alike)), shift, bars, random)
            crossover = np.exp(random.uniform(*np.log(_CROSSOVERS)))
            frames += (highs - frames) / (1 + (crossover / self._heights) ** 4).astype(np.float32)
        return Example(frames, (clip, clip), 0.0, shift)

    def _bars(self, clip: int, shift: int, bars: int, random: np.random.Generator) -> np.ndarray:
        rows = self._frames[shift]
        own = int(rows.lengths[clip]) // self._bar
        first = bars * int(random.integers(max(1, own // bars)))
        frames = np.stack(
            [rows.read(clip, (first + k) % own * self._bar, self._bar) for k in range(bars)]
        )
        order = np.arange(_EIGHTHS)
        if self._is_training and random.random() < _REARRANGED_SHARE:
            # Alike in each bar. The downbeat stays, and so do backbeats and offbeats as such.
            moved = (order + np.where(order % 2, 2 * random.integers(4, size=_EIGHTHS), 4)) % 8
            order = np.where((random.random(_EIGHTHS) < _MOVED_SHARE) & (order > 0), moved, order)
        eighths = frames.reshape(bars, _EIGHTHS, -1, frames.shape[-1])[:, order]
        return eighths.reshape(-1, frames.shape[-1]).T
