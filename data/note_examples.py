"""Training examples for an instrument: its notes, and blends that stand for those between."""

from collections.abc import Callable, Sequence

import numpy as np

from unhiss.data.examples import Example, Examples
from unhiss.data.packed import PackedRows
from unhiss.data.segments import Segments

_BLENDED_SHARE = 0.8
_GAPS = 1.5, 12.5  # In semitones, of the notes that are blended.


class NoteExamples(Examples):
    """`blend` takes two notes' frames, the semitones between them, and the second's share."""

    def __init__(
        self,
        audio: Segments,
        clips: Sequence[int],
        in_a_step: int | None,
        frames: PackedRows,
        pitches: np.ndarray,
        blend: Callable[[np.ndarray, np.ndarray, float, float], np.ndarray],
    ) -> None:
        super().__init__(audio, clips, in_a_step)
        self._frames, self._pitches, self._blend = frames, pitches, blend

    def _example(self, number: int, turn: int, random: np.random.Generator) -> Example:
        clip = self._clips[number % len(self._clips)]
        if self._is_training:
            clip = self._clips[random.integers(len(self._clips))]
        frames, others = self._read(clip), np.array(self._clips)
        gaps = (self._pitches[others] - self._pitches[clip]) * random.choice([-1, 1])
        gaps[(self._labels[others] != self._labels[clip]) | (gaps < 0.5)] = np.inf
        is_blended = self._is_training and random.random() < _BLENDED_SHARE
        if not (is_blended and _GAPS[0] < gaps.min() < _GAPS[1]):
            return Example(frames, (clip, clip))
        other, share = int(random.choice(others[gaps < gaps.min() + 0.5])), random.random() / 2
        step = self._pitches[other] - self._pitches[clip]
        blend = self._blend(frames, self._read(other), float(step), share)
        return Example(blend, (clip, other), share)

    def _read(self, clip: int) -> np.ndarray:
        return self._frames.read(clip, 0, int(self._frames.lengths[clip])).T
