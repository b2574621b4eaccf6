"""`evaluate.task=compare`: what several runs have stored, and which of it can be compared."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unhiss.atomic import write_file
from unhiss.configs.identity import SAMPLING_KEYS
from unhiss.configs.job import Job
from unhiss.errors import InputError, abridge
from unhiss.evaluation.verdict import Verdict
from unhiss.log import log
from unhiss.paths import user_path
from unhiss.reporting.comparison import Column, Comparison, Curve
from unhiss.reporting.keys import PREVIEW_KAD, PREVIEW_STFT_DISTANCE
from unhiss.reporting.report import FIGURES
from unhiss.reporting.run_summary import RunSummary
from unhiss.storage.history import VERDICT
from unhiss.storage.patterns import matching_paths
from unhiss.storage.run_folder import RunFolder

_OWN_KEYS = "evaluate.task", "evaluate.runs", "generate.output_dir"
_FOLDER = "comparisons"
# They say where a run is kept and how it was started, not what it is.
_UNLISTED = "train.name", "train.root", "train.ckpt_iter", "model.auto", "evaluate.", "wandb."
_FORMAT = "dataset.sampling_rate", "dataset.channels", "dataset.segment_length"
_DATA = *_FORMAT, "dataset.normalize", "dataset.crop", "dataset.labels", "dataset.mel_path"
_SPLIT = "dataset.holdout", "dataset.validation_fraction"
_REPRESENTATION = (
    *(f"model.{name}" for name in ("representation", "exponent")),
    *(f"dataset.{name}" for name in ("filter_length", "win_length", "hop_length", "standardize")),
)
_SAMPLING = "sampler steps guidance autoguidance sigma_rel n_samples".split()
_PREVIEWS = {
    PREVIEW_KAD: "Preview KAD",
    "val/kad_log_mel": "Preview KAD by timbre",
    PREVIEW_STFT_DISTANCE: "Preview STFT distance",
}
_SCORES = {
    "kad": "KAD",
    "frechet": "Fréchet",
    "variety": "Variety",
    "agreement": "Agreement",
    "copies": "Near-copies",
    "pesq": "PESQ",
    "stoi": "STOI",
    "stft_distance": "STFT distance",
}
# What a figure rests on, by what a reader would call it. Runs must share all of it.
Basis = Callable[[RunSummary], dict[str, Any]]


def compare_runs(job: Job) -> None:
    pattern = _check(job)
    runs, notes = _read_runs(pattern)
    comparison = _compare(f"Runs that match {pattern}", runs, notes)
    log.info(comparison.text())
    asked = job.config.generate.output_dir
    folder = runs[0].run.path.parent / _FOLDER if asked is None else user_path(asked)
    files = {".csv": comparison.csv(), ".html": comparison.page()}
    stems = (folder / f"comparison_{number}" for number in itertools.count(1))
    stem = next(x for x in stems if not any(os.path.lexists(x.with_suffix(end)) for end in files))
    try:
        for ending, contents in files.items():
            write_file(stem.with_suffix(ending), contents)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another generate.output_dir."
        ) from None
    log.info(f"\nCSV:  {stem}.csv\nPage: {stem}.html")


def _check(job: Job) -> str:
    if job.config.evaluate.task != "compare":
        raise InputError("evaluate.runs is for evaluate.task=compare. Add that, or drop the key.")
    if not (pattern := job.config.evaluate.runs):
        raise InputError(
            "evaluate.task=compare needs run folders. Add a pattern in quotes, such as "
            'evaluate.runs="exp/abl*".'
        )
    if unused := [name for name in job.overrides if name not in _OWN_KEYS]:
        warnings.warn(
            f"A comparison reads what its runs have stored, so it ignores {abridge(unused)}.",
            stacklevel=2,
        )
    return pattern


def _read_runs(pattern: str) -> tuple[list[RunSummary], list[str]]:
    """The runs, and a note on whatever had to be left out."""
    found = {path.resolve(): path for path in matching_paths(pattern) if path.is_dir()}
    paths = [path for path in found.values() if _is_run(path)]
    # A folder that holds runs, or lies in one, is what `**` passes through.
    passed = {parent for path in paths for parent in path.parents}
    others = [
        str(path)
        for path in found.values()
        if path.name != _FOLDER and path not in passed and {path, *path.parents}.isdisjoint(paths)
    ]
    if not paths:
        cause = f"only folders that are not runs: {abridge(others)}" if others else "no folder"
        raise InputError(
            f"evaluate.runs={pattern} matches {cause}. Give a pattern for the folders that hold "
            'config.yaml and checkpoint/, such as evaluate.runs="exp/*".'
        )
    notes = [f"Left out, as they are not runs: {abridge(others)}."] if others else []
    places = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (Links keep their names.)
    root, runs = os.path.commonpath([place.parent for place in places]), []
    for path, place in zip(paths, places, strict=True):
        try:
            run = RunFolder(path if path.name not in ("", "..") else place)
            runs.append(RunSummary.read(place.relative_to(root).as_posix(), run))
            notes += runs[-1].problems
        except (InputError, OSError) as error:
            notes.append(f"{path} is left out. {error}")
    if not runs:
        raise InputError(f"No run that evaluate.runs={pattern} matches opens. {' '.join(notes)}")
    # Until its first checkpoint, a run has no fingerprints of its own.
    by_folder = {run.settings["dataset.data_path"]: run.files for run in runs if run.files}
    for summary in runs:
        summary.files = summary.files or by_folder.get(summary.settings["dataset.data_path"])
    return runs, notes


def _is_run(path: Path) -> bool:
    return RunFolder(path).config_file.is_file() or bool(RunFolder(path).steps())


def _compare(title: str, runs: Sequence[RunSummary], problems: list[str]) -> Comparison:
    caveats: dict[str, list[str]] = {}  # By cause, the figures that it keeps apart.

    def grouped(title: str, values: list[Any], basis: Basis) -> list[str]:
        """A letter for each run that has a value, unless all of those share a basis."""
        bases = {row: basis(run) for row, run in enumerate(runs) if values[row] is not None}
        if not (causes := _differing(list(bases.values()))):
            return []
        caveats.setdefault(", ".join(causes), []).append(title)
        kinds = [x for n, x in enumerate(bases.values()) if x not in list(bases.values())[:n]]
        return [_letters(kinds.index(bases[x])) if x in bases else "" for x in range(len(runs))]

    keys = [x for x in _differing([run.settings for run in runs]) if not x.startswith(_UNLISTED)]
    if all(run.settings["model.representation"] != "bands" for run in runs):
        keys = [key for key in keys if key != "augment.transpose"]  # Its null and its 0 are one.
    columns = [
        *(Column(key, key, [_as_typed(run.settings, key) for run in runs]) for key in keys),
        Column("steps", "Steps", [run.run.step_reached(run.history) for run in runs], ","),
        Column("minutes", "Minutes", [run.last("train/minutes") for run in runs], ".1f"),
        Column("parameters", "Parameters", [run.parameters for run in runs], ","),
    ]
    curves = []
    for key, name in {"train/loss": "Training loss", "val/loss": "Val. loss", **_PREVIEWS}.items():
        is_loss, values = key not in _PREVIEWS, [run.last(key) for run in runs]
        basis = {"train/loss": _of_training_loss, "val/loss": _of_loss}.get(key, _of_data)
        groups = grouped(name, values, basis)
        curves.append(Curve(key, name, groups, is_log=is_loss))
        if key != "train/loss":
            columns.append(Column(key, name, values, ".4f" if is_loss else ".3f", groups=groups))
    columns.append(Column("scored_step", "Scored step", [run.scored_step for run in runs], ","))
    for figure, name in _SCORES.items():
        cells = [_score(run, figure) for run in runs]
        values, errors = ([cell.get(part) for cell in cells] for part in ("value", "error"))
        groups = grouped(name, values, _of_data if figure == "copies" else _of_scores)
        columns.append(Column(f"eval/{figure}", name, values, FIGURES[figure][1], errors, groups))
    columns.append(Column("verdict", "Verdict", [_verdict(run) for run in runs]))
    columns = [x for x in columns if any(value is not None for value in x.values)]

    notes = [
        f"{', '.join(titles)}: compare only runs with the same letter, as these differ in {cause}."
        for cause, titles in caveats.items()
    ]
    notes += _notes(runs, keys)
    return Comparison(title, runs, columns, curves, notes + problems)


def _notes(runs: Sequence[RunSummary], keys: list[str]) -> list[str]:
    notes = ["The runs differ in no key."] if len(runs) > 1 and not keys else []
    if sum(any(run.history.series(key) for run in runs) for key in _PREVIEWS) > 1:
        notes.append("Previews were scored in different ways: compare within a column only.")
    scored = [run.scores.get("generate", {}) for run in runs if run.scores]
    if varied := _differing([{f"generate.{x}": used.get(x) for x in _SAMPLING} for used in scored]):
        notes.append(f"The scores were taken with different {', '.join(varied)}.")
    if len(scored) < len(runs):
        notes.append("A run has scores once evaluate.py has been run with generate.checkpoint=RUN.")
    return [*notes, "Each figure is the run's latest. Losses, KAD and distances are better lower."]


def _differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    return [x for x in names if any(other.get(x) != mappings[0].get(x) for other in mappings)]


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("a") + number % 26)


def _as_typed(settings: Mapping[str, Any], key: str) -> str | float | None:
    """None for a plugin's key that this run does not have."""
    if key not in settings or type(settings[key]) in (str, int, float):
        return settings.get(key)
    return json.dumps(settings[key], separators=(",", ":"), ensure_ascii=False, default=str)


