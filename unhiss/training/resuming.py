"""Which checkpoint to continue from, and whether this config and data may continue it."""

from pathlib import Path

import torch

from unhiss.assembly.recordings import Recordings
from unhiss.configs.identity import differences, with_stored_inpainting
from unhiss.configs.job import Job
from unhiss.configs.schema import Config
from unhiss.errors import InputError, abridge
from unhiss.log import log
from unhiss.storage.checkpoint import Checkpoint
from unhiss.storage.history import REVIEWED, History
from unhiss.storage.names import name_prefix, run_folder
from unhiss.storage.run_folder import RunFolder


def check_new_run(run: RunFolder, job: Job, recordings: Recordings) -> None:
    """Keep a command that was meant to resume from starting at step 0 unnoticed."""
    config = job.config
    if config.train.ckpt_iter != "max":
        return
    if History(run.path).series(REVIEWED):
        raise InputError(
            f"{run.path} has been trained, and its checkpoints are gone. Restore them, or set "
            "another train.name for a new run."
        )
    twin = RunFolder(run_folder(config, not recordings.labels, job.swept))
    if config.dataset.labels == "auto" and twin.steps():
        stored = twin.read("max", "train.ckpt_iter")[0]
        if stored.config.dataset.labels == "auto":
            raise InputError(
                f"{twin.path} has the labels [{abridge(stored.labels)}], and the files now give "
                f"[{abridge(recordings.labels)}]. To resume it, set dataset.labels to "
                f"{'folder or prefix' if stored.labels else 'none'}. For a new run, set train.name."
            )
    prefix = name_prefix(config, job.swept)
    folders = (path.parent for path in run.path.parent.glob("*/checkpoint"))
    if others := sorted(path.name for path in folders if path.name.startswith(prefix)):
        named = abridge(others)
        log.info(f"This is a new run, as its name, model or process differs from: {named}")


def checkpoint_to_resume(
    run: RunFolder, config: Config, recordings: Recordings
) -> tuple[Checkpoint | None, list[Path]]:
    """The checkpoint that `train.ckpt_iter` names, and the damaged files that are newer."""
    wanted = config.train.ckpt_iter
    if wanted == -1 or (wanted == "max" and not run.steps()):
        return None, []
    checkpoint, path, damaged = run.read(wanted, "train.ckpt_iter")
    if not checkpoint.training:
        raise InputError(
            f"{path} has no training state. Move it away, and pass it as train.init_from."
        )
    stored = checkpoint.config
    changes = differences(stored, with_stored_inpainting(config, stored))
    if config.train.init_from not in (None, stored.train.init_from):
        changes.append(f"it did not start from train.init_from={config.train.init_from}")
    if bool(config.dataset.mel_path) != bool(stored.dataset.mel_path):
        changes.append(f"dataset.mel_path was {stored.dataset.mel_path}")
    recordings.follow(checkpoint.training["files"], checkpoint.labels)
    if odd_labels := sorted(set(checkpoint.labels) ^ set(recordings.labels)):
        changes.append(f"the labels (dataset.labels) differ in {abridge(odd_labels)}")
    before, now = checkpoint.training["files"], recordings.fingerprints
    kept = int(torch.isin(before, now).sum())
    if 2 * kept < len(before):
        changes.append(
            f"only {kept} of its {len(before)} files are in dataset.data_path={recordings.root}"
        )
    if changes:
        tuning = " To fine-tune, also set train.init_from to that folder."
        raise InputError(
            f"{run.path} was trained with other settings or data: {'; '.join(changes)}. Restore "
            "them to resume, or set another train.name for a new run."
            + ("" if stored.model.distilled else tuning)
        )
    if config.model.inpainting and not stored.model.inpainting:
        log.info(
            "This run began with model.inpainting=false, and keeps to it. To learn to fill gaps, "
            "fine-tune it with train.init_from, another train.name and model.inpainting=true."
        )
    if not kept == len(before) == len(now):
        log.info(f"Files since the last save: {len(now) - kept} new, {len(before) - kept} gone.")
    return checkpoint, damaged
