"""Whole numbers that depend on a graph's input, such as lengths, as sums of multiples of unknowns.

So `n + 2 - 2` is `n` again, and code may branch on a comparison that holds for every input.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from unhiss.onnx.traced import Size, Traced, Value, graph

MOST = 2**40


class _Unknown(NamedTuple):
    name: str
    least: int
    most: int


_ONE = _Unknown("", 1, 1)
_Terms = dict[_Unknown, int]


def unknown(name: str, least: int = -MOST, most: int = MOST) -> Size:
    return least if least == most else _size({_Unknown(name, least, most): 1})


def is_size(x: Any) -> bool:
    if isinstance(x, torch.Tensor):
        return x.dtype == torch.int64 and x.ndim == 0
    return isinstance(x, int)


def is_same(a: Size, b: Size) -> bool:
    return _terms(a) == _terms(b)


def bounds(x: Size) -> tuple[int, int]:
    ends = [sorted((k * u.least, k * u.most)) for u, k in _terms(x).items()]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def name_of(x: Size) -> str:
    return x.value.name if isinstance(x, Traced) else graph().constant(int(x))


def vector(sizes: Sequence[Size]) -> Any:
    """As the input of a node."""
    if not any(isinstance(x, Traced) for x in sizes):
        return torch.tensor(sizes, dtype=torch.int64)
    rows = [
        graph().node("Unsqueeze", name_of(x), [0]) if isinstance(x, Traced) else [x] for x in sizes
    ]
    return graph().node("Concat", *rows, axis=0) if len(rows) > 1 else rows[0]


def add(a: Size, b: Size, sign: int = 1) -> Size:
    terms = Counter(_terms(a))
    terms.update({u: sign * k for u, k in _terms(b).items()})
    return _size(terms)


def multiply(a: Size, b: Size) -> Size:
    for known, other in (a, b), (b, a):
        if isinstance(known, int) and known == 1:
            return other
        if not isinstance(known, Traced):
            return _size({u: int(known) * k for u, k in _terms(other).items()})
    total: Size = 0
    for (u, j), (v, k) in itertools.product(_terms(a).items(), _terms(b).items()):
        one, other = (_size({x: 1}) for x in sorted([u, v]))
        if _ONE not in (u, v):
            corners = [x * y for x in u[1:] for y in v[1:]]
            other = _node("Mul", one, other, min(corners), max(corners))
        total = add(total, multiply(other, j * k))
    return total


def remainder(a: Size, b: Size) -> Size:
    if not isinstance(b, Traced):
        a = _size({u: k for u, k in _terms(a).items() if u == _ONE or k % b})
        if not isinstance(a, Traced):
            return a % b
    return _node("Mod", a, b, 0, bounds(b)[1] - 1)


def floor_divide(a: Size, b: Size) -> Size:
    whole: Size = 0
    if not isinstance(b, Traced):
        whole = _size({u: k // b for u, k in _terms(a).items() if u == _ONE or not k % b})
        a = add(a, multiply(whole, b), -1)
    corners = [x // max(y, 1) for x in bounds(a) for y in bounds(b)]
    if bounds(a)[0] < 0:  # ONNX rounds towards zero.
        a = add(a, remainder(a, b), -1)
    return add(whole, _node("Div", a, b, min(corners), max(corners)))


def minimum(a: Size, b: Size) -> Size:
    if (is_less := is_below(a, add(b, 1))) or is_below(b, add(a, 1)):
        return a if is_less else b
    return _node("Min", a, b, *map(min, bounds(a), bounds(b)))


def maximum(a: Size, b: Size) -> Size:
    if (is_less := is_below(a, add(b, 1))) or is_below(b, add(a, 1)):
        return b if is_less else a
    return _node("Max", a, b, *map(max, bounds(a), bounds(b)))


def is_below(a: Size, b: Size) -> bool | None:
    """None if that depends on the input."""
    least, most = bounds(add(a, b, -1))
    return True if most < 0 else False if least >= 0 else None


def _node(op: str, a: Size, b: Size, least: int, most: int) -> Size:
    return unknown(graph().node(op, name_of(a), name_of(b)), least, most)


def _terms(x: Size) -> _Terms:
    if isinstance(x, Traced):
        return x.value.terms or {_Unknown(x.value.name, -MOST, MOST): 1}
    return {_ONE: int(x)} if x else {}


def _size(terms: _Terms) -> Size:
    terms = {u: k for u, k in sorted(terms.items()) if k}
    if terms.keys() <= {_ONE}:
        return terms.get(_ONE, 0)
    name, *rest = (
        graph().constant(k) if u == _ONE else u.name if k == 1 else graph().node("Mul", u.name, k)
        for u, k in terms.items()
    )
    for term in rest:
        name = graph().node("Add", name, term)
    return Traced.of(Value(name, torch.int64, (), (), terms=terms))
