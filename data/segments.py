"""An endless, numbered sequence of training examples.

Example i depends on the seed and on i alone. That makes a run the same at any worker count or
world size, and makes a count of examples all that resuming needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from unhiss.data.augmentation import Augmentation, Draw, reshaped
from unhiss.data.corpus import Corpus
from unhiss.data.paired_mels import PairedMels
from unhiss.data.shuffle import shuffled

PEAK = 0.9
_LONGEST_ONE_SHOT = 60  # Seconds.
_MOST_TURNS = 10  # In an epoch, for a range of a rare label.
_RESAMPLING_MARGIN = 64  # Samples on either side, where the filter rings.


class RawBatch(NamedTuple):
    """A batch in the compact form that crosses to the device. Mixup has two sources, else one.

    From `clips` on, the fields are those of the loader's `Batch`.
    """

    samples: Tensor  # [B, sources, channels, length], int16 or float32
    gains: Tensor  # [B, sources]: the example is the sum of its sources times these
    clips: Tensor  # [B, sources]: the files that they come from
    shares: Tensor  # [B, sources]: each source's part in the mix
    erased: Tensor | None = None
    mel: Tensor | None = None
    semitones: Tensor | None = None
    cutoffs: Tensor | None = None

    def to(self, device: torch.device, non_blocking: bool = False) -> "RawBatch":
        return tree_map_only(Tensor, lambda part: part.to(device, non_blocking=non_blocking), self)


def one_shots_in(corpus: Corpus, length: int) -> np.ndarray:
    """Whether each clip gives off nearly all of its energy within `length` of its onset."""
    return (corpus.bulks < length) & (corpus.lengths < _LONGEST_ONE_SHOT * corpus.rate)


def crop_ranges(corpus: Corpus, length: int, crop: str = "auto") -> np.ndarray:
    """Rows of (clip, start, end) that segments are cut from. A one-shot's is its first segment."""
    if crop == "auto":
        is_one_shot = one_shots_in(corpus, length)
    else:
        is_one_shot = np.full(len(corpus.lengths), crop == "onset")
    onsets = corpus.onsets[is_one_shot]
    one_shots = np.stack([np.flatnonzero(is_one_shot), onsets, onsets + length], axis=1)
    return np.concatenate([one_shots, corpus.active_spans[~is_one_shot[corpus.active_spans[:, 0]]]])


@lru_cache(maxsize=8)
def _shuffle_keys(seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, 0, epoch]).integers(2**63, size=8).tolist()


@dataclass(eq=False)
class Segments(torch.utils.data.Dataset[tuple[list[int], RawBatch]]):
    """Segments from the corpus's `ranges`. Indexing takes the example numbers of a whole batch.

    `labels` has a number for each clip of the corpus. With `repeats`, that many examples in a row
    come from one range, each with its own crop and augmentation (Hoffer et al. 2019,
    arXiv:1901.09335). With `mels`, crops start on a frame. With `is_balanced`, the ranges of a
    rare label come up several times in an epoch.
    """

    corpus: Corpus
    ranges: np.ndarray
    labels: np.ndarray
    length: int
    normalize: bool = True
    mels: PairedMels | None = None
    seed: int = 0
    augmentation: Augmentation = Augmentation()
    repeats: int = 1
    is_balanced: bool = False

    def __post_init__(self) -> None:
        ranges, peaks = self.ranges, self.corpus.peaks
        scale = PEAK / np.maximum(peaks, 1e-7) if self.normalize else np.ones(len(peaks))
        self.gains = scale / self.corpus.full_scale
        # A long range gets a place in the epoch for each segment that it holds.
        places = np.maximum(1, (ranges[:, 2] - ranges[:, 1]) // self.length)
        if self.is_balanced:
            _, kinds = np.unique(self.labels[ranges[:, 0]], return_inverse=True)
            totals = np.bincount(kinds, places)
            places *= np.clip(totals.mean() / totals, 1, _MOST_TURNS).round().astype(int)[kinds]
        self._last_places = places.cumsum() - 1
        self.epoch_size = int(self._last_places[-1]) + 1

    def plain(self, ranges: np.ndarray | None = None) -> "Segments":
        """The same audio, or these `ranges` of it, with no augmentation and in a fixed order."""
        ranges = self.ranges if ranges is None else ranges
        return Segments(self.corpus, ranges, self.labels, self.length, self.normalize, self.mels)

    def __getitem__(self, numbers: Sequence[int]) -> tuple[list[int], RawBatch]:
        columns = zip(*map(self._example, numbers), strict=True)
        samples, clips, gain, shares, erased, mel = map(np.array, columns)
        gains = gain[:, None] * shares * self.gains[clips]
        gains, shares, erased = (part.astype(np.float32) for part in (gains, shares, erased))
        raw = RawBatch(*map(torch.from_numpy, (samples, gains, clips, shares)))
        return list(numbers), raw._replace(
            erased=torch.from_numpy(erased) if self.augmentation.erase else None,
            mel=torch.from_numpy(mel) if self.mels else None,
        )

    def _example(self, number: int) -> tuple[object, ...]:
        """In plain lists, since each small array costs as much as a batch's large one."""
        random = np.random.default_rng([self.seed, 1, number])
        draw = self.augmentation.draw(random)
        places, shares = [self.place_at(number // self.repeats)], [1.0]
        if self.augmentation.mixup:
            # From the whole epoch rather than the batch, which differs with the world size.
            places.append(int(random.integers(self.epoch_size)))
            shares = [1 - draw.share, draw.share]
        crops = [self.crop(place, random) for place in places]
        clips = [clip for clip, _ in crops]
        samples = [self.read(clip, start, draw) for clip, start in crops]
        mel = self.mels.read(*crops[0], samples[0] * self.gains[clips[0]]) if self.mels else None
        return samples, clips, draw.gain, shares, (draw.erase_start, draw.erase_end), mel

    def place_at(self, position: int) -> int:
        epoch, place = divmod(position, self.epoch_size)
        return shuffled(place, self.epoch_size, _shuffle_keys(self.seed, epoch))

    def crop(self, place: int, random: np.random.Generator) -> tuple[int, int]:
        clip, start, end = self.ranges[self._last_places.searchsorted(place)].tolist()
        start += int(random.integers(max(0, end - start - self.length) + 1))
        return clip, start - start % self.mels.hop + self.mels.offset if self.mels else start

    def read(self, clip: int, start: int, draw: Draw) -> np.ndarray:
        """[channels, samples], before any gain."""
        samples = self._at_speed(clip, start - draw.shift, draw.speed)
        if draw.decay != 1 or draw.tilt_db:
            return reshaped(samples, draw.decay, draw.tilt_db)
        return samples

    def _at_speed(self, clip: int, start: int, speed: float) -> np.ndarray:
        if not self.augmentation.speed:
            return self.corpus.read(clip, start, self.length)
        margin = _RESAMPLING_MARGIN
        count = round((self.length + 2 * margin) * speed)
        source = self.corpus.read(clip, start - round(margin * speed), count)
        return soxr.resample(source.T.astype(np.float32), speed, 1)[margin:][: self.length].T
