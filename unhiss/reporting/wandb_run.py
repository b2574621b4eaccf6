"""A W&B run whose failures are reported, and stop nothing."""

import io
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unhiss.configs.schema import WandbConfig
from unhiss.log import log

_SECONDS_TO_FINISH = 20  # Slurm and torchrun allow 30 s after a signal, unless told otherwise.


class WandbRun:
    def __init__(
        self, settings: WandbConfig, folder: Path, run_id: str, config: dict[str, Any] | None = None
    ) -> None:
        self._run: Any = None
        self._failures: set[str] = set()
        if settings.mode == "disabled":
            return
        for mode in dict.fromkeys([settings.mode, "offline"]):
            with self._survive(), no_prompts():
                import wandb

                self._run = wandb.init(
                    mode="online" if mode == "online" else "offline",
                    project=settings.project,
                    entity=settings.entity,
                    job_type=settings.job_type,
                    id=run_id,
                    resume="allow",  # Offline too, or each part that is synced overwrites the last.
                    name=folder.resolve().name,
                    dir=folder,
                    config=config,
                    settings=wandb.Settings(console="off", finish_timeout=_SECONDS_TO_FINISH),
                )
                # W&B drops rows whose own step goes back, as it does after a resume.
                self._run.define_metric("*", step_metric="step")
                return
            if mode == "online":
                log.info("Logging offline instead. Run `wandb login`, and `wandb sync` later.")
                with self._survive():
                    wandb.teardown()  # Or the failed attempt keeps the id to itself.

    def log(self, step: int, values: Mapping[str, float]) -> None:
        if values:
            self.log_media(step, lambda wandb: values)

    def log_media(self, step: int, make: Callable[[Any], Mapping[str, Any]]) -> None:
        """`make` gets the wandb module, and is called only if W&B is on."""
        if self._run:
            with self._survive():
                self._run.log({"step": step, **make(sys.modules["wandb"])})

    def close(self, failed: bool = False) -> None:
        if self._run:
            with self._survive():
                self._run.finish(exit_code=int(failed))

    @contextmanager
    def _survive(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (failure := str(error) or type(error).__name__) not in self._failures:
                log.warning(f"W&B failed, and the work goes on: {failure}")
            self._failures.add(failure)


@contextmanager
def no_prompts() -> Iterator[None]:
    """W&B asks for a key only when it can read from a terminal. On Windows, NUL is one."""
    terminal, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    finally:
        sys.stdin = terminal
