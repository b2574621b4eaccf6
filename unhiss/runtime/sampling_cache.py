"""What a network works out from its weights and its mel, kept for one sampling call."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_ROOM = 2**30  # Bytes, for values that are merely worth having.
_cache: ContextVar[dict[Hashable, Tensor] | None] = ContextVar("cache", default=None)


@contextmanager
def sampling_cache() -> Iterator[None]:
    """Within this, no weight may change and no gradient is taken."""
    token = _cache.set({})
    try:
        yield
    finally:
        _cache.reset(token)


def cached(key: Hashable, make: Callable[[], Tensor]) -> Tensor:
    if (cache := _cache.get()) is None:
        return make()
    if key not in cache:
        cache[key] = make()
    return cache[key]


def cached_if_room(key: Hashable, size: int, make: Callable[[], Tensor]) -> Tensor | None:
    """None outside `sampling_cache`, and where `size` more bytes would be too many."""
    if (cache := _cache.get()) is None:
        return None
    has_room = key in cache or size + sum(value.nbytes for value in cache.values()) <= _ROOM
    return cached(key, make) if has_room else None
