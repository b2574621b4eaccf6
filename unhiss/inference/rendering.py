"""From noise to audio on one device: a whole sound, or a window of a long one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.condition import KNOWN_SIGMA, Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.exact import Exact
from unhiss.conditioning.request import Place, Request
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.forecast import follow
from unhiss.diffusion.guidance import guide
from unhiss.diffusion.inpainting import inpaint, reveal
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.phase import Given
from unhiss.diffusion.samplers import Denoiser, NoiseSource
from unhiss.editing.chunker import Window
from unhiss.editing.constraints import OUTLINE_SIGMA, Constraint, constraint_for, given_by, level_of
from unhiss.editing.timeline import USUAL_STRENGTH, Timeline
from unhiss.editing.tracks import Track, block_frames, render_track
from unhiss.editing.windows import Memory, render_timeline
from unhiss.inference.plan import Plan
from unhiss.inference.restoring import restore
from unhiss.registry import find_part
from unhiss.runtime.cuda_graphs import CudaGraph
from unhiss.runtime.devices import autocast
from unhiss.runtime.sampling_cache import sampling_cache

_STEPS_WORTH_A_GRAPH = 6
# A repair hears the longer of these, for the bars around.
_WINDOW_OVER_GAP, _REPAIR_SECONDS = 4, 12
_OPENING_SECONDS = 6
Conditions = tuple[Condition, Condition | None]  # What is asked for, and what to guide away from.


@dataclass(frozen=True)
class Renderer:
    plan: Plan
    conditioning: Conditioning
    audio: AudioFormat
    clip_length: int
    is_normalised: bool
    diffusion: Diffusion
    early: Diffusion | None
    precision: str
    may_record: bool  # A process can record only one CUDA graph at a time.

    @property
    def _device(self) -> torch.device:
        return self.diffusion.representation.std.device

    @torch.no_grad()
    def chunks(self, numbers: range) -> Iterator[Tensor]:
        """[len(numbers), channels, samples] on the CPU, one after another."""
        plan, representation = self.plan, self.diffusion.representation
        if plan.request.track:
            yield from self._along_track(plan.request.track, numbers)
        elif damage := self.conditioning.damage:
            running = partial(autocast, self._device, self.precision)
            chunks = restore(plan, self.diffusion, damage.kinds, self.audio.segment_length, running)
            yield from (chunk[None] for chunk in chunks)
        elif self.conditioning.exact:
            yield self._exactly(self.conditioning.exact, numbers)
        elif plan.timeline:
            yield from self._along_timeline(plan.timeline, numbers[0])
        else:
            noise = self._noise([(x,) for x in numbers], representation.shape(plan.length))
            x = self._solve(self._conditions(numbers, 0, plan.length), noise)
            yield representation.decode(x, plan.length).cpu()

    def _exactly(self, exact: Exact, numbers: range) -> Tensor:
        request, space, constraint = self.plan.request, self.diffusion.representation, None
        frames = exact.frames(request, space)
        if request.source:
            strength = USUAL_STRENGTH if request.strength is None else request.strength
            source = space.of_batch(exact.analyse(request, space).to(self._device), None)
            release = torch.full((frames,), level_of(self.diffusion, strength), device=self._device)
            constraint = Constraint(source[None], release)
        noise = self._noise([(request.take(x),) for x in numbers], (len(space.mean), frames))
        rows = self._solve(self._conditions(numbers, 0, self.plan.length), noise, constraint)
        sounds = [
            exact.render(request, x, space, row) for x, row in zip(numbers, rows, strict=True)
        ]
        if request.source:
            sounds = [request.source.resembled_by(x, self.plan.length) for x in sounds]
        return torch.stack(sounds)

    def _along_track(self, track: Track, numbers: range) -> Iterator[Tensor]:
        space, audio = self.diffusion.representation, self.audio
        block = space.shape(block_frames(audio) * audio.hop_length)[1] - space.shape(0)[1]

        def render(window: Window, blocks: range, head: Given | None) -> Tensor:
            features, frames = space.shape(length := len(window.newness))
            draw = self._noise([(x, k) for x in numbers for k in blocks], (features, block))

            def noise() -> Tensor:
                return rearrange(draw(), "(b k) f t -> b f (k t)", b=len(numbers))[..., :frames]

            conditions = self._conditions(numbers, window.start, length)
            head = head and Given(head.audio.to(self._device), head.weight.to(self._device))
            x = self._solve(conditions, noise)
            return space.decode(x, length, space.mel_in(conditions[0]), head).cpu()

        return render_track(track, audio, len(numbers), render)

    def _along_timeline(self, timeline: Timeline, number: int) -> Iterator[Tensor]:
        space, audio = self.diffusion.representation, self.audio
        opening = None
        if isinstance(space, Bands):  # Their network takes any length, so no more than is needed.
            needed = math.ceil(timeline.length * audio.sampling_rate / timeline.rate)
            if timeline.keeps_length:
                changes = [last - first for first, last in timeline.changed(audio.sampling_rate)]
                around = _WINDOW_OVER_GAP * max(changes, default=0)
                needed = min(needed, max(around, _REPAIR_SECONDS * audio.sampling_rate))
            size = min(audio.segment_length, max(needed * (1 + timeline.is_loop), self.clip_length))
            audio = audio._replace(segment_length=size)
            is_free = not (timeline.source or timeline.is_loop)
            opening = _OPENING_SECONDS * audio.sampling_rate if is_free else None
        memory = memory_of(self.diffusion, audio)._replace(opening=opening)
        given_length = timeline.source and timeline.source.audio.shape[1]
        input_end = given_length and math.ceil(given_length * audio.sampling_rate / timeline.rate)

        def render(window: Window) -> Tensor:
            rows, length = len(window.audio), window.audio.shape[-1]
            place = (number, window.number) if window.number else (number,)
            constraint = constraint_for(window, self.diffusion, audio, input_end)
            conditions = self._conditions([number] * rows, window.start, length)
            x = self._solve(
                conditions, self._noise([place] * rows, space.shape(length)), constraint
            )
            given = constraint and given_by(window, audio, self._device)
            return space.decode(x, length, given=given).cpu()

        return render_timeline(timeline, audio, self.is_normalised, memory, render)

    def _conditions(self, numbers: Sequence[int], start: int, length: int) -> Conditions:
        frames = self.audio.frames(length)
        places = [Place(number, self.plan.progress(number), start, frames) for number in numbers]
        return self.conditioning.of_request(self.plan.request, places, self._device)

    def _noise(self, places: Sequence[tuple[int, ...]], shape: Sequence[int]) -> NoiseSource:
        """A row for each place, which starts with a sound's number. A morph's all share 0."""
        request = self.plan.request

        def source(seed: int) -> SeededNoise:
            keys = ([seed, number * (not request.is_morph), *rest] for number, *rest in places)
            seeds = [int(np.random.SeedSequence(key).generate_state(1)[0]) for key in keys]
            return SeededNoise(seeds, shape, self._device)

        if request.morph_seed in (None, request.seed):
            return source(request.seed)
        first, last = source(request.seed), source(request.morph_seed or 0)
        # Along a quarter circle, as a straight line between two noises would lose variance.
        shares = [self.plan.progress(place[0]) for place in places]
        angles = math.pi / 2 * torch.tensor(shares, device=self._device)[:, None, None]
        return lambda: angles.cos() * first() + angles.sin() * last()

    def _solve(
        self, conditions: Conditions, noise: NoiseSource, constraint: Constraint | None = None
    ) -> Tensor:
        diffusion, request, sigmas = self.diffusion, self.plan.request, self.plan.sigmas
        space, start = diffusion.representation, noise()
        # The network expects an input of unit variance, also where the schedule stops short.
        x = start / diffusion.process.scalings(torch.tensor(sigmas[0])).c_in.item()
        hears_music = diffusion.takes_known_frames and isinstance(space, Bands)
        is_continued = bool(constraint and hears_music and constraint.continues)
        most = OUTLINE_SIGMA if is_continued else None
        guided = guided_denoiser(diffusion, self.early, conditions, request, most)
        denoise = guided(None)
        if constraint:
            source, release, ahead = constraint
            top = min(sigmas[0], float(release.max()))  # Above it, no frame is free.
            sigmas = [top, *(sigma for sigma in sigmas if sigma < 0.99 * top)]
            x = torch.where(release <= top, source + top * start, x)
            if diffusion.takes_known_frames:
                below = constraint.shown_below(is_continued)
                denoise = reveal(guided, source + KNOWN_SIGMA * start, below)
            denoise = inpaint(denoise, source, release)
            if ahead is not None and isinstance(space, Bands):
                denoise = follow(denoise, space, source, ahead)
        wants_graph = request.compile is True and len(sigmas) > _STEPS_WORTH_A_GRAPH
        if x.is_cuda and self.may_record and wants_graph:
            denoise = CudaGraph(denoise, x.device)
        with sampling_cache(), autocast(x.device, self.precision):
            return self._sample(denoise, x, sigmas, noise)

    def _sample(
        self, denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: NoiseSource
    ) -> Tensor:
        return find_part("sampler", self.plan.request.sampler)(denoise, x, sigmas, noise)


def memory_of(diffusion: Diffusion, audio: AudioFormat) -> Memory:
    """What a window of `audio.segment_length` takes over from the one before it."""
    size = audio.segment_length
    if isinstance(diffusion.representation, Bands):
        # Their long frames need a long overlap to agree in.
        return Memory(size // 2, 4 * audio.filter_length / audio.sampling_rate, True)
    return Memory(size // (2 if diffusion.takes_known_frames else 4))


def guided_denoiser(
    diffusion: Diffusion,
    early: Diffusion | None,
    conditions: Conditions,
    request: Request,
    autoguidance_max_sigma: float | Tensor | None,
) -> Callable[[Tensor | None], Denoiser]:
    """The denoiser for each mask of known frames."""
    (asked, unasked), ceiling = conditions, diffusion.representation.ceiling()

    def guided(known: Tensor | None) -> Denoiser:
        denoise = diffusion.denoiser(asked._replace(known=known))
        if unasked:
            weak = diffusion.denoiser(unasked._replace(known=known))
            denoise = guide(denoise, weak, request.guidance, request.guidance_max_sigma, ceiling)
        if early is None:
            return denoise
        weak = early.denoiser(asked._replace(known=known))  # arXiv:2406.02507
        return guide(denoise, weak, request.autoguidance, autoguidance_max_sigma, ceiling)

    return guided
