"""The run that a command stands for, where `model=auto` leaves part of its folder's name open."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from unhiss.configs.job import Job
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.paths import user_path
from unhiss.storage.names import run_folder
from unhiss.storage.run_folder import RunFolder

# What `model=auto` may stand for beside frame_small, from the smallest up.
LONG_SOUNDS_MODELS = ("bands_small", "bands_medium", "bands_base")


class Found(NamedTuple):
    config: Config
    run: RunFolder
    was_chosen: bool  # By `model=auto`. A run whose model was named is another command's.


def long_sounds_config(job: Job, model: str) -> Config:
    """The job's config with that model. Raises if the user's own keys rule it out."""
    config = job.with_model(model)
    if not config.has_bands:
        raise InputError(f"model.representation={config.model.representation} is set.")
    if config.model.backbone != "frame":
        raise InputError(f"model.backbone={config.model.backbone} is set, and no model=.")
    if "model.tokens" in job.overrides:
        raise InputError("model.tokens is set, which bands do not take.")
    if config.diffusion.process == "ddpm":
        raise InputError("diffusion=ddpm has a schedule that is not made for bands.")
    return config


def trained_runs(job: Job, labelled: Sequence[bool], swept: dict[str, Any]) -> Iterator[Found]:
    """The runs that the job may stand for, with or without labels. Fine-tuned ones come last."""
    fine_tuned = []
    for config in _candidates(job):
        for run in (RunFolder(run_folder(config, has_labels, swept)) for has_labels in labelled):
            if not run.steps():
                continue
            stored, model = run.settings(), config.model
            # With a typed width and depth, only the expansion tells the sizes apart.
            is_other_size = stored.get("model.expansion", model.expansion) != model.expansion
            if not (config.has_bands and model.auto and is_other_size):
                found = Found(config, run, stored.get("model.auto", True))
                if stored.get("train.init_from") and not job.config.train.init_from:
                    fine_tuned.append(found)
                else:
                    yield found
    yield from fine_tuned


def _candidates(job: Job) -> Iterator[Config]:
    # Composing takes time, which a start should not spend where there is nothing to find.
    is_open = job.config.model.auto and job.config.train.init_from is None
    if is_open and any(user_path(job.config.train.root).glob("*_bands_*")):
        with suppress(InputError):
            for model in LONG_SOUNDS_MODELS:
                yield long_sounds_config(job, model)
    yield job.config
