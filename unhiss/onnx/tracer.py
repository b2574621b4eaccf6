"""From a function of tensors to an ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from onnx import ModelProto, ValueInfoProto
from torch import Tensor

from unhiss.onnx import complex_numbers, fourier, indexing, reductions, sizes  # noqa: F401 (Rules.)
from unhiss.onnx.graph import Graph, port
from unhiss.onnx.layout import is_transposed, stored
from unhiss.onnx.traced import Size, Traced, as_traced, graph, made, recording, rule
from unhiss.runtime.recurrence import Step


class Axis(NamedTuple):
    """One whose length is left open."""

    name: str
    least: int = 1


class Port(NamedTuple):
    shape: Sequence[int | Axis]
    dtype: torch.dtype = torch.float32


def trace(
    run: Callable[..., Tensor], inputs: Mapping[str, Port], output: str, axes: Sequence[str]
) -> ModelProto:
    """`run` takes the inputs by name. `axes` name those of its result that turn out to be open."""

    def record() -> ModelProto:
        lengths: dict[str, Size] = {}
        arguments, ports = {}, []
        for name, (shape, dtype) in inputs.items():
            graph().argument(name)
            for k, axis in enumerate(shape):
                if isinstance(axis, Axis) and axis.name not in lengths:
                    length = graph().node("Gather", graph().node("Shape", name), k)
                    lengths[axis.name] = sizes.unknown(length, axis.least)
            known = [lengths[x.name] if isinstance(x, Axis) else x for x in shape]
            arguments[name] = made(name, dtype, known)
            ports.append(port(name, dtype, [x.name if isinstance(x, Axis) else x for x in shape]))
        result = run(**arguments)
        named = [
            axis if isinstance(n, Traced) else n for n, axis in zip(result.shape, axes, strict=True)
        ]
        return graph().model(ports, [(stored(result), port(output, result.dtype, named))])

    return recording(Graph(), record)


def _inner_port(name: str, like: Traced) -> ValueInfoProto:
    shape = [like.shape[k] for k in like.value.order]
    return port(name, like.dtype, [None if isinstance(n, Traced) else n for n in shape])


def _real_parts(nest: Any) -> list[Traced]:
    if nest is None:
        return []
    if isinstance(nest, tuple):
        return [part for item in nest for part in _real_parts(item)]
    return [as_traced(x) for x in ((nest.real, nest.imag) if nest.is_complex() else (nest,))]


def _like(nest: Any, parts: Any) -> Any:
    """The inverse of `_real_parts`, which it takes from an iterator."""
    if nest is None:
        return None
    if isinstance(nest, tuple):
        return tuple(_like(item, parts) for item in nest)
    return torch.complex(next(parts), next(parts)) if nest.is_complex() else next(parts)


@rule("recur", is_complex=True)
@rule("recur")
def _loop(count: Size, step: Step, state: Any, is_settled: bool = False) -> tuple[Any, Any]:
    """The state keeps its shape, and each step's result has the same one."""
    if sizes.is_same(count, 1):
        state, result = step(0, state)
        return state, None if result is None else result[None]
    first = _real_parts(state)
    with graph().body() as body:
        number, goes_on = graph().argument(), graph().argument()
        before = [made(graph().argument(), x.dtype, x.shape, x.value.order) for x in first]
        inputs = [port(number, torch.int64, []), port(goes_on, torch.bool, [])]
        inputs += [_inner_port(x.value.name, x) for x in before]
        place = sizes.unknown(number, 0, max(1, sizes.bounds(count)[1] - 1))
        after, result = step(place, _like(state, iter(before)))
        results = _real_parts(result)
        outputs = [(goes_on, port(graph().argument(), torch.bool, []))] + [
            (stored(x, like.value.order), _inner_port(graph().argument(), like))
            for x, like in zip(_real_parts(after) + results, first + results, strict=True)
        ]
    orders = [(x, y.value.order) for x, y in zip(first, _real_parts(after), strict=True)]
    if not is_settled and any(is_transposed(*pair) for pair in orders):
        # Once more, with the state in the order that a step leaves it in.
        moved = (made(stored(x, order), x.dtype, x.shape, order) for x, order in orders)
        return _loop(count, step, _like(state, moved), is_settled=True)
    starts = [x.value.name for x in first]
    names = iter(graph().loop(sizes.name_of(count), starts, body, inputs, outputs))
    last = [made(next(names), x.dtype, x.shape, x.value.order) for x in first]
    stacked = [
        made(next(names), x.dtype, [count, *x.shape], [0, *(k + 1 for k in x.value.order)])
        for x in results
    ]
    return _like(state, iter(last)), _like(result, iter(stacked))
