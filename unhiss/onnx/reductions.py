"""Rules that work along an axis: sums, extremes and ranks."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unhiss.onnx import sizes
from unhiss.onnx.layout import outermost, stored
from unhiss.onnx.traced import Size, Traced, as_traced, graph, leaves, made, rule


class _Found(NamedTuple):
    values: Tensor
    indices: Tensor | None


def _reduce(op: str, x: Any, dim: Any = None, keepdim: bool = False) -> Tensor:
    x = x.long() if x.dtype == torch.bool else x
    axes = list(range(x.ndim)) if dim is None else [k % x.ndim for k in leaves(dim)]
    order, shape = x.value.order, [1 if k in axes else n for k, n in enumerate(x.shape)]
    places = [order.index(k) for k in axes]
    if op.startswith("Arg"):
        (axis,) = places
        kept = made(graph().node(op, x.value.name, axis=axis), torch.int64, shape, order)
    else:
        kept = made(graph().node(op, x.value.name, places), x.dtype, shape, order)
    return kept if keepdim else kept.reshape([n for k, n in enumerate(shape) if k not in axes])


def _extreme(kind: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    values = _reduce(f"Reduce{kind}", x, dim, keepdim).to(x.dtype)
    return values if dim is None else _Found(values, _reduce(f"Arg{kind}", x, dim, keepdim))


for _name, _op in {"sum": "Sum", "mean": "Mean", "amax": "Max", "amin": "Min"}.items():
    rule(_name)(partial(_reduce, f"Reduce{_op}"))
for _kind in "Max", "Min":
    rule(_kind.lower())(partial(_extreme, _kind))
    rule(f"arg{_kind.lower()}")(partial(_reduce, f"Arg{_kind}"))
rule("any")(lambda x, dim=None, keepdim=False: x.bool().sum(dim, keepdim) > 0)
rule("all")(lambda x, dim=None, keepdim=False: (~x.bool()).sum(dim, keepdim) == 0)


@rule("searchsorted")
def _searchsorted(ordered: Tensor, values: Tensor, right: bool = False) -> Tensor:
    return (ordered <= values[..., None] if right else ordered < values[..., None]).sum(-1)


@rule("cumsum")
def _cumsum(x: Any, dim: int) -> Tensor:
    """onnxruntime sums whole rows ten times as fast as it sums along them."""
    order, rows = x.value.order, as_traced(outermost(x.long() if x.dtype == torch.bool else x, dim))
    sums = made(graph().node("CumSum", rows.value.name, 0), rows.dtype, x.shape, rows.value.order)
    return made(stored(sums, order), sums.dtype, x.shape, order)


@rule("cummax")
def _cummax(x: Tensor, dim: int) -> _Found:
    """Each round doubles the reach. The indices are not found."""
    for power in range(sizes.bounds(x.shape[dim] - 1)[1].bit_length()):
        reach = torch.sym_min(2**power, x.shape[dim])
        x = x.maximum(
            torch.cat([x.narrow(dim, 0, reach), x.narrow(dim, 0, x.shape[dim] - reach)], dim)
        )
    return _Found(x, None)


@rule("diff")
def _diff(x: Tensor, dim: int = -1) -> Tensor:
    return x.narrow(dim, 1, x.shape[dim] - 1) - x.narrow(dim, 0, x.shape[dim] - 1)


@rule("topk")
def _topk(x: Traced, k: Size, dim: int = -1, largest: bool = True) -> _Found:
    shape = list(x.shape)
    shape[dim] = k
    names = graph().nodes("TopK", 2, stored(x), sizes.vector([k]), axis=dim, largest=int(largest))
    return _Found(made(names[0], x.dtype, shape), made(names[1], torch.int64, shape))


@rule("kthvalue")
def _kthvalue(x: Traced, k: Size, dim: int = -1, keepdim: bool = False) -> _Found:
    found = (part.narrow(dim, k - 1, 1) for part in x.topk(k, dim, largest=False))
    return _Found(*(part if keepdim else part.squeeze(dim) for part in found))


@rule("median")
def _median(x: Traced, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return x.flatten().median(0).values
    return _kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)
