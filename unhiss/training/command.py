"""`python train.py`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unhiss.configs.agent import agents_run, logging_keys
from unhiss.configs.command_line import parse_command
from unhiss.configs.compose import check_source, check_used
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.errors import InputError, exit_on_user_error

if TYPE_CHECKING:
    from unhiss.configs.job import Job
    from unhiss.configs.launching import Command
    from unhiss.training.distributed import World


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        # With no `argv`, this process is the command, and not a program that calls it.
        _run(_parse(argv), may_relaunch=argv is None)


def run_training(argv: Sequence[str]) -> list[Any]:
    """What each job returns. Bad input raises `InputError`."""
    command = _parse(list(argv))
    if command.composed.hydra.job.chdir:
        raise InputError("hydra.job.chdir would change the caller's working directory. Drop it.")
    return _run(command, may_relaunch=False)


def _parse(argv: Sequence[str] | None) -> "Command":
    description = "Train an audio diffusion model, or resume its training."
    command = parse_command("train", description, argv, logging_keys())
    for job in command.jobs:
        _check(job)
    return command


def _run(command: "Command", may_relaunch: bool) -> list[Any]:
    from unhiss.configs.launching import is_under_torchrun

    if not command.jobs:
        return []
    if command.is_handed_over:
        if is_under_torchrun():
            raise InputError(
                "Each process of torchrun would start the whole sweep again. With hydra/launcher "
                "or hydra/sweeper, run train.py by itself."
            )
        return command.run(functools.partial(_train_alone, command.searches))
    with command.environment():
        # This imports torch, which a typo should not wait for.
        from unhiss.training.distributed import join_world, relaunch_on_every_gpu

        device = command.jobs[0].config.train.device
        if may_relaunch:
            relaunch_on_every_gpu(device)
        with join_world(device) as world:
            return command.run(lambda job: _train(job, world, agents_run()))


def _train_alone(is_trial: bool, job: "Job") -> Any:
    from hydra.core.hydra_config import HydraConfig

    from unhiss.training.distributed import join_world

    _check(job)
    with join_world(job.config.train.device) as world:
        return _train(job, world, str(HydraConfig.get().job.num) if is_trial else None)


def _train(job: "Job", world: "World", trial: str | None) -> Any:
    from unhiss.training.job import run_job

    if trial:  # A search may pick the same values twice, and each needs its own run folder.
        job = dataclasses.replace(job, swept=job.swept | {"trial": trial})
    return run_job(job, world)


def _check(job: "Job") -> None:
    config = job.config
    job.refuse("evaluate.", "evaluate.py")
    job.refuse("play.", "play.py")
    job.refuse((*SHAPING_KEYS, "generate.export", "generate.stdout"), "generate.py")
    if config.train.init_from is None:
        check_used(config, list(job.overrides))
    if config.train.n_iters is None and config.train.max_minutes is None:
        raise InputError("Training needs a budget. Set train.n_iters or train.max_minutes.")
    if config.model.distilled and config.train.init_from is None:
        raise InputError("Distilling needs a teacher. Set train.init_from to a run or an export.")
    if config.dataset.source != "drums" and not config.model.distilled:  # It has its teacher's.
        config.dataset.folder()
    check_source(config)
    if job.swept and config.wandb.id is not None:
        raise InputError("Each job of a multirun gets a W&B run of its own, so drop wandb.id.")
    if "train.device" in job.swept:
        raise InputError("The jobs of a multirun share one train.device. Run them separately.")
    if config.generate.input is not None or (
        config.generate.mel_path is not None and config.generate.mel_name is None
    ):
        raise InputError(
            "A preview renders one mel, so generate.input and a whole generate.mel_path are for "
            "generate.py. Pick one with generate.mel_name. To train on mels, set dataset.mel_path."
        )
    for leaf in ("checkpoint", "output_dir", "sigma_rel", "ckpt_smooth", "ckpt_iter", "use_sweep"):
        if f"generate.{leaf}" in job.overrides:
            raise InputError(
                f"generate.{leaf} is for generate.py, and training would ignore it. Drop it: "
                "train.root, train.ckpt_iter and train.init_from set what it writes and reads."
            )
