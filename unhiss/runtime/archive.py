"""PyTorch files that are written whole, checked when read, and never run."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from unhiss.atomic import write_atomically
from unhiss.runtime.devices import is_out_of_memory

_PICKLE_START = b"\x80"


class DamagedArchive(Exception):
    """The bytes are not those that were written, or were never a PyTorch file."""


class PickledObjects(Exception):
    """The file is sound, but holds more than tensors and plain values."""


def save_archive(path: Path, contents: object) -> None:
    try:
        with write_atomically(path) as file:
            torch.save(contents, file)
    except (OSError, RuntimeError) as error:
        # torch reports a full disk as a fault in its own writer.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise OSError(cause.errno, cause.strerror, str(path)) from None


def load_archive(file: BinaryIO) -> Any:
    file.seek(0)
    is_bare_pickle = file.read(1) == _PICKLE_START  # As PyTorch wrote them before 1.6.
    try:
        if not is_bare_pickle:
            _verify_checksums(zipfile.ZipFile(file))
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise PickledObjects from None
    except Exception as error:  # A damaged archive fails in many ways.
        if is_out_of_memory(error):
            raise
        raise DamagedArchive(str(error)) from None


def _verify_checksums(archive: zipfile.ZipFile) -> None:
    """torch.load checks none, so a flipped bit would pass as a weight."""
    for member in archive.infolist():
        if member.CRC:  # Zero where torch was told to write no checksums.
            archive.read(member)
