"""A restorer's previews: a few held-out clips before, after and clean, with their scores."""

import statistics

from unhiss.conditioning.request import Request
from unhiss.evaluation.fidelity import si_sdr, stft_distance
from unhiss.evaluation.real_audio import RealAudio
from unhiss.evaluation.restoration import trials, write_trials
from unhiss.inference.pipeline import Sample
from unhiss.reporting.gallery import Gallery
from unhiss.reporting.keys import OF_THE_INPUT, PREVIEW_SI_SDR, PREVIEW_STFT_DISTANCE
from unhiss.training.metrics import Metrics
from unhiss.training.trainer import Trainer

_USUAL_COUNT = 6


def review_restorer(
    trainer: Trainer, previews: Request, metrics: Metrics
) -> tuple[dict[str, float], str, list[str]]:
    """Its scores, the same in words, and where its sounds are."""
    data, run, step = trainer.data, trainer.run, trainer.step
    name = "held-out" if data.validation else "training"
    audio = RealAudio(data.validation or data.training.plain(), [], name)
    count = _USUAL_COUNT if previews.n_samples is None else previews.n_samples
    if not (found := trials(trainer.pipeline, previews, audio, count)):
        return {}, "", []
    values = {}
    for key, score in (PREVIEW_SI_SDR, si_sdr), (PREVIEW_STFT_DISTANCE, stft_distance):
        values[key] = statistics.fmean(score(x.clean, x.after, audio.rate) for x in found)
        before = statistics.fmean(score(x.clean, x.before, audio.rate) for x in found)
        values[key + OF_THE_INPUT] = before
    written = write_trials(found, audio.rate, run.waveforms(step))
    metrics.log_previews(step, written, audio.rate)
    damaged, restored, clean = (
        [Sample(number, None, sound[None]) for number, sound in enumerate(sounds)]
        for sounds in zip(*found, strict=True)
    )
    best = metrics.history.best_step(run.steps())
    Gallery(run.path).add(step, restored, clean, audio.rate, best, damaged)
    after, before = values[PREVIEW_SI_SDR], values[PREVIEW_SI_SDR + OF_THE_INPUT]
    return values, f", SI-SDR {after:.1f} dB from the input's {before:.1f}", [written.summary()]
