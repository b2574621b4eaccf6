"""Rules that pick some of a tensor's values, or replace them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.onnx import sizes
from unhiss.onnx.layout import fixed, order_of, outermost, stored
from unhiss.onnx.traced import Size, Traced, Untraceable, as_traced, graph, made, rule, view_rule


def _place(index: Size, length: Size) -> Size:
    """The end of a slice, as Python reads it."""
    if (is_negative := sizes.is_below(index, 0)) is None:
        index = sizes.maximum(torch.where(index < 0, index + length, index), 0)
    elif is_negative:
        return sizes.maximum(index + length, 0)
    return sizes.minimum(index, length)


def _span(part: slice, length: Size) -> tuple[Size, Size]:
    start = 0 if part.start is None else _place(part.start, length)
    stop = length if part.stop is None else _place(part.stop, length)
    return start, sizes.maximum(stop - start, 0)


def _spelt_out(index: Any, rank: int) -> list[Any]:
    parts = list(index) if isinstance(index, tuple) else [index]
    at = next((k for k, part in enumerate(parts) if part is ...), len(parts))
    missing = rank - sum(part is not None and part is not ... for part in parts)
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


@view_rule("narrow")
def _narrow(x: Tensor, dim: int, start: Size, length: Size, step: int = 1) -> Tensor:
    x, shape = as_traced(x), list(x.shape)
    if step == 1 and sizes.is_same(length, shape[dim]):
        return x
    shape[dim], order = -(-length // step) if step > 1 else length, x.value.order
    ends = sizes.vector([start]), sizes.vector([start + length])
    name = graph().node("Slice", x.value.name, *ends, [order.index(dim % x.ndim)], [step])
    return made(name, x.dtype, shape, order)


@rule("index_select")
def _take(x: Tensor, dim: int, index: Any) -> Tensor:
    if type(index) is Tensor and index.dtype == torch.bool and index.ndim == 1:
        index = index.nonzero()[:, 0]
    x, dim, index = as_traced(x), dim % x.ndim, as_traced(index)
    if index.dtype == torch.bool:
        raise Untraceable("picks values by a mask")
    op = "GatherElements" if x.ndim == index.ndim == 1 else "Gather"  # The same, but faster.
    name = graph().node(op, x.value.name, stored(index), axis=x.value.order.index(dim))
    order: list[int] = []
    for k in x.value.order:
        order += range(dim, dim + index.ndim) if k == dim else [k + (k > dim) * (index.ndim - 1)]
    return made(name, x.dtype, (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]), order)


@view_rule("select")
def _select(x: Tensor, dim: int, index: Size) -> Tensor:
    x, dim = as_traced(x), dim % x.ndim
    if x.value.parts and dim == x.ndim - 1 and isinstance(index, int):
        return Traced.of(x.value.parts[index])
    if sizes.is_same(x.shape[dim], 1):
        return x.reshape(x.shape[:dim] + x.shape[dim + 1 :])
    return _take(x, dim, index)


@rule("with_item")
def _with_item(x: Tensor, index: Any, new: Any) -> Tensor:
    """`x` after `x[index] = new`."""
    old = _item(x, index)

    def put(whole: Tensor, parts: list[Any], dim: int) -> Tensor:
        if not parts:
            return as_traced(new).to(x.dtype).expand(old.shape).reshape(whole.shape)
        part, length = parts[0], whole.shape[dim]
        if sizes.is_size(part):
            start, count = part % length, 1
        elif isinstance(part, slice) and part.step is None:
            start, count = _span(part, length)
        else:
            raise Untraceable("writes to scattered places")
        middle = put(_narrow(whole, dim, start, count), parts[1:], dim + 1)
        after = _narrow(whole, dim, start + count, length - start - count)
        return torch.cat([_narrow(whole, dim, 0, start), middle, after], dim)

    return put(x, [part for part in _spelt_out(index, x.ndim) if part is not None], 0)


@view_rule("__getitem__", write=lambda base, new, index: _written(base, index, new))
def _item(x: Tensor, index: Any) -> Tensor:
    parts, dim = _spelt_out(index, x.ndim), 0
    if sum(isinstance(part, Tensor | list) and not sizes.is_size(part) for part in parts) > 1:
        raise Untraceable("indexes by several tensors at once")
    for part in parts:
        rank = x.ndim
        if part is None:
            x, rank = x.unsqueeze(dim), rank + 1
        elif isinstance(part, slice):
            x = _narrow(x, dim, *_span(part, x.shape[dim]), part.step or 1)
        else:
            x = (_select if sizes.is_size(part) else _take)(x, dim, part)
        dim += 1 + x.ndim - rank
    return x


def _written(base: Tensor, index: Any, new: Tensor) -> Tensor:
    base = base.clone()
    base[index] = new
    return base


@view_rule("split", "split_with_sizes")
def _split(x: Tensor, lengths: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if not isinstance(lengths, list | tuple):
        if sizes.is_below(x.shape[dim], lengths + 1):
            return (x,)
        total, each = (fixed(size, "what it splits") for size in (x.shape[dim], lengths))
        lengths = [min(each, total - start) for start in range(0, total, each)]
    return tuple(x.narrow(dim, sum(lengths[:k]), length) for k, length in enumerate(lengths))


@view_rule("chunk")
def _chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _split(x, -(-x.shape[dim] // chunks), dim)


@view_rule("tensor_split")
def _tensor_split(x: Tensor, places: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    ends = zip([0, *places], [*places, x.shape[dim]], strict=True)
    return _split(x, [stop - start for start, stop in ends], dim)


@view_rule("unbind")
def _unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.select(dim, k) for k in range(fixed(x.shape[dim], "what it loops over")))


@rule("flip")
def _flip(x: Traced, *dims: Any) -> Tensor:
    axes = [
        x.value.order.index(k % x.ndim) for k in (dims if isinstance(dims[0], int) else dims[0])
    ]
    ends = ([end] * len(axes) for end in (-1, -sizes.MOST))
    name = graph().node("Slice", x.value.name, *ends, axes, [-1] * len(axes))
    return made(name, x.dtype, x.shape, x.value.order)


@rule("gather")
def _gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    order = order_of(x, index)
    axis = order.index(dim % x.ndim)
    name = graph().node("GatherElements", stored(x, order), stored(index, order), axis=axis)
    return made(name, x.dtype, index.shape, order)


@rule("take_along_dim")
def _take_along(x: Tensor, index: Tensor, dim: int) -> Tensor:
    return x.gather(
        dim, index.expand([-1 if k == dim % x.ndim else n for k, n in enumerate(x.shape)])
    )


@view_rule("unfold")
def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Each window is a few whole steps. In memory, the windows run side by side."""
    x, reach = x.movedim(dimension, -1), -(-size // step)
    count = (x.shape[-1] - size) // step + 1
    steps = F.pad(x, (0, (count + reach - 1) * step - x.shape[-1]))
    steps = outermost(steps.unflatten(-1, (count + reach - 1, step)), -1)
    parts = [
        outermost(steps.narrow(-2, k, count)[..., : size - k * step], -1) for k in range(reach)
    ]
    return torch.cat(parts, -1).movedim(-2, dimension % x.ndim)
