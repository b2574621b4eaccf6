"""Power-function profiles: Karras et al. 2024 (arXiv:2312.02696), section 3 and appendix C.

At step T, the profile of exponent gamma weighs time t in (0, T] by
p(t) = (gamma + 1) t^gamma / T^(gamma + 1). Its standard deviation over T is sigma_rel.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unhiss.ema.arguments import check_number
from unhiss.errors import InputError

WIDEST = 12**-0.5  # the flat profile, gamma = 0


def gamma_to_sigma_rel(gamma: float) -> float:
    """The width of the profile t^gamma, as a share of the run."""
    gamma = check_number("gamma", gamma, 0)
    return math.sqrt((gamma + 1) / (gamma + 3)) / (gamma + 2)


def sigma_rel_to_gamma(sigma_rel: float) -> float:
    """The exponent of the profile whose width is `sigma_rel`, in (0, 0.2886]."""
    sigma_rel = check_number("sigma_rel", sigma_rel, 0, above=True)
    if sigma_rel > WIDEST:
        raise InputError(
            f"sigma_rel={sigma_rel} is wider than an even average of the whole run. "
            "Give at most 0.2886; 0.05 to 0.15 is usual."
        )
    # The width falls as gamma grows, and is below 1 / gamma: bisect to the last bit.
    low, high = 0.0, min(1 / sigma_rel, 1e300)
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if gamma_to_sigma_rel(middle) > sigma_rel else (low, middle)
    return low


def choose_gamma(sigma_rel: float | None, gamma: float | None) -> float:
    if sigma_rel is not None and gamma is None:
        return sigma_rel_to_gamma(sigma_rel)
    if gamma is not None and sigma_rel is None:
        return check_number("gamma", gamma, 0)
    raise InputError(
        f"Got sigma_rel={sigma_rel} and gamma={gamma}, two ways to name one profile. "
        "Give exactly one, such as sigma_rel=0.05."
    )


def correlations(ends: Tensor, gammas: Tensor) -> Tensor:
    """The integral of p_i(t) p_j(t) for each pair of the profiles `(ends[i], gammas[i])`."""
    overlap = torch.minimum(ends[:, None], ends)
    # Each density at the overlap's end. The ratio is at most 1, so no power overflows.
    density = (gammas + 1) / ends * (overlap / ends) ** gammas
    return density * density.T * overlap / (gammas[:, None] + gammas + 1)


def fit_profile(
    stored: Sequence[tuple[int, float]], step: int, gamma: float
) -> tuple[list[float], float]:
    """Weights that mix the `stored` (step, gamma) profiles into another, and the relative misfit.

    The least squares of Algorithm 3, with the weights held to a sum of 1: any other sum would
    rescale the network.
    """
    ends, gammas = torch.tensor([*stored, (step, gamma)], dtype=torch.float64, device="cpu").T
    gram = correlations(ends / step, gammas)
    among, towards, own = gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
    # Snapshots a few steps apart are nearly equal, and would leave the system singular.
    damped = among + 1e-10 * among.diag().diag()
    free, shift = torch.linalg.solve(damped, torch.stack([towards, torch.ones_like(towards)], 1)).T
    weights = free + shift * (1 - free.sum()) / shift.sum()
    misfit = (weights @ among @ weights - 2 * weights @ towards + own) / own
    return weights.tolist(), math.sqrt(max(misfit.item(), 0))
