"""Which snapshots a folder holds: their names, their history and the disk budget.

Resuming from an earlier step forks a run, and snapshots from two forks must never be mixed.
So each stretch of training draws a branch id, a snapshot is named `<step>-<branch>.pt`, and a
run remembers its lineage: `[first step, branch]` for each stretch that led to it.

The newest half-precision snapshot also has a remainder, `<step>-<branch>.rest`: its rounding
error, in the same format. It carries most of a synthesis's weight, and so most of its error.
"""

import re
import warnings
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from unhiss.atomic import remove_file

Lineage = list[list[int]]
SUPERSEDED = "superseded"


class Entry(NamedTuple):
    step: int
    branch: int
    path: Path


def snapshot_path(folder: Path, step: int, branch: int) -> Path:
    return folder / f"{step:09d}-{branch:08x}.pt"


def remainder_path(snapshot: Path) -> Path:
    return snapshot.with_suffix(".rest")


def list_snapshots(folder: Path) -> list[Entry]:
    """The snapshots in `folder`, oldest first. Other files are no concern of ours."""
    paths = folder.iterdir() if folder.is_dir() else ()
    named = ((re.fullmatch(r"(\d{9,})-([0-9a-f]{8})\.pt", path.name), path) for path in paths)
    return sorted(Entry(int(name[1]), int(name[2], 16), path) for name, path in named if name)


def belongs(entry: Entry, lineage: Lineage, step: int) -> bool:
    """Whether `entry` lies on the way to `step` along `lineage`."""
    begun = [branch for first, branch in lineage if first <= entry.step]
    return entry.step <= step and begun[-1:] == [entry.branch]


def adopt(folder: Path, lineage: Lineage, step: int) -> None:
    """Leave in `folder` exactly the snapshots of this history, and set the others aside."""
    aside = folder / SUPERSEDED
    stale = [entry for entry in list_snapshots(folder) if not belongs(entry, lineage, step)]
    # Newest out first, then oldest in first: a crash at any point leaves one history.
    for entry in reversed(stale):
        aside.mkdir(exist_ok=True)
        _move(entry, aside)
    for entry in list_snapshots(aside):
        if belongs(entry, lineage, step):
            _move(entry, folder)
    if stale:
        warnings.warn(
            f"Moved {len(stale)} snapshot(s) of steps {stale[0].step} to {stale[-1].step}, from "
            f"training that this run does not continue, to {aside}. Delete that folder unless "
            "you will resume that training.",
            stacklevel=3,
        )


def _move(entry: Entry, folder: Path) -> None:
    for path in (remainder_path(entry.path), entry.path):
        if path.exists():
            path.replace(folder / path.name)


def least_missed(steps: Sequence[int], kept: Container[int] = ()) -> int:
    """The place of the step whose neighbours are closest together, with 0 before the first.

    It is never the last one, or one of `kept`.
    """
    places = (place for place, step in enumerate(steps[:-1]) if step not in kept)
    return min(places, key=lambda place: steps[place + 1] - (steps[place - 1] if place else 0))


def thin(folder: Path, max_bytes: int | None) -> None:
    """Delete old remainders, then snapshots until they fit: the least missed, never the newest."""
    entries = list_snapshots(folder)
    *outdated, remainder = (remainder_path(entry.path) for entry in entries)
    for path in outdated:
        remove_file(path)
    if max_bytes is None:
        return
    paths = [remainder, *(entry.path for entry in entries)]
    size = sum(path.stat().st_size for path in paths if path.exists())
    while size > max_bytes and len(entries) > 1:
        path = entries.pop(least_missed([entry.step for entry in entries])).path
        size -= path.stat().st_size
        remove_file(path)
    if size > max_bytes:
        remove_file(remainder)
