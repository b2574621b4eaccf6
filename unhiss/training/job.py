"""One job of `train.py`: find the data and the run, then train it."""

import dataclasses
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch
import yaml

from unhiss.assembly.build import build_diffusion, build_process, describe
from unhiss.assembly.recordings import Recordings
from unhiss.atomic import check_writable, write_file
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Request
from unhiss.configs.identity import GUIDANCE_KEYS, with_stored_choices
from unhiss.configs.idle_keys import warn_of_idle_keys
from unhiss.configs.job import Job
from unhiss.configs.schema import BUILT_IN_KEYS, Config
from unhiss.log import log
from unhiss.reporting.gallery import Gallery
from unhiss.runtime.devices import choose_precision, explain_out_of_memory
from unhiss.shell import shell_command
from unhiss.storage.checkpoint import Checkpoint
from unhiss.storage.history import History
from unhiss.storage.migrations import FORMAT_VERSION
from unhiss.storage.names import run_folder
from unhiss.storage.run_folder import RunFolder
from unhiss.storage.starting_point import adopt_starting_point
from unhiss.training.denoising import Denoising
from unhiss.training.distilling import Distilling
from unhiss.training.distributed import World
from unhiss.training.footprint import check_batch_fits, check_examples_fit, check_network_fits
from unhiss.training.loop import Loop
from unhiss.training.model_choice import choose_model
from unhiss.training.objective import Objective
from unhiss.training.restoring import Restoring
from unhiss.training.resuming import check_new_run, checkpoint_to_resume
from unhiss.training.review import is_review_missing
from unhiss.training.trainer import Trainer

_LESS_MEMORY = (
    "Halve train.batch_size_per_gpu and double train.accumulate. If the batch is already 1, lower "
    "dataset.segment_length or choose a smaller model."
)


class Trained(NamedTuple):
    run: RunFolder
    config: Config
    figure: float | None  # The last validation loss, or else training loss, for a sweeper.


def run_job(job: Job, world: World) -> Trained:
    with ExitStack() as lock, explain_out_of_memory("Training", _LESS_MEMORY):
        with world.writer_first():
            trainer = prepare_trainer(job, world, lock)
            previews = _previews(trainer)
            history = History(trainer.run.path)
        world.wait()  # Every rank has read the run folder before it changes.
        if trainer.used >= 1 and not is_review_missing(trainer, history):
            log.info(
                f"This run has spent its budget: {trainer.step} steps in {trainer.seconds / 60:.1f}"
                " min. Raise train.n_iters or train.max_minutes to train on."
            )
        else:
            _train(trainer, previews, history)
    if verdict := history.verdict(trainer.step):
        log.info(verdict)
    command = "python generate.py" if Path(sys.argv[0]).suffix == ".py" else "unhiss-generate"
    keys = [f"generate.checkpoint={trainer.run.path}"]
    if trainer.config.model.damage:
        keys.append("generate.input=FILE")
    if job.plugins:
        keys.append(f"plugins={[*job.plugins] if job.plugins[1:] else job.plugins[0]}")
    log.info(f"Generate with: {command} {shell_command(keys)}")
    losses = history.series("val/loss") or history.series("train/loss")
    return Trained(trainer.run, trainer.config, losses[max(losses)] if losses else None)


