"""What a listener would say of a sound besides its timbre: its pitch, movement and stereo image."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.mono import signs_of
from unhiss.audio.stft import Stft, power_of

_WINDOW_SECONDS, _HOP_SECONDS = 0.186, 0.05
_RANGES_HZ = 100, 400, 1300, 4000
_LAGS = 3, 6, 12  # Hops.
_RANGE = 1e-3  # 60 dB below a clip's loudest counts as silence.


class Traits(NamedTuple):
    """Each is [clips, figures], at any gain. More means more of it."""

    peaks: Tensor  # How far partials stand out, in each range.
    tuning: Tensor  # How well they keep to a grid of semitones, of any tuning, and to a key.
    harmony: Tensor  # How far the pitch classes move in each of the lags.
    dynamics: Tensor  # How far the levels move, and how much faster they rise than fall.
    stereo: Tensor  # The side's share in each range, and the lean to one side.

    @classmethod
    def of(cls, audio: Tensor, rate: int) -> "Traits":
        """Of [clips, channels, samples]."""
        window, hop = 2 * round(_WINDOW_SECONDS * rate / 2), round(_HOP_SECONDS * rate)
        audio = audio / audio.abs().amax((1, 2), keepdim=True).clamp(min=1e-20)
        audio = F.pad(audio, (0, max(0, (max(_LAGS) + 1) * hop - audio.shape[-1])))
        size, top = 1 << (window - 1).bit_length(), min(_RANGES_HZ[-1], rate / 2)
        edges = [round(hertz * top / _RANGES_HZ[-1] * size / rate) for hertz in _RANGES_HZ]
        spectra = Stft(size, hop, window)(audio)[:, :, edges[0] : edges[-1]]
        ranges = [slice(low - edges[0], high - edges[0]) for low, high in pairwise(edges)]
        magnitudes = (spectra * signs_of(audio)[..., None]).mean(1).abs()
        magnitudes = magnitudes / magnitudes.amax((1, 2), keepdim=True).clamp(min=1e-20) + 1e-7
        semitones = 12 * torch.log2(torch.arange(edges[0], edges[-1]) * rate / size / 440)
        chroma = F.one_hot(semitones.round().long() % 12, 12).T.float() @ magnitudes.square()
        return cls(
            _peaks(magnitudes, ranges, reach=round(5 * size / window)),
            _tuning(magnitudes, semitones, chroma),
            _harmony(chroma),
            _dynamics(magnitudes, ranges),
            _stereo(spectra, ranges),
        )


def _smooth(values: Tensor, reach: int) -> Tensor:
    return F.avg_pool1d(values, 2 * reach + 1, 1, reach, count_include_pad=False)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1e-20)


def _peaks(magnitudes: Tensor, ranges: list[slice], reach: int) -> Tensor:
    """The log of the mean over the geometric mean of nearby bins, once chance has been smoothed."""
    lasting = _smooth(magnitudes, 2).mT
    level = _smooth(lasting, reach)
    contrast = level.log() - _smooth(lasting.log(), reach)
    return torch.stack(
        [_mean(contrast[..., x], level[..., x]).clamp(min=0).sqrt() for x in ranges], 1
    )


def _tuning(magnitudes: Tensor, semitones: Tensor, chroma: Tensor) -> Tensor:
    spectrum = magnitudes.sum(-1)
    grid = (spectrum * torch.exp(2j * math.pi * semitones)).sum(1).abs() / spectrum.sum(1)
    # The fifth Fourier coefficient of the pitch classes measures their fit to a diatonic scale.
    coefficients = torch.fft.rfft(chroma.sum(-1)).abs()
    return torch.stack([grid, coefficients[:, 5] / coefficients[:, 0] / 2], dim=1)


def _harmony(chroma: Tensor) -> Tensor:
    chroma = _smooth(chroma, 2)
    loudness, shares = chroma.sum(1).sqrt(), F.normalize(chroma, p=1, dim=1, eps=1e-20)
    moves = (
        _mean(
            (shares[..., lag:] - shares[..., :-lag]).abs().sum(1) / 2,
            torch.minimum(loudness[:, lag:], loudness[:, :-lag]),
        )
        for lag in _LAGS
    )
    return torch.stack(list(moves), dim=1)


def _dynamics(magnitudes: Tensor, ranges: list[slice]) -> Tensor:
    levels = torch.stack([magnitudes[:, x].mean(1) for x in ranges], dim=1)
    levels = (levels / levels.amax((1, 2), keepdim=True) + _RANGE).log()[..., 2:-2]
    swing = _smooth(levels, 2).std(-1).mean(1)
    steps = levels.diff()
    skew = (steps**3).mean(-1) / (steps.square().mean(-1) + 1e-6) ** 1.5
    return torch.stack([(swing + 0.02).log() / 4, skew.mean(1).asinh() / 4], dim=1)


def _stereo(spectra: Tensor, ranges: list[slice]) -> Tensor:
    left, right = spectra[:, 0], spectra[:, -1]
    left, right, side = (power_of(x).sum(-1) for x in (left, right, left - right))
    both = left + right + 1e-20
    widths = [(side[:, x].sum(1) / both[:, x].sum(1) / 2).sqrt() for x in ranges]
    return torch.stack([*widths, (left - right).sum(1).abs() / both.sum(1)], dim=1)
