"""How close a vocoder's audio comes to the recording that its mel was taken from."""

import importlib.util
import math
import warnings
from collections.abc import Callable

import soxr
import torch
from torch import Tensor

from unhiss.audio.stft import Stft

_RESOLUTIONS = ((512, 50, 240), (1024, 120, 600), (2048, 240, 1200))  # FFT, hop, window
_PESQ_RATE = 16_000
Score = Callable[[Tensor, Tensor, int], float]  # (reference [samples], output [samples], rate)


def stft_distance(reference: Tensor, output: Tensor, rate: int) -> float:
    """Spectral convergence plus the mean distance of log magnitudes, at three resolutions.

    Yamamoto et al. 2020 (arXiv:1910.11480), Eqs. 3 to 6. Lower is better.
    """
    total = 0.0
    for sizes in _RESOLUTIONS:
        wanted, found = Stft(*sizes)(torch.stack([reference, output])).abs().clamp(min=1e-7**0.5)
        total += float(
            (wanted - found).norm() / wanted.norm() + (wanted / found).log().abs().mean()
        )
    return total / len(_RESOLUTIONS)


def wide_band_pesq(reference: Tensor, output: Tensor, rate: int) -> float:
    """ITU-T P.862.2, from 1.04 to 4.64. NaN where it finds no speech."""
    import pesq

    pair = [soxr.resample(audio.numpy(), rate, _PESQ_RATE) for audio in (reference, output)]
    try:
        return float(pesq.pesq(_PESQ_RATE, *pair, "wb"))
    except (pesq.PesqError, ValueError):
        return math.nan


def intelligibility(reference: Tensor, output: Tensor, rate: int) -> float:
    """STOI (Taal et al. 2011), up to 1. NaN for less than 0.4 s of sound."""
    from pystoi import stoi

    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # It would return 1e-5.
        try:
            return float(stoi(reference.numpy(), output.numpy(), rate))
        except (RuntimeWarning, ValueError):
            return math.nan


def available_scores() -> dict[str, Score]:
    """The scores by name. PESQ and STOI need the `speech` extra."""
    extras = {"pesq": ("pesq", wide_band_pesq), "pystoi": ("stoi", intelligibility)}
    scores: dict[str, Score] = dict(
        score for package, score in extras.items() if importlib.util.find_spec(package)
    )
    return scores | {"stft_distance": stft_distance}
