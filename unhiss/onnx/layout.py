"""Rules that give values another shape, or join them, and that move no data if they can help it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unhiss.onnx import sizes
from unhiss.onnx.traced import (
    Size,
    Traced,
    Untraceable,
    as_traced,
    graph,
    leaves,
    made,
    rule,
    view_rule,
)

_SHORTEST_ROW = 16


def is_unit(size: Size) -> bool:
    return not isinstance(size, Traced) and size == 1


def fixed(size: Size, what: str) -> int:
    if isinstance(size, Traced):
        raise Untraceable(f"needs {what} to be the same for every input")
    return int(size)


def stored(x: Tensor, order: Sequence[int] | None = None) -> str:
    """The name of `x` with its axes in this order in memory, or else in their own."""
    order = list(range(x.ndim) if order is None else order)
    if not isinstance(x, Traced):
        return graph().constant(x.permute(order))
    name, _, shape, own, *_ = x.value
    if list(own) == order:
        return name
    if not is_transposed(x, order):
        return _reshaped_name(name, [shape[k] for k in own], [shape[k] for k in order])
    return graph().node("Transpose", name, perm=[own.index(k) for k in order])


def is_transposed(x: Traced, order: Sequence[int]) -> bool:
    return _long_axes(x.shape, x.value.order) != _long_axes(x.shape, order)


def order_of(*operands: Tensor) -> tuple[int, ...]:
    """That of the largest. An unusual one was chosen for its speed, so it prevails."""

    def weight(x: Traced) -> tuple[int, bool, bool]:
        axes = _long_axes(x.shape, x.value.order)
        return len(axes), not (axes and is_short(x.shape[axes[-1]])), axes != sorted(axes)

    return max((x for x in operands if isinstance(x, Traced)), key=weight).value.order


def is_short(size: Size) -> bool:
    """onnxruntime takes a row at a time, which costs as much as many values do."""
    return not isinstance(size, Traced) and size < _SHORTEST_ROW


def outermost(x: Tensor, axis: int) -> Tensor:
    """The same values, with `axis` first in memory."""
    order = sorted(as_traced(x).value.order, key=lambda k: k != axis % x.ndim)
    return made(stored(x, order), x.dtype, x.shape, order)


def with_rank(x: Tensor, rank: int) -> Tensor:
    return x.reshape((1,) * (rank - x.ndim) + x.shape) if x.ndim < rank else x


def _long_axes(shape: Sequence[Size], order: Sequence[int]) -> list[int]:
    return [k for k in order if not is_unit(shape[k])]


def _reshaped_name(name: str, old: Sequence[Size], new: Sequence[Size]) -> str:
    if len(old) == len(new) and all(map(sizes.is_same, old, new)):
        return name
    is_simple = sum(isinstance(size, Traced) for size in new) == 1
    told = [-1 if is_simple and isinstance(size, Traced) else size for size in new]
    return graph().reshape(name, sizes.vector(told))


def _reshaped(base: Tensor, new: Tensor, *_: Any, **__: Any) -> Tensor:
    return new.reshape(base.shape)


@rule("reshape")
@view_rule("view", write=_reshaped)
def _reshape(x: Tensor, *asked: Any) -> Traced:
    x, shape = as_traced(x), list(leaves(asked))
    if free := [k for k, size in enumerate(shape) if isinstance(size, int) and size == -1]:
        left, divisors = list(x.shape), []
        for size in shape[: free[0]] + shape[free[0] + 1 :]:
            match = next((k for k, own in enumerate(left) if sizes.is_same(own, size)), None)
            divisors.append(size) if match is None else left.pop(match)
        shape[free[0]] = math.prod(left) // math.prod(divisors)
    for value in filter(None, (x.value, x.value.unreshaped)):
        if len(shape) == len(value.shape) and all(map(sizes.is_same, value.shape, shape)):
            return Traced.of(value)
    order = _order_after(x, shape)
    name = stored(x) if order is None else x.value.name
    before = x.shape if order is None else [x.shape[k] for k in x.value.order]
    after = shape if order is None else [shape[k] for k in order]
    result = made(_reshaped_name(name, before, after), x.dtype, shape, order)
    return Traced.of(result.value._replace(unreshaped=x.value))


def _order_after(x: Traced, shape: list[Size]) -> list[int] | None:
    """The order in which `x` takes `shape` as it lies in memory, if there is any."""
    old, new = (_long_axes(each, range(len(each))) for each in (x.shape, shape))
    stands, parts = _long_axes(x.shape, x.value.order), {}
    units = [k for k in range(len(shape)) if k not in new]
    while old and new:  # Each turn takes the fewest axes of both that hold as many values.
        counts = itertools.product(range(1, len(old) + 1), range(1, len(new) + 1))
        a, b = next(
            (
                (a, b)
                for a, b in counts
                if sizes.is_same(
                    math.prod(x.shape[k] for k in old[:a]), math.prod(shape[k] for k in new[:b])
                )
            ),
            (len(old), len(new)),
        )
        if stands[stands.index(old[0]) :][:a] != old[:a]:
            return None
        parts[old[0]], old, new = new[:b], old[a:], new[b:]
    return None if old or new else units + [k for axis in stands for k in parts.get(axis, [])]


@view_rule("flatten", write=_reshaped)
def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])


@view_rule("unflatten", write=_reshaped)
def _unflatten(x: Tensor, dim: int, parts: Sequence[Size]) -> Tensor:
    return x.reshape(*x.shape[: dim % x.ndim], *parts, *x.shape[dim % x.ndim + 1 :])


@view_rule("unsqueeze", write=_reshaped)
def _unsqueeze(x: Tensor, dim: int) -> Tensor:
    return x.reshape(*x.shape[: dim % (x.ndim + 1)], 1, *x.shape[dim % (x.ndim + 1) :])


@view_rule("squeeze", write=_reshaped)
def _squeeze(x: Tensor, dim: int) -> Tensor:
    return x.select(dim, 0) if is_unit(x.shape[dim]) else x


@view_rule("permute")
def _permute(x: Traced, *dims: Any) -> Traced:
    if (axes := [k % x.ndim for k in leaves(dims)]) == sorted(axes):
        return x
    order = [axes.index(k) for k in x.value.order]
    return made(x.value.name, x.dtype, [x.shape[k] for k in axes], order)


@view_rule("transpose", "mT", write=lambda _, new, *dims: new.transpose(*dims or (-1, -2)))
def _transpose(x: Tensor, dim0: int = -1, dim1: int = -2) -> Tensor:
    axes = list(range(x.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return x.permute(axes)


@view_rule("movedim")
def _movedim(x: Tensor, source: int, destination: int) -> Tensor:
    axes = [k for k in range(x.ndim) if k != source % x.ndim]
    axes.insert(destination % x.ndim, source)
    return x.permute(axes)


view_rule("T")(lambda x: x.permute(*reversed(range(x.ndim))))
view_rule("view_as", write=_reshaped)(lambda x, other: x.reshape(other.shape))
rule("expand_as")(lambda x, other: x.expand(other.shape))
rule("clone", "contiguous", "detach", "cpu")(lambda x, memory_format=None: x)
rule("dim")(lambda x: x.ndim)
rule("size")(lambda x, dim=None: x.shape if dim is None else x.shape[dim])
rule("numel")(lambda x: math.prod(x.shape))
rule("__len__")(lambda x: fixed(x.shape[0], "the argument of `len`"))


@rule("expand", "broadcast_to")
def _expand(x: Tensor, *asked: Any) -> Tensor:
    shape = list(leaves(asked))
    x = with_rank(as_traced(x), len(shape))
    factors = [
        new if is_unit(own) and not sizes.is_same(new, -1) else 1
        for own, new in zip(x.shape, shape, strict=True)
    ]
    if all(map(is_unit, factors)):
        return x
    order = order_of(x)
    name = graph().node("Expand", stored(x, order), sizes.vector([factors[k] for k in order]))
    return made(name, x.dtype, [a * b for a, b in zip(x.shape, factors, strict=True)], order)


@rule("repeat")
def _repeat(x: Tensor, *asked: Any) -> Tensor:
    counts = list(leaves(asked))
    x = with_rank(as_traced(x), len(counts))
    order = order_of(x)
    name = graph().node("Tile", stored(x, order), sizes.vector([counts[k] for k in order]))
    return made(name, x.dtype, [a * b for a, b in zip(x.shape, counts, strict=True)], order)


@rule("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [x for x in tensors if not sizes.is_same(x.shape[dim], 0)] or tensors[:1]
    if len(parts) == 1:
        return parts[0]
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    parts = [as_traced(x.to(dtype)) for x in parts]
    order, shape = order_of(*parts), list(parts[0].shape)
    shape[dim] = sum(x.shape[dim] for x in parts)
    names = [stored(x, order) for x in parts]
    return made(
        graph().node("Concat", *names, axis=order.index(dim % len(shape))), dtype, shape, order
    )


@rule("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The new axis comes first in memory, wherever it stands."""
    return torch.cat([x.unsqueeze(0) for x in tensors]).movedim(0, dim)


@rule("pad")
def _pad(x: Tensor, pad: Sequence[Size], mode: str = "constant", value: Any = None) -> Tensor:
    x = as_traced(x)
    order, shape = x.value.order, list(x.shape)
    ends: list[Any] = [(0, 0)] * x.ndim
    for k in range(len(pad) // 2):
        ends[-1 - k] = pad[2 * k], pad[2 * k + 1]
        shape[-1 - k] += pad[2 * k] + pad[2 * k + 1]
    if all(sizes.is_same(size, 0) for size in pad):
        return x
    amounts = sizes.vector([ends[k][side] for side in (0, 1) for k in order])
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    filler = torch.tensor(value, dtype=x.dtype) if value else None
    return made(
        graph().node("Pad", x.value.name, amounts, filler, mode=mode), x.dtype, shape, order
    )
