"""Training examples for long sounds: crops of spectral frames that were computed once.

A step's crops share one length. Most are short, which teaches timbre cheaply, and some are a whole
segment, which teaches the network to remember (compare Patch Diffusion, arXiv:2304.12526).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import soxr
import torch

from unhiss.data.corpus import Corpus
from unhiss.data.packed import PackedRows
from unhiss.data.segments import RawBatch, Segments

SHORTEST_SECONDS = 3
# Each step's crops, as doublings of the shortest. The last stands for a whole segment.
_DOUBLINGS = (0, 1, 0, 0, 1, 0, 0, 64)
_BLOCK = 512  # Frames that are analysed at once.


@dataclass(frozen=True)
class Analysis:
    name: str  # Changes when the results would.
    features: int
    hop: int
    margin: int  # The frames on either side that a frame depends on.
    run: Callable[[np.ndarray], np.ndarray]  # [channels, samples] -> [features, frames]


class Frames:
    """Every clip of `audio`, analysed as it is and transposed by up to `semitones` either way."""

    def __init__(self, audio: Segments, analysis: Analysis, semitones: int) -> None:
        self.hop, self.semitones = analysis.hop, semitones
        corpus = audio.corpus

        def cached(shift: int) -> PackedRows:
            def fill(clip: int, write: Callable[[np.ndarray], object]) -> None:
                count = 1 + int(corpus.lengths[clip] / speed_of(shift)) // self.hop
                for first in range(0, count, _BLOCK):
                    sound = _block(corpus, clip, first, analysis, shift) * audio.gains[clip]
                    frames = analysis.run(sound.astype(np.float32))[:, analysis.margin :]
                    write(frames[:, : min(_BLOCK, count - first)].T)

            keys = [f"{key}:{gain}" for key, gain in zip(corpus.keys, audio.gains, strict=True)]
            kind = f"frames{analysis.name}_{shift + 100}"
            return PackedRows(corpus.root, kind, analysis.features, "float32", keys, fill)

        self._rows = {shift: cached(shift) for shift in range(-semitones, semitones + 1)}

    def read(self, clip: int, shift: int, first: int, count: int) -> np.ndarray:
        """[features, count]. Zeros, beyond the clip's end, are the frames of silence."""
        return self._rows[shift].read(clip, first, count).T


def speed_of(semitones: int) -> float:
    return float(2 ** (semitones / 12))


def _block(corpus: Corpus, clip: int, first: int, analysis: Analysis, shift: int) -> np.ndarray:
    hop, margin = analysis.hop, analysis.margin
    speed, length = speed_of(shift), (_BLOCK + 2 * margin) * hop
    sound = corpus.read(clip, round((first - margin) * hop * speed), round(length * speed))
    return soxr.resample(sound.T.astype(np.float32), speed, 1).T if shift else sound


class FrameCrops(torch.utils.data.Dataset[tuple[list[int], RawBatch]]):
    """Crops from the ranges of `audio`, with the numbering and the batches of `Segments`.

    An example is `example_seconds` of audio: several short crops, or a share of a long one.
    """

    def __init__(
        self,
        frames: Frames,
        audio: Segments,
        segment_length: int,
        example_seconds: float = 0,
        examples_in_a_step: int = 1,
        transposes: bool = False,
    ) -> None:
        self._frames, self._ranges = frames, audio.ranges
        self._seed, self._examples_in_a_step = audio.seed, examples_in_a_step
        self._transposed_share = frames.semitones / (frames.semitones + 1) * transposes
        seconds = segment_length / audio.corpus.rate
        self._most = max(0, round(math.log2(seconds / SHORTEST_SECONDS)))
        self._longest = 1 + segment_length // frames.hop
        self._slots = max(1, round(example_seconds * 2**self._most / seconds))
        self.epoch_size = audio.epoch_size

    def __getitem__(self, numbers: Sequence[int]) -> tuple[list[int], RawBatch]:
        step = numbers[0] // self._examples_in_a_step
        doublings = min(self._most, _DOUBLINGS[step % len(_DOUBLINGS)])
        slots = [n * self._slots + k for n in numbers for k in range(self._slots)]
        slots = slots[:: 2**doublings]
        count = self._longest >> (self._most - doublings)
        frames, clips, shifts = zip(*(self._crop(slot, count) for slot in slots), strict=True)
        samples, ones = torch.from_numpy(np.stack(frames))[:, None], torch.ones(len(slots), 1)
        raw = RawBatch(samples, ones, torch.tensor(clips)[:, None], ones)
        return [slot >> doublings for slot in slots], raw._replace(semitones=torch.tensor(shifts))

    def _crop(self, slot: int, count: int) -> tuple[np.ndarray, int, int]:
        random, shift = np.random.default_rng([self._seed, 4, slot]), 0
        if random.random() < self._transposed_share:
            shift = int(random.choice([-1, 1]) * random.integers(1, self._frames.semitones + 1))
        starts, ends = self._ranges[:, 1:].T / (speed_of(shift) * self._frames.hop)
        lengths = ends - starts
        # Ranges that would be padded with silence serve only the shortest crops.
        is_shortest = count == self._longest >> self._most
        odds = lengths * (is_shortest | (lengths >= min(count - 1, lengths.max())))
        row = random.choice(len(odds), p=odds / odds.sum())
        first = int(starts[row] + random.random() * max(0, lengths[row] - count + 1))
        clip = int(self._ranges[row, 0])
        frames = self._frames.read(clip, shift, first, count)
        frames[:, math.ceil(ends[row]) - first + 1 :] = 0  # What follows may be held out.
        return frames, clip, shift
