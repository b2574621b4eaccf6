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
from unhiss.diffusion.inpainting import interpolate_gaps
from unhiss.diffusion.phase import Given
from unhiss.diffusion.representations import Magnitudes, Waveform
from unhiss.editing.chunker import Window
from unhiss.editing.timeline import FADE_SECONDS, eased

# How freely new frames depart from the context's mean spectrum. With more, a long sound changes
# its timbre at the joins; with less, a beat fades into a wash.
_FAR_STRENGTH = 0.75
_NEVER = 1e-6
# Above this noise level a continuation is not autoguided, and sees only its last few frames
# clearly. Otherwise it exaggerates its past, and a long piece settles on its commonest chord.
OUTLINE_SIGMA, _LAST_FRAMES = 8.0, 16


class Constraint(NamedTuple):
    source: Tensor  # [rows, features, frames]
    release: Tensor  # [frames]: the noise level at which each is released

    @property
    def continues(self) -> bool:
        return bool(self.release[0] <= _NEVER and self.release[-1].isinf())

    def shown_below(self) -> Tensor:
        """[frames]: the noise level under which a network that takes known frames sees each."""
        is_kept = self.release <= _NEVER
        is_old = (is_kept.cumsum(0) <= is_kept.sum() - _LAST_FRAMES) & self.continues
        return torch.where(is_kept, torch.where(is_old, OUTLINE_SIGMA, math.inf), 0.0)


def level_of(diffusion: Diffusion, strength: float) -> float:
    """The noise level from which a variation of this strength starts."""
    highest, *_, lowest = diffusion.process.levels(diffusion.process.default_steps).tolist()
    return lowest * (highest / lowest) ** strength if strength < 1 else math.inf


def constraint_for(window: Window, diffusion: Diffusion, audio: AudioFormat) -> Constraint | None:
    """None for a window with nothing in it yet."""
    representation, is_blank, is_new = diffusion.representation, window.is_blank, window.newness > 0
    if is_blank.all():
        return None
    source = representation.encode((window.audio * ~is_blank).to(representation.std.device))
    if not isinstance(representation, Waveform):  # A frame is spoilt by any sample that it reads.
        size, hop = audio.win_length, audio.hop_length
        size *= 2 if isinstance(representation, Bands) else 1  # Their attacks read further.
        padded = F.pad(is_blank.float(), (size // 2, size))
        is_blank = padded.unfold(0, size, hop)[: source.shape[-1]].any(1)
        is_new = is_new[(hop * torch.arange(source.shape[-1])).clamp(max=len(is_new) - 1)]
    is_blank, is_new = is_blank.to(source.device), is_new.to(source.device)

    level = functools.partial(level_of, diffusion)
    release = torch.where(is_new & (window.strength > 0), level(window.strength), 0.0)
    guess, gradual = source, torch.full_like(release, math.inf)
    if isinstance(representation, Magnitudes) and not is_blank.all():
        guess, gradual = interpolate_gaps(source, ~is_blank, level(_FAR_STRENGTH))
    # A fade may fall between two frames, and sampling still needs a level to start from.
    return Constraint(guess, torch.where(is_blank, gradual, release).clamp(min=_NEVER))


def given_by(window: Window, audio: AudioFormat, device: torch.device) -> Given:
    """The first guess fades out towards what is blank, as the phase of a cut is that of a click."""
    there, reach = window.audio * ~window.is_blank, round(FADE_SECONDS * audio.sampling_rate / 2)
    near = F.max_pool1d(window.is_blank.float()[None], 2 * reach + 1, 1, reach)
    taper = 1 - F.avg_pool1d(near, 2 * reach + 1, 1, reach, count_include_pad=False)
    guess = there * eased(taper)
    return Given(there.to(device), 1 - window.newness.to(device), guess.to(device))
