"""How many sounds a request asks for, and how long, checked before any of them is made."""

import dataclasses
from dataclasses import dataclass

from unhiss.audio.format import AudioFormat
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Request
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.process import Process
from unhiss.diffusion.schedules import Schedule
from unhiss.editing.timeline import NO_INPUT, Timeline
from unhiss.errors import InputError

_USUAL_COUNT, _MOST_USUAL_COUNT = 8, 32
_USUAL_SECONDS = 12  # For bands, whose segments may be longer.


@dataclass(frozen=True)
class Plan:
    request: Request
    count: int
    rate: int
    length: int
    sigmas: list[float]
    timeline: Timeline | None  # None for a sound that is made in one go, or from a track.
    is_guided: bool

    @classmethod
    def of(
        cls, request: Request, diffusion: Diffusion, conditioning: Conditioning, audio: AudioFormat
    ) -> "Plan":
        count, is_guided = _count(request, conditioning), bool(conditioning.guided)
        conditioning.check(request)
        if conditioning.damage and (recording := request.recording):
            rate, steps = conditioning.damage.rate_for(recording), request.steps or 1
            length = round(recording.length * rate / recording.rate)
            return cls(
                request, 1, rate, length, [1 - x / steps for x in range(steps + 1)], None, False
            )
        sigmas = noise_levels(request, diffusion.process)
        if exact := conditioning.exact:
            if request.strength is not None and request.source is None:
                raise InputError(NO_INPUT.format("generate.strength"))
            if not request.cues:
                labels = conditioning.labels_in_turn(request)
                request = exact.settle(dataclasses.replace(request, labels_in_turn=labels), count)
            rate = request.source.rate if request.source else audio.sampling_rate
            count, length = request.n_samples or 0, exact.length(request, rate)
            return cls(request, count, rate, length, sigmas, None, is_guided)

        shaping = [key for key in SHAPING_KEYS if request[key] != Request()[key]]
        if conditioning.paired and (shaping or request.source):
            raise InputError(
                f"A vocoder renders its mel as it is, so drop {next(iter(shaping), 'input')}."
            )
        takes_any_length = isinstance(diffusion.representation, Bands)
        timeline, rate, length = None, audio.sampling_rate, audio.segment_length
        if takes_any_length:
            length = min(length, _USUAL_SECONDS * rate)
        if request.source or any("morph" not in key for key in shaping):
            timeline = Timeline.of(request, audio._replace(segment_length=length), request.source)
            rate, length = timeline.rate, timeline.length
        if takes_any_length and not (request.source or request.loop):
            timeline = timeline if length > audio.segment_length else None
        length = request.track.length if request.track else length
        return cls(request, count, rate, length, sigmas, timeline, is_guided)

    def progress(self, number: int) -> float:
        """How far along a morph this sound is."""
        return number / (self.count - 1) if self.request.is_morph else 0.0


def _count(request: Request, conditioning: Conditioning) -> int:
    if request.n_samples is not None:
        count = request.n_samples
    elif request.is_morph:
        count = _USUAL_COUNT
    elif request.source or request.track or request.seconds:
        count = 1
    else:
        count = min(_MOST_USUAL_COUNT, max(_USUAL_COUNT, conditioning.usual_count()))
    if request.is_morph and count == 1:
        raise InputError("A morph has two ends, so set generate.n_samples to 2 or more.")
    return count


def noise_levels(request: Request, process: Process) -> list[float]:
    if not request.betas:
        return process.sampling_sigmas(request.steps).tolist()
    if request.steps not in (None, len(request.betas)):
        raise InputError("diffusion.beta and generate.steps both set the steps. Drop one.")
    levels, trained = Schedule(request.betas).noise_levels(), float(process.levels(1)[0])
    if levels[-1] > trained * 1.001:
        raise InputError(
            f"diffusion.beta reaches a noise level of {levels[-1]:.3g}, beyond the "
            f"{trained:.3g} that the model was trained on. Lower the last betas."
        )
    return [*levels.flip(0).tolist(), 0.0]
