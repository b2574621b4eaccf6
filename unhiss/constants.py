"""What a network works out from its weights and its mel, kept for one sampling call."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_ROOM = 2**30  # Bytes, for constants that are merely worth having.
_held: ContextVar[dict[Hashable, Tensor] | None] = ContextVar("held", default=None)


@contextmanager
def holding_constants() -> Iterator[None]:
    """Within this, no weight may change and no gradient is taken."""
    token = _held.set({})
    try:
        yield
    finally:
        _held.reset(token)


def constant(key: Hashable, make: Callable[[], Tensor]) -> Tensor:
    if (held := _held.get()) is None:
        return make()
    if key not in held:
        held[key] = make()
    return held[key]


def constant_if_room(key: Hashable, size: int, make: Callable[[], Tensor]) -> Tensor | None:
    """None outside `holding_constants`, and where `size` more bytes would be too many."""
    if (held := _held.get()) is None:
        return None
    has_room = key in held or size + sum(value.nbytes for value in held.values()) <= _ROOM
    return constant(key, make) if has_room else None
