"""`python evaluate.py`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unhiss.configs.agent import logging_keys
from unhiss.configs.command_line import parse_command
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.errors import InputError, exit_on_user_error
from unhiss.keys import keys_in

if TYPE_CHECKING:
    from unhiss.configs.job import Job

_GRID_KEYS = keys_in("evaluate", "sigma_rels guidances autoguidances steps")


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        description = "Score a model or a folder of audio, or find the best settings."
        command = parse_command("evaluate", description, argv, logging_keys())
        for job in command.jobs:
            _check(job)
        command.run(_evaluate)


def _evaluate(job: "Job") -> Any:
    # These import torch, which a typo should not wait for.
    from unhiss.evaluation.job import run_job
    from unhiss.runtime.devices import explain_out_of_memory

    _check(job)  # A sweeper's trials are known only now.
    with explain_out_of_memory("Evaluating", "Lower generate.batch_size or evaluate.max_clips."):
        return run_job(job)


def _check(job: "Job") -> None:
    asked = job.config.evaluate
    for leaf in "input", "label", "mel_", "format", "export":
        job.refuse(f"generate.{leaf}", "generate.py")
    job.refuse("play.", "play.py")
    job.refuse((*SHAPING_KEYS, "generate.stdout"), "generate.py")
    if asked.task == "sweep":
        job.refuse(("generate.ckpt_smooth", "generate.output_dir"), "generating and scoring")
    else:
        job.refuse(_GRID_KEYS, "evaluate.task=sweep")
    if asked.samples is not None:
        if asked.task != "score":
            job.refuse("evaluate.samples", "evaluate.task=score")
        for leaf in "n_samples guidance autoguidance sampler steps seed sigma_rel".split():
            job.refuse(f"generate.{leaf}", "generated samples, not evaluate.samples")
        if asked.reference is None and not job.names_a_run:
            raise InputError(
                "evaluate.samples needs something to be compared with. Add "
                "evaluate.reference=FOLDER, or generate.checkpoint=RUN for its held-out audio."
            )
