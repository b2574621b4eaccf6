"""`python generate.py`."""

from collections.abc import Sequence

from unhiss.configs.command_line import parse_jobs
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.errors import exit_on_user_error

_ABOUT_SOUNDS = SHAPING_KEYS + tuple(
    f"generate.{name}"
    for name in ("input", "mel_", "format", "output_dir", "n_samples", "seed", "label")
)


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        jobs = parse_jobs("Generate audio from a trained model.", argv)
        for job in jobs:
            job.refuse("evaluate.", "evaluate.py")
            if job.config.generate.export is not None:
                job.refuse(_ABOUT_SOUNDS, "making audio, not for generate.export")
        # These import torch, which a typo should not wait for.
        from unhiss.inference.job import run_job
        from unhiss.runtime.devices import explain_out_of_memory

        for job in jobs:
            with explain_out_of_memory("Generating", "Lower generate.batch_size."):
                run_job(job)
