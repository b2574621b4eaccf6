"""Building a C++ file that ships with the package, once, and loading it."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from unhiss.atomic import remove_partial_files, write_file
from unhiss.errors import warn_of_this_machine
from unhiss.paths import cache_root

_FLAGS = "-std=c++17 -O2 -fno-strict-aliasing -fno-exceptions -fopenmp -fPIC -shared".split()
_SEAL_BYTES = hashlib.sha256().digest_size


def load_library(source: Path, flags: Sequence[str], purpose: str) -> ctypes.CDLL | None:
    """None, with a warning that names `purpose`, if it cannot be built here."""
    flags = [*_FLAGS, *flags]
    recipe = hashlib.sha256(source.read_bytes() + ascii(flags).encode()).hexdigest()[:16]
    cached = cache_root() / "native" / f"{source.stem}-{recipe}.so"
    with suppress(OSError):  # Absent, or built for another system that shares this home.
        content = cached.read_bytes()
        if content == _sealed(content[:-_SEAL_BYTES]):  # A cut library would crash the loader.
            return ctypes.CDLL(str(cached))
    try:
        return _build(source, flags, cached)
    except subprocess.CalledProcessError as error:
        lines = error.stderr.strip().splitlines() or [str(error)]
        reason = next((line for line in lines if "error" in line), lines[0])
    except (OSError, ValueError) as error:
        reason = str(error)
    warn_of_this_machine(
        f"{purpose} cannot be built here, so this goes on more slowly without it. It needs a C++ "
        f"compiler with OpenMP, such as a recent GCC: install one, or name it in CXX. ({reason})"
    )
    return None


def _sealed(library: bytes) -> bytes:
    """The loader ignores what follows a library, so its checksum can stand there."""
    return library + hashlib.sha256(library).digest()


def _build(source: Path, flags: Sequence[str], cached: Path) -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = Path(folder, cached.name)
        command = [*compiler, *flags, str(source), "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        with suppress(OSError):  # Without a cache, the next process builds it again.
            remove_partial_files(cached.parent)
            write_file(cached, _sealed(built.read_bytes()))
            return ctypes.CDLL(str(cached))
        return ctypes.CDLL(str(built))
