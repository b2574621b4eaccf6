"""Training as a process of its own, which outlives the playground and is found again."""

import dataclasses
import glob
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import unhiss
from unhiss.configs.overrides import as_typed
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.playground.records import read_record, write_record
from unhiss.playground.settings import PASSWORD, Settings
from unhiss.storage.names import path_part

_STEPS_A_MINUTE_BETWEEN_PREVIEWS, _FEWEST_STEPS_BETWEEN_PREVIEWS = 50, 150
_LOG_BYTES_SHOWN = 8000


@dataclass(frozen=True)
class Training:
    name: str
    arguments: list[str]  # All but the budget.
    minutes: float
    directory: str  # That relative paths among the arguments start from.
    pid: int = 0
    started_at: float = 0.0
    log_start: int = 0  # The log's size when this process began.
    is_stopped: bool = False

    @property
    def line(self) -> list[str]:
        return [*self.arguments, f"train.max_minutes={self.minutes:g}"]


@dataclass(frozen=True)
class Status:
    training: Training
    state: str  # starting, training, stopping, stopped, finished, failed or deleted
    run: unhiss.Run | None
    log: str
    problem: str
    command: str

    @property
    def is_active(self) -> bool:
        return self.state in ("starting", "training", "stopping")


class Trainings:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, settings.folder / "trainings"
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()

    def all(self) -> list[Training]:
        """The last to be started is first."""
        found = filter(None, (read_record(x, Training) for x in self._folder.glob("*.json")))
        return sorted(found, key=lambda training: -training.started_at)

    def active(self) -> Training | None:
        return next(filter(self._is_alive, self.all()), None)

    def free_name(self, wanted: str) -> str:
        taken = self._taken_names()
        plain = re.sub(r"[^\w-]+", " ", re.sub("['\u2019]", "", wanted))[:30].strip() or "sounds"
        names = (plain + f" {number}" * (number > 1) for number in itertools.count(1))
        return next(x for x in names if x.casefold() not in taken and path_part(x) == x)

    def start(self, name: str, experiment: str, data: Path | None, minutes: float | None) -> None:
        if not minutes or minutes < 0:
            raise InputError("train.max_minutes must be above zero. Try 10.")
        Config().replace({"train.max_minutes": minutes})
        steps = max(_FEWEST_STEPS_BETWEEN_PREVIEWS, _STEPS_A_MINUTE_BETWEEN_PREVIEWS * minutes)
        keys = {"dataset.data_path": str(data)} if data else {}
        keys |= {"train.name": name, "train.root": str(self._settings.root)}
        own = {key: as_typed(key, value) for key, value in keys.items()}
        usual = {"train.iters_per_ckpt": round(steps), "train.iters_per_logging": 10}
        typed = {key: as_typed(key, x) for key, x in usual.items()} | self._settings.training
        rest = [argument for key, argument in typed.items() if key not in own]
        arguments = [f"experiment={experiment}", *own.values(), *rest]
        with self._lock:
            self._check_idle()
            if not name or path_part(name) != name or name.casefold() in self._taken_names():
                raise InputError(
                    f"train.name={name} is taken, or cannot be part of a folder's name. Choose "
                    f"another, such as {self.free_name(name)}."
                )
            self._launch(Training(name, arguments, minutes, str(Path.cwd())))

    def resume(self, name: str) -> None:
        """A run that has spent its budget gets as much again."""
        with self._lock:
            self._check_idle()
            status = self.status(name)
            factor = 2 if status.state == "finished" else 1
            minutes = factor * status.training.minutes
            self._launch(dataclasses.replace(status.training, minutes=minutes))

    def stop(self, name: str) -> None:
        """It saves first."""
        with self._lock:
            if self._is_alive(training := self._find(name)):
                self._write(dataclasses.replace(training, is_stopped=True))
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(training.pid).terminate()

    def status(self, name: str) -> Status:
        training = self._find(name)
        is_alive = self._is_alive(training)  # First, so that all that an ended one wrote is seen.
        runs = unhiss.find_runs(self._settings.root, f"{glob.escape(name)}_*")
        run, log = next((x for x in runs if x.name == name), None), self._log(training)
        problem = error[1] if (error := re.search(r"^error: (.*)", log, re.M | re.S)) else ""
        if is_alive:
            state = "training" if run and run.progress else "starting"
            state = "stopping" if training.is_stopped else state
        elif not run and re.search(r"^(Run: |step \d|Saved step)", log, re.M):
            state, problem = "deleted", ""
        elif problem:
            state = "failed"
        else:
            state = "finished" if run and run.step and run.progress > 0.999 else "stopped"
        command = self._settings.command("train", training.line)
        return Status(training, state, run, log, problem.strip(), command)

    def _find(self, name: str) -> Training:
        for training in self.all():
            if training.name == name:
                return training
        raise InputError(f"{self._folder} has no training called {name}. Start a new one.")

    def _taken_names(self) -> set[str]:
        everything = [*self.all(), *unhiss.find_runs(self._settings.root)]
        return {each.name.casefold() for each in everything}  # type: ignore[attr-defined]

    def _check_idle(self) -> None:
        if active := self.active():
            raise InputError(f"{active.name} is still training. Stop it, or wait until it ends.")

    def _is_alive(self, training: Training) -> bool:
        if child := self._children.get(training.pid):
            return child.poll() is None
        try:  # Its number may be another program's by now.
            return set(training.line) <= set(psutil.Process(training.pid).cmdline())
        except psutil.Error:
            return False

    def _launch(self, training: Training) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # -P keeps the working directory's files from standing in for modules.
        command = [sys.executable, "-P", "-m", "unhiss.training", *training.line]
        environment = {name: value for name, value in os.environ.items() if name != PASSWORD}
        with (self._folder / f"{training.name}.log").open("ab") as log:
            start = log.tell()
            child = subprocess.Popen(
                [*command, *self._settings.plugins],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=training.directory,
                env=environment | {"PYTHONIOENCODING": "utf-8"},
                start_new_session=True,  # Ctrl-C in the playground's terminal must not reach it.
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
        self._children[child.pid] = child
        now = {"pid": child.pid, "started_at": time.time(), "log_start": start, "is_stopped": False}
        self._write(dataclasses.replace(training, **now))  # type: ignore[arg-type]

    def _write(self, training: Training) -> None:
        write_record(self._folder / f"{training.name}.json", dataclasses.asdict(training))

    def _log(self, training: Training) -> str:
        with suppress(OSError), (self._folder / f"{training.name}.log").open("rb") as file:
            file.seek(max(training.log_start, file.seek(0, os.SEEK_END) - _LOG_BYTES_SHOWN))
            return file.read().decode(errors="replace")
        return ""
