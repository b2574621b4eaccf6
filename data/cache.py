"""Where decoded audio is kept between runs. All of it can be deleted and rebuilt."""

import hashlib
import json
import os
import sys
import warnings
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from unhiss.atomic import remove_partial_files, write_atomically
from unhiss.errors import InputError
from unhiss.log import progress
from unhiss.paths import cache_root

CACHE_VERSION = 2
Item = TypeVar("Item")
Result = TypeVar("Result")


def cache_folder(data_folder: Path) -> Path:
    return cache_root() / f"v{CACHE_VERSION}" / digest(str(data_folder.resolve()))


@contextmanager
def writing_cache(path: Path) -> Iterator[BinaryIO]:
    try:
        remove_partial_files(path.parent)
        with write_atomically(path) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"Cannot write the cache in {cache_root()}: {error.strerror}. Make room there, or set "
            "XDG_CACHE_HOME to another folder."
        ) from None


def write_index(path: Path, values: Any) -> None:
    """Plain values as JSON, after their checksum."""
    text = json.dumps(values).encode()
    with writing_cache(path) as file:
        file.write(b"%08x\n" % zlib.crc32(text) + text)


def read_index(path: Path) -> Any:
    """What `write_index` stored, or None if that is absent or damaged."""
    try:
        checksum, _, text = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if text and checksum == b"%08x" % zlib.crc32(text):
        return json.loads(text)
    warn_of_damage(path)
    return None


def remembered(root: Path, name: str, keys: Sequence[str], compute: Callable[[], Any]) -> Any:
    """Plain values about the files of `root`, computed again only when `keys` change."""
    path, key = cache_folder(root) / f"{name}.index", digest(*keys)
    if (stored := read_index(path)) is None or stored[0] != key:
        write_index(path, stored := (key, compute()))
    return stored[1]


def warn_of_damage(path: Path) -> None:
    warnings.warn(f"The cache file {path} is damaged, and is being rebuilt.", stacklevel=2)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def stamp(path: Path | str) -> str:
    """Text that changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116 (A Path for each file of a large corpus takes seconds.)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Generator[Result, None, None]:
    """`map` on a few threads, with only a few results in memory at once."""
    workers = min(8, os.cpu_count() or 1)
    # A log gets a line now and then, and nothing for work that is soon over.
    pause = 0.1 if sys.stderr.isatty() else 30
    pace = {"delay": max(1, pause), "mininterval": pause, "maxinterval": pause}
    with ThreadPoolExecutor(workers) as pool:
        groups = (items[start : start + 4 * workers] for start in range(0, len(items), 4 * workers))
        results = (result for group in groups for result in pool.map(function, group))
        yield from progress(results, title, total=len(items), unit="file", disable=False, **pace)
