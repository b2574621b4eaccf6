"""Rules for matrix products, and for the layers of networks."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.onnx import sizes
from unhiss.onnx.arithmetic import pointwise
from unhiss.onnx.layout import is_unit, stored, with_rank
from unhiss.onnx.traced import Size, Traced, Untraceable, as_traced, graph, leaves, made, rule


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices or batches of them, with all axes in their own order."""
    rank = max(a.ndim, b.ndim)
    batches = zip(with_rank(a, rank).shape[:-2], with_rank(b, rank).shape[:-2], strict=True)
    shape = [*(n if is_unit(m) else m for m, n in batches), a.shape[-2], b.shape[-1]]
    return made(graph().node("MatMul", stored(a), stored(b)), a.dtype, shape)


def _along_last(x: Traced, matrix: Tensor) -> Tensor:
    """`x @ matrix` as one product, from whichever side leaves `x` where it is in memory."""
    order = list(x.value.order)
    shape, place = [x.shape[k] for k in order], order.index(x.ndim - 1)
    before, after = shape[:place], shape[place + 1 :]
    if is_unit(x.shape[-1]) or all(map(is_unit, after)):  # A lone feature has no place yet.
        order.append(order.pop(place))
        result = product(x.permute(order), matrix)
    else:
        columns = x.permute(order).reshape(*before, x.shape[-1], math.prod(after))
        result = product(matrix.T, columns).reshape(*before, matrix.shape[1], *after)
    return result.permute([order.index(k) for k in range(x.ndim)])


@rule("matmul", "__matmul__", "mm", "bmm")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == 1:
        return (a[None] @ b).select(-min(b.ndim, 2), 0)
    if b.ndim == 1:
        return (a @ b[:, None])[..., 0]
    if b.ndim == 2 and isinstance(a, Traced):
        return _along_last(a, b)
    # Moving a few rows costs less than moving the many that they are spread to.
    if a.ndim == 2 and isinstance(b, Traced) and not sizes.is_below(8 * a.shape[1], a.shape[0]):
        return _along_last(as_traced(b.mT), a.T).mT
    return product(a, b)


@rule("einsum")
def _einsum(equation: str, *operands: Any) -> Tensor:
    """As a sum of broadcast products, which suits short sums only."""
    given, arrow, kept = equation.replace(" ", "").partition("->")
    if "." in given or not arrow:
        raise Untraceable("calls `einsum` without naming each axis of its operands and its result")
    letters, factors = list(dict.fromkeys(given.replace(",", ""))), []
    for own, x in zip(given.split(","), leaves(operands), strict=True):
        x = x.permute([own.index(k) for k in letters if k in own])
        factors.append(x[tuple(slice(None) if k in own else None for k in letters)])
    total = functools.reduce(torch.mul, factors)
    if summed := [place for place, k in enumerate(letters) if k not in kept]:
        total = total.sum(summed)
    return total.permute([sorted(kept, key=letters.index).index(k) for k in kept])


@rule("linear")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x @ weight.T if bias is None else x @ weight.T + bias


@rule("layer_norm")
def _layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    weight = torch.ones(shape) if weight is None else weight
    inputs = (stored(part) for part in (x, weight, bias) if part is not None)
    name = graph().node("LayerNormalization", *inputs, axis=-len(shape), epsilon=eps)
    return made(name, x.dtype, x.shape)


@rule("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    grouped = x.reshape(x.shape[0], groups, -1)
    centred = grouped - grouped.mean(-1, keepdim=True)
    x = (centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()).reshape(x.shape)
    return x if weight is None else bias.addcmul(x.movedim(1, -1), weight).movedim(-1, 1)


@rule("softmax")
def _softmax(x: Tensor, dim: int, _stacklevel: int = 0, dtype: None = None) -> Tensor:
    return made(graph().node("Softmax", stored(x), axis=dim), x.dtype, x.shape)


@rule("scaled_dot_product_attention")
def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values


@rule("conv1d", "conv2d")
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if isinstance(padding, str):
        raise Untraceable(f"convolves with padding={padding!r}, and not with a number")
    strides, pads, gaps = (
        [n] * (x.ndim - 2) if isinstance(n, int) else [*n] for n in (stride, padding, dilation)
    )
    axes = zip(x.shape[2:], weight.shape[2:], strides, pads, gaps, strict=True)
    lengths = [(n + 2 * pad - gap * (size - 1) - 1) // step + 1 for n, size, step, pad, gap in axes]
    inputs = (stored(part) for part in (x, weight, bias) if part is not None)
    name = graph().node(
        "Conv", *inputs, group=groups, strides=strides, pads=2 * pads, dilations=gaps
    )
    return made(name, x.dtype, [x.shape[0], len(weight), *lengths])


def _pooled(x: Tensor, size: int, stride: int | None, padding: int, filler: float) -> list[Tensor]:
    """Each place of the window, as a shifted copy. onnxruntime's own pools are slower."""
    padded = F.pad(x, (padding, padding), value=filler)
    return [
        padded.narrow(-1, k, padded.shape[-1] - size + 1)[..., :: stride or size]
        for k in range(size)
    ]


@rule("avg_pool1d")
def _average_pool(
    x: Tensor,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    *,
    count_include_pad: bool = True,
) -> Tensor:
    total, count = (
        functools.reduce(torch.add, _pooled(each, kernel_size, stride, padding, 0))
        for each in (x, torch.ones(x.shape[-1]))
    )
    return total / (kernel_size if count_include_pad else count)


@rule("max_pool1d", "_max_pool1d")
def _max_pool(
    x: Tensor,
    kernel_size: int,
    stride: int | None = None,
    padding: int = 0,
    dilation: int = 1,
    **flags: bool,
) -> Tensor:
    if dilation != 1 or any(flags.values()):
        raise Untraceable("pools with more than a size, a stride and a padding")
    return functools.reduce(torch.maximum, _pooled(x, kernel_size, stride, padding, -math.inf))


@rule("adaptive_avg_pool1d")
def _adaptive_pool(x: Tensor, count: Size) -> Tensor:
    if sizes.is_same(length := x.shape[-1], count):
        return x
    places, edges = torch.arange(length)[:, None], torch.arange(count + 1) * length
    is_inside = ((places >= edges[:-1] // count) & (places < -(-edges[1:] // count))).to(x.dtype)
    return x @ (is_inside / is_inside.sum(0))


rule("__rmatmul__")(lambda a, b: _matmul(b, a))
rule("addmm")(lambda bias, a, b: bias + a @ b)
rule("silu")(lambda x: x * x.sigmoid())
rule("relu")(lambda x: pointwise("Relu", x))
rule("leaky_relu")(lambda x, negative_slope: pointwise("LeakyRelu", x, alpha=negative_slope))
rule("dropout")(lambda x, p, training: x)
rule("gelu")(lambda x, approximate="none": pointwise("Gelu", x, approximate=approximate))
rule("log_sigmoid")(lambda x: -F.softplus(-x))
rule("softplus")(lambda x: x.relu() + (-x.abs()).exp().log1p())
rule("glu")(lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid())
rule("embedding")(lambda index, table, **_: table[index])
