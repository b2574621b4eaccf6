"""Finding a checkpoint's best sampling settings, one key at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unhiss.assembly.build import build_process
from unhiss.configs.identity import KEPT_FROM_TRAINING
from unhiss.configs.schema import Config
from unhiss.editing.timeline import at_least
from unhiss.errors import InputError
from unhiss.evaluation.centring import Centred
from unhiss.evaluation.clips import Clips, NotFinite, halves
from unhiss.evaluation.copy_synthesis import recordings, resynthesise
from unhiss.evaluation.distances import FEWEST_FOR_AN_ERROR, Estimate, mean_of
from unhiss.evaluation.embedding import Embedding
from unhiss.evaluation.fidelity import stft_distance
from unhiss.evaluation.real_audio import RealAudio
from unhiss.evaluation.scoring import FEWEST_TO_TRUST, kad_by_label
from unhiss.inference.model import Model
from unhiss.inference.opening import Opened
from unhiss.inference.pipeline import Sample
from unhiss.log import log, progress
from unhiss.reporting.report import Report

LAST_WEIGHTS = 0.0  # As a `sigma_rel`.
_FEWEST_RECORDINGS_TO_TRUST, _MOST_RECORDINGS = 10, 40
_GRID_KEYS = {
    "evaluate.guidances": "generate.guidance",
    "evaluate.autoguidances": "generate.autoguidance",
    "evaluate.steps": "generate.steps",
    "evaluate.sigma_rels": "generate.sigma_rel",
}
Trial = Callable[[Model], Estimate]


def generate_like(model: Model, labels: Sequence[str | None], count: int) -> Iterator[Sample]:
    """Samples that take these labels in turn, or all of the model's if it knows none of them."""
    pipeline, known = model._pipeline, tuple(x for x in labels if x and x in model.labels)
    request = model._request(model._config)
    request = dataclasses.replace(request, n_samples=count, labels_in_turn=known)
    samples = pipeline.samples(pipeline.cut(request, pipeline.clip_length))
    size = pipeline.clip_length
    samples = (x._replace(audio=at_least(x.audio, size)[:, :size]) for x in samples)
    return iter(progress(samples, total=count, unit="sound"))


def sweep(
    opened: Opened, audio: RealAudio, training: RealAudio | None, embedding: Embedding
) -> dict[str, Any]:
    """Choose on one half of `audio`, then compare on the other half with another seed."""
    start = opened.config
    is_vocoder = start.is_paired
    figure, measure = ("stft_distance", "STFT distance") if is_vocoder else ("kad", "KAD")
    if is_vocoder:
        choosing, checking, count = _vocoder_trials(start, audio)
    else:
        choosing, checking, count = _generator_trials(opened, audio, training, embedding)
    log.info(f"Choosing on half of {count} {audio.name} clips, by {measure}; lower is better.")

    best, tried = start, {}
    curves: dict[str, list[dict[str, Any]]] = {}
    for name, values in _grid(opened).items():
        curves[name] = []
        candidates = [best.replace({name: value}) for value in values]
        for value, config in zip(values, candidates, strict=True):
            if repr(config) not in tried:
                tried[repr(config)] = _try(choosing, opened, config)
            result = tried[repr(config)]
            shown = value_name(name, value)
            score = result.value if math.isfinite(result.value) else None
            curves[name].append({"setting": shown, "value": score, "error": result.error})
            log.info(f"  {name:<22} {shown:<8} {result.value:8.3f}")
        place = min(range(len(values)), key=lambda place: tried[repr(candidates[place])].value)
        best, curves[name][place]["chosen"] = candidates[place], True
    if not math.isfinite(tried[repr(best)].value):
        raise InputError("No setting gave finite audio. Choose an earlier generate.ckpt_iter.")

    saved = sorted({*KEPT_FROM_TRAINING, "generate.sigma_rel"})
    fixed = [name for name in saved if name in opened.typed and best.get(name) is not None]
    chosen = " ".join(f"{name}={_as_typed(best.get(name))}" for name in [*curves, *fixed])
    report = Report(
        f"Chosen: {chosen}. The figures are from the other half of the clips, and another seed."
        + ("" if is_vocoder else f" Embedding: {embedding.name}."),
        None if is_vocoder else embedding.name,
    )
    rivals = {
        "choice": best,
        "last weights": start.replace({"generate.sigma_rel": LAST_WEIGHTS}),
        "default average": start.replace({"generate.sigma_rel": None}),
    }
    other_seed = {"generate.seed": start.generate.seed ^ 1}
    results = [_try(checking, opened, one.replace(other_seed)) for one in rivals.values()]
    for column, result in zip(rivals, results, strict=True):
        report.add(figure, column, result)
        is_paired = result.sways is not None and results[0].sways is not None
        report.add("loss_to_choice", column, result.minus(results[0]) if is_paired else None)
    report.note(
        "The other two keep the sampling settings that the sweep began with, so the gain is not "
        "the average's alone. ± is one standard error."
    )
    if count < (_FEWEST_RECORDINGS_TO_TRUST if is_vocoder else 2 * FEWEST_TO_TRUST):
        report.note(f"Too few clips to trust: with only {count}, the choice is partly luck.")
    settings = {name: best.get(name) for name in saved}
    return {**vars(report), "figure": figure, "settings": settings, "curves": curves}


