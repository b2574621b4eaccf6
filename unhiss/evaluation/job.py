"""One job of `evaluate.py`: gather the audio, measure, and put the result where it belongs."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from unhiss.atomic import check_writable, write_file
from unhiss.conditioning.request import Request
from unhiss.configs.idle_keys import warn_of
from unhiss.configs.job import Job
from unhiss.configs.schema import Config, WandbConfig
from unhiss.errors import InputError, abridge
from unhiss.evaluation.compare import compare_runs
from unhiss.evaluation.copies import OF_PASSAGES
from unhiss.evaluation.copy_synthesis import recordings, score_vocoder
from unhiss.evaluation.distances import mean_of
from unhiss.evaluation.embedding import Embedding, LogMelStatistics, SpectralStatistics
from unhiss.evaluation.pretrained import Pretrained
from unhiss.evaluation.real_audio import RealAudio, folder_audio, run_audio
from unhiss.evaluation.restoration import score_restorer, trials, write_trials
from unhiss.evaluation.scoring import RealSets, score
from unhiss.evaluation.sweep import generate_like, sweep
from unhiss.evaluation.verdict import Verdict, of_samples, trend
from unhiss.inference.model import Model
from unhiss.inference.opening import Opened, open_job
from unhiss.log import log
from unhiss.paths import user_path
from unhiss.reporting.charts import sheet, sweep_charts
from unhiss.reporting.dashboard import save_dashboard
from unhiss.reporting.page import write_page
from unhiss.reporting.report import Report
from unhiss.reporting.wandb_run import WandbRun
from unhiss.runtime.devices import choose_device
from unhiss.storage.history import History
from unhiss.storage.results import write_result

_USUAL_SAMPLES, _USUAL_RECORDINGS = 200, 50
_ABOUT_A_RUN = "train. augment. diffusion. wandb. model.width model.depth generate.ckpt_"


def run_job(job: Job) -> float | None:
    """Returns the report's first figure, for a sweeper to minimise."""
    asked = job.config.evaluate
    if asked.task == "compare" or "evaluate.runs" in job.overrides:
        compare_runs(job)
        return None
    if asked.task == "dashboard":
        _build_dashboard(job)
        return None
    if asked.task == "sweep":
        report = _sweep(job)
    else:
        report = _score_model(job) if asked.samples is None else _score_folder(job, asked.samples)
    return next(iter(report.values("").values()), None)


def _score_model(job: Job) -> Report:
    opened = open_job(job)
    _check_destination(opened.config, opened)
    config, (model, made) = opened.config, opened.model()
    log.info(f"Scoring {made}")
    most = min(config.evaluate.max_clips, config.generate.n_samples or _USUAL_RECORDINGS)
    if config.is_paired:
        job.refuse("evaluate.embedding", "models that are not vocoders")
        reference, _ = _real_audio(opened)
        clips = recordings(reference, most, config.dataset.filter_length or 0)
        report = score_vocoder(model, clips, reference.name)
        if config.dataset.mel_path:
            report.note("These are true mels, though the model was tuned for dataset.mel_path's.")
    elif config.model.damage:
        job.refuse("evaluate.embedding", "models that make new sounds")
        report = _score_restorer(opened, model, most)
    else:
        report = _score_samples(opened, model)
    report.note(f"The model used {made}.")
    log.info(report.text())
    record = {**vars(report), **{x: config.to_dict()[x] for x in ("generate", "evaluate")}}
    if config.generate.output_dir is not None or opened.run is None:
        _save_aside(config, record)
    else:
        path = write_result(opened.run.evaluation(opened.checkpoint.step), "scores", record)
        _announce(job, opened, path, report.values("eval"))
    return report


def _score_restorer(opened: Opened, model: Model, most: int) -> Report:
    config, (reference, _) = opened.config, _real_audio(opened)
    found = trials(model._pipeline, model._request(config), reference, most)
    report = score_restorer(found, reference.rate, reference.name)
    if config.dataset.input_path is None:
        report.note("The damage is of the kinds that the model was trained on.")
    if "bandwidth" in config.model.damage:
        report.note(
            "New highs never match the lost waveform, so they lower SI-SDR and can lower PESQ. "
            "Judge them by the STFT distance."
        )
    folder = opened.run and opened.run.evaluation(opened.checkpoint.step)
    if folder := user_path(chosen) if (chosen := config.generate.output_dir) else folder:
        log.info(write_trials(found, reference.rate, folder, with_page=True).summary())
    return report


