"""Which parts of a result are new, and which are the input's."""

import math
import warnings
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.configs.schema import GenerateConfig
from unhiss.configs.spans import parse_spans
from unhiss.editing.sources import Source
from unhiss.errors import InputError

FADE_SECONDS = 0.01  # On either side of a span, and outside it.
USUAL_STRENGTH = 0.5
NO_INPUT = "{} changes a sound, and none is given. Set generate.input."
_SEAM_SECONDS = 0.1  # What an input gives up at its end to become a loop.
_ENDLESS_SECONDS = 10**10  # Three centuries, whose samples a float still counts exactly.
Spans = list[tuple[float, float]]


@dataclass(frozen=True)
class Timeline:
    """Times are in seconds. The result has the input's rate and channels, or else the model's."""

    rate: int
    channels: int
    length: int
    source: Source | None
    made: Spans  # From nothing.
    varied: Spans  # From the input, by `strength`.
    strength: float
    is_loop: bool

    @classmethod
    def of(cls, settings: GenerateConfig, audio: AudioFormat, source: Source | None) -> "Timeline":
        rate = source.rate if source else audio.sampling_rate
        given = source.audio.shape[1] if source else 0
        usual = given or audio.segment_length
        if settings.loop and settings.seconds == math.inf:
            raise InputError("A loop needs an end. Drop generate.loop, or lower generate.seconds.")
        seconds = min(settings.seconds or 0, _ENDLESS_SECONDS)
        length = max(1, round(seconds * rate)) if seconds else usual
        spans = [] if settings.inpaint is None else parse_spans(settings.inpaint)
        strength = settings.strength
        if source is None and (spans or strength is not None):
            key = "generate.inpaint" if spans else "generate.strength"
            raise InputError(NO_INPUT.format(key))
        if source and length < given:
            raise InputError(
                f"generate.seconds={settings.seconds:g} would cut {source.name}, which lasts "
                f"{given / rate:.6g} s. It is the length of the result, so raise it or drop it."
            )
        if source and spans and spans[-1][0] >= given / rate:
            raise InputError(
                f"generate.inpaint has a span from {spans[-1][0]:g} s, and {source.name} ends at "
                f"{given / rate:.6g} s. Give times in seconds."
            )
        if source and (end := max((x for _, x in spans), default=0)) > length / rate + FADE_SECONDS:
            warnings.warn(
                f"generate.inpaint has a span up to {end:g} s, and the sound ends at "
                f"{length / rate:.6g} s, so the span ends there. generate.seconds makes it longer.",
                stacklevel=1,
            )
        if source and strength is None and not (spans or settings.seconds or settings.loop):
            strength = USUAL_STRENGTH
        made, varied = (spans, []) if strength is None else ([], spans or [(0, given / rate)])
        if length > given:
            made = [*made, (given / rate, length / rate)]
        if settings.loop:
            seam = min(_SEAM_SECONDS, length / rate / 4)
            made = [*made, (length / rate - seam, length / rate)]
        channels = len(source.audio) if source else audio.channels
        return cls(rate, channels, length, source, made, varied, strength or 0.0, settings.loop)

    @property
    def keeps_input(self) -> bool:
        """Whether some of the input must come out sample for sample."""
        if self.source is None:
            return False
        return not self.strength or self.varied != [(0, self.source.audio.shape[1] / self.rate)]

    @property
    def keeps_length(self) -> bool:
        """Whether it only changes spans of an input, and neither extends nor loops it."""
        given = self.source.audio.shape[1] if self.source else 0
        return self.length == given and not self.is_loop

    def changed(self, rate: int) -> list[tuple[int, int]]:
        """The samples at `rate` that change, fades included, as ordered spans that do not touch."""
        fade, length = round(FADE_SECONDS * rate), math.ceil(self.length * rate / self.rate)
        merged: list[tuple[int, int]] = []
        for start, end in sorted(self.made + self.varied * (self.strength > 0)):
            first, last = max(0, round(start * rate) - fade), min(length, round(end * rate) + fade)
            if merged and first <= merged[-1][1]:
                first, last = merged[-1][0], max(last, merged.pop()[1])
            merged.append((first, last))
        return merged

    def newness(self, rate: int, start: int, count: int, only_made: bool = False) -> Tensor:
        """[count] from sample `start`: 1 within the spans, falling to 0 over their fades."""
        fade, shares = round(FADE_SECONDS * rate), torch.zeros(count)
        for begin, end in self.made + self.varied * (self.strength > 0 and not only_made):
            first, last = round(begin * rate) - start, round(end * rate) - start
            if first - fade < count and last + fade > 0:
                places = torch.arange(count)
                outside = torch.maximum(first - places, places + 1 - last)
                shares = shares.maximum((1 - outside / (fade + 1)).clamp(0, 1))
        return shares


def eased(ramp: Tensor) -> Tensor:
    """A fade from 0 to 1 without the corners, which would spread a pure tone over the spectrum."""
    return torch.sin(torch.pi / 2 * ramp) ** 2


def excerpt(audio: Tensor, start: int, count: int) -> Tensor:
    """[..., count] from sample `start`, with zeros past the end."""
    part = audio[..., start : start + count]
    return F.pad(part, (0, count - part.shape[-1]))


def at_least(audio: Tensor, count: int) -> Tensor:
    """[..., samples], repeated until it has `count` of them, as a short loop would be."""
    return audio.tile(-(-count // audio.shape[-1]))
