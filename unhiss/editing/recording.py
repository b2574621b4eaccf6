"""A recording to restore, of any length: read once to find its damage, and again to mend it."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.cutoff import find_cutoff
from unhiss.audio.holes import CLIP_TOLERANCE
from unhiss.audio.stft import Stft, power_of, usual_window
from unhiss.data.decode import diagnose, read_blocks, refuse_unusable
from unhiss.editing.sources import EXACT_FORMATS, Source

_BLOCK = 1 << 18
_PASSBAND = 0.47  # Of a rate: what a resampler leaves whole.
_FEWEST_CLIPPED, _LEAST_CLIPPED_SHARE = 6, 2e-5


@dataclass(frozen=True)
class Recording:
    blocks: Callable[[], Iterable[Tensor]]  # [channels, samples] each
    rate: int
    channels: int
    length: int
    cutoff: float  # Hz
    clips_at: Tensor  # [channels, 2]: the lowest and highest level, or infinity where it is whole.
    format: str  # The smallest `generate.format` that holds it as it is.

    def known_up_to(self, model_rate: int, adds_highs: bool) -> float:
        return known_up_to(self.cutoff, self.rate, model_rate, adds_highs)

    @classmethod
    def read(cls, path: Path) -> "Recording":
        def blocks() -> Iterator[Tensor]:
            with refuse_unusable(path):
                yield from (torch.from_numpy(x.audio / scale) for x in read_blocks(path))

        with refuse_unusable(path):
            rate = next(read_blocks(path)).rate
            scale = np.float32(2 ** max(0, diagnose(path).bits - 1))
        return cls._surveyed(blocks, rate)

    @classmethod
    def of(cls, source: Source) -> "Recording":
        return cls._surveyed(lambda: source.audio.split(_BLOCK, 1), source.rate)

    @classmethod
    def _surveyed(cls, blocks: Callable[[], Iterable[Tensor]], rate: int) -> "Recording":
        survey, formats = Survey(rate), set()
        for block in blocks():
            survey.add_spectrum(block)
            survey.add_levels(block)
            formats.add(Source(block, rate, "").exact_format())
        clips_at, kind = survey.clips_at(), max(formats, key=EXACT_FORMATS.index)
        return cls(blocks, rate, len(clips_at), survey.length, survey.cutoff(), clips_at, kind)


def known_up_to(cutoff: float, rate: int, model_rate: int, adds_highs: bool) -> float:
    """The Hz above which a model is told nothing. Infinite if it gets its whole band."""
    cutoff = cutoff if adds_highs else math.inf
    if rate < model_rate:
        return min(cutoff, _PASSBAND * rate)
    return cutoff if cutoff < _PASSBAND * model_rate else math.inf


class Survey:
    """The damage that shows in the blocks [channels, samples] so far."""

    def __init__(self, rate: int) -> None:
        self.stft = Stft(size := 4 * usual_window(rate), size // 2, size)
        self._rate, self._power = rate, torch.zeros(self.stft.bins, dtype=torch.float64)
        self._peaks = self._counts = torch.zeros(1, 2)
        self.length = 0

    def add_spectrum(self, block: Tensor) -> None:
        """Only frames that lie inside it count, unless it is a whole recording and has none."""
        spectrum = power_of(self.stft(block))
        # A block's own ends would add highs that the recording does not have.
        has_more = spectrum.shape[-1] > 3 or self.length
        self._power += (spectrum[..., 1:-2] if has_more else spectrum).sum((0, 2))

    def add_levels(self, block: Tensor) -> None:
        sides = torch.stack([-block, block], 1)
        higher = self._peaks.maximum(sides.amax(-1))
        near = higher * (1 - CLIP_TOLERANCE)
        is_flat = (sides[..., 1:] >= near[..., None]) & (sides[..., :-1] >= near[..., None])
        self._peaks, self._counts = higher, self._counts * (self._peaks >= near) + is_flat.sum(-1)
        self.length += block.shape[1]

    def cutoff(self) -> float:
        return find_cutoff(self._power.numpy(), self._rate)

    def clips_at(self) -> Tensor:
        fewest = torch.sym_max(_FEWEST_CLIPPED, _LEAST_CLIPPED_SHARE * self.length)
        is_clipped = (self._counts >= fewest) & (self._peaks > 0)
        return self._peaks.where(is_clipped, torch.inf) * torch.tensor([-1, 1])
