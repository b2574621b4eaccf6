"""What a window's frames must keep to while they are sampled, and for how long."""

import functools
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.forecast import FORECAST_EXPONENT, GAP_EXPONENT, predict_levels
from unhiss.diffusion.inpainting import interpolate_gaps, nearest_known, predict_gaps
from unhiss.diffusion.phase import Given
from unhiss.diffusion.representations import Magnitudes, Representation, Waveform
from unhiss.editing.chunker import Window
from unhiss.editing.timeline import FADE_SECONDS, eased

# How freely new frames depart from the context's mean spectrum. With more, a long sound changes
# its timbre at the joins; with less, a beat fades into a wash.
_FAR_STRENGTH = 0.75
_NEVER = 1e-6
# A gap is filled with what is expected there, which a trained network varies, for texture. The
# noise level is this for a second, and grows with the square of the length: a long mean is a wash.
_FILL_SIGMA, _LEAST_FILL_SIGMA, _LONGEST_FILL_SECONDS = 0.3, 0.07, 3.0
# Above this noise level a continuation of bands is not autoguided, and sees only its last few
# frames clearly. Otherwise it exaggerates its past, and a piece settles on its commonest chord.
OUTLINE_SIGMA, _LAST_FRAMES = 8.0, 16
# Music that follows a recording starts from a forecast of it, and so on its beat. The noise
# level from which that is varied doubles each second, so within a few it is free.
_FORECAST_SIGMA = 8.0


class Constraint(NamedTuple):
    source: Tensor  # [rows, features, frames]
    release: Tensor  # [frames]: the noise level at which each is released
    ahead: Tensor | None = None  # [frames]: seconds past a recording, where `source` is a forecast

    @property
    def is_kept(self) -> Tensor:
        return self.release <= _NEVER

    @property
    def continues(self) -> bool:
        return bool(self.release[0] <= _NEVER and self.release[-1].isinf())

    def shown_below(self, only_outline: bool) -> Tensor:
        """[frames]: the noise level under which a network that takes known frames sees each."""
        is_kept = self.is_kept
        is_old = (is_kept.cumsum(0) <= is_kept.sum() - _LAST_FRAMES) & only_outline
        return torch.where(is_kept, torch.where(is_old, OUTLINE_SIGMA, math.inf), 0.0)


def level_of(diffusion: Diffusion, strength: float) -> float:
    """The noise level from which a variation of this strength starts."""
    highest, *_, lowest = diffusion.process.levels(diffusion.process.default_steps).tolist()
    return lowest * (highest / lowest) ** strength if strength < 1 else math.inf


def constraint_for(
    window: Window, diffusion: Diffusion, audio: AudioFormat, input_end: int | None
) -> Constraint | None:
    """None for a window with nothing in it yet. A repair's short gaps get their likeliest sound.

    `input_end` is the sample at which the user's recording ends, if there is one.
    """
    representation, is_blank, is_new = diffusion.representation, window.is_blank, window.newness > 0
    if is_blank.all():
        return None
    source = _encoded(window, representation, audio)
    if not isinstance(representation, Waveform):  # A frame is spoilt by any sample that it reads.
        size, hop = audio.win_length, audio.hop_length
        size *= 2 if isinstance(representation, Bands) else 1  # Their attacks read further.
        is_blank = _touched(is_blank, size, hop, source.shape[-1])
        is_new = is_new[(hop * torch.arange(source.shape[-1])).clamp(max=len(is_new) - 1)]
    is_blank, is_new = is_blank.to(source.device), is_new.to(source.device)

    level = functools.partial(level_of, diffusion)
    release = torch.where(is_new & (window.strength > 0), level(window.strength), 0.0)
    guess, gradual, ahead = source, torch.full_like(release, math.inf), None
    if diffusion.takes_known_frames:
        frame_seconds = audio.hop_length / audio.sampling_rate
        predicted = functools.partial(_predicted, source, is_blank, window, representation, audio)
        has_a_mean = isinstance(representation, Magnitudes | Bands)  # Phases average to nothing.
        if input_end is not None and has_a_mean:
            gradual = _fill_levels(is_blank, frame_seconds)
            if (is_filled := is_blank & gradual.isfinite()).any():
                guess = predicted(GAP_EXPONENT).where(is_filled, guess)
        goes_on = isinstance(representation, Bands) and is_blank[-1] and not is_blank[0]
        if goes_on and input_end is not None and window.start + _last_known(window) < input_end:
            ahead = is_blank.flip(0).cummin(0).values.flip(0).cumsum(0) * frame_seconds
            guess = predicted(FORECAST_EXPONENT).where(ahead > 0, guess)
            gradual = (_FORECAST_SIGMA * 2**ahead).where(ahead > 0, gradual)
    elif isinstance(representation, Magnitudes) and not is_blank.all():
        guess, gradual = interpolate_gaps(source, ~is_blank, level(_FAR_STRENGTH))
    # A fade may fall between two frames, and sampling still needs a level to start from.
    return Constraint(guess, torch.where(is_blank, gradual, release).clamp(min=_NEVER), ahead)


