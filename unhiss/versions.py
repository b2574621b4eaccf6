"""The check that every stored file's format version goes through."""

from pathlib import Path

from unhiss.errors import InputError


def check_version(found: object, newest: int, path: Path) -> int:
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{path} has format version {found}, so it was written by a newer Unhiss. This one "
            f"reads up to version {newest}. Upgrade Unhiss."
        )
    return found
