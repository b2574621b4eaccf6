"""Faults of a recording that cannot be heard, and must not count. Clean audio is left as is."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from unhiss.audio.mono import polarities

SILENT_PEAK = 1e-4  # -80 dB. Dither alone stays below it, and would be scaled up to a roar.
LOUDEST = 2.0**33
RESCALED = "holds floats on the scale of {}-bit integers, and is scaled down to match."
_FRAME_SECONDS = 0.02
_FEWEST_FRAMES, _QUIET_FRAMES, _EDGE_FRAMES = 5, 8, 4
_SHORTEST_MUTE = 32  # Samples of exact zeros, which an editor put there, without the offset.


class Repair(NamedTuple):
    bits: int = 0  # Of the integers on whose scale the floats are, if they are.
    offsets: Sequence[float] = ()  # Each channel's DC, on the file's own scale, if there is any.
    signs: Sequence[float] = ()  # Each channel's polarity in a mono mix, if that would cancel.

    def apply(self, block: np.ndarray) -> np.ndarray:
        """[channels, samples] about zero, with full scale at 1."""
        if self.offsets:
            least = _silence(self.bits)
            is_zero, edited = np.count_nonzero(block, axis=0) == 0, block
            block = block - np.array(self.offsets, np.float32)[:, None]
            for start, end in runs(is_zero, _SHORTEST_MUTE):
                block[:, start:end] = 0
            for channel in np.flatnonzero(self.offsets).tolist():
                for start, end in _fades(edited[channel], self.offsets[channel], least):
                    block[channel, start:end] = 0
        return block / np.float32(2 ** (self.bits - 1)) if self.bits else block

    def mix(self, block: np.ndarray) -> np.ndarray:
        """[1, samples]. Surround channels count evenly, as not every file says which is which."""
        if self.signs:
            block = block * np.array(self.signs, np.float32)[:, None]
        return block.mean(axis=0, keepdims=True)


def _silence(bits: int) -> float:
    """`SILENT_PEAK` on a file's own scale."""
    return SILENT_PEAK * 2 ** max(0, bits - 1)


def runs(flags: np.ndarray, shortest: int) -> np.ndarray:
    """Rows of (start, end)."""
    found = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return found[found[:, 1] - found[:, 0] >= shortest]


def _fades(samples: np.ndarray, offset: float, least: float) -> np.ndarray:
    """Runs in which an editor took the offset down to zero: at an end, or into dithered silence."""
    samples = samples * np.sign(offset)
    fades = runs((samples > -least) & (samples < abs(offset)), _SHORTEST_MUTE)
    is_zero = np.abs(samples) < least
    zeros = np.append(0, is_zero.cumsum())[fades]
    is_end = (fades == [0, len(samples)]) & is_zero[[0, -1]]
    return fades[is_end.any(axis=1) | (zeros[:, 1] - zeros[:, 0] >= 8 * _SHORTEST_MUTE)]


def integer_bits(peak: float) -> int:
    """The size of the integers on whose scale a float signal is, or 0. Floats may pass 1 a bit."""
    return 0 if peak <= 100 else 16 if peak <= 2**17 else 24 if peak <= 2**25 else 32


def repair_for(blocks: Iterable[np.ndarray], rate: int) -> Repair:
    diagnosis = Diagnosis(rate)
    for block in blocks:
        diagnosis.add(block)
    return diagnosis.repair()


class Diagnosis:
    """Feed it the blocks [channels, samples] of one recording in order, then ask."""

    def __init__(self, rate: int) -> None:
        self._frame, self._length = round(_FRAME_SECONDS * rate), 0
        self._rest: np.ndarray | None = None
        self._frames: list[np.ndarray] = []  # Means and variances, [2, channels, frames]
        self._extremes: list[np.ndarray] = []
        self._sums = self._products = np.zeros(())
        self.is_16_bit = True  # By its values, whatever the file's format.

    def add(self, block: np.ndarray) -> None:
        if self.is_16_bit:
            scaled = block * 32768
            self.is_16_bit = np.array_equal(scaled, scaled.round().clip(-32768, 32767))
        wide = np.ascontiguousarray(block, np.float64)
        self._extremes += [wide.min(axis=1), wide.max(axis=1)]
        self._length += wide.shape[1]
        if len(wide) > 1:
            self._sums = self._sums + wide.sum(axis=1)
            self._products = self._products + wide @ wide.T
        if self._rest is not None:
            wide = np.concatenate([self._rest, wide], axis=1)
        count = wide.shape[1] // self._frame
        frames = wide[:, : count * self._frame].reshape(len(wide), count, self._frame)
        means = frames.mean(axis=2)
        powers = np.einsum("cfn,cfn->cf", frames, frames) / self._frame
        self._frames.append(np.stack([means, (powers - means**2).clip(min=0)]))
        self._rest = wide[:, count * self._frame :].copy()

    @property
    def swing(self) -> float:
        """The peak about the middle of its range, which no offset changes."""
        return float(np.ptp(self._extremes, axis=0).max() / 2)

    def is_blank(self, is_lossy: bool) -> bool:
        """Whether it is flat, but for fades of its offset at the ends, and a codec's ripple."""
        means, variances = np.concatenate(self._frames, axis=2)[..., _EDGE_FRAMES:-_EDGE_FRAMES]
        if self.swing < SILENT_PEAK or means.shape[1] < _FEWEST_FRAMES:
            return self.swing < SILENT_PEAK
        offset, ripple = np.abs(means).max(), max(np.sqrt(variances.max()), np.ptp(means, 1).max())
        overshoot = np.abs(self._extremes).max() - offset
        allowed = SILENT_PEAK + is_lossy * offset / 16
        return bool(ripple < allowed and overshoot < 4 * allowed and self.swing < offset)

    def repair(self) -> Repair:
        bits, signs = integer_bits(np.abs(self._extremes).max()), []
        if self._products.ndim:
            covariance = self._products - np.outer(self._sums, self._sums) / self._length
            signs = polarities(torch.from_numpy(covariance)).tolist()
        offsets = self._offsets(_silence(bits))
        return Repair(bits, offsets if any(offsets) else (), signs if -1 in signs else ())

    def _offsets(self, least: float) -> list[float]:
        """Where each channel rests in its quietest frames, if that is clearly away from zero.

        The plain mean would not do: a kick drum has one, and silence after it would gain it.
        """
        frames = np.concatenate(self._frames, axis=2)
        frames = frames[..., (frames[0] ** 2 + frames[1] > least**2).any(axis=0)]  # Not mutes.
        if frames.shape[2] < _FEWEST_FRAMES:
            return []
        quietest = frames[1].sum(axis=0).argsort()[: max(_QUIET_FRAMES, frames.shape[2] // 4)]
        means, variances = frames[..., quietest]
        offsets = np.median(means, axis=1)
        scatter = np.median(np.abs(means - offsets[:, None]), axis=1)
        bounds = np.maximum(5 * scatter, 0.2 * np.sqrt(np.median(variances, axis=1)))
        offsets *= np.abs(offsets) > bounds.clip(min=max(least, 0.001 * self.swing))
        # A bass note's quietest frames are its crests, but it stays at none of them.
        is_near = np.abs(frames[0] - offsets[:, None]) < np.abs(offsets[:, None]) / 2
        offsets *= [len(runs(row, _FEWEST_FRAMES - 1)) > 0 for row in is_near]
        return ((offsets * 32768).round() / 32768 if self.is_16_bit else offsets).tolist()
