"""`python train.py`."""

from collections.abc import Callable, Sequence
from typing import Any

from unhiss.configs.command_line import Job, parse_jobs
from unhiss.configs.compose import check_source, check_used
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.errors import InputError, exit_on_user_error


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        _run(argv)


def run_training(argv: Sequence[str]) -> list[Any]:
    """What each job returns. Bad input raises `InputError`."""
    return _run(list(argv))


def _run(argv: Sequence[str] | None) -> list[Any]:
    jobs = parse_jobs("Train an audio diffusion model, or resume its training.", argv)
    for job in jobs:
        _check(job)
    # These import torch, which a typo should not wait for.
    from unhiss.training.distributed import join_world, relaunch_on_every_gpu
    from unhiss.training.job import run_job

    if argv is None:  # This process is the command, and not a program that calls it.
        relaunch_on_every_gpu(jobs[0].config.train.device)
    train: Callable[..., Any] = run_job
    with join_world(jobs[0].config.train.device) as world:
        return [train(job, world) for job in jobs]


def _check(job: Job) -> None:
    config = job.config
    job.refuse("evaluate.", "evaluate.py")
    job.refuse((*SHAPING_KEYS, "generate.export"), "generate.py")
    if config.train.init_from is None:
        check_used(config, list(job.overrides))
    if config.train.n_iters is None and config.train.max_minutes is None:
        raise InputError("Training needs a budget. Set train.n_iters or train.max_minutes.")
    if config.dataset.source != "drums":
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
