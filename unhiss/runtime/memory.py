"""Refusing what cannot fit. A system hands out memory that it lacks, and then kills the process."""

import functools
from contextlib import suppress
from pathlib import Path

import psutil

from unhiss.errors import InputError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@functools.cache
def total_memory() -> int:
    """In bytes, with swap."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    return min(limits) + psutil.swap_memory().total


def check_memory(least: float, what: str, remedy: str) -> None:
    if least > (total := total_memory()):
        raise InputError(
            f"{what} needs at least {least / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f}. {remedy}"
        )
