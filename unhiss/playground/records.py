"""The playground's small JSON files."""

import json
from pathlib import Path
from typing import Any

from unhiss.atomic import write_atomically
from unhiss.versions import check_version

FORMAT_VERSION = 1


def write_record(path: Path, values: dict[str, Any]) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1).encode())


def read_record(path: Path) -> dict[str, Any] | None:
    """None if it is not there yet, or has been deleted or damaged."""
    try:
        values = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    check_version(values.pop("format_version", 1), FORMAT_VERSION, path)
    return values
