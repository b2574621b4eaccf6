"""The graph from damaged audio to restored audio, which finds the damage as `Recording` does."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from unhiss.audio.cutoff import cutoff_of
from unhiss.audio.stft import power_of
from unhiss.diffusion.masking import Masking
from unhiss.editing import recording
from unhiss.editing.timeline import eased
from unhiss.inference import restoring
from unhiss.inference.graphs.parts import BATCH, Design, each_row, with_length
from unhiss.inference.graphs.sampling import GraphRenderer
from unhiss.onnx import sizes
from unhiss.onnx.tracer import Axis, Port
from unhiss.runtime.recurrence import recur


def restorer(renderer: GraphRenderer) -> Design:
    plan, diffusion, damage = renderer.plan, renderer.diffusion, renderer.conditioning.damage
    space, rate, request = diffusion.representation, plan.rate, plan.request
    assert damage and request.recording and isinstance(space, Masking)
    kinds = damage.kinds
    adds_highs, known = "bandwidth" in kinds, request.recording.known_up_to(space.rate, False)
    size, overlap = restoring.window_sizes(space, renderer.audio.segment_length, rate)

    def sound(audio: Tensor) -> Tensor:
        cutoff: float | Tensor = known
        if adds_highs:
            found = cutoff_of(_mean_spectrum(audio[0], rate), rate).float()
            cutoff = found.where(found < recording._PASSBAND * space.rate, math.inf)

        def restored(window: Tensor) -> Tensor:
            return restoring.restored(
                window, plan, diffusion, kinds, cutoff, adds_highs, nullcontext
            )

        def channel(samples: Tensor) -> Tensor:
            if restoring.has_holes(kinds):
                survey = recording.Survey(rate)
                survey.add_levels(samples)
                clips_at = survey.clips_at()
                samples = _in_windows(
                    samples,
                    restoring._HOLE_SECONDS * rate,
                    round(restoring._HOLE_OVERLAP * rate),
                    lambda x: restoring.without_holes(x, rate, clips_at, kinds, request),
                )
            return _in_windows(samples, size, overlap, restored)

        return each_row(channel, audio[0])[None]

    inputs = {"audio": Port([BATCH, Axis("channels"), Axis("samples")])}
    return Design("restorer", inputs, lambda audio: each_row(sound, audio), {"damage": kinds})


def _in_windows(
    audio: Tensor, size: int, overlap: int, change: Callable[[Tensor], Tensor]
) -> Tensor:
    """`in_windows`, for [1, samples] that are all there."""
    length, stride = audio.shape[1], size - overlap
    width, rise = sizes.minimum(length, size), eased(torch.linspace(0, 1, overlap + 2)[1:-1])

    def step(number: int, fading: Tensor) -> tuple[Tensor, Tensor]:
        start = sizes.minimum(number * stride, length - width)
        result = with_length(
            change(audio.narrow(1, start, width))[:, number * stride - start :], size
        )
        head = fading.lerp(result[:, :overlap], rise + (1 - rise) * (torch.as_tensor(number) == 0))
        return result[:, stride:], torch.cat([head, result[:, overlap:stride]], 1)

    fading, chunks = recur(1 - (width - length) // stride, step, torch.zeros(1, overlap))
    return torch.cat([chunks.reshape(1, -1), fading], 1).narrow(1, 0, length)


def _mean_spectrum(audio: Tensor, rate: int) -> Tensor:
    """[channels, samples] -> [bins], short of the frames at each block's ends."""
    stft, block = recording.Survey(rate).stft, recording._BLOCK

    def step(number: int, total: Tensor) -> tuple[Tensor, None]:
        count = sizes.maximum(1, sizes.minimum(block, audio.shape[1] - number * block))
        power = power_of(stft(audio.narrow(1, number * block, count))).sum(0)
        frames, is_all = torch.arange(power.shape[1]), stft.frames(audio.shape[1]) <= 3
        is_inner = (frames >= 1) & (frames < power.shape[1] - 2)
        return total + (power * (is_inner | is_all)).sum(1), None

    return recur(-(-audio.shape[1] // block), step, torch.zeros(stft.bins, dtype=torch.float64))[0]
