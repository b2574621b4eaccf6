"""The run that a command stands for, where `model=auto` leaves part of its folder's name open."""

from collections.abc import Iterator, Sequence

import yaml

from unhiss.configs.command_line import Job
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.storage.migrations import dotted, migrate
from unhiss.storage.names import run_folder
from unhiss.storage.run_folder import RunFolder

# What `model=auto` may stand for, beside frame_small.
LONG_SOUNDS_MODELS = ("bands_small", "bands_medium", "bands_base")


def long_sounds_config(job: Job, model: str) -> Config:
    """The job's config with that model. Raises if the user's own keys rule it out."""
    config = job.with_model(model)
    if config.model.representation != "bands":
        raise InputError(f"model.representation={config.model.representation} is set.")
    if "model.tokens" in job.overrides:
        raise InputError("model.tokens is set, which bands do not take.")
    return config


def candidates(job: Job) -> Iterator[Config]:
    """Each config that the job may come to. The short sounds' is first, as its runs are older."""
    yield job.config
    for model in LONG_SOUNDS_MODELS if job.config.model.auto else ():
        try:
            yield long_sounds_config(job, model)
        except InputError:
            return


def trained_runs(
    job: Job, labelled: Sequence[bool], swept: dict[str, object]
) -> Iterator[tuple[Config, RunFolder]]:
    for config in candidates(job):
        for has_labels in labelled:
            if (run := RunFolder(run_folder(config, has_labels, swept))).steps():
                yield config, run


def was_chosen(run: RunFolder) -> bool:
    """Whether the run's model was left to `model=auto`. If its record is lost, it may have been."""
    try:
        record = yaml.safe_load(run.config_file.read_bytes())
        version = record.pop("format_version")
        return bool(migrate(dotted(record), version, run.config_file)["model.auto"])
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
        return True
