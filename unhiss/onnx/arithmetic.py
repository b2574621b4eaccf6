"""Rules that work value by value, and those that make tensors."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from unhiss.onnx import sizes
from unhiss.onnx.graph import element_type
from unhiss.onnx.layout import is_unit, order_of, stored, with_rank
from unhiss.onnx.traced import Size, Traced, Untraceable, as_traced, graph, leaves, made, rule


def _common_type(*operands: Any) -> torch.dtype:
    """As PyTorch promotes them: within a kind, tensors prevail over scalars."""

    def stand_in(x: Any) -> Any:
        return torch.empty([1] * min(x.ndim, 1), dtype=x.dtype) if isinstance(x, Tensor) else x

    first, *rest = map(stand_in, operands)
    return reduce(lambda a, b: torch.empty_like(torch.as_tensor(a) * b), rest, first).dtype


def _broadcast(a: Size, b: Size) -> Size:
    """Two open sizes are taken to be equal, as the graph fails if they turn out not to be."""
    return b if is_unit(a) or (isinstance(a, Traced) and isinstance(b, int) and b != 1) else a


def pointwise(op: str, *operands: Any, result: torch.dtype | None = None, **attributes: Any) -> Any:
    """`operands` are tensors of the types that `op` takes."""
    if not any(isinstance(x, Traced) for x in operands):
        operands = (as_traced(operands[0]), *operands[1:])
    pairs = [x for x in operands if x.ndim]
    if pairs and all(isinstance(x, Traced) and x.value.parts for x in pairs):
        halves = (
            pointwise(
                op, *(x[..., k] if x.ndim else x for x in operands), result=result, **attributes
            )
            for k in (0, 1)
        )
        return paired(*halves)
    rank = max(x.ndim for x in operands)
    full = [with_rank(x, rank) for x in operands]
    shape = [reduce(_broadcast, axis) for axis in zip(*(x.shape for x in full), strict=True)]
    whole = (x for x in full if list(map(is_unit, x.shape)) == list(map(is_unit, shape)))
    order = order_of(*full) if any(isinstance(x, Traced) for x in whole) else range(rank)
    names = [stored(y, order) if x.ndim else stored(x) for x, y in zip(operands, full, strict=True)]
    return made(graph().node(op, *names, **attributes), result or operands[-1].dtype, shape, order)


def paired(first: Traced, second: Traced) -> Traced:
    """The two along a last axis. They are joined only if something needs them so."""
    both = as_traced(torch.stack([first, second], -1))
    return Traced.of(both.value._replace(parts=(first.value, second.value)))


def _typed(x: Any, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)


def _floating(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and not x.dtype.is_floating_point else x


def _binary(op: str, a: Any, b: Any, result: torch.dtype | None = None) -> Any:
    dtype = _common_type(a, b)
    return pointwise(op, _typed(a, dtype), _typed(b, dtype), result=result)


def _is(x: Any, number: int) -> bool:
    return isinstance(x, int | float) and x == number


def _are_sizes(*operands: Any) -> bool:
    return all(map(sizes.is_size, operands))


@rule("to")
def _to(x: Traced, *arguments: Any, **options: Any) -> Tensor:
    found = (getattr(y, "dtype", y) for y in leaves(arguments, options))
    dtype = next((y for y in found if isinstance(y, torch.dtype)), x.dtype)
    if dtype == x.dtype:
        return x
    if dtype.is_complex:
        return torch.complex(x.to(dtype.to_real()), torch.zeros_like(x, dtype=dtype.to_real()))
    return pointwise("Cast", x, result=dtype, to=element_type(dtype))


@rule("add")
def _add(a: Any, b: Any, alpha: float = 1) -> Any:
    b = b if _is(alpha, 1) else b * alpha
    return sizes.add(a, b) if _are_sizes(a, b) else _binary("Add", a, b)


@rule("sub")
def _subtract(a: Any, b: Any, alpha: float = 1) -> Any:
    b = b if _is(alpha, 1) else b * alpha
    return sizes.add(a, b, -1) if _are_sizes(a, b) else _binary("Sub", a, b)


@rule("mul")
def _multiply(a: Any, b: Any) -> Any:
    if _are_sizes(a, b):
        return sizes.multiply(a, b)
    if _is(b, 1):
        return a.to(_common_type(a, b))
    return _binary("And" if _common_type(a, b) == torch.bool else "Mul", a, b)


@rule("div", "true_divide", "__truediv__")
def _divide(a: Any, b: Any) -> Any:
    if not _common_type(a, b).is_floating_point:
        a, b = _floating(a), _floating(b)
    return _binary("Div", a, b)


@rule("floor_divide", "__floordiv__")
def _floor_divide(a: Any, b: Any) -> Any:
    if _are_sizes(a, b):
        return sizes.floor_divide(a, b)
    return (a / b).floor() if _common_type(a, b).is_floating_point else _binary("Div", a - a % b, b)


@rule("remainder", "__mod__")
def _remainder(a: Any, b: Any) -> Any:
    if _are_sizes(a, b):
        return sizes.remainder(a, b)
    return a - a // b * b if _common_type(a, b).is_floating_point else _binary("Mod", a, b)


@rule("pow", "__pow__")
def _power(x: Any, exponent: Any) -> Any:
    """onnxruntime's own takes one value at a time."""
    if not isinstance(exponent, Tensor) and 0 < exponent <= 4 and not 2 * exponent % 1:
        factors = [x] * int(exponent) + [x.sqrt()] * bool(exponent % 1)
        return reduce(operator.mul, factors)
    if not isinstance(x, Tensor):
        return (exponent * math.log(x)).exp()
    if isinstance(exponent, Tensor) or not exponent % 1:
        return _binary("Pow", x, exponent)
    return (x.log() * exponent).exp()