def value_name(name: str, value: float | None) -> str:
    if name == "generate.sigma_rel" and not value:
        return "default" if value is None else "last"
    return "default" if value is None else f"{value:g}"


def _as_typed(value: object) -> str:
    return "null" if value is None else str(value).removesuffix(".0").replace(" ", "")


def _grid(opened: Opened) -> dict[str, list[Any]]:
    """The values to try for each key, with the present one. A key that was typed stays fixed.

    The average comes last, as its best length depends on guidance (arXiv:2312.02696, figure 6).
    """
    config, checkpoint = opened.config, opened.checkpoint
    asked = config.evaluate
    grid: dict[str, list[Any]] = {}
    is_quick = config.is_paired or config.model.distilled
    if checkpoint.labels and config.train.label_dropout and not is_quick:
        grid["generate.guidance"] = asked.guidances
    if checkpoint.early_state_dict:
        grid["generate.autoguidance"] = asked.autoguidances
    if not (config.diffusion.beta and config.uses("diffusion.beta")):
        usual = [1, 2, 4, 8, 16] if is_quick else [4, 8, 16, 32]
        most = config.diffusion.T if config.uses("diffusion.T") else math.inf
        most = len(config.diffusion.train_betas or []) or most
        grid["generate.steps"] = asked.steps or [steps for steps in usual if steps <= most]
        for steps in grid["generate.steps"]:
            build_process(config).sampling_sigmas(steps)  # Refuses too many before any work.
    has_snapshots = "lineage" in checkpoint.ema_state_dict
    grid["generate.sigma_rel"] = asked.sigma_rels if has_snapshots else [LAST_WEIGHTS]

    # The default average has its place among the widths, and the default steps among the steps.
    implied = {
        "generate.sigma_rel": config.train.sigma_rels[0],
        "generate.steps": len(build_process(config).sampling_sigmas(None)) - 1,
    }
    for name, values in grid.items():
        now = config.get(name)
        place = implied[name] if now is None else now
        now = place if name == "generate.steps" else now
        grid[name] = [now if value == place else value for value in sorted({*values, place})]
    grid = {name: values for name, values in grid.items() if name not in opened.typed}
    for key, name in _GRID_KEYS.items():
        if key in opened.typed and (name not in grid or ("sigma" in key and not has_snapshots)):
            raise InputError(
                f"{key} would be ignored: {name} is fixed by the command, or this model cannot "
                "vary it. Drop the key."
            )
    if not grid:
        raise InputError("Every key of the sweep is fixed by the command. Drop one of them.")
    return grid


def _try(trial: Trial, opened: Opened, config: Config) -> Estimate:
    try:
        result = trial(opened.model(config)[0])
    except NotFinite:
        return Estimate(math.inf)
    return result if math.isfinite(result.value) else Estimate(math.inf)


def _generator_trials(
    opened: Opened, audio: RealAudio, training: RealAudio | None, embedding: Embedding
) -> tuple[Trial, Trial, int]:
    config, known = opened.config, opened.checkpoint.labels
    has_labels = not known or bool({*known} & {*audio.labels})
    embed = Centred(embedding, audio.rate, training if has_labels else None)
    clips = embed(audio.clips(config.evaluate.max_clips))
    if known and has_labels:  # Clips with no label that can be asked for have no counterpart.
        clips = clips.pick([place for place, label in enumerate(clips.labels) if label in known])
    first, second = halves(clips.groups, clips.labels)
    _check_count(2 * min(len(first), len(second)), 2 * FEWEST_FOR_AN_ERROR, audio)
    count = config.generate.n_samples or 150
    if count < FEWEST_FOR_AN_ERROR:
        raise InputError(f"generate.n_samples={count} is too few for KAD. Raise it, or drop it.")

    def trial(half: Clips, model: Model) -> Estimate:
        return kad_by_label(half, embed(generate_like(model, half.labels, count)))

    return partial(trial, clips.pick(first)), partial(trial, clips.pick(second)), len(clips)


def _vocoder_trials(config: Config, audio: RealAudio) -> tuple[Trial, Trial, int]:
    most = min(config.evaluate.max_clips, config.generate.n_samples or _MOST_RECORDINGS)
    clips = recordings(audio, most, config.dataset.filter_length or 0)
    _check_count(len(clips), 2, audio)

    def trial(half: list[Tensor], model: Model) -> Estimate:
        distances = [stft_distance(x, resynthesise(model, x), audio.rate) for x in half]
        return mean_of(torch.tensor(distances))

    return partial(trial, clips[::2]), partial(trial, clips[1::2]), len(clips)


def _check_count(count: int, fewest: int, audio: RealAudio) -> None:
    if count < fewest:
        raise InputError(
            f"Too few clips: a sweep needs {fewest} {audio.name} ones in two separate halves, and "
            f"has {count}. Pass audio that was not trained on as evaluate.reference=FOLDER, or "
            "train a new run with a higher dataset.validation_fraction."
        )
