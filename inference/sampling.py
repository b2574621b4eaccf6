"""The one path from noise to audio, for previews, `generate.py` and Python alike."""

import copy
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from unhiss.condition import Condition
from unhiss.configs.schema import Config
from unhiss.constants import holding_constants
from unhiss.devices import autocast, choose_precision
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.guidance import guide
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.process import Process
from unhiss.diffusion.samplers import SAMPLERS, NoiseSource
from unhiss.diffusion.schedules import Schedule
from unhiss.errors import InputError, suggest
from unhiss.inference.build import AudioFormat
from unhiss.inference.compiling import compile_if, is_long
from unhiss.inference.pieces import MelInput, Piece, block_frames, in_pieces
from unhiss.replay import Replayed
from unhiss.storage.checkpoint import Weights

_STEPS_WORTH_A_GRAPH = 5


class Sample(NamedTuple):
    number: int
    label: str | None
    audio: Tensor  # [channels, samples] on the CPU


@dataclass
class Plan:
    """What `config.generate` asks of a model. Making one checks the request."""

    config: Config
    known_labels: Sequence[str]
    process: Process
    mel: MelInput | None = None

    def __post_init__(self) -> None:
        settings = self.config.generate
        usual = min(32, max(8, len(self.known_labels))) if self.config.model.unconditional else 1
        self.count = usual if settings.n_samples is None else settings.n_samples
        self.cycle = self._labels_in_turn(settings.label)
        if self.known_labels and settings.guidance != 1 and not self.config.train.label_dropout:
            raise InputError(
                "With train.label_dropout=0 the model never learns what to guide away from. "
                "Set generate.guidance=1."
            )
        self.sigmas = self._sigmas()

    def label_of(self, number: int) -> str | None:
        return self.cycle[number % len(self.cycle)] if self.cycle else None

    def _labels_in_turn(self, label: str | None) -> Sequence[str]:
        if label is None:  # A mel is not of just any label.
            return self.known_labels if self.config.model.unconditional else []
        label = unicodedata.normalize("NFC", label)
        if label in self.known_labels:
            return [label]
        if not self.known_labels:
            raise InputError(
                f"This model was trained without labels, so drop generate.label={label}."
            )
        raise InputError(
            f"This model has no label {label!r}. {suggest(label, self.known_labels, 200)}"
        )

    def _sigmas(self) -> list[float]:
        fast, steps = self.config.diffusion.beta, self.config.generate.steps
        if not fast or not self.config.uses("diffusion.beta"):
            return self.process.sampling_sigmas(steps).tolist()
        if steps not in (None, len(fast)):
            raise InputError("diffusion.beta and generate.steps both set the steps. Drop one.")
        levels, trained = Schedule(fast).noise_levels(), float(self.process.levels(1)[0])
        if levels[-1] > trained * 1.001:
            raise InputError(
                f"diffusion.beta reaches a noise level of {levels[-1]:.3g}, beyond the "
                f"{trained:.3g} that the model was trained on. Lower the last betas."
            )
        return [*levels.flip(0).tolist(), 0.0]


class _Networks(NamedTuple):
    main: Diffusion
    early: Diffusion | None
    precision: str


def _networks(
    diffusion: Diffusion, early_weights: Weights, plan: Plan, device: torch.device | None = None
) -> _Networks:
    """`diffusion` itself if that will do, and otherwise copies."""
    settings, own = plan.config.generate, diffusion.representation.std.device
    device = device or own
    precision = choose_precision(settings.precision, device, without_bf16="fp32")
    length = plan.mel.length if plan.mel else AudioFormat.of(plan.config.dataset).segment_length
    frames = plan.count * len(plan.sigmas) * diffusion.representation.shape(length)[1]
    is_long_job = is_long(diffusion.backbone, frames, device)

    def prepare(weights: Weights | None) -> Diffusion:
        if weights is None and device == own and not is_long_job and settings.compile is not True:
            return diffusion
        replica = copy.deepcopy(diffusion).to(device)
        if weights is not None:
            replica.backbone.load_state_dict(weights)
        compile_if(settings.compile, is_long_job, replica.backbone, precision)
        return replica

    is_autoguided = early_weights and settings.autoguidance != 1
    return _Networks(prepare(None), prepare(early_weights) if is_autoguided else None, precision)


