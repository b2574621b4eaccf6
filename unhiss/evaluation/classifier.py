"""Telling a sound's label from its embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor

_RIDGE = 0.05


def classify(known: Tensor, labels: Sequence[str], unknown: Tensor) -> list[str]:
    """Linear discriminant analysis, with equal priors and a ridge."""
    names = sorted(set(labels))
    classes, known = torch.tensor([names.index(label) for label in labels]), known.double()
    means = torch.stack([known[classes == number].mean(0) for number in range(len(names))])
    residuals = known - means[classes]
    covariance = residuals.T @ residuals / len(known)
    # The ridge goes by all clips, as a label may have only one.
    covariance.diagonal().add_(_RIDGE * known.var(0).mean() + 1e-12)
    directions = torch.linalg.solve(covariance, means.T)
    scores = unknown.double() @ directions - (means.T * directions).sum(0) / 2
    return [names[number] for number in scores.argmax(1)]
