"""Running a command's jobs: in turn, or through Hydra if the user has set any of it."""

import logging
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.core.utils import env_override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unhiss.configs.files import Loader, own_hydra
from unhiss.configs.job import Job, read_job
from unhiss.errors import InputError

Task = Callable[[Job], Any]
_log = logging.getLogger("unhiss")  # `unhiss.log` imports tqdm, which --help does not need.


@dataclass(frozen=True)
class Command:
    name: str
    loader: Loader
    composed: DictConfig  # With the keys of a sweep left as the files have them.
    lines: list[str]
    multirun: bool
    fixed: frozenset[str]  # The overrides that all jobs share.
    jobs: list[Job]  # For a sweeper that picks its own, one example. For --cfg or --info, none.

    @property
    def searches(self) -> bool:
        """Whether a sweeper picks each job by the figures of those before it."""
        return self.multirun and not is_basic(self.composed.hydra.sweeper)

    @property
    def is_handed_over(self) -> bool:
        """Whether a launcher or a sweeper decides where and when the jobs run."""
        return self.searches or (self.multirun and not is_basic(self.composed.hydra.launcher))

    def environment(self) -> AbstractContextManager[None]:
        """`hydra.job.env_set`, for what comes before the first job, such as importing torch."""
        with_values = self.composed.hydra.job.env_set.items_ex(resolve=False)
        return env_override({name: x for name, x in with_values if "${" not in x})

    def run(self, task: Task) -> list[Any]:
        """What `task` returns for each job: a figure, or something that has a `figure`."""
        if not (self.jobs and self._needs_hydra()):
            return [task(job) for job in self.jobs]
        launched = _Launched(task, self.loader, self.fixed, self.searches)
        config_name = self.composed.hydra.job.config_name
        with own_hydra(self.name), logging_restored():
            hydra = Hydra(self.name, self.loader)
            try:
                if not self.multirun:
                    return [hydra.run(config_name, launched, self.lines).return_value.result]
                batches = hydra.multirun(
                    config_name, launched, [*self.lines, "hydra.mode=MULTIRUN"]
                )
            except (HydraException, OmegaConfBaseException) as error:
                raise InputError(f"Hydra cannot start the jobs. Correct this:\n{error}") from None
            except _Abort as abort:
                raise abort.args[0] from None
        if self.searches:  # Such a sweeper hands nothing back.
            return launched.results
        return [job.return_value.result for batch in batches for job in batch]

    def _needs_hydra(self) -> bool:
        """Hydra leaves folders behind, so it runs the jobs only of those who ask for it."""
        unrelated = {"run"} if self.multirun else {"sweep", "sweeper", "launcher"}
        if self.loader.hydra_settings - unrelated - {"mode", "searchpath"}:
            return True
        said = {x: self.composed._get_node(x) for x in self.composed if x != "hydra"}
        return bool(re.search(r"\$\{hydra:(runtime\.output_dir|job\.(num|id))", str(said)))


def is_basic(part: DictConfig) -> bool:
    return str(OmegaConf.select(part, "_target_")).startswith("hydra._internal.")


class _Figure(float):
    """Sweepers want a plain number, and a Python caller wants all that the job returned."""

    result: Any


class _Abort(BaseException):
    """Hydra goes on to the next job after an `Exception`, which would put the ranks out of step."""


@dataclass
class _Launched:
    task: Task
    loader: Loader
    fixed: frozenset[str]
    needs_figure: bool
    results: list[Any] = field(default_factory=list)

    def __call__(self, composed: DictConfig) -> _Figure:
        if multiprocessing.get_start_method(allow_none=True) == "loky":
            multiprocessing.set_start_method(None, force=True)  # joblib's cannot start a loader's.
        files = [x for x in logging.root.handlers if isinstance(x, logging.FileHandler)]
        _log.handlers += files  # Hydra's log of the job.
        try:
            result = self.task(read_job(self.loader, composed, self.fixed))
        except Exception as error:
            if is_under_torchrun():
                raise _Abort(error) from None
            raise
        finally:
            _log.handlers = [x for x in _log.handlers if x not in files]
        self.results.append(result)
        number = getattr(result, "figure", result)
        if number is None and self.needs_figure:
            raise InputError(
                "The sweeper needs a figure to minimise, and this job has none. Training and "
                "scoring give one. For other jobs, drop hydra/sweeper and list the values."
            )
        figure = _Figure("nan" if number is None else number)
        figure.result = result
        return figure


def is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def logging_restored() -> Iterator[None]:
    """Hydra sets up the root logger for a process that is about to end."""
    root = logging.root
    handlers, level, is_disabled = root.handlers[:], root.level, _log.disabled
    try:
        yield
    finally:
        for added in set(root.handlers) - set(handlers):
            added.close()
        root.handlers, _log.disabled = handlers, is_disabled
        root.setLevel(level)
