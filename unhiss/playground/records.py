"""The playground's small JSON files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from unhiss.atomic import write_file
from unhiss.errors import InputError
from unhiss.versions import check_version

FORMAT_VERSION = 1
Record = TypeVar("Record")


def write_record(path: Path, values: dict[str, Any]) -> None:
    write_file(path, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1).encode())


def read_record(path: Path, build: Callable[..., Record]) -> Record | None:
    """`build(**values)`, or None if the file is not there yet, or has been deleted or damaged."""
    try:
        values = dict(json.loads(path.read_bytes()))
        check_version(values.pop("format_version", 1), FORMAT_VERSION, path)
        return build(**values)
    except InputError:
        raise
    except (OSError, ValueError, TypeError):
        return None
