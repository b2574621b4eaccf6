"""From a Gaussian belief about a clean value, and its noisy version, to a network's answer."""

import torch
from torch import Tensor

_MOST_LOG_ODDS = 50  # Beyond it, the gradient would overflow.


def share_of_input(log_odds: Tensor, samples: bool) -> Tensor:
    """How far from the belief's mean towards the noisy value, for odds of variance / sigma^2.

    Bayes' rule gives the expected value. The root of that share keeps the belief's variance: it is
    where the sampling ODE ends, and so what a network that `samples` in one call must give.
    """
    if not samples:
        return torch.sigmoid(log_odds)
    return (1 + (-log_odds).clamp(max=_MOST_LOG_ODDS).exp()).rsqrt()
