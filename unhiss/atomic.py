"""Writing a file so that it is either whole or absent."""

import os
import secrets
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unhiss.errors import InputError

_PAUSES = 0.02, 0.1, 0.4, 1.5  # Seconds.


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only once all of it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with naming(path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _when_released(lambda: partial.replace(path))
        _flush_folder(path.parent)
    finally:
        with suppress(OSError):  # The error that led here is the one to report.
            partial.unlink()


def write_file(path: Path, contents: bytes) -> None:
    """`write_atomically`, for what is in memory already."""
    with write_atomically(path) as file:
        file.write(contents)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The error of a failed write names no file by itself."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def unless_held(path: Path) -> Iterator[None]:
    """Around a change to `path` that training can do without, such as a page or a clean-up."""
    try:
        yield
    except PermissionError:
        warnings.warn(
            f"{path} stays as it was: it is read-only, or another program has it open.",
            stacklevel=3,
        )


def check_writable(folder: Path, remedy: str) -> None:
    """Find out before the work, and not after it. The folder need not exist yet."""
    nearest = next(x for x in (folder, *folder.parents) if os.path.lexists(x))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"0")
    except OSError as error:
        raise InputError(f"Cannot write in {nearest}: {error.strerror}. {remedy}") from None


def remove_file(path: Path) -> None:
    """Delete what is no longer needed. If it is held open, warn and leave it."""
    with unless_held(path):
        _when_released(lambda: path.unlink(missing_ok=True))


def remove_partial_files(folder: Path, idle_seconds: float = 3600) -> None:
    """Delete what killed processes left in `folder`. Recent files may still have a writer."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime >= idle_seconds:
                partial.unlink()


def _when_released(change: Callable[[], object]) -> None:
    """Windows neither renames nor deletes an open file, and its scanners open every new one."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            change()
            return
        time.sleep(pause)
    change()


def _flush_folder(folder: Path) -> None:
    """Make the new name outlast a power cut, before any older file is deleted."""
    with suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
