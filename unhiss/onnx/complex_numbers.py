"""Complex tensors, each as two real ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unhiss.onnx.arithmetic import paired
from unhiss.onnx.traced import Traced, Value, as_traced, leaves, real_rule, rule, view_rule

# These do the same to both parts.
_LINEAR = """
__getitem__ with_item select narrow index_select gather split chunk unbind flip unfold reshape view
flatten unflatten unsqueeze squeeze permute transpose mT T movedim expand repeat cat stack pad clone
contiguous detach cpu neg sum mean cumsum diff zeros_like empty_like new_zeros new_empty zero
""".split()
complex_rule = partial(rule, is_complex=True)


@rule("complex")
def _complex(real: Tensor, imag: Tensor) -> Traced:
    real, imag = as_traced(real), as_traced(imag)
    shape, parts = (real + imag).shape, (real, imag)
    first, second = (as_traced(x.expand(shape)).value for x in parts)
    return Traced.of(Value("", real.dtype.to_complex(), shape, first.order, (first, second)))


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (isinstance(x, Tensor) and x.dtype.is_complex)


def _part(x: Any, which: int) -> Any:
    if isinstance(x, Traced) and x.value.parts and _is_complex(x):
        return Traced.of(x.value.parts[which])
    if _is_complex(x):
        return x.imag if which else x.real
    return x * 0 if which else x


def _each_part(name: str, *arguments: Any, **options: Any) -> Any:
    def part(x: Any, which: int) -> Any:
        if isinstance(x, list | tuple) and any(map(_is_complex, leaves(x))):
            return [_part(each, which) for each in x]
        return _part(x, which) if _is_complex(x) else x

    if name == "with_item":
        arguments = (*arguments[:2], as_traced(arguments[2]).to(arguments[0].dtype))
    real, imag = (real_rule(name)(*(part(x, k) for x in arguments), **options) for k in (0, 1))
    return tuple(map(_complex, real, imag)) if isinstance(real, tuple) else _complex(real, imag)


def _add(a: Any, b: Any, alpha: float = 1) -> Tensor:
    b = b if alpha == 1 else b * alpha
    a, b = (a, b) if _is_complex(a) else (b, a)
    return _complex(a.real + _part(b, 0), a.imag + b.imag if _is_complex(b) else a.imag)


def _subtract(a: Any, b: Any) -> Tensor:
    return _complex(_part(a, 0) - _part(b, 0), _part(a, 1) - _part(b, 1))


def _multiply(a: Any, b: Any) -> Tensor:
    a, b = (a, b) if _is_complex(a) else (b, a)
    if not _is_complex(b):
        return _complex(a.real * b, a.imag * b)
    return _complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Any, b: Any) -> Tensor:
    if _is_complex(b):
        return a * b.conj() / (b.real.square() + b.imag.square())
    return _complex(a.real / b, a.imag / b)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return _complex(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)


def _where(mask: Tensor, a: Any, b: Any) -> Tensor:
    real, imag = (torch.where(mask, _part(a, k), _part(b, k)) for k in (0, 1))
    return _complex(real, imag)


def _to(z: Tensor, *arguments: Any, **options: Any) -> Tensor:
    dtype = torch.empty(0, dtype=z.dtype).to(*arguments, **options).dtype.to_real()
    return _complex(z.real.to(dtype), z.imag.to(dtype))


@rule("polar")
def _polar(size: Any, angle: Tensor) -> Tensor:
    return _complex(size * angle.cos(), size * angle.sin())


@view_rule("view_as_complex", write=lambda _, new: torch.view_as_real(new))
def _view_as_complex(x: Tensor) -> Tensor:
    return _complex(*x.unbind(-1))


view_rule("view_as_real", write=lambda _, new: torch.view_as_complex(new))
view_rule("real", write=lambda z, new: _complex(new, z.imag))
view_rule("imag", write=lambda z, new: _complex(z.real, new))
_RULES: dict[str, Callable[..., Any]] = {
    "real": partial(_part, which=0),
    "imag": partial(_part, which=1),
    "view_as_real": lambda z: paired(_part(z, 0), _part(z, 1)),
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "matmul": _matmul,
    "to": _to,
    "__rsub__": lambda a, b: _subtract(b, a),
    "conj": lambda z: _complex(z.real, -z.imag),
    "resolve_conj": lambda z: z,
    "abs": lambda z: z.real.hypot(z.imag),
    "angle": lambda z: z.imag.atan2(z.real),
    "sgn": lambda z: z / z.abs().clamp(min=1e-30),
    "exp": lambda z: _polar(z.real.exp(), z.imag),
    "where": _where,
    "ones_like": lambda z: _complex(torch.ones_like(z.real), torch.zeros_like(z.real)),
    "is_complex": lambda z: True,
}
_RULES |= {name: partial(_each_part, name) for name in _LINEAR}
_RULES |= {
    name: real_rule(name) for name in "lerp addcmul copy expand_as view_as dim size __len__".split()
}
for _name, _function in _RULES.items():
    complex_rule(_name)(_function)
