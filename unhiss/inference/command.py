"""`python generate.py`."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unhiss.configs.command_line import parse_command
from unhiss.configs.identity import SHAPING_KEYS, is_graph, is_instrument
from unhiss.errors import InputError, exit_on_user_error
from unhiss.keys import keys_in

if TYPE_CHECKING:
    from unhiss.configs.job import Job

_ABOUT_FILES = keys_in("generate", "format output_dir")
_ASKING = keys_in("generate", "input mel_ stdout n_samples seed label note bpm bars prompt neg")
_ABOUT_SOUNDS = (*SHAPING_KEYS, *_ABOUT_FILES, *_ASKING)
_ABOUT_NOTES = keys_in("generate", "label note n_samples seed seconds")


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        command = parse_command("generate", "Generate audio from a trained model.", argv)
        for job in command.jobs:
            _check(job)
        command.run(_generate)


def _check(job: "Job") -> None:
    job.refuse("evaluate.", "evaluate.py")
    job.refuse("play.", "play.py")
    if (export := job.config.generate.export) is not None:
        used = _ABOUT_NOTES * is_instrument(export) + ("generate.input",) * is_graph(export)
        keys = (x for x in _ABOUT_SOUNDS if x not in used)
        job.refuse(tuple(keys), "making audio, not for generate.export")
    if job.config.generate.stdout:
        job.refuse(_ABOUT_FILES, "files, not for generate.stdout")
        if job.swept:
            raise InputError("generate.stdout is one stream, so it takes no multirun. Drop either.")
        if sys.stdout.isatty():
            raise InputError(
                "generate.stdout writes audio, which a terminal cannot show. Pipe it to a player: "
                "end the command with | ffplay -nodisp -autoexit -"
            )
    elif job.config.generate.seconds == math.inf:
        raise InputError(
            "generate.seconds=inf would fill the disk. Add generate.stdout=true, or give a length."
        )


def _generate(job: "Job") -> Any:
    # These import torch, which a typo should not wait for.
    from unhiss.inference.job import run_job
    from unhiss.runtime.devices import explain_out_of_memory

    _check(job)  # A sweeper's trials are known only now.
    with explain_out_of_memory("Generating", "Lower generate.batch_size."):
        return run_job(job)
