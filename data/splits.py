"""Which files, and which ends of long recordings, are kept out of training."""

from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from unhiss.data.cache import digest
from unhiss.errors import InputError, abridge

FEWEST_TO_HOLD_OUT = 5  # Files.
_NEVER = 2**62
_DIGITS = frozenset("zero one two three four five six seven eight nine".split())


def held_out_by_share(
    paths: Sequence[str], labels: Sequence[str | None], share: float
) -> list[bool]:
    """Hold out files by a hash of their path, so that adding files never moves the others.

    Each label keeps a training file. From five files on, at least one is held out if it can be.
    """
    places = [int(digest(path), 16) / 16**16 for path in paths]
    training = Counter(labels)
    held_out = [False] * len(paths)
    needs_one = share > 0 and len(paths) >= FEWEST_TO_HOLD_OUT
    for index in sorted(range(len(paths)), key=places.__getitem__):
        if (places[index] < share or needs_one) and training[labels[index]] > 1:
            training[labels[index]] -= 1
            held_out[index], needs_one = True, False
    return held_out


def held_out_by_pattern(
    paths: Sequence[str], labels: Sequence[str | None], patterns: Sequence[str]
) -> list[bool]:
    """Hold out the files whose path or name matches a shell pattern, in any letter case."""

    def matches(name: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)

    held_out = [matches(path) or matches(path.rpartition("/")[2]) for path in paths]
    trained = {label for label, is_held in zip(labels, held_out, strict=True) if not is_held}
    lost = sorted(label for label in set(labels) - trained if label)
    if lost or not trained:
        what = f" for the labels {abridge(lost)}" if lost else ""
        raise InputError(
            f"dataset.holdout={list(patterns)} leaves no training file{what}. "
            "Add files, or narrow the patterns."
        )
    return held_out


def split_ranges(
    ranges: np.ndarray,
    held_out: np.ndarray,
    by_time: np.ndarray,
    share: float,
    length: int,
    has_gap: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (clip, start, end) for training and for validation, given two flags for each clip.

    A clip that is split by time gives the last `share` of its ranges, and at least one segment
    of `length`, if that leaves it twice as much. A segment's gap keeps shifted crops apart.
    """
    clips = ranges[:, 0]
    cuts = np.where(held_out, 0, _NEVER)
    for clip in np.flatnonzero(by_time & ~held_out):
        _, starts, ends = ranges[clips == clip].T
        elapsed = (ends - starts).cumsum()
        kept = elapsed[-1] - max(length, round(share * elapsed[-1]))
        if kept >= 3 * length:
            row = elapsed.searchsorted(kept)
            cuts[clip] = ends[row] - (elapsed[row] - kept)
    training, validation = ranges.copy(), ranges.copy()
    training[:, 2] = np.minimum(ranges[:, 2], cuts[clips] - length * has_gap)
    validation[:, 1] = np.maximum(ranges[:, 1], cuts[clips])
    training, validation = (rows[rows[:, 1] < rows[:, 2]] for rows in (training, validation))
    return training, validation


def listed(root: Path, split: str) -> set[str]:
    """The paths in Speech Commands' `<split>_list.txt`, if the folder has that file."""
    file = root / f"{split}_list.txt"
    text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
    return {line.strip().replace("\\", "/") for line in text.splitlines() if line.strip()}


def spoken_digits(root: Path, paths: Sequence[str], report: Callable[[str], None]) -> list[str]:
    """SC09: the ten digits' folders of Speech Commands, without the test list's files."""
    digits = [path for path in paths if path.partition("/")[0] in _DIGITS]
    if not digits:
        if deeper := next((path for path in paths if Path(path).parent.name in _DIGITS), None):
            raise InputError(
                f"The digits' folders are further down than {root}. "
                f"Set dataset.data_path={(root / deeper).parent.parent}."
            )
        report(f"{root} has no folders zero/ to nine/, so all of its audio is used.")
        digits = list(paths)
    tests = listed(root, "testing")
    kept = [path for path in digits if path not in tests]
    if len(kept) < len(paths):
        report(
            f"Leaving out {len(paths) - len(digits)} files that are not digits, and "
            f"{len(digits) - len(kept)} in testing_list.txt"
        )
    return kept
