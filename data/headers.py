"""What a file says of its own size. Decoders read a truncated file without complaint."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, Literal

from unhiss.audio.riff import chunks_of

_UNKNOWN_FROM = 0x7F00_0000  # Recorders that cannot seek state a size about here, or above.
_LARGEST_OGG_PAGE = 65_307
_VORBIS_TAGS = (0x674F, 0x6750, 0x6751, 0x676F, 0x6770, 0x6771)


def is_cut_short(path: Path) -> bool:
    """Whether a WAV, AIFF, AU, Ogg or MP3 file ends sooner than it says that it does."""
    with path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(12)
        if start[:4] in (b"RIFF", b"RF64"):
            return _audio_chunk_end(file, "little") > size
        if start[:4] in (b"RIFX", b"FORM"):
            return _audio_chunk_end(file, "big") > size
        if start[:4] == b".snd" and len(start) == 12:
            offset, stated = struct.unpack(">II", start[4:])
            return stated < _UNKNOWN_FROM and offset + stated > size
        if start[:4] == b"OggS":
            return not _ends_on_a_whole_page(file, size)
        return (_mp3_byte_count(file) or 0) > size


def may_outrun_its_header(path: Path) -> bool:
    """Whether an MP3 or Ogg file has no header for its length, or is several files joined."""
    with path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(18)
        if start[:4] == b"OggS":
            return _last_page(file, size)[14:18] not in (start[14:], b"")  # The stream's serial.
        stated = _mp3_byte_count(file)
        return path.suffix.lower() == ".mp3" and (stated is None or 0 < stated < 0.9 * size)


def ogg_inside_wav(path: Path) -> bytes | None:
    """The Ogg Vorbis stream that a WAV file's data chunk is, as in some sample packs."""
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return None
        is_vorbis = False
        for name, size in chunks_of(file, "little"):
            if name == b"fmt ":
                is_vorbis = int.from_bytes(file.read(2), "little") in _VORBIS_TAGS
            if name == b"data":
                return file.read(size or -1) if is_vorbis else None
    return None


def _mp3_byte_count(file: BinaryIO) -> int | None:
    """The size in an MP3's Xing header (0 if it leaves that out), or None if it has none."""
    file.seek(0)
    tag = file.read(10)
    tag_size = sum((byte & 127) << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    file.seek(10 + tag_size if tag[:3] == b"ID3" else 0)
    frame = file.read(64)
    place = max(frame.find(b"Xing", 4, 44), frame.find(b"Info", 4, 44))
    if place < 0 or frame[0] != 0xFF or len(frame) < 64:
        return None
    flags, first, second = struct.unpack_from(">III", frame, place + 4)
    return (second if flags & 1 else first) if flags & 2 else 0


def _audio_chunk_end(file: BinaryIO, order: Literal["little", "big"]) -> int:
    """Where the samples should end, or 0 if the file does not say."""
    long_size = 0
    for name, size in chunks_of(file, order):
        start = file.tell()
        if name == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], order)
        if name in (b"data", b"SSND"):
            size = long_size or (size if size < _UNKNOWN_FROM else 0)
            return start + size - 1 if size else 0  # Some writers count a pad byte that they omit.
    return 0


def _last_page(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, size - _LARGEST_OGG_PAGE))
    return b"OggS\0" + file.read().rpartition(b"OggS\0")[2]


def _ends_on_a_whole_page(file: BinaryIO, size: int) -> bool:
    page = _last_page(file, size)
    return len(page) > 26 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
