"""What a file says of its own tempo, in its name or in a WAV's `acid` chunk."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from unhiss.audio.riff import chunks_of

_NUMBER = r"(?<![0-9])([0-9]{2,3}(?:[.,][0-9]{1,3})?)(?![0-9])"
_MARKED = (rf"{_NUMBER}bpm", rf"bpm{_NUMBER}", rf"{_NUMBER}[ _-]+bpm", rf"bpm[ _=-]+{_NUMBER}")
_SLOWEST, _FASTEST = 40, 300


class Acid(NamedTuple):
    is_one_shot: bool
    beats: int
    bpm: float


def named_tempi(path: PurePath) -> list[float]:
    """The numbers beside `bpm` in a file's name, or else in the nearest of two folders above."""
    for name in (path.stem, path.parent.name, path.parent.parent.name):
        name = re.sub(r"(?<![0-9])[0-9]{2,3}-[0-9]{2,3} ?bpm", _unless_a_range, name.lower())
        found = [number for pattern in _MARKED for number in re.findall(pattern, name)]
        if tempi := [bpm for bpm in map(_number, found) if is_a_tempo(bpm)]:
            return tempi
    return []


def bare_tempi(path: PurePath) -> list[float]:
    """Numbers in a file's name or its folder's that may be its tempo, or may be counters."""
    found = re.findall(_NUMBER, f"{path.stem}/{path.parent.name}")
    return [bpm for bpm in map(_number, found) if 60 <= bpm <= 200]


def is_a_tempo(bpm: float) -> bool:
    return _SLOWEST <= bpm <= _FASTEST


def looks_like_loops(names: Sequence[str]) -> bool:
    """Whether most of the names give a tempo, or say `loop` beside a number that may be one."""
    paths = [PurePosixPath(name) for name in names]
    loops = sum(
        bool(named_tempi(path) or ("loop" in str(path).lower() and bare_tempi(path)))
        for path in paths
    )
    return 2 * loops > len(paths)


def read_acid(path: Path) -> Acid | None:
    with path.open("rb") as file:
        if file.read(12)[:4] != b"RIFF":
            return None
        for name, size in chunks_of(file, "little"):
            if name == b"acid" and size >= 24 and len(body := file.read(24)) == 24:
                flags, beats, bpm = struct.unpack("<I8xI4xf", body)
                return Acid(bool(flags & 1), beats, round(bpm, 3))
    return None


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _unless_a_range(match: re.Match[str]) -> str:
    """`120-128 BPM` is no one tempo, but `01-120bpm` is."""
    low, high = map(int, re.findall("[0-9]+", match[0]))
    return "" if 60 <= low < high <= 1.5 * low else match[0]
