"""One job of `generate.py`: find the run, settle the settings, and write the audio."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import IO

import torch

from unhiss.assembly.build import describe
from unhiss.atomic import check_writable
from unhiss.configs.identity import is_instrument
from unhiss.configs.idle_keys import warn_of
from unhiss.configs.job import Job
from unhiss.configs.precedence import is_sampling_key
from unhiss.configs.schema import Config, GenerateConfig
from unhiss.data.decode import UnusableAudio, read_blocks
from unhiss.data.files import AUDIO_SUFFIXES, GENERATED_MARKER, find_files
from unhiss.data.mel_files import MEL_SUFFIXES
from unhiss.errors import InputError
from unhiss.inference.inputs import Inputs
from unhiss.inference.instrument import export_instrument
from unhiss.inference.opening import open_job
from unhiss.inference.outputs import series_folder, write_takes
from unhiss.inference.streaming import promptly, write_stream
from unhiss.log import log, progress
from unhiss.paths import user_path
from unhiss.runtime.devices import choose_device
from unhiss.storage.names import path_part, swept_name
from unhiss.storage.run_folder import RunFolder


def run_job(job: Job) -> None:
    if not job.config.generate.stdout:
        return _run(job, None)
    stream = sys.stdout.buffer
    with redirect_stdout(sys.stderr):  # Words would be heard as clicks.
        return _run(job, stream)


def _run(job: Job, stream: IO[bytes] | None) -> None:
    asked = job.config.generate
    if asked.input is not None and (asked.mel_path is not None or asked.mel_name is not None):
        raise InputError(
            "generate.input says what to render, and so do generate.mel_path and "
            "generate.mel_name. Drop one or the other."
        )
    if asked.checkpoint is not None:
        warn_of(job.overrides, "wandb.", "generating logs nothing to W&B")
    opened = open_job(job)
    step, config = opened.checkpoint.step, opened.config
    model, settings = opened.model()
    pipeline, request = model._pipeline, model._request(config)
    has_inputs = asked.input is not None or (asked.mel_path is not None and asked.mel_name is None)
    inputs = Inputs(pipeline, config, request) if has_inputs else None
    log.info(describe(config, pipeline.diffusion.backbone, pipeline.conditioning))
    if asked.export is not None and is_instrument(asked.export):
        log.info(f"Instrument: {export_instrument(pipeline, request, user_path(asked.export))}")
        return
    if asked.export is not None:
        pipeline.plan(pipeline.without_input(request))
        check_writable(user_path(asked.export).parent, "Set generate.export to another place.")
        rate = _rate_of(user_path(asked.input)) if asked.input else None
        model.export(asked.export, input_rate=rate)
        size = user_path(asked.export).stat().st_size / 1e6
        log.info(f"Exported {settings.rpartition(', seed')[0]}")
        log.info(f"Model: {asked.export} ({size:.1f} MB)")
        return
    plan = pipeline.plan(pipeline.without_input(request) if inputs else request)
    devices = _devices(config.generate)[: 1 if inputs or plan.timeline else None]
    log.info(f"Generating on {', '.join(map(str, devices))} with {settings}")
    if stream:
        plans = inputs.only_plans() if inputs else [plan]
        write_stream(promptly(pipeline, plans), plans[0].rate, stream)
        return

    labels = {pipeline.conditioning.label(plan.request, x) for x in range(min(plan.count, 10_000))}
    places = {path_part(label) for label in labels if label}
    places = {path.rpartition("/")[0] for path in inputs.paths} if inputs else places
    usual = (opened.run or RunFolder(Path())).waveforms(step)
    folder = _output_folder(job, config, usual, places)
    if inputs:
        log.info(inputs.render(folder, step))
        return
    if request.is_morph:
        folder = series_folder(folder, pipeline.conditioning.label(request, 0), request)
    takes = progress(pipeline.run(request, devices), total=plan.count, unit="sound")
    written = write_takes(takes, plan, config, folder, step, folder == usual, with_page=True)
    if written.tally.broken:
        raise InputError(" ".join(written.tally.notes()))
    log.info(written.summary())


def _rate_of(recording: Path) -> int:
    try:
        return next(read_blocks(recording)).rate
    except (UnusableAudio, IsADirectoryError):
        raise InputError(
            f"{recording} is not a recording. For a graph, generate.input is one file at the "
            "sampling rate that it is to restore."
        ) from None


def _output_folder(job: Job, config: Config, usual: Path, places: Iterable[str]) -> Path:
    """Create the folder. Each job of a sweep gets its own, and training will pass it by."""
    chosen = config.generate.output_dir
    folder = usual if chosen is None else user_path(chosen)
    swept = {name: value for name, value in job.swept.items() if chosen or is_sampling_key(name)}
    if swept:
        folder /= path_part(swept_name(swept))
    read = filter(None, [config.dataset.data_path, config.generate.input])
    is_inside = any(user_path(path).resolve() in folder.resolve().parents for path in read)
    for place in folder, *(folder / name for name in places):
        check_writable(place, "Set generate.output_dir to a folder that you may write in.")
    folder.mkdir(parents=True, exist_ok=True)
    if is_inside and not (folder / GENERATED_MARKER).exists():
        if find_files(folder, AUDIO_SUFFIXES | MEL_SUFFIXES):
            log.info(
                f"{folder} holds other input, so what is written there will be read as input too."
            )
        else:
            (folder / GENERATED_MARKER).touch()
    return folder


def _devices(settings: GenerateConfig) -> list[torch.device]:
    device = choose_device(settings.device)
    if device.type != "cuda":
        return [device]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
