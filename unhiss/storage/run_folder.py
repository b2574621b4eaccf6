"""What stands where in a run folder."""

import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from unhiss.atomic import remove_partial_files
from unhiss.configs.identity import is_graph
from unhiss.configs.schema import dotted
from unhiss.data.files import GENERATED_MARKER
from unhiss.errors import InputError, abridge
from unhiss.log import log
from unhiss.storage.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint
from unhiss.storage.export import is_export, read_export
from unhiss.storage.history import History
from unhiss.storage.hub import download_export, is_repository
from unhiss.storage.migrations import Settings, migrate
from unhiss.storage.names import numbers_in


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def snapshots(self) -> Path:
        return self.path / "ema"

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoint" / f"{step}.pkl"

    def keep_marker(self, step: int) -> Path:
        """While this file exists, training does not thin the checkpoint out."""
        return self.checkpoint(step).with_suffix(".keep")

    def waveforms(self, step: int) -> Path:
        return self.path / "waveforms" / str(step)

    def evaluation(self, step: int) -> Path:
        return self.path / "evaluation" / str(step)

    def steps(self) -> list[int]:
        return numbers_in(file.stem for file in self.path.glob("checkpoint/*.pkl"))

    def step_reached(self, history: History) -> int:
        return max([*history.series("train/minutes"), *self.steps()], default=0)

    def settings(self) -> Settings:
        """Those in `config.yaml`, or none if it is lost. It is far quicker than a checkpoint."""
        try:
            record = yaml.safe_load(self.config_file.read_bytes())
            sections = {name: x for name, x in record.items() if isinstance(x, dict)}
            return migrate(dotted(sections), record["format_version"], self.config_file)
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
            return {}

    def read(self, wanted: int | str, key: str) -> tuple[Checkpoint, Path, list[Path]]:
        """The checkpoint `max`, `best` or of a step, its file, and the damaged ones passed over.

        `key` is named in errors.
        """
        damaged: list[Path] = []
        while steps := [step for step in self.steps() if self.checkpoint(step) not in damaged]:
            path = self.checkpoint(self._choose_step(steps, wanted, key))
            try:
                return read_checkpoint(path), path, damaged
            except DamagedCheckpoint:
                if wanted != "max":
                    raise
                damaged.append(path)
            except FileNotFoundError:  # A trainer has just saved another, so choose again.
                if path.is_symlink():
                    raise InputError(f"{path} links to nothing. Restore or delete it.") from None
        if damaged:
            raise InputError(
                f"Every checkpoint in {self.path} is damaged: {abridge(x.name for x in damaged)}. "
                "Restore one from a backup, or train a new run with another train.name."
            )
        raise InputError(
            f"{self.path} has no checkpoint for {key}={wanted}. Train it first, or check "
            "that this is the run folder, the one that holds checkpoint/."
        )

    def _choose_step(self, steps: list[int], wanted: int | str, key: str) -> int:
        if wanted == "max":
            return steps[-1]
        if wanted == "best":
            if (step := History(self.path).best_step(steps)) is not None:
                return step
            raise InputError(
                f"{key}=best needs scores, and {self.path} had neither previews nor validation. "
                "Choose max, or a step."
            )
        if wanted not in steps:
            saved = abridge(map(str, reversed(steps)), 12)
            raise InputError(
                f"{key}={wanted} has no checkpoint in {self.path}. Choose from: {saved}."
            )
        return int(wanted)

    def set_aside_damaged(self, file: Path) -> Path:
        names = (f"{file.name}.{number}" for number in itertools.count(1))
        (folder := self.path / "damaged").mkdir(exist_ok=True)
        return file.rename(next(folder / name for name in names if not (folder / name).exists()))

    def set_aside_after(self, step: int) -> Path | None:
        """Move all that belongs to later steps out of a new history's way, and say where."""
        made = [*self.path.glob("waveforms/*"), *self.path.glob("evaluation/*")]
        steps = {*self.steps(), *numbers_in(path.name for path in made)}
        if not (later := sorted(saved for saved in steps if saved > step)):
            return None
        folders = (self.path / "superseded" / str(number) for number in itertools.count(1))
        aside = RunFolder(next(folder for folder in folders if not folder.exists()))
        aside.path.mkdir(parents=True)
        places = RunFolder.checkpoint, RunFolder.waveforms, RunFolder.evaluation
        for saved, place in itertools.product(later, places):
            if place(self, saved).exists():
                place(aside, saved).parent.mkdir(exist_ok=True)
                place(self, saved).rename(place(aside, saved))
        return aside.path

    def is_claimed(self) -> bool:
        """Whether a trainer in another process holds it."""
        with suppress(OSError), (self.path / GENERATED_MARKER).open("r+b") as file:
            try:
                _lock(file.fileno())
            except (BlockingIOError, PermissionError):
                return True
        return False

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keep other trainers out. The system drops the lock when its process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        marker = self.path / GENERATED_MARKER
        with marker.open("ab") as file:
            try:
                _lock(file.fileno())
            except (BlockingIOError, PermissionError):
                raise InputError(
                    f"Another trainer is using {self.path}. Stop it, or set another train.name."
                ) from None
            except OSError:
                log.info(f"The file system of {self.path} has no locks: start one trainer only.")
            for folder in self.path, self.path / "checkpoint", self.snapshots:
                if folder.is_dir():
                    # Hours of training should not end in finding that they cannot be saved.
                    if not os.access(folder, os.W_OK, effective_ids=sys.platform == "linux"):
                        raise InputError(
                            f"{folder} is read-only. Allow writing to it, or copy the run to "
                            "another train.root."
                        )
                    remove_partial_files(folder, idle_seconds=0)
            try:
                yield
            finally:
                if list(self.path.iterdir()) == [marker]:  # The job was refused before it began.
                    with suppress(OSError):
                        marker.unlink()
                        self.path.rmdir()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        # Unlike flock, this is not inherited by loader workers, which can outlive a kill.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def open_checkpoint(
    path: Path, wanted: int | str, key: str
) -> tuple[Checkpoint, Path, RunFolder | None]:
    """The checkpoint that `path` stands for, its file, and its run folder if it is in one."""
    if is_repository(path):
        path = download_export(path)
    if path.is_file():
        if is_graph(path):
            raise InputError(
                f"{path} is an ONNX graph. Run it with examples/run_onnx.py, or pass the run that "
                "it came from."
            )
        checkpoint = read_export(path) if is_export(path) else read_checkpoint(path)
        if wanted not in ("max", checkpoint.step):
            raise InputError(
                f"{path} is one checkpoint. Pass its run folder to use {key}={wanted}."
            )
        folder = path.absolute().parent
        is_in_a_run = folder.name == "checkpoint" and checkpoint.training
        run = RunFolder(folder.parent) if is_in_a_run else None
    elif path.is_dir():
        is_inner = path.name == "checkpoint" and not (path / "checkpoint").is_dir()
        run = RunFolder(path.parent if is_inner else path)
        checkpoint, path, damaged = run.read(wanted, key)
        for other in damaged:
            warnings.warn(f"{other} is damaged, so {path.name} is used.", stacklevel=3)
    else:
        raise InputError(f"{path} does not exist. Pass a run folder, a checkpoint or an export.")
    checkpoint.require("backbone", "conditioner")
    return checkpoint, path, run
