"""How close vocoded or restored audio comes to the true recording."""

import importlib.util
import math
import warnings
from collections.abc import Callable, Iterable, Mapping

import soxr
import torch
from torch import Tensor

from unhiss.audio.stft import Stft
from unhiss.evaluation.distances import mean_of
from unhiss.reporting.report import Report

_RESOLUTIONS = ((512, 50, 240), (1024, 120, 600), (2048, 240, 1200))  # FFT, hop, window
_PESQ_RATE = 16_000
MOST_SECONDS = 12  # Of a clip. PESQ is made for sentences.
Score = Callable[[Tensor, Tensor, int], float]  # (reference [samples], output [samples], rate)


def stft_distance(reference: Tensor, output: Tensor, rate: int) -> float:
    """Spectral convergence plus the mean distance of log magnitudes, at three resolutions.

    Yamamoto et al. 2020 (arXiv:1910.11480), Eqs. 3 to 6. Lower is better.
    """
    total = 0.0
    for sizes in _RESOLUTIONS:
        wanted, found = Stft(*sizes)(torch.stack([reference, output])).abs().clamp(min=1e-7**0.5)
        convergence = (wanted - found).norm() / wanted.norm()
        total += float(convergence + (wanted / found).log().abs().mean())
    return total / len(_RESOLUTIONS)


def si_sdr(reference: Tensor, output: Tensor, rate: int) -> float:
    """The scale-invariant signal-to-distortion ratio (arXiv:1811.02508, Eq. 5), up to 100 dB."""
    wanted, found = (x.double() - x.double().mean() for x in (reference, output))
    wanted = wanted * (wanted @ found) / (wanted @ wanted)
    return float(10 * (wanted @ wanted / (found - wanted).square().sum()).log10().clamp(max=100))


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
    installed = dict(extras[package] for package in extras if importlib.util.find_spec(package))
    return {**installed, "stft_distance": stft_distance}


def add_scores(
    report: Report,
    column: str,
    scores: Mapping[str, Score],
    pairs: Iterable[tuple[Tensor, Tensor]],
    rate: int,
) -> None:
    """The mean of each score over these (reference, output) pairs."""
    rows = [[score(*pair, rate) for score in scores.values()] for pair in pairs]
    for figure, values in zip(scores, torch.tensor(rows).T, strict=True):
        kept = values[values.isfinite()]
        report.add(figure, column, mean_of(kept))
        if len(kept) < len(values):
            report.note(
                f"{column}: {len(values) - len(kept)} of {len(values)} clips have no "
                f"{figure}, as they are too short, not speech or not finite."
            )
    if "pesq" not in scores:
        report.note("For PESQ and STOI, run `pip install .[speech]` in the checkout.")
    report.note("± is one standard error.")
