"""Weighted sums of state dicts, one in memory at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from unhiss.ema.arguments import check_number
from unhiss.ema.tensors import can_average, check_alike
from unhiss.errors import InputError


class StateSum:
    """A float64 sum of state dicts. What cannot be averaged comes from the last one added."""

    def __init__(self) -> None:
        self.count = 0
        self._total: dict[str, Any] = {}
        self._dtypes: dict[str, torch.dtype] = {}

    def add(self, state: Mapping[str, Any], who: str, weight: float, keep: float = 1) -> None:
        """`total = keep * total + weight * state`, where `who` names `state` in errors."""
        if self.count:
            remedy = "Average only weights of the same model."
            check_alike(self._total, state, f"{who} and those before it", remedy)
        for name, value in state.items():
            if not can_average(value):
                self._total[name] = value.cpu().clone() if isinstance(value, Tensor) else value
                continue
            self._dtypes[name] = value.dtype
            term = value.detach().cpu().to(torch.promote_types(value.dtype, torch.float64))
            # Terms with no weight are left out, since 0 times a mask's -inf is NaN.
            if not (self.count and keep):
                self._total[name] = term * weight
            elif weight:
                self._total[name].mul_(keep).add_(term, alpha=weight)
        self.count += 1

    def result(self) -> dict[str, Any]:
        narrowed = {name: self._total[name].to(dtype) for name, dtype in self._dtypes.items()}
        return self._total | narrowed


def average_state_dicts(
    state_dicts: Iterable[Mapping[str, Any]], alpha: float | None = None
) -> dict[str, Any]:
    """Average evenly, or by `avg = alpha * avg + (1 - alpha) * next` from the first onwards.

    A lazy iterable is held one item at a time. The result is on the CPU, in the inputs' dtypes;
    integer tensors come from the last input.
    """
    if alpha is not None:
        alpha = check_number("alpha", alpha, 0, 1)
    total = StateSum()
    for state in state_dicts:
        if not isinstance(state, Mapping) or not any(map(can_average, state.values())):
            raise InputError(
                f"Item {total.count + 1} of state_dicts, a {type(state).__name__}, is not a "
                "dictionary of weights. Pass a list or generator of model.state_dict() results."
            )
        keep = total.count / (total.count + 1) if alpha is None or not total.count else alpha
        total.add(state, f"State dict {total.count + 1}", 1 - keep, keep)
        del state  # or it would live on while the next one loads
    if not total.count:
        raise InputError("state_dicts is empty, so there is nothing to average. Pass one or more.")
    return total.result()