def _last_known(window: Window) -> int:
    return int((~window.is_blank).nonzero()[-1])


def _touched(flags: Tensor, size: int, hop: int, frames: int) -> Tensor:
    """[samples] -> [frames]: whether any is set among the `size` around each frame."""
    return F.pad(flags.float(), (size // 2, size)).unfold(0, size, hop)[:frames].any(1)


def _predicted(
    source: Tensor,
    is_blank: Tensor,
    window: Window,
    space: Representation,
    audio: AudioFormat,
    exponent: float,
) -> Tensor:
    guess = predict_gaps(source, ~is_blank)
    if isinstance(space, Bands):
        # Their levels read less far than their attacks, so they are known nearer to a gap.
        size, hop = audio.win_length, audio.hop_length
        is_known = ~_touched(window.is_blank, size, hop, len(is_blank)).to(source.device)
        levels = predict_levels(space, source, is_known, hop / audio.sampling_rate, exponent)
        guess[:, : len(space.bank)] = levels
    return guess


def _encoded(window: Window, representation: Representation, audio: AudioFormat) -> Tensor:
    """What is there. Half of a long window may be blank, and each frame of that is the same."""
    there, length = window.audio * ~window.is_blank, window.audio.shape[-1]
    if isinstance(representation, Bands):
        there = there[..., : _last_known(window) + 3 * audio.filter_length]
    frames = representation.encode(there.to(representation.std.device))
    return F.pad(frames, (0, representation.shape(length)[1] - frames.shape[-1]), "replicate")


def _fill_levels(is_blank: Tensor, frame_seconds: float) -> Tensor:
    """[frames]: infinite in a gap that is long, or has nothing on one side."""
    before, after = nearest_known(~is_blank)
    seconds = (after - before - 1) * frame_seconds
    is_short = (before >= 0) & (after < len(is_blank)) & (seconds <= _LONGEST_FILL_SECONDS)
    return (_FILL_SIGMA * seconds**2).clamp(min=_LEAST_FILL_SIGMA).where(is_short, math.inf)


def given_by(window: Window, audio: AudioFormat, device: torch.device) -> Given:
    """The first guess fades out towards what is blank, as the phase of a cut is that of a click."""
    there, reach = window.audio * ~window.is_blank, round(FADE_SECONDS * audio.sampling_rate / 2)
    is_near = _share_around(window.is_blank, reach) > 0
    guess = there * eased(1 - _share_around(is_near, reach))
    return Given(there.to(device), 1 - window.newness.to(device), guess.to(device))


def _share_around(flags: Tensor, reach: int) -> Tensor:
    """Of the flags within `reach` of each. Running counts take a hundredth of a pooling's time."""

    def counts(values: Tensor) -> Tensor:
        totals = F.pad(values, (reach + 1, reach)).cumsum(0, dtype=torch.int32)
        return totals[2 * reach + 1 :] - totals[: len(values)]

    return counts(flags) / counts(torch.ones_like(flags))
