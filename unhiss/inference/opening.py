"""From a command's keys to a checkpoint, with its sampling settings settled."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from unhiss.assembly.build import build_process
from unhiss.conditioning.request import Request
from unhiss.configs.compose import check_source, check_used
from unhiss.configs.identity import differences, keys_named
from unhiss.configs.idle_keys import warn_of_idle_keys
from unhiss.configs.job import Job
from unhiss.configs.precedence import is_sampling_key, settle, with_rivals
from unhiss.configs.schema import Config
from unhiss.errors import InputError, abridge
from unhiss.inference.model import Model
from unhiss.inference.plan import noise_levels
from unhiss.inference.weights import choose_weights, sweep_choice
from unhiss.log import log
from unhiss.paths import user_path
from unhiss.runtime.devices import choose_device
from unhiss.storage.checkpoint import Checkpoint
from unhiss.storage.finding import trained_runs
from unhiss.storage.names import run_folder
from unhiss.storage.run_folder import RunFolder, open_checkpoint
from unhiss.storage.starting_point import adopt_starting_point


@dataclass(frozen=True)
class Opened:
    checkpoint: Checkpoint
    run: RunFolder | None
    typed: set[str]

    @property
    def config(self) -> Config:
        return self.checkpoint.config

    def model(self, config: Config | None = None) -> tuple[Model, str]:
        """The model with the weights that `config` asks for, and how it samples in words."""
        config = config or self.config
        checkpoint, settings = dataclasses.replace(self.checkpoint, config=config), config.generate
        weights, description = choose_weights(checkpoint, self.run, settings)
        model = Model(checkpoint, weights, choose_device(settings.device))
        steps = len(noise_levels(Request.of(config), build_process(config))) - 1
        description += f": {steps} step{'s' * (steps > 1)} of {settings.sampler}"
        if model._pipeline.conditioning.guided:
            description += f", guidance {settings.guidance:g}"
        if settings.autoguidance != 1:
            description += f", autoguidance {settings.autoguidance:g}"
            if not (checkpoint.early_state_dict or config.model.distilled):
                description += " (not applied: this checkpoint holds no earlier weights)"
        description += " (distilled)" * config.model.distilled
        return model, f"{description}, seed {settings.seed}"


def open_job(job: Job, may_use_sweep: bool = True) -> Opened:
    asked = job.config.generate
    if asked.n_samples == 0:
        raise InputError("generate.n_samples=0 asks for nothing. Drop it, or ask for one or more.")
    source = user_path(asked.checkpoint) if asked.checkpoint else _find_run(job)
    checkpoint, file, run = open_checkpoint(source, asked.ckpt_iter, "generate.ckpt_iter")
    _check_keys(job, checkpoint.config, file)
    from_files, from_sweep = {name: job.config.get(name) for name in job.from_files}, {}
    if run and asked.use_sweep and may_use_sweep:
        from_sweep = _announced_sweep(run, checkpoint.step, job)
    config = settle(checkpoint.config, job.overrides, from_files, from_sweep, job.config)
    folders = (f"dataset.{name}_path" for name in ("data", "noise", "input"))
    checkpoint.config = config.replace({x: job.config.get(x) or config.get(x) for x in folders})
    warn_of_idle_keys(checkpoint.config, job.overrides, bool(checkpoint.labels), is_training=False)
    return Opened(checkpoint, run, with_rivals(set(job.overrides)))


def _announced_sweep(run: RunFolder, step: int, job: Job) -> dict[str, object]:
    settings, file = sweep_choice(run, step)
    if file:
        log.info(f"Settings are from the sweep in {file}. generate.use_sweep=false ignores it.")
        if beaten := sorted((settings.keys() & job.from_files) - job.overrides.keys()):
            log.info(f"Your YAML goes before it for {', '.join(beaten)}.")
    elif others := [x for x in run.steps() if any(run.evaluation(x).glob("sweep_*.json"))]:
        log.info(f"The sweep of step {others[-1]} does not apply to step {step}.")
    return settings


def _find_run(job: Job) -> Path:
    """The run that training with these overrides wrote. Its data may be gone by now."""
    check_source(job.config)
    job, _ = adopt_starting_point(job)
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


def _check_keys(job: Job, stored: Config, file: Path) -> None:
    check_used(stored, list(job.overrides))
    named = [name for name in keys_named(job.overrides) if not name.startswith("train.")]
    if changed := differences(stored, job.config, named):
        is_style = all(change.startswith("dataset.mel_style") for change in changed)
        hint = "For mels in another convention, set generate.mel_style. " * is_style
        raise InputError(
            f"{file} was trained with other settings: {'; '.join(changed)}. {hint}Drop those "
            "keys, or pass another generate.checkpoint."
        )