def prepare_trainer(job: Job, world: World, lock: ExitStack) -> Trainer:
    """A trainer at the step to go on from. Its run folder is held until `lock` closes."""
    job, source = adopt_starting_point(job)
    config = job.config
    build_process(config)  # Refuses a bad schedule before any audio is read.
    recordings = Recordings(config, log.info)
    if source and config.model.distilled:
        recordings.follow(source.training.get("files", torch.zeros(0)), source.labels)
    elif advice := recordings.advice():
        log.info(advice)
    if config.model.auto and source is None:
        config = choose_model(job, recordings, world)
        job = dataclasses.replace(job, config=config)
    run = RunFolder(run_folder(config, bool(recordings.labels), job.swept))
    if world.is_writer and not run.steps():
        check_new_run(run, job, recordings)
    if world.is_writer:
        lock.enter_context(run.claim())
        check_writable(run.path / "waveforms", "Previews go there, so allow that.")
    resumed, damaged = checkpoint_to_resume(run, config, recordings)
    for file in damaged if world.is_writer else ():
        log.info(f"{file} is damaged. Moved it to {run.set_aside_damaged(file)}")
    precision = _precision(config, resumed, world)
    data = recordings.open(with_stored_choices(config, resumed.config) if resumed else config)
    check_examples_fit(config := data.config)
    conditioning = Conditioning(config, resumed.conditioners if resumed else {})
    conditioning.read(data)
    warn_of_idle_keys(config, job.overrides, bool(data.labels), is_training=True)
    check_network_fits(config, conditioning, world.device)
    torch.manual_seed(config.train.seed)
    diffusion = build_diffusion(config, conditioning).to(world.device)
    check_batch_fits(config, diffusion, conditioning, precision)
    objective: Objective
    if conditioning.damage:
        objective = Restoring(diffusion, config.model.damage)
    elif config.model.distilled:
        teacher = None if resumed else source
        objective = Distilling(config, diffusion, conditioning, teacher, precision)
    else:
        objective = Denoising(config, diffusion, conditioning)
    trainer = Trainer(objective, conditioning, data, run, world, precision)
    if resumed:
        trainer.resume(resumed)
    else:
        trainer.start(source)
    trainer.wandb_id = config.wandb.id or trainer.wandb_id

    processes = f", {world.size} processes" if world.size > 1 else ""
    log.info(describe(config, diffusion.backbone, conditioning))
    if config.model.distilled:
        keys = GUIDANCE_KEYS if conditioning.guided else ["generate.autoguidance"]
        folded = (f"{x}={config.get(x):g}" for x in keys if config.get(x) not in (None, 1))
        log.info(f"Distilling, with {', '.join(folded) or 'no guidance'} folded in")
    elif config.has_bands and not resumed and (push := config.generate.autoguidance) > 1:
        log.info(f"Sampling: autoguidance {push:g}, which sharpens notes and other detail")
    log.info(f"Device: {world.device.type}, {trainer.precision}{processes}")
    limits = {"steps": config.train.n_iters, "min": config.train.max_minutes}
    budget = [f"{limit:,.10g} {unit}" for unit, limit in limits.items() if limit]
    log.info(f"Budget: {' or '.join(budget)}" + (", whichever ends first" if budget[1:] else ""))
    if unused := _unused_settings(job.config):
        log.info(f"Not used by this model and process: {', '.join(unused)}")
    log.info(f"Run: {run.path}" + (f", resuming from step {trainer.step}" if resumed else ""))
    return trainer


def _precision(config: Config, resumed: Checkpoint | None, world: World) -> str:
    """`auto` stays with what the run used before on this kind of device."""
    usual = choose_precision(config.train.precision, world.device)
    if resumed is None or config.train.precision != "auto":
        return usual
    kept: str = resumed.training["precision"].get(world.device.type, usual)
    if kept != usual:
        log.info(f"This run keeps to {kept}, though train.precision={usual} suits this machine.")
    return kept


def _unused_settings(config: Config) -> list[str]:
    """What experiment files set in vain. It is no error, as it may be inherited."""
    defaults = Config()
    changed = [name for name in BUILT_IN_KEYS if config.get(name) != defaults.get(name)]
    return [name for name in changed if not config.uses(name)]


def _previews(trainer: Trainer) -> Request:
    """Checked now, and not at the first checkpoint."""
    pipeline = trainer.pipeline
    request = pipeline.request(trainer.config)
    if pipeline.conditioning.damage:
        pipeline.plan(pipeline.without_input(dataclasses.replace(request, n_samples=1)))
        return request
    length = pipeline.plan(request).length
    return pipeline.cut(request, 2 * pipeline.clip_length if trainer.config.has_bands else length)


def _write_config(trainer: Trainer) -> None:
    record = {"format_version": FORMAT_VERSION, **trainer.config.to_dict()}
    text = yaml.safe_dump(record, sort_keys=False, allow_unicode=True)
    write_file(trainer.run.config_file, text.encode())


def _train(trainer: Trainer, previews: Request, history: History) -> None:
    run, world = trainer.run, trainer.world
    if world.is_writer and trainer.used < 1:
        if aside := run.set_aside_after(trainer.step):
            log.info(f"Moved the checkpoints after step {trainer.step} to {aside}")
        history.rewind(trainer.step, aside)
        Gallery(run.path).rewind(trainer.step)
        _write_config(trainer)
    stopped_by = Loop(trainer, previews, history).run()
    if world.is_writer and not run.config_file.exists():  # Saving remakes a deleted folder.
        _write_config(trainer)
    if stopped_by:
        without = "" if trainer.config.train.ckpt_iter == "max" else ", without train.ckpt_iter,"
        log.info(f"Stopped, with step {trainer.step} saved. The same command{without} resumes.")
        raise SystemExit(128 + stopped_by)
