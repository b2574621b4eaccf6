"""Encoding audio as WAV or FLAC."""

from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np
import soundfile

from unhiss.audio.marks import Marks
from unhiss.audio.riff import chunks_of
from unhiss.errors import InputError

_BITS = {"wav16": 16, "wav24": 24, "float": 0, "flac16": 16, "flac24": 24}
_LARGEST_WAV = 2**32 - 2**16
_SIZE_FIELDS = {"WAV": (4, 4), "RF64": (20, 8)}  # Where a file states its size, in how many bytes.
_FLAC_CHANNELS, _FLAC_RATE = 8, 655_350


class Encoding(NamedTuple):
    format: str  # A `generate.format` other than auto.
    rate: int
    comment: str = ""
    marks: Marks = Marks()  # libsndfile has no tags for them in FLAC.

    @property
    def suffix(self) -> str:
        return ".flac" if self.format.startswith("flac") else ".wav"

    def check(self, channels: int) -> None:
        if self.suffix == ".flac" and (channels > _FLAC_CHANNELS or self.rate > _FLAC_RATE):
            raise InputError(
                f"FLAC cannot hold {channels} channels at {self.rate} Hz. "
                "Set generate.format=wav24."
            )

    def write(self, file: IO[bytes], blocks: Iterable[np.ndarray], shape: tuple[int, int]) -> None:
        """`blocks` [samples, channels] of floats make up `shape`. Equal input gives equal bytes."""
        bits, kind = _BITS[self.format], self.suffix[1:].upper()
        if kind == "WAV" and shape[0] * shape[1] * (bits or 32) // 8 > _LARGEST_WAV:
            kind = "RF64"
        layout = self.rate, shape[1], f"PCM_{bits}" if bits else "FLOAT"
        watched = _Watched(file)
        with soundfile.SoundFile(watched, "w", *layout, format=kind) as out:
            if self.comment:
                out.comment = self.comment
            for block in blocks:
                out.write(quantised(block, bits) if bits else block)
                watched.check()
        if kind != "FLAC" and (chunks := self.marks.wav_chunks(self.rate, shape[0])):
            _append(watched, chunks, kind)
        watched.check()
        if not bits:
            _erase_time_stamp(file)


class _Watched:
    """A file that keeps the disk's first refusal. libsndfile ignores those as it closes a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.seek, self.tell, self._file = file.seek, file.tell, file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        rest = memoryview(data)
        try:
            while rest and not self._error:  # A short write gives its reason at the next attempt.
                rest = rest[self._file.write(rest) :]
        except OSError as error:  # It cannot be raised through the library.
            self._error = error
        return len(data)

    def check(self) -> None:
        if self._error:
            raise self._error


def _append(file: _Watched, chunks: bytes, kind: str) -> None:
    file.write(bytes(file.seek(0, 2) % 2) + chunks)  # A chunk starts at an even place.
    size, (place, width) = file.tell() - 8, _SIZE_FIELDS[kind]
    file.seek(place)
    file.write(size.to_bytes(width, "little"))


def quantised(block: np.ndarray, bits: int) -> np.ndarray:
    """libsndfile scales floats by one less when it writes than when it reads."""
    scale = 2 ** (bits - 1)
    return (block * scale).round().clip(-scale, scale - 1).astype(np.int32) << (32 - bits)


def _erase_time_stamp(file: IO[bytes]) -> None:
    file.seek(12)
    names = (name for name, _ in chunks_of(file, "little") if name in (b"PEAK", b"data"))
    if next(names, None) == b"PEAK":
        file.seek(4, 1)
        file.write(bytes(4))
