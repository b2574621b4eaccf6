"""Where a model stands, in one sentence with what to do next."""

import statistics
from enum import Enum

import torch
from torch import Tensor

from unhiss.evaluation.distances import median_bandwidth
from unhiss.evaluation.embedding import SpectralStatistics
from unhiss.storage.history import History

COPIED_SHARE = 0.25
_LEAST_KEPT = 0.5  # Of what sets the real audio apart from white noise.
_CLEAR_TRAIT = 0.1
_LEAST_GAIN = 0.02  # Of the loss, over the last third of a run.


class Verdict(Enum):
    NOISE = "still noise-like"
    COPYING = "starting to copy"
    IMPROVING = "still improving"
    LEVEL = "levelled off"

    def sentence(self, needs_bands: bool = False) -> str:
        """`needs_bands`: the data is long sounds, and the model is one for short ones."""
        longer = "raise train.max_minutes (or train.n_iters, if you set that) and train on"
        other = (
            "start a new run with the model for long sounds: set train.name, and drop any key "
            "that rules that model out"
        )
        return {
            Verdict.NOISE: f"The model is {self.value}, so {other if needs_bands else longer}.",
            Verdict.COPYING: f"The model is {self.value} its training audio, so add more audio, "
            "or choose an earlier checkpoint with generate.ckpt_iter.",
            Verdict.IMPROVING: f"The model is {self.value}, so for better sound {longer}.",
            Verdict.LEVEL: f"The model has {self.value}, so more audio will help it more than "
            "more minutes would.",
        }[self]


def of_samples(found: Verdict | None) -> str:
    """For a folder of audio, of whose training nothing is known."""
    if found is Verdict.COPYING:
        return "Many of the samples copy the real audio."
    if found is Verdict.NOISE:
        return "The samples are noise-like: they lack the real audio's notes, movement or colour."
    return "The samples are past the stage of noise, and few or none are copies."


def flaw(samples: Tensor, real: Tensor, noise: Tensor, copied: float) -> Verdict | None:
    """From `SpectralStatistics` of three sets, and the share of the samples that are copies."""
    if copied >= COPIED_SHARE:
        return Verdict.COPYING
    return Verdict.NOISE if _is_noise_like(samples, real, noise) else None


def _is_noise_like(samples: Tensor, real: Tensor, noise: Tensor) -> bool:
    """Whether they lack the real audio's notes or its movement, or else are nearer to noise."""
    means = torch.stack([x.mean(0) for x in (samples, real, noise)])
    traits = SpectralStatistics.traits_in(means)
    for ours, theirs, none in traits.peaks.mean(1), traits.dynamics[:, 0]:
        # Drums have no notes to lose, and a hum has no movement.
        if theirs - none > _CLEAR_TRAIT and ours - none < _LEAST_KEPT * (theirs - none):
            return True
    to_real, to_noise, _ = torch.pdist(means).tolist()
    return to_real > max(to_noise, median_bandwidth(real))


def trend(history: History, step: int, validation_loss: float | None = None) -> Verdict:
    """Up to `step`: by the validation loss if there are two, and else by the training loss."""
    newest = {} if validation_loss is None else {step: validation_loss}
    for losses in history.series("val/loss") | newest, history.series("train/loss"):
        last = max((at for at in losses if at <= step), default=0)
        if earlier := [at for at in losses if at <= 2 * last / 3]:
            before, now = (
                statistics.fmean(x for at, x in losses.items() if 0.9 * end <= at <= end)
                for end in (max(earlier), last)
            )
            return Verdict.IMPROVING if now < (1 - _LEAST_GAIN) * before else Verdict.LEVEL
    return Verdict.IMPROVING  # It has only just begun.
