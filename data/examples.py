"""What the examples of notes and of loops share: each file's frames, analysed once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from unhiss.data.cache import digest
from unhiss.data.packed import PackedRows
from unhiss.data.segments import RawBatch, Segments


class Example(NamedTuple):
    frames: np.ndarray  # [features, frames]
    clips: tuple[int, int]
    share: float = 0.0  # The second file's.
    semitones: int = 0


def analysed(
    audio: Segments,
    kind: str,
    features: int,
    about: Sequence[object],
    analyse: Callable[[int], np.ndarray],
) -> PackedRows:
    """Each file's [features, frames], cached by what is known `about` it. None leaves it out."""

    def fill(clip: int, write: Callable[[np.ndarray], object]) -> None:
        if about[clip] is not None:
            write(analyse(clip).T)

    keys = [digest(*parts) for parts in zip(audio.corpus.keys, audio.gains, about, strict=True)]
    return PackedRows(audio.corpus.root, kind, features, "float32", keys, fill)


class Examples(torch.utils.data.Dataset[tuple[list[int], RawBatch]]):
    """Frames of the files in `clips`, with the numbering and the batches of `Segments`."""

    def __init__(self, audio: Segments, clips: Sequence[int], in_a_step: int | None) -> None:
        """`in_a_step` counts the examples in one of training. None is for validation."""
        self._clips, self._seed, self._in_a_step = list(clips), audio.seed, in_a_step or 2**62
        self._is_training = in_a_step is not None
        self._labels, self.epoch_size = audio.labels, len(clips)

    def __getitem__(self, numbers: Sequence[int]) -> tuple[list[int], RawBatch]:
        frames, clips, shares, semitones = zip(
            *(self._example(x, numbers[0] // self._in_a_step, self._random(x)) for x in numbers),
            strict=True,
        )
        samples, share = torch.from_numpy(np.stack(frames))[:, None], torch.tensor(shares).float()
        ones, both = torch.ones(len(numbers), 1), torch.stack([1 - share, share], 1)
        raw = RawBatch(samples, ones, torch.tensor(clips), both)
        return list(numbers), raw._replace(semitones=torch.tensor(semitones))

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, 5, number])

    def _example(self, number: int, turn: int, random: np.random.Generator) -> Example:
        """`turn` counts steps."""
        raise NotImplementedError
