"""Figures that compare two sets of embeddings [clips, dimensions]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_FOR_AN_ERROR = 3
_KAD_SCALE = 100


class Estimate(NamedTuple):
    value: float
    # Each clip's sway on the value, scaled so that their norm is the standard error.
    sways: Tensor | None = None

    @property
    def error(self) -> float | None:
        return None if self.sways is None else float(self.sways.norm())

    def minus(self, other: "Estimate") -> "Estimate":
        """A paired difference: both must come from the same clips and seeds, in one order."""
        assert self.sways is not None and other.sways is not None
        return Estimate(self.value - other.value, self.sways - other.sways)


def mean_of(values: Tensor) -> Estimate:
    """That of no values is NaN, which a report shows as none."""
    values, count = values.double(), len(values)
    sways = (values - values.mean()) / math.sqrt(count * (count - 1)) if count > 1 else None
    return Estimate(float(values.mean()), sways)


def median_bandwidth(reference: Tensor) -> float:
    distances = torch.pdist(reference.double())
    distances = distances[distances > 0]  # Duplicate files must not shrink it to nothing.
    return float(distances.median()) if len(distances) else 1.0


def kernel_distance(reference: Tensor, samples: Tensor, bandwidth: float) -> Estimate:
    """KAD (Chung et al. 2025, arXiv:2502.15602): 100 times the unbiased squared MMD.

    The kernel is Gaussian, and the error is the jackknife's. Each set needs two clips.
    """
    x, y = reference.double(), samples.double()
    xx, yy, xy = (
        (-torch.cdist(a, b).square() / (2 * bandwidth**2)).exp()
        for a, b in ((x, x), (y, y), (x, y))
    )
    value, sways = -2 * float(xy.mean()), []
    for own, across in (xx, xy.mean(1)), (yy, xy.mean(0)):
        count, sums = len(own), own.fill_diagonal_(0).sum(1)
        value += float(sums.sum()) / (count * (count - 1))
        if count >= FEWEST_FOR_AN_ERROR:
            # The value without each clip in turn, up to a constant.
            without = 2 * across / (count - 1) - 2 * sums / ((count - 1) * (count - 2))
            sways.append((without - without.mean()) * math.sqrt((count - 1) / count))
    return Estimate(_KAD_SCALE * value, _KAD_SCALE * torch.cat(sways) if len(sways) == 2 else None)


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of estimates that share no clip."""
    sways = torch.cat([one.sways for one in estimates if one.sways is not None])
    return Estimate(sum(one.value for one in estimates) / len(estimates), sways / len(estimates))


def frechet_distance(reference: Tensor, samples: Tensor) -> float:
    """The squared distance between Gaussians fitted to the two (Dowson and Landau 1982)."""
    x, y = reference.double(), samples.double()
    shift = (x.mean(0) - y.mean(0)).square().sum()
    # With R^T R as each covariance, tr((C1 C2)^1/2) is the nuclear norm of R1 R2^T.
    a, b = (torch.linalg.qr((z - z.mean(0)) / math.sqrt(len(z) - 1), "r").R for z in (x, y))
    shared = torch.linalg.matrix_norm(a @ b.T, "nuc")
    return max(0.0, float(shift + a.square().sum() + b.square().sum() - 2 * shared))


def spread(groups: Sequence[Tensor]) -> float:
    """The mean distance between two clips of one group."""
    return float(torch.stack([torch.pdist(group.double()).mean() for group in groups]).mean())
