"""From a command's keys to a checkpoint, with its sampling settings settled."""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from unhiss.configs.command_line import Job
from unhiss.configs.compose import check_source, check_used
from unhiss.configs.identity import (
    KEPT_FROM_TRAINING,
    SAMPLING_KEYS,
    STEP_KEYS,
    differences,
    keys_named,
)
from unhiss.configs.schema import Config
from unhiss.errors import InputError, abridge
from unhiss.inference.model import Model
from unhiss.inference.weights import apply_sweep, choose_weights
from unhiss.paths import user_path
from unhiss.runtime.devices import choose_device
from unhiss.storage.checkpoint import Checkpoint
from unhiss.storage.finding import trained_runs
from unhiss.storage.names import run_folder
from unhiss.storage.run_folder import RunFolder, open_checkpoint
from unhiss.storage.starting_point import adopt_starting_point

_AVERAGE_KEYS = {"generate.sigma_rel", "generate.ckpt_smooth"}


@dataclass
class Opened:
    checkpoint: Checkpoint
    run: RunFolder | None
    typed: set[str]

    @property
    def config(self) -> Config:
        return self.checkpoint.config

    def model(self, config: Config | None = None) -> tuple[Model, str]:
        """The model with the weights that `config` asks for, and what they are in words."""
        checkpoint = dataclasses.replace(self.checkpoint, config=config or self.config)
        settings = checkpoint.config.generate
        weights, description = choose_weights(checkpoint, self.run, settings)
        return Model(checkpoint, weights, choose_device(settings.device)), description

    def sampling(self, steps: int) -> str:
        """The settings in words."""
        settings = self.config.generate
        guidance = f", guidance {settings.guidance:g}" if self.checkpoint.labels else ""
        if settings.autoguidance != 1:
            guidance += f", autoguidance {settings.autoguidance:g}"
            if not self.checkpoint.early_state_dict:
                guidance += " (not applied: this checkpoint holds no earlier weights)"
        return (
            f"{steps} step{'s' * (steps > 1)} of {settings.sampler}{guidance}, seed {settings.seed}"
        )


def open_job(job: Job) -> Opened:
    asked = job.config.generate
    if asked.n_samples == 0:
        raise InputError("generate.n_samples=0 asks for nothing. Drop it, or ask for one or more.")
    source = user_path(asked.checkpoint) if asked.checkpoint else _find_run(job)
    checkpoint, file, run = open_checkpoint(source, asked.ckpt_iter, "generate.ckpt_iter")
    checkpoint.config = _settle(job, checkpoint, file)
    typed = set(job.overrides)
    for keys in STEP_KEYS, _AVERAGE_KEYS:  # Either key of a pair replaces both.
        typed |= keys if typed & keys else set()
    if run and asked.use_sweep:
        _announce_sweep(apply_sweep(checkpoint, run, typed), run, checkpoint.step)
    return Opened(checkpoint, run, typed)


def is_sampling_key(name: str) -> bool:
    return name.startswith(("generate.", "evaluate.")) or name in SAMPLING_KEYS


def _announce_sweep(file: Path | None, run: RunFolder, step: int) -> None:
    if file:
        print(f"Settings are from the sweep in {file}. generate.use_sweep=false ignores it.")
    elif others := [x for x in run.steps() if any(run.evaluation(x).glob("sweep_*.json"))]:
        print(f"The sweep of step {others[-1]} does not apply to step {step}.")


def _find_run(job: Job) -> Path:
    """The run that training with these overrides wrote. Its data may be gone by now."""
    check_source(job.config)
    adopt_starting_point(job)
    check_used(job.config, list(job.overrides))
    trained_sweep = {name: value for name, value in job.swept.items() if not is_sampling_key(name)}
    kinds = {"auto": (True, False), "none": (False,)}.get(job.config.dataset.labels, (True,))
    named = []
    for _, run, was_chosen in trained_runs(job, kinds, trained_sweep):
        if was_chosen or not job.config.model.auto:
            return run.path
        named.append(run.path)
    if len({*named}) > 1:
        raise InputError(
            f"These runs were each trained with a model of their own: {abridge(map(str, named))}. "
            "Repeat its model=, or pass one as generate.checkpoint."
        )
    if named:
        return named[0]
    usual = run_folder(job.config, kinds[0], trained_sweep)
    others = sorted(str(path.parent) for path in usual.parent.glob("*/checkpoint"))
    hint = f" There are runs in: {abridge(others, 10)}." if others else ""
    like = ", or in a folder of that name for another model" * job.config.model.auto
    raise InputError(
        f"There is no checkpoint in {usual}{like}. Train first, repeat the overrides that you "
        f"trained with, or pass generate.checkpoint=RUN_FOLDER.{hint}"
    )


def _settle(job: Job, checkpoint: Checkpoint, file: Path) -> Config:
    """The stored config, with the sampling settings that this job asks for."""
    stored, typed = checkpoint.config, set(job.overrides)
    check_used(stored, list(typed))
    named = [name for name in keys_named(job.overrides) if not name.startswith("train.")]
    if changed := differences(stored, job.config, named):
        is_style = all(change.startswith("dataset.mel_style") for change in changed)
        hint = "For mels in another convention, set generate.mel_style. " * is_style
        raise InputError(
            f"{file} was trained with other settings: {'; '.join(changed)}. {hint}Drop those "
            "keys, or pass another generate.checkpoint."
        )
    if "generate.guidance" in typed and not checkpoint.labels:
        print("generate.guidance has no effect: this model has no labels to guide towards.")
    config = copy.deepcopy(stored)
    config.generate, config.evaluate = copy.deepcopy((job.config.generate, job.config.evaluate))
    if typed & STEP_KEYS:  # Either one replaces both of the stored ones.
        typed |= STEP_KEYS
    for name in KEPT_FROM_TRAINING:
        config.set(name, job.overrides.get(name) if name in typed else stored.get(name))
    config.diffusion.sigma_max = config.diffusion.sigma_max or stored.diffusion.sigma_max
    config.check_together()
    config.dataset.data_path = job.config.dataset.data_path or stored.dataset.data_path
    return config
