"""The one path from noise to audio, for previews, `generate.py` and Python alike."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from unhiss.assembly.build import AudioFormat, clip_length
from unhiss.assembly.compiling import compile_if, is_long
from unhiss.condition import KNOWN_SIGMA, Condition
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.guidance import guide
from unhiss.diffusion.inpainting import hold, reveal
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.samplers import SAMPLERS, Denoiser, NoiseSource
from unhiss.editing.constraints import OUTLINE_SIGMA, Anchor, anchor_for, given_by
from unhiss.editing.following import Piece, block_frames, in_pieces
from unhiss.editing.windows import Memory, Window, in_windows
from unhiss.inference.plan import Plan
from unhiss.runtime.cuda_graphs import CudaGraph
from unhiss.runtime.devices import autocast, choose_precision
from unhiss.runtime.sampling_cache import sampling_cache
from unhiss.storage.checkpoint import Weights

_STEPS_WORTH_A_GRAPH = 6


class Sample(NamedTuple):
    number: int
    label: str | None
    audio: Tensor  # [channels, samples] on the CPU


class Streamed(NamedTuple):
    """A sample whose stretches [channels, samples] need not be in memory together."""

    number: int
    label: str | None
    stretches: Iterator[Tensor]


class _Networks(NamedTuple):
    main: Diffusion
    early: Diffusion | None
    precision: str
    may_record: bool = True  # A process can record only one CUDA graph at a time.


def _networks(
    diffusion: Diffusion, early_weights: Weights, plan: Plan, device: torch.device | None = None
) -> _Networks:
    """`diffusion` itself if that will do, and otherwise copies."""
    settings, own = plan.config.generate, diffusion.representation.std.device
    device = device or own
    precision = choose_precision(settings.precision, device, without_bf16="fp32")
    frames = plan.count * len(plan.sigmas) * diffusion.representation.shape(plan.length)[1]
    is_long_job = is_long(diffusion.backbone, frames, device)

    def prepare(weights: Weights | None) -> Diffusion:
        if weights is None and device == own and not is_long_job and settings.compile is not True:
            return diffusion
        replica = copy.deepcopy(diffusion).to(device)
        if weights is not None:
            replica.backbone.load_state_dict(weights)
        compile_if(settings.compile, is_long_job, replica.backbone)
        return replica

    is_autoguided = early_weights and settings.autoguidance != 1
    return _Networks(prepare(None), prepare(early_weights) if is_autoguided else None, precision)


def sample(
    diffusion: Diffusion, early_weights: Weights, plan: Plan, devices: Sequence[torch.device] = ()
) -> Iterator[Sample]:
    """The plan's samples in order. Batches are shared out to `devices` if there are several."""
    count = plan.count
    replicas = [_networks(diffusion, early_weights, plan, x) for x in (None, *devices[1:count])]
    replicas = [networks._replace(may_record=len(replicas) == 1) for networks in replicas]
    most = 1 if plan.timeline else plan.config.generate.batch_size
    size = max(1, min(most, -(-count // len(replicas))))
    batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    with ThreadPoolExecutor(len(replicas)) as pool:
        run = pool.map if len(replicas) > 1 else map  # The main thread can be interrupted.
        for first in range(0, len(batches), len(replicas)):
            shares = batches[first : first + len(replicas)]
            for samples in run(_sample_batch, replicas, [plan] * len(shares), shares):
                yield from samples


def stream(diffusion: Diffusion, early_weights: Weights, plan: Plan) -> Iterator[Streamed]:
    """The plan's samples in order, each made as it is read."""
    networks = _networks(diffusion, early_weights, plan)
    for number in range(plan.count):
        stretches = (batch[0] for batch in _stretches(networks, plan, range(number, number + 1)))
        yield Streamed(number, plan.label_of(number), stretches)


def _sample_batch(networks: _Networks, plan: Plan, numbers: range) -> list[Sample]:
    audio = torch.cat(list(_stretches(networks, plan, numbers)), dim=-1)
    if plan.mel and plan.mel.level is not None:
        audio *= plan.mel.level / audio.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
    return [Sample(n, plan.label_of(n), sound) for n, sound in zip(numbers, audio, strict=True)]


@torch.no_grad()
def _stretches(networks: _Networks, plan: Plan, numbers: range) -> Iterator[Tensor]:
    representation, audio = networks.main.representation, AudioFormat.of(plan.config.dataset)
    if plan.config.has_bands:
        audio = audio._replace(segment_length=_window_length(plan, audio))
    device, segment = representation.std.device, representation.shape(audio.segment_length)
    weights = list(map(plan.label_weights, numbers))
    labels = torch.tensor(weights, device=device) if plan.known_labels else None

    def render_piece(piece: Piece) -> Tensor:
        features, frames = representation.shape(piece.length)
        block = representation.shape(block_frames(audio) * audio.hop_length)[1]
        places = [(number, k) for number in numbers for k in piece.blocks]
        blocks = _noise(plan, places, (features, block - representation.shape(0)[1]), device)
        mel = piece.mel.to(device).expand(len(numbers), -1, -1)

        def noise() -> Tensor:
            return rearrange(blocks(), "(b k) f t -> b f (k t)", b=len(numbers))[..., :frames]

        x = _solve(networks, plan, Condition(labels, mel), noise)
        return representation.decode(x, piece.length, mel, piece.head)

    def render_window(window: Window) -> Tensor:
        rows = len(window.audio)
        place = (numbers[0], window.number) if window.number else (numbers[0],)
        anchor = anchor_for(window, networks.main, audio)
        condition = Condition(None if labels is None else labels.expand(rows, -1))
        x = _solve(networks, plan, condition, _noise(plan, [place] * rows, segment, device), anchor)
        given = anchor and given_by(window, audio, device)
        return representation.decode(x, audio.segment_length, given=given).cpu()

    if plan.mel:
        yield from (stretch.cpu() for stretch in in_pieces(plan.mel, audio, render_piece))
    elif plan.timeline:
        memory = Memory(audio.segment_length // 4)
        if plan.config.has_bands:  # Their long frames need a long overlap to agree in.
            memory = Memory(
                audio.segment_length // 2, 4 * audio.filter_length / audio.sampling_rate
            )
        is_normalised = plan.config.dataset.normalize
        yield from in_windows(plan.timeline, audio, is_normalised, memory, render_window)
    else:
        noise = _noise(plan, [(number,) for number in numbers], segment, device)
        x = _solve(networks, plan, Condition(labels), noise)
        yield representation.decode(x, audio.segment_length).cpu()


def _window_length(plan: Plan, audio: AudioFormat) -> int:
    """For a network that takes any length: no more than this sound needs."""
    if plan.timeline is None:
        return plan.length
    needed = math.ceil(plan.length * audio.sampling_rate / plan.rate) * (1 + plan.timeline.is_loop)
    return min(audio.segment_length, max(needed, clip_length(plan.config)))


def _noise(
    plan: Plan, places: Sequence[tuple[int, ...]], shape: Sequence[int], device: torch.device
) -> NoiseSource:
    """A row for each place, which starts with a sound's number. A morph's all share number 0."""
    settings = plan.config.generate

    def source(seed: int) -> SeededNoise:
        keys = ([seed, number * (not plan.is_morph), *rest] for number, *rest in places)
        seeds = [int(np.random.SeedSequence(key).generate_state(1)[0]) for key in keys]
        return SeededNoise(seeds, shape, device)

    if settings.morph_seed in (None, settings.seed):
        return source(settings.seed)
    first, last = source(settings.seed), source(settings.morph_seed or 0)
    # Along a quarter circle, as a straight line between two noises would lose variance.
    shares = torch.tensor([plan.progress(place[0]) for place in places], device=device)
    angles = math.pi / 2 * shares[:, None, None]
    return lambda: angles.cos() * first() + angles.sin() * last()


def _solve(
    networks: _Networks,
    plan: Plan,
    condition: Condition,
    noise: NoiseSource,
    anchor: Anchor | None = None,
) -> Tensor:
    (diffusion, early, precision, may_record), settings = networks, plan.config.generate
    sigmas, start = plan.sigmas, noise()
    # The network expects an input of unit variance, also where the schedule stops short.
    x = start / diffusion.process.scalings(torch.tensor(sigmas[0])).c_in.item()
    is_continued = anchor and plan.config.has_bands and anchor.continues
    highest = OUTLINE_SIGMA if is_continued else None

    def guided(known: Tensor | None) -> Denoiser:
        told = condition._replace(known=known)
        denoise = diffusion.denoiser(told, settings.guidance, settings.guidance_max_sigma)
        if early is None:
            return denoise
        # Karras et al. 2024 (arXiv:2406.02507)
        return guide(denoise, early.denoiser(told), settings.autoguidance, highest)

    denoise = guided(None)
    if anchor:
        source, release = anchor
        top = min(sigmas[0], float(release.max()))  # Above it, every frame is held.
        sigmas = [top, *(sigma for sigma in sigmas if sigma < 0.99 * top)]
        x = torch.where(release <= top, source + top * start, x)
        if plan.config.has_bands:
            denoise = reveal(guided, source + KNOWN_SIGMA * start, anchor.shown_below())
        denoise = hold(denoise, source, release)
    wants_graph = settings.compile is True and len(sigmas) > _STEPS_WORTH_A_GRAPH
    if x.is_cuda and may_record and wants_graph:
        denoise = CudaGraph(denoise, x.device)
    with sampling_cache(), autocast(x.device, precision):
        return SAMPLERS[settings.sampler](denoise, x, sigmas, noise)
