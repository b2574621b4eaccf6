"""Tensors that stand for a graph's values, and the mode in which PyTorch's functions take them.

A function whose arguments are all real tensors simply runs, and its result becomes a constant.
Any other needs a rule, which adds nodes or is written in functions that have one.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unhiss.onnx.graph import Graph

Rule = TypeVar("Rule", bound=Callable[..., Any])
Size = Any  # An int, or a traced one.
_RULES: dict[str, Callable[..., Any]] = {}
_COMPLEX_RULES: dict[str, Callable[..., Any]] = {}
# For each function that gives a view: (its base, the changed view, its arguments) -> the base.
_WRITERS: dict[str, Callable[..., Tensor] | None] = {}
_IN_PLACE = {f"__i{x}__": f"__{x}__" for x in ("and", "or", "mod", "floordiv", "pow")}
_IN_PLACE["__setitem__"] = "with_item"
_graph: ContextVar[Graph] = ContextVar("graph")


class Untraceable(Exception):
    """The code does something that has no rule. The message says what."""


class Value(NamedTuple):
    """Transposing only changes `order`. The data moves when a node needs it some other way."""

    name: str  # Empty for a complex one.
    dtype: torch.dtype
    shape: tuple[Size, ...]
    order: tuple[int, ...]  # Its axes, as they follow each other in memory.
    parts: tuple["Value", "Value"] | None = None  # Real and imaginary, also of a `view_as_real`.
    terms: Any = None  # What is known of a size.
    unreshaped: "Value | None" = None  # What it was reshaped from, maybe at a transpose's cost.


class _View(NamedTuple):
    base: "Traced"
    function: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    piece: int | None  # Which of several results it is.


class Traced(Tensor):
    _value: Value
    _view: _View | None = None
    _base_value: Value

    @classmethod
    def of(cls, value: Value) -> Self:
        with torch._C.DisableTorchFunction():
            traced = torch.empty((), dtype=value.dtype, device="meta").as_subclass(cls)
        traced._value = value
        return traced

    @property
    def value(self) -> Value:
        if (view := self._view) and view.base.value is not self._base_value:
            again = _apply(view.function, (view.base, *view.arguments), view.options)
            self._value = (again if view.piece is None else again[view.piece]).value
            self._base_value = view.base.value
        return self._value

    def become(self, new: Tensor) -> "Traced":
        """Change in place, and with it whatever this is a view of."""
        value = _apply("expand", (as_traced(new).to(self.dtype), self.shape), {}).value
        if view := self._view:
            if (write := _WRITERS[view.function]) is None:
                raise Untraceable(f"writes into the result of `{view.function}`")
            view.base.become(write(view.base, Traced.of(value), *view.arguments, **view.options))
            self._base_value = view.base.value
        self._value = value
        return self

    shape: Any = property(lambda self: self.value.shape)
    ndim: Any = property(lambda self: len(self._value.shape))
    dtype: Any = property(lambda self: self._value.dtype)
    device: Any = torch.device("cpu")
    # Code that is kept for a CPU looks at values, or calls kernels of its own.
    is_cpu: Any = False
    is_cuda: Any = False
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self._value.name} {self.dtype} {list(self._value.shape)}>"


class Tracing(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, name = options or {}, function.__name__
        if name != "recur" and not any(isinstance(x, Traced) for x in leaves(arguments, options)):
            result = function(*arguments, **options)
            if not (
                name in ("expand", "__getitem__", "coverage") and _is_bulky(result, arguments[0])
            ):
                return result
        if function is Tensor.where:
            arguments = (arguments[1], arguments[0], *arguments[2:])
        name = function.__self__.__name__ if name == "__get__" else name
        with self:
            return _call(name, arguments, dict(options))


def _is_bulky(result: Tensor, source: Tensor) -> bool:
    """Whether it would swell the file, where a node can make it from a small constant."""
    return result.is_floating_point() and result.numel() > max(2**16, 2 * source.numel())


def recording(target: Graph, run: Callable[[], Any]) -> Any:
    token = _graph.set(target)
    try:
        with torch.no_grad(), Tracing():
            return run()
    finally:
        _graph.reset(token)


def graph() -> Graph:
    return _graph.get()


def rule(*names: str, is_complex: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        (_COMPLEX_RULES if is_complex else _RULES).update(dict.fromkeys(names, function))
        return function

    return register


def view_rule(*names: str, write: Callable[..., Tensor] | None = None) -> Callable[[Rule], Rule]:
    _WRITERS.update(dict.fromkeys(names, write))
    return rule(*names)


def real_rule(name: str) -> Callable[..., Any]:
    return _RULES[name]


def made(
    name: str, dtype: torch.dtype, shape: Sequence[Size], order: Sequence[int] | None = None
) -> Traced:
    order = range(len(shape)) if order is None else order
    return Traced.of(Value(name, dtype, tuple(shape), tuple(order)))


def as_traced(x: Any) -> Traced:
    if isinstance(x, Traced):
        return x
    if (x := torch.as_tensor(x)).is_complex():
        return torch.complex(as_traced(x.real), as_traced(x.imag))  # type: ignore[return-value]
    return made(graph().constant(x), x.dtype, x.shape)


def leaves(*items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from leaves(*item)
        elif isinstance(item, dict):
            yield from leaves(*item.values())
        elif isinstance(item, slice):
            yield from (item.start, item.stop, item.step)
        else:
            yield item


def _call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    target = arguments[0] if options.pop("inplace", False) else options.pop("out", None)
    view = getattr(arguments[2], "_view", None) if name == "__setitem__" else None
    if view and view.base is arguments[0] and repr(view.arguments) == repr(arguments[1:2]):
        return None  # The second half of `x[index] += y`, whose first has changed `x`.
    if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
        name, target = _IN_PLACE.get(name, name[:-1]), arguments[0]
    result = _apply(name, arguments, options)
    if target is not None and not (isinstance(target, Traced) and target.value.terms):
        if not isinstance(target, Traced):
            raise Untraceable(f"calls `{name}` in place on a tensor that is otherwise constant")
        return target if result is target else target.become(result)

    def fresh(x: Any, piece: int | None) -> Any:
        """A rule may return its argument, which must not change along with the result."""
        if not isinstance(x, Traced):
            return x
        x, base = Traced.of(x.value), arguments[0]
        if name in _WRITERS and isinstance(base, Traced):
            x._view, x._base_value = _View(base, name, arguments[1:], options, piece), base.value
        return x

    if name in _WRITERS and isinstance(result, tuple):
        return tuple(fresh(x, piece) for piece, x in enumerate(result))
    return fresh(result, None)


def _apply(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    is_complex = any(
        isinstance(x, complex) or (isinstance(x, Tensor) and x.dtype.is_complex)
        for x in leaves(arguments, options)
    )
    if (found := (_COMPLEX_RULES if is_complex else _RULES).get(name)) is None:
        raise Untraceable(f"calls `{name}`" + " on complex numbers" * is_complex)
    try:
        return found(*arguments, **options)
    except TypeError:
        try:
            inspect.signature(found).bind(*arguments, **options)
        except TypeError as error:
            raise Untraceable(f"calls `{name}` in an unusual way ({error})") from None
        raise
