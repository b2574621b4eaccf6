"""The one training loop: when to log, save, validate, preview and stop."""

import math
import os
import signal
import statistics
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic

from unhiss.conditioning.request import Request
from unhiss.errors import InputError, abridge
from unhiss.log import log
from unhiss.reporting.page import write_page
from unhiss.runtime.devices import explain_out_of_memory
from unhiss.storage.history import History
from unhiss.training.averages import SNAPSHOTS_PER_BUDGET
from unhiss.training.metrics import Metrics
from unhiss.training.progress import Progress
from unhiss.training.quality import Quality
from unhiss.training.review import is_review_missing, review
from unhiss.training.saving import save, take_snapshot, thin_checkpoints
from unhiss.training.trainer import Trainer

MOST_SKIPPED_IN_A_ROW = 30
_SECONDS_BETWEEN_PAGES = 60
_STEPS_BETWEEN_READS = 10  # Reading a loss waits for the device.


class Loop:
    def __init__(self, trainer: Trainer, previews: Request, history: History) -> None:
        self._trainer, self._previews, self._world = trainer, previews, trainer.world
        self._history, self._quality = history, Quality(trainer, previews)
        self._page_written_at = trainer.seconds
        self._metrics: Metrics | None = None
        if self._world.is_writer:
            self._metrics = Metrics(trainer.config, trainer.run.path, history, trainer.wandb_id)
        self._progress = Progress(trainer.used, trainer.seconds)
        self._recent: list[dict[str, float]] = []
        self._logged_at = trainer.examples, trainer.seconds

    def run(self) -> int:
        """Train until the budget is spent. Returns the signal that stopped it sooner, or 0."""
        failed = True
        try:
            with closing(self._progress), _deferred_signals() as signals:
                if is_review_missing(self._trainer, self._history):
                    self._review()
                if self._trainer.used < 1:
                    self._train(signals)
                (stop,) = self._world.total(len(signals))  # One may have come in the last preview.
            failed = False
            return next(iter(signals), signal.SIGTERM) if stop else 0
        finally:
            if self._metrics:
                self._metrics.close(failed)

    def _train(self, signals: list[int]) -> None:
        trainer, train, world = self._trainer, self._trainer.config.train, self._world
        origin, used, streak = monotonic() - trainer.seconds, trainer.used, 0
        with closing(trainer.steps()) as steps:
            for _ in steps:
                # Every rank goes by the first one's clock, and stops if any was told to.
                elapsed = monotonic() - origin if world.is_writer else 0.0
                trainer.seconds, stop = world.total(elapsed, len(signals))
                before, used = used, trainer.used
                self._progress.advance(trainer.step, used, trainer.seconds)
                is_last = used >= 1 or stop > 0
                periods = _STEPS_BETWEEN_READS, train.iters_per_logging, train.iters_per_ckpt
                if is_last or streak or any(trainer.step % period == 0 for period in periods):
                    for values in trainer.take_steps():
                        streak = 0 if math.isfinite(values["grad_norm"]) else streak + 1
                        self._recent += [] if streak else [values]
                    self._check_streak(streak)

                if is_last or trainer.step % train.iters_per_logging == 0:
                    self._log()
                # A streak must not push good checkpoints out with ones that cannot train.
                is_save_due = used >= 1 or (trainer.step % train.iters_per_ckpt == 0 and streak < 2)
                is_snapshot_due = int(used * SNAPSHOTS_PER_BUDGET) > int(
                    before * SNAPSHOTS_PER_BUDGET
                )
                if world.is_writer and (is_save_due or stop):
                    save(trainer, is_extra=not (is_save_due or is_snapshot_due))
                elif world.is_writer and is_snapshot_due:
                    take_snapshot(trainer)
                if is_save_due and not stop:
                    self._review()
                if is_last:
                    break

    def _check_streak(self, streak: int) -> None:
        trainer = self._trainer
        # fp16 skips its first few steps on purpose, to find its loss scale.
        never_learned = trainer.used >= 1 and streak == trainer.step and trainer.precision != "fp16"
        if streak < MOST_SKIPPED_IN_A_ROW and not never_learned:
            return
        last, saved = trainer.step, trainer.run.steps()
        good = [step for step in saved if step < last - streak]
        where = (
            f"go back to train.ckpt_iter={good[-1]}" if good else "start with train.ckpt_iter=-1"
        )
        raise InputError(
            f"The loss or its gradient was not finite for {streak} steps in a row, up to step "
            f"{last}. Saved checkpoints are untouched: {where}, and set a lower "
            "train.learning_rate or train.precision=fp32."
        )

    def _log(self) -> None:
        trainer, recent = self._trainer, self._recent
        if not recent:
            return
        (total,) = self._world.total(statistics.fmean(values["loss"] for values in recent))
        loss = total / self._world.size
        examples, seconds = self._logged_at
        self._progress.show_loss(loss)
        speed = (trainer.examples - examples) / max(trainer.seconds - seconds, 1e-9)
        figures = {
            "train/loss": loss,
            "train/log_loss": math.log(max(loss, 1e-30)),
            "train/learning_rate": recent[-1]["learning_rate"],
            "train/grad_norm": statistics.fmean(values["grad_norm"] for values in recent),
            "train/examples_per_second": speed,
            "train/skipped_steps": trainer.skipped,
            "train/minutes": trainer.seconds / 60,
            **trainer.objective.take_figures(self._world.total),
        }
        self._recent, self._logged_at = [], (trainer.examples, trainer.seconds)
        if self._metrics:
            self._metrics.log(trainer.step, figures)
            if trainer.seconds > self._page_written_at + _SECONDS_BETWEEN_PAGES:
                write_page(trainer.run, self._history)
                self._page_written_at = trainer.seconds

    def _review(self) -> None:
        remedy = "Its checkpoint is saved. Lower generate.batch_size, and run the command again."
        if self._trainer.world.device.type == "cuda" and self._trainer.config.train.compile is True:
            remedy += " With train.compile=auto, previews can reuse the memory of training."
        with explain_out_of_memory(f"The preview of step {self._trainer.step}", remedy):
            message = review(self._trainer, self._previews, self._quality, self._metrics)
        if self._world.is_writer and (thinned := thin_checkpoints(self._trainer, self._history)):
            message += f"\nRemoved checkpoint {abridge(map(str, thinned))} (train.keep_checkpoints)"
        log.info(message)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C, SIGTERM and a hang-up, so that the step can end and be saved."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if not received:
            with suppress(OSError):
                os.write(2, b"\nSaving, then stopping. To stop at once, press Ctrl-C twice more.\n")
        received.append(number)
        # torchrun passes on the terminal's Ctrl-C, so two may be a single press.
        if received.count(signal.SIGINT) > 2:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        numbers = []
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