@rule("minimum", "sym_min")
def _minimum(a: Any, b: Any) -> Any:
    return sizes.minimum(a, b) if _are_sizes(a, b) else _binary("Min", a, b)


@rule("maximum", "sym_max")
def _maximum(a: Any, b: Any) -> Any:
    return sizes.maximum(a, b) if _are_sizes(a, b) else _binary("Max", a, b)


@rule("clamp", "clip")
def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


@rule("lt", "__lt__")
def _less(a: Any, b: Any) -> Any:
    answer = sizes.is_below(a, b) if _are_sizes(a, b) else None
    return _binary("Less", a, b, torch.bool) if answer is None else answer


@rule("le", "__le__")
def _at_most(a: Any, b: Any) -> Any:
    return _less(a, b + 1) if _are_sizes(a, b) else _binary("LessOrEqual", a, b, torch.bool)


@rule("eq", "__eq__")
def _equal(a: Any, b: Any) -> Any:
    if _are_sizes(a, b) and (sizes.is_same(a, b) or sizes.is_below(a, b) or sizes.is_below(b, a)):
        return sizes.is_same(a, b)
    return _binary("Equal", a, b, torch.bool)


@rule("ne", "__ne__")
def _unequal(a: Any, b: Any) -> Any:
    return not answer if isinstance(answer := _equal(a, b), bool) else ~answer


@rule("__bool__")
def _truth(x: Traced) -> bool:
    if not isinstance(answer := _unequal(x, 0), bool):
        raise Untraceable("branches on a value or a length")
    return answer


@rule("where")
def _where(condition: Tensor, input: Any, other: Any) -> Any:
    if (dtype := _common_type(condition, input, other)) == torch.bool:
        return (condition & input) | (~condition & other)
    return pointwise("Where", condition, _typed(input, dtype), _typed(other, dtype))


@rule("atan2")
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = (y / (x + 1e-30)).atan()
    return angle + (x < 0) * (math.pi - 2 * math.pi * (y < 0))


@rule("sign")
def _sign(x: Tensor) -> Tensor:
    """onnxruntime's own is slower. This is exact for all but denormal values."""
    return (x * torch.finfo(x.dtype).max if x.is_floating_point() else x).clamp(-1, 1)


