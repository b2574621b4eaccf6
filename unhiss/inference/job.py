"""One job of `generate.py`: find the run, settle the settings, and write the audio."""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from tqdm import tqdm

from unhiss.assembly.build import describe, describe_mel
from unhiss.conditioning.mel_reader import named_mel
from unhiss.configs.command_line import Job
from unhiss.configs.schema import Config, GenerateConfig
from unhiss.data.files import AUDIO_SUFFIXES, GENERATED_MARKER, find_files
from unhiss.data.mel_files import MEL_SUFFIXES
from unhiss.errors import InputError
from unhiss.inference.inputs import Inputs, with_progress
from unhiss.inference.model import Model
from unhiss.inference.opening import is_sampling_key, open_job
from unhiss.inference.outputs import write_samples
from unhiss.inference.plan import Plan
from unhiss.inference.sampling import Sample, Streamed
from unhiss.paths import user_path
from unhiss.runtime.devices import choose_device
from unhiss.storage.names import path_part, swept_name
from unhiss.storage.run_folder import RunFolder


def run_job(job: Job) -> None:
    asked = job.config.generate
    if asked.input is not None and (asked.mel_path is not None or asked.mel_name is not None):
        raise InputError(
            "generate.input says what to render, and so do generate.mel_path and "
            "generate.mel_name. Drop one or the other."
        )
    opened = open_job(job)
    checkpoint, config = opened.checkpoint, opened.config
    model, description = opened.model()
    has_inputs = asked.input is not None or (asked.mel_path is not None and asked.mel_name is None)
    inputs = Inputs(model) if has_inputs else None
    if inputs or asked.export is not None:
        plan = _plan_without_sound(model)
    else:
        plan = model._plan(config, named_mel(config, checkpoint.mel_range))
    print(describe(config, model._diffusion.backbone))
    if not config.model.unconditional:
        print(f"Mel: {describe_mel(config.dataset)}")
    settings = f"{description}: {opened.sampling(len(plan.sigmas) - 1)}"
    if asked.export is not None:
        model.export(asked.export)
        size = user_path(asked.export).stat().st_size / 1e6
        print(f"Exported {settings.rpartition(', seed')[0]}\nModel: {asked.export} ({size:.1f} MB)")
        return
    is_streamed = inputs is not None or plan.timeline is not None
    devices = _devices(config.generate)[: 1 if is_streamed else None]
    print(f"Generating on {', '.join(map(str, devices))} with {settings}")

    usual = (opened.run or RunFolder(Path())).waveforms(checkpoint.step)
    folder = _output_folder(job, config, usual)
    if inputs:
        print(inputs.render(folder))
        return
    samples: Iterator[Sample | Streamed] = model._sample(plan, devices)
    if is_streamed:
        samples = (with_progress(take, plan) for take in model._stream(plan))
    progress = tqdm(samples, total=plan.count, unit="sound", disable=None, leave=False)
    folder = _series_folder(folder, plan) if plan.is_morph else folder
    written = write_samples(progress, plan, folder, checkpoint.step)
    if written.tally.broken:
        raise InputError(" ".join(written.tally.notes()))
    print(written.summary())


def _plan_without_sound(model: Model) -> Plan:
    """Checks what does not depend on an input, so that a folder's files do not each repeat it."""
    config = copy.deepcopy(model._config)
    if config.model.unconditional:
        config.generate.strength = config.generate.inpaint = None
    return Plan(config, model.labels, model._diffusion.process)


def _series_folder(parent: Path, plan: Plan) -> Path:
    """A new folder, so that no other file takes one of the series' numbers."""
    name = f"{plan.label_of(0)} to {plan.last_label}" if plan.last_label else "morph"
    endings = (f" ({number})" * (number > 1) for number in itertools.count(1))
    return next(x for end in endings if not (x := parent / f"{path_part(name)}{end}").exists())


def _output_folder(job: Job, config: Config, usual: Path) -> Path:
    """Create the folder. Each job of a sweep gets its own, and training will pass it by."""
    chosen = config.generate.output_dir
    folder = usual if chosen is None else user_path(chosen)
    swept = {name: value for name, value in job.swept.items() if chosen or is_sampling_key(name)}
    if swept:
        folder /= path_part(swept_name(swept))
    read = filter(None, [config.dataset.data_path, config.generate.input])
    is_inside = any(user_path(path).resolve() in folder.resolve().parents for path in read)
    folder.mkdir(parents=True, exist_ok=True)
    if is_inside and not (folder / GENERATED_MARKER).exists():
        if find_files(folder, AUDIO_SUFFIXES | MEL_SUFFIXES):
            print(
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
