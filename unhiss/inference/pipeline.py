"""The one path from a request to audio: for the commands, Python, previews and scores."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unhiss.assembly.build import clip_length
from unhiss.assembly.compiling import compile_if, is_long
from unhiss.audio.format import AudioFormat
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.data.loader import in_batches
from unhiss.diffusion.diffusion import Diffusion
from unhiss.editing.recording import Recording
from unhiss.editing.sources import Source
from unhiss.editing.tracks import Track
from unhiss.inference.plan import Plan
from unhiss.inference.rendering import Renderer
from unhiss.runtime.devices import choose_precision
from unhiss.storage.checkpoint import Weights

_LONGEST_IN_A_BATCH = 30  # Seconds of a track. Longer ones are made one by one, as they are read.
_MOST_SAMPLES_IN_A_BATCH = 2**21


class Sample(NamedTuple):
    number: int
    label: str | None
    audio: Tensor  # [channels, samples] on the CPU


class Take(NamedTuple):
    """One sound, in chunks [channels, samples] that need not be in memory together."""

    number: int
    label: str | None
    chunks: Iterator[Tensor]
    level: float | None = None  # The RMS to give it once it is whole.
    title: str = ""  # What was asked of it, for people.
    name: str | None = None  # For its file, such as `F#3` or `124bpm_0`, if that says more.
    note: int | None = None  # MIDI
    tempo: tuple[float, int] | None = None  # A loop's BPM and beats.

    def joined(self) -> Sample:
        audio = torch.cat(list(self.chunks), dim=-1)
        if self.level is not None:
            audio *= self.level / audio.square().mean().sqrt().clamp(min=1e-12)
        return Sample(self.number, self.label, audio)


@dataclass(frozen=True)
class Pipeline:
    diffusion: Diffusion
    conditioning: Conditioning
    early_weights: Weights  # A weaker self, for autoguidance. There may be none.
    audio: AudioFormat
    clip_length: int
    is_normalised: bool
    in_bf16: Diffusion | None = None  # `diffusion`, with the casts of autocast already made.

    @classmethod
    def of(
        cls, config: Config, diffusion: Diffusion, conditioning: Conditioning, early: Weights
    ) -> "Pipeline":
        audio, is_normalised = AudioFormat.of(config.settings()), config.dataset.normalize
        return cls(diffusion, conditioning, early, audio, clip_length(config), is_normalised)

    def with_weights_cast(self) -> "Pipeline":
        """For weights that no longer change. Casting them at each step is a tenth of a drum hit."""
        in_bf16 = copy.deepcopy(self.diffusion)
        for layer in in_bf16.backbone.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()
        return dataclasses.replace(self, in_bf16=in_bf16)

    def request(self, config: Config) -> Request:
        """What `config` asks for, short of `generate.input`."""
        if (name := config.generate.mel_name) is not None:
            reader = self.conditioning.needs_paired(f"generate.mel_name={name}").reader(config)
            return Request.of(config, track=reader.named(name))
        paired = self.conditioning.paired
        return Request.of(config, track=paired and paired.example())

    def plan(self, request: Request) -> Plan:
        return Plan.of(request, self.diffusion, self.conditioning, self.audio)

    def with_input(self, request: Request, sound: Path | Source) -> Request:
        if not self.conditioning.damage:
            source = sound if isinstance(sound, Source) else Source.read(sound)
            return dataclasses.replace(request, source=source)
        if isinstance(sound, Source):
            return dataclasses.replace(request, recording=Recording.of(sound))
        self.conditioning.damage.tell_cutoff(sound.name, recording := Recording.read(sound))
        return dataclasses.replace(request, recording=recording)

    def without_input(self, request: Request) -> Request:
        """For checking all that does not depend on an input, which each file would else repeat."""
        if self.conditioning.paired:
            return dataclasses.replace(request, track=Track(torch.zeros(0, 0), 0))
        if self.conditioning.damage:
            return self.with_input(request, Source(torch.zeros(1, 1), self.audio.sampling_rate, ""))
        return dataclasses.replace(request, strength=None, inpaint=None)

    def cut(self, request: Request, length: int) -> Request:
        """As many sounds, of at most `length` samples unless they are notes or loops."""
        if (plan := self.plan(request)).length <= length or self.conditioning.exact:
            return request
        return dataclasses.replace(request, seconds=length / plan.rate, n_samples=plan.count)

    def run(self, request: Request, devices: Sequence[torch.device] = ()) -> Iterator[Take]:
        """The sounds in order. Batches are shared out to `devices` if there are several."""
        plan, track = self.plan(request), request.track
        request = plan.request
        is_long_track = track and plan.length > _LONGEST_IN_A_BATCH * plan.rate
        is_alone = plan.timeline or request.recording or is_long_track
        others = () if is_alone else devices[1 : plan.count]
        renderers = [self._renderer(plan, device, not others) for device in (None, *others)]
        most = 1 if is_alone else request.batch_size
        if not self.diffusion.representation.std.is_cuda:  # There, too much is never refused.
            most = min(most, max(Request.batch_size, _MOST_SAMPLES_IN_A_BATCH // plan.length))
        size = max(1, min(most, -(-plan.count // len(renderers))))
        batches = in_batches(range(plan.count), size)

        def takes(renderer: Renderer, numbers: range) -> list[Take]:
            chunks = renderer.chunks(numbers)
            sounds: list[Iterator[Tensor]] = [(chunk[0] for chunk in chunks)]
            if not is_alone:
                sounds = [iter([sound]) for sound in torch.cat(list(chunks), dim=-1)]
            level = track.level if track else None
            return [
                Take(x, chunks=sound, level=level, **self.conditioning.tags(request, x))
                for x, sound in zip(numbers, sounds, strict=True)
            ]

        with ThreadPoolExecutor(len(renderers)) as pool:
            apply = pool.map if others else map  # The main thread can be interrupted.
            for first in range(0, len(batches), len(renderers)):
                for batch in apply(takes, renderers, batches[first : first + len(renderers)]):
                    yield from batch

    def samples(self, request: Request) -> Iterator[Sample]:
        return map(Take.joined, self.run(request))

    def sound(self, request: Request, **changes: Any) -> Tensor:
        """Just one, as [channels, samples], for `request` with these `changes`."""
        (sample,) = self.samples(dataclasses.replace(request, n_samples=1, **changes))
        return sample.audio

    def _renderer(self, plan: Plan, device: torch.device | None, may_record: bool) -> Renderer:
        """On `self.diffusion` itself if that will do, and otherwise on copies."""
        request, diffusion = plan.request, self.diffusion
        own = diffusion.representation.std.device
        device = device or own
        precision = choose_precision(request.precision, device, without_bf16="fp32")
        frames = plan.count * len(plan.sigmas) * diffusion.representation.shape(plan.length)[1]
        is_long_job = is_long(diffusion.backbone, frames, device)

        def prepare(weights: Weights | None) -> Diffusion:
            if weights is None and device == own and not (is_long_job or request.compile is True):
                return self.in_bf16 if self.in_bf16 and precision == "bf16" else diffusion
            replica = copy.deepcopy(diffusion).to(device)
            if weights is not None:
                replica.backbone.load_state_dict(weights)
            compile_if(request.compile, is_long_job, replica.backbone)
            return replica

        is_autoguided = self.early_weights and request.autoguidance != 1
        networks = prepare(None), prepare(self.early_weights) if is_autoguided else None
        sizes = self.audio, self.clip_length, self.is_normalised
        return Renderer(plan, self.conditioning, *sizes, *networks, precision, may_record)
