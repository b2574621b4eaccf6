"""What follows a save: validation, previews, their score and the page."""

from unhiss.conditioning.request import Request
from unhiss.evaluation.verdict import trend
from unhiss.inference.outputs import write_takes
from unhiss.reporting.gallery import Gallery
from unhiss.reporting.keys import PREVIEW_KAD
from unhiss.reporting.page import write_page
from unhiss.storage.history import REVIEWED, VERDICT, History
from unhiss.training.metrics import Metrics
from unhiss.training.quality import Quality
from unhiss.training.restoration_review import review_restorer
from unhiss.training.trainer import Trainer


def is_review_missing(trainer: Trainer, history: History) -> bool:
    """Whether the run was stopped between a regular save and the end of its review."""
    is_regular = trainer.step % trainer.config.train.iters_per_ckpt == 0 or trainer.used >= 1
    return trainer.step > 0 and is_regular and trainer.step not in history.series(REVIEWED)


def review(trainer: Trainer, previews: Request, quality: Quality, metrics: Metrics | None) -> str:
    """Every rank validates, and the one with `metrics` does the rest. Returns what to say."""
    step, run, values = trainer.step, trainer.run, {}
    message, places, notes = f"Saved step {step}", list[str](), dict[str, object]({REVIEWED: True})
    if (loss := trainer.validate()) is not None:
        values["val/loss"] = loss
        message += f", validation loss {loss:.4f}"
    if metrics is None:
        return message
    if trainer.conditioning.damage:
        scores, said, places = review_restorer(trainer, previews, metrics)
        values, message = values | scores, message + said
    elif (plan := trainer.pipeline.plan(previews)).count:
        rate, takes = quality.reference.rate, trainer.pipeline.run(previews)
        written = write_takes(takes, plan, trainer.config, run.waveforms(step), step)
        metrics.log_previews(step, written, rate)
        places.append(written.summary())
        findings = quality.measure(written.shown)
        for key, value in findings.scores.items():
            values[key], name = value, "KAD" if key == PREVIEW_KAD else "STFT distance"
            message += f", {name} to {quality.reference.name} audio {value:.3f}"
        if written.shown:
            verdict = findings.flaw or trend(metrics.history, step, loss)
            notes[VERDICT] = verdict.sentence(quality.needs_bands)
        best = metrics.history.best_step(run.steps())
        Gallery(run.path).add(step, written.shown, quality.real_sounds, rate, best)
    metrics.log(step, values, notes)
    if (best := metrics.history.best_step(run.steps())) not in (None, step):
        message += f". The best is step {best}"
    if trainer.skipped:
        message += f". Steps skipped for a non-finite loss or gradient: {trainer.skipped}"
    return "\n".join([message, *places, f"Page:         {write_page(run, metrics.history)}"])
