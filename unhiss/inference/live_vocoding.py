"""Audio for a mel that is still arriving."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.conditioning.request import Request
from unhiss.diffusion.phase import Given
from unhiss.diffusion.representations import Magnitudes
from unhiss.editing.tracks import Track, block_frames
from unhiss.inference.pipeline import Pipeline
from unhiss.inference.rendering import Renderer

_WANTED_LATENCY = 0.1  # Seconds.
_PAST_FRAMES, _FUTURE_FRAMES = 6, 2  # More for the network. The future repeats the newest frame.
_NOISE_FRAMES = 16


class _Pace(NamedTuple):
    """A window of frames: those that are settled, those that it settles, and those still open."""

    behind: int
    step: int
    ahead: int

    @classmethod
    def of(cls, audio: AudioFormat) -> "_Pace":
        window, hop = audio.win_length, audio.hop_length
        allowed = 1 + int(_WANTED_LATENCY * audio.sampling_rate - window) // hop
        unsettled = min(1 + -(-window // hop), max(3, allowed))
        step = max(1, (unsettled - 1) // 2)
        return cls(-(-3 * window // (2 * hop)) - 1, step, unsettled - step)


def latency(pipeline: Pipeline) -> float:
    """From a sound entering the window of a mel's frame to its leaving the vocoder."""
    audio = pipeline.audio
    if _retrieves_phase(pipeline):
        pace = _Pace.of(audio)
        samples = (pace.step + pace.ahead - 1) * audio.hop_length + audio.win_length
    else:
        samples = (2 * block_frames(audio) - 1) * audio.hop_length + -(-audio.win_length // 2)
    return samples / audio.sampling_rate


def vocode(pipeline: Pipeline, request: Request) -> Iterator[Tensor]:
    """Chunks [channels, samples]."""
    track, is_on_cpu = request.track, pipeline.diffusion.representation.std.is_cpu
    assert track
    if _retrieves_phase(pipeline) and is_on_cpu and request.precision == "auto":
        request = dataclasses.replace(request, precision="fp32")  # Faster on so few frames.
    renderer = pipeline._renderer(pipeline.plan(request), None, False)
    if _retrieves_phase(pipeline):
        return _frame_by_frame(renderer, track)
    return (chunk[0] for chunk in renderer._along_track(track, range(1)))


def _retrieves_phase(pipeline: Pipeline) -> bool:
    return isinstance(pipeline.diffusion.representation, Magnitudes)


def _frame_by_frame(renderer: Renderer, track: Track) -> Iterator[Tensor]:
    """The newest frames are a draft, which later steps revise (as in Zhu et al. 2007's RTISI-LA).

    Their magnitudes are revised too, so the network's own look-ahead adds no latency.
    """
    space, audio, pace = renderer.diffusion.representation, renderer.audio, _Pace.of(renderer.audio)
    assert isinstance(space, Magnitudes)
    hop, span = audio.hop_length, sum(pace)
    settled, stride = pace.behind * hop - audio.win_length // 2, pace.step * hop
    draft = None
    for end in itertools.count(pace.step, pace.step):
        is_over = track.reach(end) < end
        start = (end - span) * hop + settled + track.offset  # In the result.
        if is_over and start >= track.length:
            return
        x, mel = _features(renderer, end - span, span)
        head = None
        if draft is not None:
            head = Given(draft, (torch.arange(draft.shape[-1], device=x.device) < settled).float())
        sound = space.revise(x, mel, head)
        draft = sound[..., stride:]
        yield sound[0, :, settled : settled + stride][
            :, max(0, -start) : track.length - start
        ].cpu()


def _features(renderer: Renderer, first: int, count: int) -> tuple[Tensor, Tensor]:
    """What the network makes of these frames, and their mel."""
    space, audio = renderer.diffusion.representation, renderer.audio
    first, total = first - _PAST_FRAMES, _PAST_FRAMES + count + _FUTURE_FRAMES
    length = (total - 1) * audio.hop_length + audio.filter_length % 2
    conditions = renderer._conditions([0], first * audio.hop_length, length)
    # A frame keeps its noise from step to step. Keys must not be negative.
    block, skipped = divmod(first + total, _NOISE_FRAMES)
    places = [(0, block + k) for k in range(-(-(skipped + total) // _NOISE_FRAMES))]
    draw = renderer._noise(places, (space.shape(0)[0], _NOISE_FRAMES))

    def noise() -> Tensor:
        return rearrange(draw(), "k f t -> 1 f (k t)")[..., skipped : skipped + total]

    x, mel = renderer._solve(conditions, noise), space.mel_in(conditions[0])
    assert mel is not None
    kept = slice(_PAST_FRAMES, _PAST_FRAMES + count)
    return x[..., kept], mel[..., kept]
