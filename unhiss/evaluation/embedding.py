"""A sound as a vector, in which near means alike. These need no download."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torchaudio.functional import create_dct

from unhiss.audio.mel import LogMel
from unhiss.audio.mono import mono
from unhiss.audio.stft import Stft, usual_window
from unhiss.evaluation.traits import Traits

_BANDS = 40
_RANGE = math.log(1e3)  # 60 dB below the loudest band counts as silence.


class Embedding(Protocol):
    name: str
    hears_stereo: bool

    def __call__(self, audio: Tensor, rate: int) -> Tensor:
        """[B, channels, samples] if it hears stereo, or else [B, samples] -> [B, dimensions]."""


class LogMelStatistics:
    """64 numbers on timbre, its change over time, fine structure and loudness, at any gain.

    Figures are compared across releases by this name, so a change needs a new one.
    """

    name, hears_stereo = "log_mel", False

    def __call__(self, audio: Tensor, rate: int) -> Tensor:
        window = usual_window(rate)
        stft = Stft(window, window // 4, window)
        audio = audio / audio.abs().amax(1, keepdim=True).clamp(min=1e-20)
        magnitudes = stft(audio).abs()
        filters = LogMel(stft, rate, _BANDS, 0, rate / 2, "vocos").filters
        filters = filters / filters.sum(1, keepdim=True).clamp(min=1e-20)
        bands = _levels((filters @ magnitudes.square()).sqrt())  # [B, bands, frames]
        loudness = _levels(magnitudes.norm(dim=1, keepdim=True))[:, 0]
        # Frames count by their loudness, so neither silence nor the place of a sound matters.
        weights = (loudness / 2).expm1() + 1e-9
        weights = weights / weights.sum(1, keepdim=True)
        progress = weights.cumsum(1) - weights / 2

        def mean(values: Tensor, shares: Tensor = weights) -> Tensor:
            return (values * shares[:, None]).sum(-1) / shares.sum(1, keepdim=True)

        def outline(values: Tensor, count: int) -> Tensor:
            """The first cosine coefficients over frequency, in the values' own unit."""
            size = values.shape[-1]
            return values @ create_dct(count, size, "ortho") / math.sqrt(size)

        thirds = (weights * (-18 * (progress - c) ** 2).exp() for c in (0.0, 0.5, 1.0))
        # Higher coefficients are smaller, and tell as much.
        lifter = torch.arange(1, 15).sqrt()
        timbre = [lifter * outline(mean(bands, shares), 14) for shares in thirds]
        deviation = mean((bands - mean(bands)[..., None]).square()).sqrt()
        flux = mean(bands.diff(dim=2, prepend=bands[..., :1]).abs())
        detail = _levels(magnitudes)
        ripple = mean((detail[:, 2:] - detail[:, :-2]).abs())
        heights = torch.tensor([0.1, 0.35, 0.6, 0.85]) * _RANGE
        seconds = torch.sigmoid(4 * (loudness[..., None] - heights)).sum(1) * window / 4 / rate
        parts = [2 * outline(deviation, 6), 8 * outline(flux, 6), 6 * outline(ripple, 6)]
        return torch.cat([*timbre, *parts, (seconds + 0.01).log() / 2], dim=1)


class SpectralStatistics:
    """`LogMelStatistics`, then 14 numbers on pitch, movement and the stereo image."""

    name, hears_stereo = "spectral", True
    # Among clips of music, these traits then vary about as much as the timbre does.
    _WEIGHTS = Traits(*map(torch.tensor, ([3.0] * 3, [5.0] * 2, [5.0] * 3, [12.0, 4], [3.0] * 4)))

    def __call__(self, audio: Tensor, rate: int) -> Tensor:
        traits = map(torch.mul, Traits.of(audio, rate), self._WEIGHTS)
        return torch.cat([LogMelStatistics()(mono(audio), rate), *traits], dim=1)

    @classmethod
    def traits_in(cls, embeddings: Tensor) -> Traits:
        sizes = [len(weights) for weights in cls._WEIGHTS]
        parts = embeddings[:, -sum(sizes) :].split(sizes, dim=1)
        return Traits(*map(torch.div, parts, cls._WEIGHTS))


def _levels(magnitudes: Tensor) -> Tensor:
    """Natural logs, from 0 for silence to `_RANGE` for each clip's greatest value."""
    top = magnitudes.amax((1, 2), keepdim=True).clamp(min=1e-20)
    return (magnitudes / top * math.exp(_RANGE)).log1p()