def sample(
    diffusion: Diffusion, early_weights: Weights, plan: Plan, devices: Sequence[torch.device] = ()
) -> Iterator[Sample]:
    """The plan's samples in order. Batches are shared out to `devices` if there are several."""
    count = plan.count
    replicas = [_networks(diffusion, early_weights, plan, x) for x in (None, *devices[1:count])]
    size = max(1, min(plan.config.generate.batch_size, -(-count // len(replicas))))
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with ThreadPoolExecutor(len(replicas)) as pool:
        run = pool.map if len(replicas) > 1 else map  # The main thread can be interrupted.
        for first in range(0, len(batches), len(replicas)):
            shares = batches[first : first + len(replicas)]
            for samples in run(_sample_batch, replicas, [plan] * len(shares), shares):
                yield from samples


def stream(
    diffusion: Diffusion, early_weights: Weights, plan: Plan, number: int
) -> Iterator[Tensor]:
    """One sample, as stretches [channels, samples] that need not be in memory together."""
    networks = _networks(diffusion, early_weights, plan)
    return (piece[0] for piece in _stretches(networks, plan, range(number, number + 1)))


def _sample_batch(networks: _Networks, plan: Plan, numbers: range) -> list[Sample]:
    audio = torch.cat(list(_stretches(networks, plan, numbers)), dim=-1)
    if plan.mel and plan.mel.level is not None:
        audio *= plan.mel.level / audio.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
    return [Sample(n, plan.label_of(n), sound) for n, sound in zip(numbers, audio, strict=True)]


@torch.no_grad()
def _stretches(networks: _Networks, plan: Plan, numbers: range) -> Iterator[Tensor]:
    representation, audio = networks.main.representation, AudioFormat.of(plan.config.dataset)
    device = representation.std.device
    weights = [[float(plan.label_of(n) == known) for known in plan.known_labels] for n in numbers]
    labels = torch.tensor(weights, device=device) if plan.known_labels else None

    def seed(*place: int) -> int:
        return int(np.random.SeedSequence([plan.config.generate.seed, *place]).generate_state(1)[0])

    def render(piece: Piece) -> Tensor:
        features, frames = representation.shape(piece.length)
        block = representation.shape(block_frames(audio) * audio.hop_length)[1]
        shape = features, block - representation.shape(0)[1]
        blocks = SeededNoise([seed(n, k) for n in numbers for k in piece.blocks], shape, device)
        mel = piece.mel.to(device).expand(len(numbers), -1, -1)

        def noise() -> Tensor:
            return rearrange(blocks(), "(b k) f t -> b f (k t)", b=len(numbers))[..., :frames]

        x = _solve(networks, plan, Condition(labels, mel), noise)
        return representation.decode(x, piece.length, mel, piece.head)

    if plan.mel:
        yield from (stretch.cpu() for stretch in in_pieces(plan.mel, audio, render))
    else:
        shape = representation.shape(audio.segment_length)
        noise = SeededNoise([seed(number) for number in numbers], shape, device)
        x = _solve(networks, plan, Condition(labels), noise)
        yield representation.decode(x, audio.segment_length).cpu()


def _solve(networks: _Networks, plan: Plan, condition: Condition, noise: NoiseSource) -> Tensor:
    (diffusion, early, precision), settings = networks, plan.config.generate
    # The network expects an input of unit variance, also where the schedule stops short.
    x = noise() / diffusion.process.scalings(torch.tensor(plan.sigmas[0])).c_in.item()
    denoise = diffusion.denoiser(condition, settings.guidance, settings.guidance_max_sigma)
    if early is not None:  # Karras et al. 2024 (arXiv:2406.02507)
        denoise = guide(denoise, early.denoiser(condition), settings.autoguidance)
    if x.is_cuda and settings.compile and len(plan.sigmas) > _STEPS_WORTH_A_GRAPH:
        denoise = Replayed(denoise, x.device)
    with holding_constants(), autocast(x.device, precision):
        return SAMPLERS[settings.sampler](denoise, x, plan.sigmas, noise)
