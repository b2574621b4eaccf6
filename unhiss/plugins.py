"""Running the code that registers users' own parts. A checkpoint has no say in which."""

import functools
import importlib.metadata
import importlib.util
import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path

from unhiss.errors import InputError
from unhiss.paths import user_path

ENTRY_POINTS = "unhiss.plugins"


def load_plugins(files: Iterable[str] = ()) -> None:
    """Those of installed packages, and then `files`. Each runs once in a process."""
    _load_installed()
    for file in files:
        if not (path := user_path(file)).is_file() or path.suffix != ".py":
            raise InputError(f"plugins={file} is not a Python file. Check the path.")
        _load_file(path.resolve(), path.stat().st_mtime_ns)


@functools.cache
def _load_installed() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop work that does not need it.
            warnings.warn(
                f"The installed plugin {entry.name} ({entry.value}) failed, so its parts are "
                f"missing. Mend or uninstall it. {error!r}",
                stacklevel=2,
            )


@functools.cache
def _load_file(path: Path, edited_at: int) -> None:
    spec = importlib.util.spec_from_file_location(f"_unhiss_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path += {str(path.parent)} - {*sys.path}  # It may import the files beside it.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == str(path)]
        place = f" in line {frames[-1].lineno}" if frames else ""
        raise InputError(
            f"The plugin {path} failed{place}: {type(error).__name__}: {error}. Correct it."
        ) from error
