"""Restoring audio as it arrives. Each step mends the latest seconds, and keeps a little."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.holes import DROPOUT_SECONDS
from unhiss.audio.repairs import integer_bits
from unhiss.diffusion.masking import Masking
from unhiss.editing.backlog import Backlog
from unhiss.editing.recording import Survey, known_up_to
from unhiss.editing.sources import Source
from unhiss.editing.timeline import eased
from unhiss.errors import InputError
from unhiss.inference.rendering import Renderer
from unhiss.inference.restoring import has_holes, restored, without_holes
from unhiss.runtime.devices import autocast

# In seconds: what a step gives out, and how much it has heard beyond that.
_MASKS, _CLIPPING, _DROPOUTS = (0.05, 0.05), (0.15, 0.1), (0.15, DROPOUT_SECONDS[1] + 0.05)
_FADE = 0.005  # Into the next step's result.
_HOLE_CONTEXT = 0.25
_SILENCE = 1e-3
_ENOUGH_FOR_A_CUTOFF = 0.5  # Seconds of sound. One vowel alone may look filtered.


def latency(kinds: list[str]) -> float:
    return round(sum(_pace(kinds)), 3)


def _pace(kinds: list[str]) -> tuple[float, float]:
    return _DROPOUTS if "dropouts" in kinds else _CLIPPING if "clipping" in kinds else _MASKS


def restore(
    renderer: Renderer, chunks: Iterable[tuple[str, Tensor | np.ndarray]]
) -> Iterator[Tensor]:
    """Chunks [channels, samples], for chunks and their names.

    The cutoff and the clipping level are those of all that has been heard so far.
    """
    plan, damage = renderer.plan, renderer.conditioning.damage
    space = renderer.diffusion.representation
    assert isinstance(space, Masking) and damage and plan.request.recording
    rate, kinds = plan.request.recording.rate, damage.kinds
    step, ahead = (int(seconds * rate) for seconds in _pace(kinds))
    ahead -= rate != plan.rate  # Against rounding at the other rate.
    size = max(2 * (step + ahead), round(renderer.audio.segment_length * rate / space.rate))
    grid = rate // math.gcd(rate, plan.rate)  # Samples on it fall on the result's samples too.
    running = partial(autocast, space.std.device, renderer.precision)
    backlog, survey = Backlog(_checked(chunks)), Survey(rate)

    heard = mended = fading = torch.zeros(0)  # From `first` on.
    first = done = sounding = 0
    is_over, cutoff = False, rate / 2
    while not is_over:
        wanted = step if len(heard) else step + ahead
        new = backlog.take(wanted)
        is_over = new.shape[1] < wanted
        heard, mended = torch.cat([heard, new], -1), torch.cat([mended, new], -1)
        spare = max(0, heard.shape[1] - size) // grid * grid
        heard, mended, first = heard[:, spare:], mended[:, spare:], first + spare

        if new.numel():
            survey.add_levels(new)
            sounding += new.shape[1] * bool(new.abs().max() > _SILENCE)
        if has_holes(kinds):
            latest = heard[:, -(step + ahead + round(_HOLE_CONTEXT * rate)) :]
            mended[:, -latest.shape[1] :] = without_holes(
                latest, rate, survey.clips_at(), kinds, plan.request
            )
        if "bandwidth" in kinds:
            survey.add_spectrum(heard[:, -(step + 3 * survey.stft.hop_length) :])
            if sounding >= _ENOUGH_FOR_A_CUTOFF * rate:
                cutoff = survey.cutoff()

        start, stop = first * plan.rate // rate, round((first + heard.shape[1]) * plan.rate / rate)
        window = _at_rate(mended, rate, plan.rate, stop - start)
        known = known_up_to(cutoff, rate, space.rate, "bandwidth" in kinds)
        adds_highs = "bandwidth" in kinds and math.isfinite(known)
        result = restored(window, plan, renderer.diffusion, kinds, known, adds_highs, running)
        result = result[:, done - start :]
        if len(fading):
            rise = eased(torch.linspace(0, 1, fading.shape[1] + 2)[1:-1])
            result[:, : len(rise)] = fading.lerp(result[:, : len(rise)], rise)
        count = result.shape[1] - (not is_over) * (ahead * plan.rate // rate)
        fading, done = result[:, count : count + int(_FADE * plan.rate)], done + count
        yield result[:, :count].clone()


def _at_rate(audio: Tensor, rate: int, wanted: int, length: int) -> Tensor:
    """A streaming resampler would hold back more than all the rest does."""
    if rate != wanted:
        audio = torch.from_numpy(soxr.resample(audio.T.contiguous().numpy(), rate, wanted).T)
    return F.pad(audio, (0, length - audio.shape[1]))


def _checked(chunks: Iterable[tuple[str, Tensor | np.ndarray]]) -> Iterator[Tensor]:
    channels = None
    for name, chunk in chunks:
        audio = Source.checked(chunk, name)
        if len(audio) != (channels := channels or len(audio)):
            raise InputError(
                f"{name} has {len(audio)} channels, and those before it had {channels}. Pass "
                "[channels, samples] with the same channels throughout."
            )
        # A whole recording on such a scale is rescaled, but a stream's start has already left.
        if integer_bits(peak := float(audio.abs().max())):
            raise InputError(f"{name} reaches {peak:.3g}. Scale it so that full scale is 1.")
        yield audio
