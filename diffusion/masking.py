"""Restoring a spectrum from what a network says of its bands: what to keep, and what to add.

Bands are fixed in Hz and frames in seconds, so audio at any rate is restored without resampling.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.stft import Stft, power_of
from unhiss.diffusion.filter_banks import FilterBank
from unhiss.diffusion.representations import Representation

_MOST_BANDS = 128
FLOOR = 1e-7  # Of a window's mean power. What is quieter counts as silence.
_UNTOUCHED = 1.06  # New highs start this far above the cutoff, past the end of a steep filter.
_WHITENED_BINS = 11


class Analysis(NamedTuple):
    spectrum: Tensor  # [B, bins, frames], at a mean power of 1
    scale: Tensor  # [B, 1, 1], which it was divided by
    levels: Tensor  # [B, bands, frames], the network's input
    is_known: Tensor  # [B, bands, 1]: whether a band lies below the cutoff


class Masking(Representation):
    """The network gives each band a gain's cube root, and the log power that it should have."""

    def __init__(self, stft: Stft, rate: int) -> None:
        super().__init__(1)
        self.stft, self.rate = stft, rate
        count = min(_MOST_BANDS, stft.bins // 4 * 4)
        # One for each of the low bins, which hold the harmonics, and then ever wider.
        centres = [k + (stft.bins - count) * (k / (count - 1)) ** 4 for k in range(count)]
        self.bank = FilterBank(centres, stft.bins)

    def shape(self, length: int) -> tuple[int, int]:
        return len(self.bank), self.stft.frames(length)

    def stft_at(self, rate: int) -> Stft:
        ratio = rate / self.rate
        size = 2 * max(4, round(self.stft.filter_length * ratio / 2))
        hop, window = (
            round(x * size / self.stft.filter_length)
            for x in (self.stft.hop_length, len(self.stft.window))
        )
        return Stft(size, max(1, hop), window).to(self.std.device)

    def envelope_of(self, spectrum: Tensor) -> Tensor:
        """The levels that new highs are to have. Their harmonics come from the lows."""
        return self._levels(_smoothed(power_of(spectrum)))

    def _levels(self, power: Tensor) -> Tensor:
        power = F.pad(power, (0, 0, 0, self.stft.bins - power.shape[1]))
        return (self.bank.filters @ power + FLOOR).log()

    def analyse(self, spectrum: Tensor, cutoffs: Tensor) -> Analysis:
        """What is above `cutoffs` [B], in Hz, is hidden, so no filter's slope can mislead."""
        own = power_of(spectrum[:, : self.stft.bins]).sum(1, keepdim=True) / self.stft.bins
        scale = (own.mean(2, keepdim=True) + 1e-20).sqrt()
        spectrum = spectrum / scale
        is_known = self.bank.filters @ self.hertz(self.stft.bins) <= cutoffs[:, None, None]
        levels = self._levels(power_of(spectrum)).where(is_known, math.log(FLOOR))
        return Analysis(spectrum, scale, levels, is_known)

    def hertz(self, bins: int) -> Tensor:
        """[bins, 1]."""
        return (
            torch.arange(bins, device=self.std.device)[:, None]
            * self.rate
            / self.stft.filter_length
        )

    def in_bins(self, bands: Tensor, bins: int) -> Tensor:
        """Bins above the model's own take after its highest band."""
        rows = torch.arange(bins, device=bands.device).clamp(max=self.stft.bins - 1)
        return self.bank.shares[rows] @ bands

    def with_highs(
        self, spectrum: Tensor, levels: Tensor, cutoffs: Tensor, stft: Stft, length: int
    ) -> Tensor:
        """`spectrum`, topped up to `levels` above the cutoffs.

        Rectifying the whitened lows carries their harmonics and their pulses upwards, as in
        Makhoul and Berouti's high-frequency regeneration (1979).
        """
        hertz, cutoffs = self.hertz(spectrum.shape[1]), cutoffs[:, None, None]
        is_source = (hertz <= cutoffs) & (hertz > cutoffs / 4)
        white = spectrum * is_source / (_smoothed(power_of(spectrum)) + FLOOR).sqrt()
        excitation = stft(stft.inverse(white, length).abs())
        wanted = (
            self.in_bins(levels, len(hertz)).exp() - FLOOR - _smoothed(power_of(spectrum))
        ).clamp(min=0)
        gains = (wanted / (_smoothed(power_of(excitation)) + 1e-12)).sqrt()
        is_missing = (hertz > _UNTOUCHED * cutoffs) & (hertz <= self.rate / 2)
        return spectrum + excitation * gains * is_missing


def _smoothed(power: Tensor) -> Tensor:
    half = _WHITENED_BINS // 2
    return F.avg_pool1d(power.mT, _WHITENED_BINS, 1, half, count_include_pad=False).mT
