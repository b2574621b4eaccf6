"""The paths that a shell pattern stands for, in folders whose names may look like patterns."""

import glob
import re
from pathlib import Path

from unhiss.paths import user_path


def matching_paths(pattern: str) -> list[Path]:
    """`*`, `**`, `?`, `[12]` and `{a,b}`. Brackets and braces that match as they stand are text."""
    if found := _matches(user_path(pattern)):
        return found
    if braces := re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", pattern):
        start, choices, end = braces.groups()
        return [path for x in choices.split(",") for path in matching_paths(start + x + end)]
    return []


def _matches(pattern: Path) -> list[Path]:
    found = [Path(pattern.anchor)]
    for part in pattern.relative_to(pattern.anchor).parts:
        found = [folder / name for folder in found for name in _names(folder, part)]
    return sorted(found, key=_in_natural_order)


def _names(folder: Path, part: str) -> list[str]:
    if part == "**":
        return ["", *glob.glob("**/", root_dir=folder, recursive=True)]  # noqa: PTH207
    # Unlike Path's, this one takes `..`, and leaves hidden folders out as a shell does.
    as_text = glob.glob(part.replace("[", "[[]"), root_dir=folder)  # noqa: PTH207
    return as_text or glob.glob(part, root_dir=folder)  # noqa: PTH207


def _in_natural_order(path: Path) -> list[str | float]:
    """`seed-2` comes before `seed-10`, and `0.003` before `0.01`."""
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path))
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]
