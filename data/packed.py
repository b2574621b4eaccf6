"""Many arrays, end to end in one cache file that is read in place rather than loaded."""

import contextlib
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from unhiss.atomic import remove_partial_files
from unhiss.data.cache import (
    cache_folder,
    digest,
    map_with_progress,
    read_index,
    stamp,
    warn_of_damage,
    write_index,
    writing_cache,
)
from unhiss.errors import InputError

_ABANDONED_SECONDS = 600
_SEEKING = threading.Lock()
_IN_MEMORY = 1 << 22  # Bytes of one array that wait for their turn in memory, and not on disk.
_CHUNK = 1 << 20  # Bytes that share a checksum.
_SPOT_CHECKS = 128
Write = Callable[[np.ndarray], object]  # Takes an array's blocks [rows, width].
Filler = Callable[[int, Write], Any]  # From an array's number to plain values about it.
_Stored = tuple[IO[bytes], int, int, Any]  # An array's file, first row, rows and note.


class PackedRows:
    """An array [rows, width] and a note for each of `keys`, cached for the data folder `root`.

    `fill` makes those that the cache lacks. A key must change when its array would.
    """

    def __init__(
        self, root: Path, kind: str, width: int, dtype: str, keys: Sequence[str], fill: Filler
    ) -> None:
        self._width, self.dtype = width, np.dtype(dtype)
        self._row_bytes = width * self.dtype.itemsize
        folder, family = cache_folder(root), f"{kind}-{width}-{dtype}"
        self._path = folder / f"{family}-{digest(*keys)}.rows"
        remove_partial_files(folder, _ABANDONED_SECONDS)
        entries = self._read_index(self._path)
        if entries is None:
            earlier = [path for path in folder.glob(f"{family}-*.rows") if path != self._path]
            entries = self._build(keys, fill, earlier)
            for path in earlier:  # The same folder, before its files changed.
                with contextlib.suppress(OSError):
                    path.unlink()
                    path.with_suffix(".index").unlink()
        self.lengths = np.array([rows for _, rows, _ in entries])
        self.notes = [note for _, _, note in entries]
        self._starts = self.lengths.cumsum() - self.lengths
        self._open()

    def read(self, array: int, start: int, count: int, fill: float = 0) -> np.ndarray:
        """[count, width] from row `start`, with `fill` beyond either end of the array."""
        first, last = max(start, 0), min(start + count, self.lengths[array])
        rows = np.full((count, self._width), fill, self.dtype)
        if first < last:
            place, size = self._starts[array] + first, last - first
            stored = _read_at(self._file, place * self._row_bytes, size * self._row_bytes)
            if len(stored) < size * self._row_bytes:
                raise InputError(
                    f"The cache file {self._path} was cut short. Run again, to rebuild it."
                )
            rows[first - start : last - start] = np.frombuffer(stored, self.dtype).reshape(size, -1)
        return rows

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_file": None}  # A worker opens the file for itself.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._open()

    def _open(self) -> None:
        self._file = self._path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)

    def _read_index(self, path: Path) -> list[Any] | None:
        """(key, rows, note) for each array in `path`, if that is as it was written.

        A large file is checked in places, unless something has touched it.
        """
        index = read_index(path.with_suffix(".index"))
        if index is None or not path.is_file():
            return None
        entries, written, checksums = index
        step = 1 + len(checksums) // _SPOT_CHECKS if stamp(path) == written else 1
        with contextlib.suppress(OSError):
            if _checksums(path, step) == checksums[::step]:
                return list(entries)
        warn_of_damage(path)
        return None

    def _build(self, keys: Sequence[str], fill: Filler, earlier: list[Path]) -> list[Any]:
        known: dict[str, _Stored] = {}
        folder = str(self._path.parent)
        with contextlib.ExitStack() as files:
            if earlier and (old_entries := self._read_index(earlier[0])):
                old, place = files.enter_context(earlier[0].open("rb")), 0
                for key, rows, note in old_entries:
                    known[key], place = (old, place, rows, note), place + rows

            def make(number: int) -> _Stored:
                spool = SpooledTemporaryFile(_IN_MEMORY, dir=folder)  # noqa: SIM115
                note = fill(number, lambda x: spool.write(x.astype(self.dtype).tobytes()))
                return spool, 0, spool.tell() // self._row_bytes, note

            missing = [number for number, key in enumerate(keys) if key not in known]
            made, entries = map_with_progress(make, missing, "Caching"), []
            with contextlib.closing(made), writing_cache(self._path) as file:
                for key in keys:
                    source, place, rows, note = known.get(key) or next(made)
                    source.seek(place * self._row_bytes)
                    for left in range(rows * self._row_bytes, 0, -_IN_MEMORY):
                        file.write(source.read(min(left, _IN_MEMORY)))
                    if key not in known:
                        source.close()
                    entries.append((key, rows, note))
        index = entries, stamp(self._path), _checksums(self._path)
        write_index(self._path.with_suffix(".index"), index)
        return entries


def _checksums(path: Path, step: int = 1) -> list[int]:
    with path.open("rb", buffering=0) as file:
        places = range(0, path.stat().st_size, step * _CHUNK)
        return [zlib.crc32(_read_at(file, place, _CHUNK)) for place in places]


def _read_at(file: IO[bytes], place: int, size: int) -> bytes:
    if hasattr(os, "pread"):  # Forked workers share the file's position.
        return os.pread(file.fileno(), size, place)
    with _SEEKING:  # So does the thread that reads ahead.
        file.seek(place)
        return file.read(size)
