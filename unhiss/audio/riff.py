"""The chunks of a WAV or an AIFF file."""

from collections.abc import Iterator
from typing import IO, Literal


def chunks_of(file: IO[bytes], order: Literal["little", "big"]) -> Iterator[tuple[bytes, int]]:
    """Each chunk's name and size, with the file at the start of its contents."""
    while len(header := file.read(8)) == 8:
        start, size = file.tell(), int.from_bytes(header[4:], order)
        yield header[:4], size
        file.seek(start + size + size % 2)
