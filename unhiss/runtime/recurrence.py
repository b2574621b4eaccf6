"""A loop whose count depends on the input, in a form that an exported graph can keep."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

# (its number from 0, the state) -> (the next state, its result). Either may be None.
Step = Callable[[Any, Any], tuple[Any, Any]]


def recur(count: int | Tensor, step: Step, state: Any = None) -> tuple[Any, Any]:
    """The last state, which is a tensor or a tuple of them, and the steps' results, stacked."""
    if has_torch_function((count,)):
        return handle_torch_function(recur, (count,), count, step, state)
    results = []
    for number in range(count):
        state, result = step(number, state)
        results += [] if result is None else [result]
    return state, torch.stack(results) if results else None
