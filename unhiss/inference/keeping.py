"""Storing a file under a name that replaces nothing."""

import hashlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from unhiss.atomic import write_atomically


def numbered(stem: Path, first: int = 1) -> Iterator[Path]:
    """`stem`, `stem (2)`, `stem (3)` and so on, from the `first` of these."""
    return (stem.with_name(stem.name + f" ({n})" * (n > 1)) for n in itertools.count(first))


def keep(contents: IO[bytes], candidates: Iterable[Path]) -> Path:
    """Store `contents` under the first name that is free or holds the same bytes already."""
    wanted = _digest(contents)
    for path in candidates:
        if not path.exists():
            contents.seek(0)
            with write_atomically(path) as file:
                shutil.copyfileobj(contents, file)
            break
        with path.open("rb") as existing:
            if _digest(existing) == wanted:
                break
    return path


def _digest(file: IO[bytes]) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
