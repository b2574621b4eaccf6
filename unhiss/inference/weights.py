"""Which weights of a run to generate with, and what a sweep chose for them."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unhiss.configs.schema import GenerateConfig
from unhiss.ema import average_state_dicts, synthesize_state_dict
from unhiss.errors import InputError, abridge
from unhiss.storage.checkpoint import Checkpoint, Weights, read_checkpoint
from unhiss.storage.results import latest_result
from unhiss.storage.run_folder import RunFolder

_NARROWEST = 0.001


def sweep_choice(run: RunFolder, step: int) -> tuple[dict[str, Any], Path | None]:
    """The keys that this step's last sweep chose, and its file."""
    found = latest_result(run.evaluation(step), "sweep")
    return (found[0]["settings"], found[1]) if found else ({}, None)


def choose_weights(
    checkpoint: Checkpoint, run: RunFolder | None, settings: GenerateConfig
) -> tuple[Weights, str]:
    """The weights that `settings` asks for, and what they are in words."""
    start, alpha, sigma_rel = settings.ckpt_smooth, settings.ckpt_smooth_alpha, settings.sigma_rel
    if start is not None and sigma_rel is not None:
        raise InputError("generate.ckpt_smooth and generate.sigma_rel are two averages. Drop one.")
    if start is None and alpha is not None:
        raise InputError("generate.ckpt_smooth_alpha needs generate.ckpt_smooth. Set that too.")
    if start is None and sigma_rel is None:
        kind = "averaged" if checkpoint.ema_state_dict else "stored"
        return checkpoint.averaged_weights(), f"the {kind} weights of step {checkpoint.step}"
    if sigma_rel is not None and sigma_rel < _NARROWEST and checkpoint.training:
        if sigma_rel:
            raise InputError(
                f"generate.sigma_rel={sigma_rel:g} is too narrow for an average. Give "
                f"{_NARROWEST} or more, or 0 for the raw weights."
            )
        return checkpoint.model_state_dict, f"the raw weights of step {checkpoint.step}"
    if run is None:
        raise InputError(
            "generate.sigma_rel and generate.ckpt_smooth read the rest of the run, and this "
            "checkpoint stands alone. Pass its run folder."
        )
    if start is None:
        if "lineage" not in checkpoint.ema_state_dict:  # Any snapshots there are another run's.
            raise InputError(
                "generate.sigma_rel needs snapshots, which a run keeps with train.ema=posthoc. "
                "Drop it, or average checkpoints with generate.ckpt_smooth."
            )
        weights = synthesize_state_dict(run.snapshots, sigma_rel, step=checkpoint.step)
        return weights, f"an average of sigma_rel {sigma_rel:g} at step {checkpoint.step}"

    steps = [step for step in run.steps() if start < step < checkpoint.step] + [checkpoint.step]
    if start >= checkpoint.step:
        raise InputError(
            f"generate.ckpt_smooth={start} leaves no checkpoint in ({start}, {checkpoint.step}]. "
            f"Lower it: {run.path} has steps {abridge(map(str, run.steps()), 12)}."
        )

    def raw() -> Iterator[Weights]:
        for step in steps[:-1]:
            try:
                yield read_checkpoint(run.checkpoint(step)).model_state_dict
            except FileNotFoundError:
                warnings.warn(f"Training removed step {step}, so it is not averaged.", stacklevel=2)
                steps.remove(step)
        yield checkpoint.model_state_dict

    weights = average_state_dicts(raw(), alpha)
    return weights, f"the average of {len(steps)} checkpoints, steps {steps[0]} to {steps[-1]}"
