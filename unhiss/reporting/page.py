"""`index.html`: a run's curves, sounds and scores in one file that needs nothing else."""

import time
from html import escape
from pathlib import Path
from typing import Any

from unhiss.atomic import unless_held, write_file
from unhiss.errors import InputError
from unhiss.reporting.charts import curves, sweep_charts
from unhiss.reporting.gallery import Gallery
from unhiss.reporting.keys import LOSS_BY_NOISE, OF_THE_INPUT, PREVIEW_SI_SDR, QUALITY_TITLES
from unhiss.reporting.markup import chart_grid, document, paragraph, sound_rows, table
from unhiss.reporting.report import Report
from unhiss.storage.history import VERDICT, History
from unhiss.storage.names import numbers_in
from unhiss.storage.results import latest_result
from unhiss.storage.run_folder import RunFolder


def write_page(run: RunFolder, history: History) -> Path:
    best = history.best_step(run.steps())
    step, minutes = run.step_reached(history), history.series("train/minutes")
    facts = [f"Step {step:,}", f"{max(minutes.values(), default=0):.1f} min of training"]
    facts += [f"best checkpoint {best:,}"] if best else []
    body = (
        f"<p>{', '.join(facts)}. Written {time.strftime('%Y-%m-%d %H:%M %Z')}; reload for news.</p>"
        f"{_verdict(history)}{_curves(history)}{_result(run, 'scores')}"
        f"<h2>Sounds</h2>{_sounds(Gallery(run.path), best)}{_result(run, 'sweep')}"
    )
    with unless_held(path := run.path / "index.html"):
        write_file(path, document(run.path.resolve().name, body))
    return path


def newest_result(run: RunFolder, kind: str) -> tuple[int, dict[str, Any]] | None:
    """The latest step that has scores, or a sweep, and their record."""
    for step in reversed(numbers_in(folder.name for folder in run.path.glob("evaluation/*"))):
        if found := latest_result(run.evaluation(step), kind):
            return step, found[0]
    return None


def _verdict(history: History) -> str:
    if not (verdicts := history.series(VERDICT)):
        return ""
    said = escape(str(verdicts[step := max(verdicts)]))
    return f'<p class="verdict"><strong>At step {step:,}:</strong> {said}</p>'


def _curves(history: History) -> str:
    losses = {"training": history.series("train/loss"), "validation": history.series("val/loss")}
    if len(losses["training"]) < 2:  # So that a trial of a few steps need not load Matplotlib.
        return paragraph("Curves appear once the loss has been logged twice.")
    names = "least noise", "low", "high", "most noise"
    by_noise = dict(zip(names, map(history.series, LOSS_BY_NOISE), strict=True))
    charts = [curves("Loss", losses), curves("Loss by noise level", by_noise)]
    for key, title in QUALITY_TITLES.items():
        given = history.series(key + OF_THE_INPUT)
        lines = {"model, " * bool(given) + "lower is better": history.series(key), "input": given}
        charts.append(curves(title, lines, is_log=False))
    keys = {"model": PREVIEW_SI_SDR, "input": PREVIEW_SI_SDR + OF_THE_INPUT}
    ratios = {name: history.series(key) for name, key in keys.items()}
    charts.append(curves("SI-SDR in dB, higher is better", ratios, is_log=False))
    return chart_grid(charts)


def _result(run: RunFolder, kind: str) -> str:
    try:
        found = newest_result(run, kind)
    except InputError as error:  # It must not stop the training that writes this page.
        return paragraph(str(error))
    if not found:
        return ""
    step, record = found
    report, charts = Report.from_record(record), sweep_charts(record) if kind == "sweep" else []
    return (
        f"<h2>{kind.title()} of step {step:,}</h2>{chart_grid(charts)}{paragraph(report.about)}"
        f"{table(report.rows())}{paragraph(' '.join(report.notes), 'note')}"
        + paragraph(report.verdict)
    )


def _sounds(gallery: Gallery, best: int | None) -> str:
    if not gallery.steps:
        return paragraph("Previews appear at each checkpoint, unless they are off.")
    steps = sorted(gallery.steps, reverse=True)
    made = {f"Step {step:,}" + " (best)" * (step == best): gallery.steps[step] for step in steps}
    if gallery.damaged:
        return sound_rows(gallery.real, {"Before": gallery.damaged} | made, "Clean")
    return sound_rows(gallery.real, made)
