"""`train.init_from`: a new run that begins with another's network."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from unhiss.configs.compose import check_used
from unhiss.configs.identity import differences, keys_named, network_keys
from unhiss.configs.job import Job
from unhiss.configs.schema import Config
from unhiss.configs.teacher import as_student, check_teacher
from unhiss.errors import InputError
from unhiss.paths import user_path
from unhiss.storage.checkpoint import Checkpoint
from unhiss.storage.finding import LONG_SOUNDS_MODELS
from unhiss.storage.names import name_prefix, run_folder
from unhiss.storage.run_folder import RunFolder, open_checkpoint


def adopt_starting_point(job: Job) -> tuple[Job, Checkpoint | None]:
    """The job with the checkpoint's network, process and format, and that checkpoint."""
    config = job.config
    if config.train.init_from is None:
        return job, None
    path = user_path(config.train.init_from)
    is_gone = not path.exists() and config.train.ckpt_iter != -1
    own = _run_begun_from(job) if is_gone else None  # It has the same network, and will be resumed.
    source, path, _ = open_checkpoint(own or path, "max", "train.init_from")
    network, said = source.config, job.overrides.keys() | job.from_files
    if config.model.distilled:
        return _with_teacher(job, source, path if own is None else None), source
    if network.model.distilled:
        raise InputError(
            f"train.init_from={path} is distilled, and cannot learn new sounds. Fine-tune the run "
            "that taught it, and distil that."
        )
    length = job.overrides.get("dataset.segment_length")
    if length and not network.uses("model.tokens"):  # Only learnt positions are tied to it.
        network = network.replace({"dataset.segment_length": length})
    if "model.conditioners" in said:  # New ones come with their own keys.
        new = {*network_keys(config)} - {*network_keys(network)}
        network = network.replace({x: config.get(x) for x in ("model.conditioners", *new)})
    if "model.inpainting" in said:  # Its few weights can be added or left behind.
        network = network.replace({"model.inpainting": config.model.inpainting})
    _check_typed(job, network)
    if config.model.auto and source.config.has_bands:  # They bring their own way of sampling.
        sizes = map(job.with_model, LONG_SOUNDS_MODELS)
        config = min(sizes, key=lambda size: abs(size.model.width - source.config.model.width))
    config = _with_network(config, network)
    config.check_together()
    return dataclasses.replace(job, config=config), source


def _with_teacher(job: Job, teacher: Checkpoint, path: Path | None) -> Job:
    """Without a `path`, the student's own run stands in for a teacher that has gone."""
    if path:
        check_teacher(teacher.config, path)
    _check_typed(job, teacher.config.replace({"model.distilled": True}))
    config = _adopted(job, teacher.config)
    if path and not teacher.early_state_dict:
        config = config.replace({"generate.autoguidance": 1})
    config.check_together()
    return dataclasses.replace(job, config=config)


def _check_typed(job: Job, network: Config) -> None:
    check_used(network, list(job.overrides))
    typed = [name for name in keys_named(job.overrides) if name in network_keys(network)]
    if changes := differences(network, job.config, typed):
        raise InputError(
            f"train.init_from={job.config.train.init_from} has other settings: "
            f"{'; '.join(changes)}. Drop those keys."
        )


def _adopted(job: Job, source: Config) -> Config:
    config, said = _with_network(job.config, source), job.overrides.keys() | job.from_files
    return as_student(config, source, said) if job.config.model.distilled else config


def _run_begun_from(job: Job) -> Path | None:
    """The run that this very job started, before its starting point was moved or thinned out."""
    for folder in user_path(job.config.train.root).glob("*/"):
        if job.config.model.distilled or folder.name.startswith(name_prefix(job.config, job.swept)):
            with suppress(InputError):  # It may have no checkpoint.
                stored = RunFolder(folder).read("max", "")[0]
                stored.require("backbone", "conditioner")
                config = _adopted(job, stored.config)
                is_ours = run_folder(config, bool(stored.labels), job.swept).name == folder.name
                if is_ours and stored.config.train.init_from == job.config.train.init_from:
                    return folder
    return None


def _with_network(config: Config, source: Config) -> Config:
    return config.replace({name: source.get(name) for name in network_keys(source)})