def _finely(x: Tensor) -> Tensor:
    """A row, such as noise levels, can afford double precision. More lose about 1e-7 near zero."""
    return x.double() if x.ndim < 2 else x


def _of_floats(op: str, x: Tensor) -> Any:
    return pointwise(op, _floating(x))


for _name in "Sqrt Exp Log Sin Cos Atan Acos Tanh Sigmoid Reciprocal Floor Ceil Round Erf".split():
    rule(_name.lower())(partial(_of_floats, _name))
rule("abs")(partial(pointwise, "Abs"))
for _name in "And", "Or":
    rule(*(x.format(_name.lower()) for x in ("__{}__", "__r{}__", "logical_{}")))(
        partial(_binary, _name)
    )
for _name in "float", "double", "int", "long", "bool":
    rule(_name)(partial(_to, dtype=getattr(torch, _name)))

_IN_OTHER_TERMS: dict[str, Callable[..., Any]] = {
    "__rsub__": lambda a, b: _subtract(b, a),
    "__rdiv__": lambda a, b: _divide(b, a),
    "__rfloordiv__": lambda a, b: _floor_divide(b, a),
    "__rmod__": lambda a, b: _remainder(b, a),
    "__rpow__": lambda a, b: _power(b, a),
    "__invert__": partial(pointwise, "Not"),
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _at_most(b, a),
    "neg": lambda x: x * -1,
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "log1p": lambda x: (1 + _finely(x)).log().to(x.dtype),
    "expm1": lambda x: (_finely(x).exp() - 1).to(x.dtype),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "exp2": lambda x: 2**x,
    "frac": lambda x: x - x.long(),
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "isfinite": lambda x: x.abs() < math.inf,
    "isinf": lambda x: x.abs() == math.inf,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "type_as": _to,
    "copy": lambda x, new: new,
    "fill": lambda x, new: new,
    "zero": lambda x: torch.zeros_like(x),
    "is_complex": lambda x: False,
    "is_floating_point": lambda x: x.dtype.is_floating_point,
}
for _name, _function in _IN_OTHER_TERMS.items():
    rule(_name)(_function)


@rule("full")
def _full(size: Any, fill_value: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    value = fill_value if isinstance(fill_value, Tensor) else torch.tensor(fill_value)
    return as_traced(value.to(dtype or value.dtype)).expand(list(leaves(size)))


def _filled(value: int, *size: Any, dtype: torch.dtype = torch.float32, **_: Any) -> Tensor:
    return _full(size, value, dtype)


@rule("new_full")
def _new_full(
    x: Tensor, size: Any, fill_value: Any, dtype: torch.dtype | None = None, **_: Any
) -> Tensor:
    return _full(size, fill_value, dtype or x.dtype)


for _name, _value in ("zeros", 0), ("empty", 0), ("ones", 1):
    rule(_name)(partial(_filled, _value))
    rule(f"new_{_name}")(lambda x, *size, value=_value, **more: _new_full(x, size, value, **more))
    rule(f"{_name}_like")(lambda x, value=_value, **more: _new_full(x, x.shape, value, **more))
rule("full_like")(lambda x, value, **more: _new_full(x, x.shape, value, **more))
rule("new_tensor")(lambda x, values: torch.tensor(values, dtype=x.dtype))
rule("as_tensor")(_to)


@rule("linspace")
def _linspace(start: float, end: float, steps: Size, device: Any = None) -> Tensor:
    return start + (end - start) * torch.arange(steps) / torch.sym_max(steps - 1, 1)


@rule("arange")
def _arange(*ends: Size, dtype: torch.dtype = torch.int64, **_: Any) -> Tensor:
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if not _are_sizes(start, stop, step):
        raise Untraceable("calls `arange` with fractions")
    name = graph().node("Range", *map(sizes.name_of, (start, stop, step)))
    return made(name, torch.int64, [sizes.maximum(-((start - stop) // step), 0)]).to(dtype)
