"""Saving checkpoints and snapshots, and thinning out the old ones."""

from unhiss.atomic import remove_file
from unhiss.ema import PostHocEMA
from unhiss.ema.snapshot_folder import least_missed, list_snapshots, remainder_path, thin
from unhiss.storage.checkpoint import write_checkpoint
from unhiss.storage.history import History
from unhiss.training.trainer import Trainer


def take_snapshot(trainer: Trainer, is_extra: bool = False) -> None:
    """An extra snapshot, taken only because the run is stopping, lasts until the next one.

    It also displaces no other, so synthesised averages do not depend on where a run was stopped.
    """
    average = trainer.average
    if not isinstance(average, PostHocEMA):
        return
    budget, average.max_bytes = average.max_bytes, None
    newest = average.snapshot()  # First, so that a reader of the last checkpoint always finds one.
    for entry in list_snapshots(average.snapshot_folder):
        if entry.step == trainer.extra_snapshot and entry.path != newest:
            remove_file(remainder_path(entry.path))
            remove_file(entry.path)
    thin(average.snapshot_folder, None if is_extra else budget)
    average.max_bytes, trainer.extra_snapshot = budget, trainer.step if is_extra else None


def save(trainer: Trainer, is_extra: bool) -> None:
    take_snapshot(trainer, is_extra)  # First, so that the checkpoint is never without it.
    write_checkpoint(trainer.run.checkpoint(trainer.step), trainer.checkpoint())


def thin_checkpoints(trainer: Trainer, history: History) -> list[int]:
    """Delete those beyond `train.keep_checkpoints`, and return their steps."""
    run, most = trainer.run, trainer.config.train.keep_checkpoints
    steps = run.steps()
    kept = {*steps[-2:], *history.best_steps(steps).values()}
    kept |= {step for step in steps if run.evaluation(step).is_dir()}
    kept |= {step for step in steps if run.keep_marker(step).exists()}
    removed = []
    while most is not None and len(steps) > most and not kept.issuperset(steps):
        removed.append(steps.pop(least_missed(steps, kept)))
        remove_file(run.checkpoint(removed[-1]))
    return sorted(removed)
