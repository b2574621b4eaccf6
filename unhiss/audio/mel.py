"""Log-mel spectrograms, in the conventions that text-to-speech models use."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from unhiss.audio.mono import mono
from unhiss.audio.stft import Stft
from unhiss.errors import InputError


class MelStyle(NamedTuple):
    """A value is `(ln(band) - zero) / unit`, where a band is a weighted sum of STFT magnitudes."""

    scale: str  # `slaney` filters have unit area, and `htk` ones unit height.
    floor: float  # The least band.
    zero: float = 0.0
    unit: float = 1.0
    ceiling: float = math.inf
    centred: bool = True  # Or else the audio is padded by (filter_length - hop_length) / 2.
    normalized: bool = False  # The STFT is divided by its window's norm.


MEL_STYLES = {
    "tacotron2": MelStyle("slaney", 1e-5),
    "hifigan": MelStyle("slaney", 1e-5, centred=False),
    "vocos": MelStyle("htk", 1e-7),
    # -80 to 20 dB become 0 to 1.
    "diffwave": MelStyle("htk", 1e-4, math.log(1e-4), math.log(1e5), 10.0, normalized=True),
}


class LogMel(nn.Module):
    """Audio [B, channels, samples] -> [B, n_mels, frames] of its mono mix.

    Frame k is centred on sample k * hop_length in every style. A style's own tools centre it
    `offset` samples later, which matters only where their mels meet audio.
    """

    filters: Tensor  # [n_mels, bins]
    shares: Tensor  # [bins, n_mels]: how a bin lies between the bands' centres. Rows sum to 1.

    def __init__(
        self, stft: Stft, rate: int, n_mels: int, fmin: float, fmax: float, style: str
    ) -> None:
        super().__init__()
        if not fmin < fmax <= rate / 2:
            raise InputError(
                f"Mels from {fmin:g} to {fmax:g} Hz do not fit a rate of {rate} Hz. Keep "
                f"dataset.mel_fmin below dataset.mel_fmax, and that at {rate / 2:g} or less."
            )
        self.stft, self.style = stft, MEL_STYLES[style]
        size, hop = stft.filter_length, stft.hop_length
        self.offset = 0 if self.style.centred else size // 2 - (size - hop) // 2
        self._gain = 1 / float(stft.window.norm()) if self.style.normalized else 1.0
        norm = "slaney" if self.style.scale == "slaney" else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About empty filters, which do no harm.
            # Over twice the range, as torchaudio misplaces the bins of an odd size or rate.
            filters = melscale_fbanks(
                size + 1, fmin, fmax, n_mels, 2 * rate, norm, self.style.scale
            )
        filters = filters[: stft.bins]
        if not filters.any():
            raise InputError(
                f"No STFT bin lies between {fmin:g} and {fmax:g} Hz. Widen dataset.mel_fmin to "
                "dataset.mel_fmax, or raise dataset.filter_length."
            )
        self.register_buffer("filters", self._gain * filters.T.contiguous(), persistent=False)
        self.register_buffer("shares", _shares(filters), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        with torch.autocast(audio.device.type, enabled=False):
            return self.compress(self.filters @ self.stft(mono(audio)).abs())

    def compress(self, bands: Tensor) -> Tensor:
        style = self.style
        return (bands.clamp(style.floor, style.ceiling).log() - style.zero) / style.unit

    def bands(self, mel: Tensor) -> Tensor:
        """The inverse of `compress`."""
        return (mel * self.style.unit + self.style.zero).exp().clamp(min=self.style.floor)

    def envelope(self, mel: Tensor) -> Tensor:
        """The smooth spectrum [..., bins, frames] that runs through each band's mean magnitude."""
        areas = self.filters.sum(1)
        # Frame after frame in memory, as spectra are.
        return (self.bands(mel).mT @ (self.shares / torch.where(areas > 0, areas, 1.0)).T).mT

    def convert(self, mel: Tensor, source: "LogMel") -> Tensor:
        """`source`'s values in this style. It is exact if both styles have the same `scale`."""
        areas, source_areas = self.filters.sum(1), source.filters.sum(1)
        same = self.style.scale == source.style.scale
        gain = self._gain / source._gain if same else areas.mean() / source_areas.mean()
        return self.compress(source.bands(mel) * gain)


def _shares(filters: Tensor) -> Tensor:
    """Bins that no filter covers go with the nearest bin that one does."""
    triangles = filters / filters.amax(0).clamp(min=1e-20)
    covered = triangles.sum(1).nonzero()[:, 0]
    nearest = torch.searchsorted(covered, torch.arange(len(filters))).clamp(max=len(covered) - 1)
    triangles = triangles[covered[nearest]]
    return triangles / triangles.sum(1, keepdim=True)