def _score_samples(opened: Opened, model: Model) -> Report:
    config, embedding = opened.config, _embedding(opened.config)
    real_sets = RealSets(*_real_audio(opened), embedding, config.evaluate.max_clips)
    count = config.generate.n_samples or _USUAL_SAMPLES
    samples, more = real_sets.embed(generate_like(model, real_sets.reference.labels, count)), None
    if missing := sorted({*model.labels} - {*samples.labels}):
        their_count = max(len(missing), count * len(missing) // len(model.labels))
        more = real_sets.embed(generate_like(model, missing, their_count))

    def say(flaw: Verdict | None) -> str:
        if flaw is Verdict.COPYING and config.is_exact:
            flaw = None  # Notes and a kit's hits should be as they were recorded.
        if flaw is None and opened.run:
            flaw = trend(History(opened.run.path), opened.checkpoint.step)
        needs_bands = real_sets.source.copy_test is OF_PASSAGES and not config.is_compact
        return flaw.sentence(needs_bands) if flaw else of_samples(flaw)

    report = score(samples, "model", real_sets, more, say)
    _score_requests(model, report, count)
    return report


def _score_requests(model: Model, report: Report, count: int) -> None:
    """Whether notes, tempi and prompts come out as they are asked for."""
    pipeline = model._pipeline

    def generate(request: Request) -> list[torch.Tensor]:
        return [sample.audio for sample in pipeline.samples(request)]

    request = model._request(model._config)
    for figure, results in pipeline.conditioning.met(request, count, generate).items():
        report.add(figure, "model", mean_of(torch.tensor(results)))


def _score_folder(job: Job, folder: str) -> Report:
    _check_destination(job.config)
    training = None
    if job.names_a_run:
        opened = open_job(job)
        config, (reference, training) = opened.config, _real_audio(opened)
    else:
        warn_of(job.overrides, _ABOUT_A_RUN, "two folders are compared, with no model")
        labels = job.overrides.get("dataset.labels", "auto")
        reference, config = folder_audio("evaluate.reference", job.config, labels)
    embedding, most = _embedding(config), config.evaluate.max_clips
    audio, _ = folder_audio("evaluate.samples", config)
    real_sets = RealSets(reference, training, embedding, most)
    report = score(real_sets.embed(audio.clips(most)), "samples", real_sets)
    if audio.segments.epoch_size > most:
        report.note(f"{folder} has more clips than evaluate.max_clips={most}.")
    if audio.unusable:
        report.note(f"{audio.unusable} files of {folder} are silent or broken, and have no score.")
    log.info(report.text())
    _save_aside(config, {**vars(report), "evaluate": vars(config.evaluate)})
    return report


def _sweep(job: Job) -> Report:
    opened = open_job(job, may_use_sweep=False)
    if opened.config.model.damage:
        raise InputError(
            "A restorer has only steps to choose. Score it with --multirun generate.steps=1,2,4."
        )
    if opened.run is None:
        raise InputError(
            "A sweep reads the run's snapshots and records its choice there, and this checkpoint "
            "stands alone. Pass its run folder."
        )
    _check_destination(opened.config, opened)
    folder = opened.run.evaluation(opened.checkpoint.step)
    if opened.config.is_paired:
        job.refuse("evaluate.embedding", "models that are not vocoders")
    record = sweep(opened, *_real_audio(opened), _embedding(opened.config))
    report = Report.from_record(record)
    log.info(f"\n{report.text()}")
    path, plot = write_result(folder, "sweep", record), sheet(sweep_charts(record))
    write_file(path.with_suffix(".svg"), plot.encode())
    log.info(f"generate.py now uses this choice for step {opened.checkpoint.step}.")
    log.info(f"Plot:   {path.with_suffix('.svg')}")
    values = report.values("sweep")
    for name in record["curves"]:
        if (value := record["settings"][name]) is not None:
            values[f"sweep/{name.partition('.')[2]}"] = value
    _announce(job, opened, path, {k: v for k, v in values.items() if "choice" not in k}, plot)
    return report


def _build_dashboard(job: Job) -> None:
    settings, is_vocoder = job.config.wandb, job.config.is_paired
    has_labels = job.config.dataset.labels != "none"
    if job.config.generate.checkpoint is not None:
        opened = open_job(job, may_use_sweep=False)
        settings, is_vocoder = _wandb_settings(job, opened), opened.config.is_paired
        has_labels = len(opened.checkpoint.labels) > 1
    log.info(f"Dashboard: {save_dashboard(settings, is_vocoder, has_labels)}")


def _embedding(config: Config) -> Embedding:
    for built_in in SpectralStatistics(), LogMelStatistics():
        if config.evaluate.embedding == built_in.name:
            return built_in
    return Pretrained(config.evaluate.embedding, choose_device(config.generate.device))


def _real_audio(opened: Opened) -> tuple[RealAudio, RealAudio | None]:
    """The reference, and the training audio if it can be had."""
    config = opened.config
    if config.evaluate.reference is None:
        training, held_out = run_audio(opened.checkpoint)
        if held_out is None and config.is_exact:  # Whether a request is met needs none.
            return training, None
        if held_out is None:
            raise InputError(
                "This run held no audio out, so it has none to be measured against. Pass "
                "evaluate.reference=FOLDER."
            )
        return held_out, training
    labels = "auto" if opened.checkpoint.labels else "none"
    reference, _ = folder_audio("evaluate.reference", config, labels)
    if opened.checkpoint.labels and (odd := {*reference.labels} - {*opened.checkpoint.labels}):
        log.info(f"The model does not know these labels of the reference: {abridge(sorted(odd))}")
    try:
        training, _ = run_audio(opened.checkpoint)
    except InputError as reason:
        log.info(f"The reference stands in for the training audio. {reason}")
        return reference, None
    if shared := len(reference.contents & training.contents):
        raise InputError(
            f"evaluate.reference={config.evaluate.reference} holds {shared} files that the model "
            "was trained on, which would reward copying. Give other audio, or drop the key."
        )
    return reference, training


def _check_destination(config: Config, opened: Opened | None = None) -> None:
    remedy = "Allow that, copy the run elsewhere, or for scores set generate.output_dir."
    if config.generate.output_dir is not None:
        check_writable(user_path(config.generate.output_dir), remedy)
    elif opened and opened.run:
        for folder in opened.run.path, opened.run.evaluation(opened.checkpoint.step):
            check_writable(folder, remedy)


def _save_aside(config: Config, record: dict[str, Any]) -> None:
    if config.generate.output_dir is not None:
        log.info(f"Result: {write_result(user_path(config.generate.output_dir), 'scores', record)}")


def _wandb_settings(job: Job, opened: Opened) -> WandbConfig:
    typed = {name: value for name, value in job.overrides.items() if name.startswith("wandb.")}
    return opened.config.replace(typed).wandb


def _announce(
    job: Job, opened: Opened, path: Path, values: dict[str, float], plot: str | None = None
) -> None:
    """Bring the run's page and its W&B run up to date with the result in `path`."""
    run, step, settings = opened.run, opened.checkpoint.step, _wandb_settings(job, opened)
    assert run is not None
    log.info(f"Result: {path}\nPage:   {write_page(run, History(run.path))}")
    if run_id := settings.id or opened.checkpoint.training.get("wandb_id"):
        if settings.mode == "online" and run.is_claimed():
            log.info("A trainer is using the W&B run, so this is logged offline, for `wandb sync`.")
            settings = dataclasses.replace(settings, mode="offline")
        tracker = WandbRun(settings, run.path, run_id)
        tracker.log(step, values)
        if plot:
            tracker.log_media(step, lambda wandb: {"sweep/plot": wandb.Html(plot)})
        tracker.close()
