"""Scores and sweeps: numbered JSON files, of which the last is the one in force."""

import json
from pathlib import Path
from typing import Any

from unhiss.atomic import write_file
from unhiss.errors import InputError
from unhiss.storage.names import numbers_in
from unhiss.versions import check_version

FORMAT_VERSION = 1


def write_result(folder: Path, kind: str, record: dict[str, Any]) -> Path:
    path = folder / f"{kind}_{_last_number(folder, kind) + 1}.json"
    text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1, allow_nan=False)
    write_file(path, text.encode())
    return path


def latest_result(folder: Path, kind: str) -> tuple[dict[str, Any], Path] | None:
    if not (number := _last_number(folder, kind)):
        return None
    path = folder / f"{kind}_{number}.json"
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it, and run evaluate.py again.") from None
    check_version(version, FORMAT_VERSION, path)
    return record, path


def _last_number(folder: Path, kind: str) -> int:
    endings = (path.stem.removeprefix(f"{kind}_") for path in folder.glob(f"{kind}_*.json"))
    return max(numbers_in(endings), default=0)
