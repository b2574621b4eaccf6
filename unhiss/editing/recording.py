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
from unhiss.audio.stft import Stft, usual_window
from unhiss.data.decode import UnusableAudio, diagnose, read_blocks
from unhiss.editing.sources import EXACT_FORMATS, Source
from unhiss.errors import InputError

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
        """The Hz above which a model is told nothing. Infinite if it gets its whole band."""
        cutoff = self.cutoff if adds_highs else math.inf
        if self.rate < model_rate:
            return min(cutoff, _PASSBAND * self.rate)
        return cutoff if cutoff < _PASSBAND * model_rate else math.inf

    @classmethod
    def read(cls, path: Path) -> "Recording":
        def blocks() -> Iterator[Tensor]:
            try:
                yield from (torch.from_numpy(x.audio / scale) for x in read_blocks(path))
            except UnusableAudio as reason:
                raise InputError(f"Cannot use {path}: {reason}. Replace the file.") from None

        try:
            rate, scale = (
                next(read_blocks(path)).rate,
                np.float32(2 ** max(0, diagnose(path).bits - 1)),
            )
        except UnusableAudio as reason:
            raise InputError(f"Cannot use {path}: {reason}. Replace the file.") from None
        return cls._surveyed(blocks, rate)

    @classmethod
    def of(cls, source: Source) -> "Recording":
        return cls._surveyed(lambda: source.audio.split(_BLOCK, 1), source.rate)

    @classmethod
    def _surveyed(cls, blocks: Callable[[], Iterable[Tensor]], rate: int) -> "Recording":
        stft = Stft(size := 4 * usual_window(rate), size // 2, size)
        power, length, formats = torch.zeros(stft.bins, dtype=torch.float64), 0, set()
        peaks = counts = torch.zeros(1, 2)
        for block in blocks():
            spectrum = stft(block).abs().square()
            # A block's own ends would add highs that the recording does not have.
            power += (spectrum[..., 1:-2] if spectrum.shape[-1] > 3 or length else spectrum).sum(
                (0, 2)
            )
            sides = torch.stack([-block, block], 1)
            higher = peaks.maximum(sides.amax(-1))
            near = higher * (1 - CLIP_TOLERANCE)
            is_flat = (sides[..., 1:] >= near[..., None]) & (sides[..., :-1] >= near[..., None])
            peaks, counts = higher, counts * (peaks >= near) + is_flat.sum(-1)
            formats.add(Source(block, rate, "").exact_format())
            length += block.shape[1]
        is_clipped = (counts >= max(_FEWEST_CLIPPED, _LEAST_CLIPPED_SHARE * length)) & (peaks > 0)
        clips_at = peaks.where(is_clipped, torch.inf) * torch.tensor([-1, 1])
        cutoff, kind = find_cutoff(power.numpy(), rate), max(formats, key=EXACT_FORMATS.index)
        return cls(blocks, rate, len(peaks), length, cutoff, clips_at, kind)
