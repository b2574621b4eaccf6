"""Paths as users type them, and where the cache is."""

import os
from pathlib import Path

from unhiss.errors import InputError


def user_path(text: str | os.PathLike[str]) -> Path:
    """A leading `~` is a home folder, unless it starts the name of something that is here."""
    if not isinstance(text, str | os.PathLike):
        raise InputError(f"{text!r} is not a path. Pass text or a pathlib.Path.")
    path = Path(text)
    if path.parts and os.path.lexists(path.parts[0]):
        return path
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on `~drafts`.)


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unhiss"