def _score(run: RunSummary, figure: str) -> dict[str, Any]:
    """The model's is the first of the report's columns."""
    return next(iter(run.scores.get("figures", {}).get(figure, {}).values()), None) or {}


def _verdict(run: RunSummary) -> str | None:
    """The later of training's and the scores', in a few words."""
    said = run.history.series(VERDICT)
    if run.scored_step is not None and run.scores.get("verdict"):
        said[run.scored_step] = run.scores["verdict"]
    sentence = said[max(said)] if said else ""
    return next((verdict.value for verdict in Verdict if verdict.value in sentence), None)


def _values(run: RunSummary, *keys: str) -> list[Any]:
    return [run.settings.get(key) for key in keys]


def _of_data(run: RunSummary) -> dict[str, Any]:
    """By the recordings themselves, wherever their folder was."""
    recordings = run.files or _values(run, "dataset.source", "dataset.data_path")
    return {"data": (recordings, _values(run, *_DATA)), "held-out split": _values(run, *_SPLIT)}


def _of_loss(run: RunSummary) -> dict[str, Any]:
    process = sorted({x for x in run.settings if x.startswith("diffusion.")} - SAMPLING_KEYS)
    return _of_data(run) | {
        "representation": _values(run, *_REPRESENTATION),
        "process": _values(run, *process),
    }


def _of_training_loss(run: RunSummary) -> dict[str, Any]:
    """Validation ignores the weighting."""
    return _of_loss(run) | {"loss weighting": _values(run, "train.weighting")}


def _of_scores(run: RunSummary) -> dict[str, Any]:
    used = run.scores.get("evaluate", {})
    reference = used.get("reference") and os.path.normpath(used["reference"])
    return _of_data(run) | {"reference": reference, "embedding": run.scores.get("embedding")}
