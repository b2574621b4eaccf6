"""The graph from noise and conditions to audio. The noise's frames set the length."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unhiss.diffusion.bands import Bands
from unhiss.diffusion.beats import STEPS_IN_A_BAR, Beats
from unhiss.diffusion.harmonics import Harmonics, faded, hertz_of
from unhiss.diffusion.representations import Waveform
from unhiss.inference.graphs.conditions import Asking, Inputs
from unhiss.inference.graphs.continuing import continued
from unhiss.inference.graphs.parts import BATCH, Design, each_row
from unhiss.inference.graphs.sampling import Draws, GraphRenderer
from unhiss.models.frame import FrameNetwork
from unhiss.onnx import sizes
from unhiss.onnx.tracer import Axis, Port

_NOISE_SHIFT = 0.618  # Of its length, from one note to the next.
# (one sound's solved frames, its noise, its other inputs) -> [1, channels, samples]
Decoder = Callable[[Tensor, Tensor, Inputs], Tensor]


def generator(renderer: GraphRenderer) -> Design:
    space, audio, asking = renderer.diffusion.representation, renderer.audio, Asking(renderer)
    features, most = space.shape(audio.segment_length)
    frames: int | Axis
    facts: dict[str, Any] = {"frames": space.shape(renderer.plan.length)[1]}
    if isinstance(space, Harmonics):
        frames, decode, facts = most, _note(space, audio.segment_length), {"frames": most}
    elif isinstance(space, Beats):
        bar = STEPS_IN_A_BAR * space.frames_in_a_step
        frames, decode = Axis("frames", bar), _loop(space, bar)
        facts = {"frames": bar * renderer.plan.request["bars"], "frames_per_bar": bar}
    else:
        hop = 1 if isinstance(space, Waveform) else audio.hop_length
        frames, decode = Axis("frames", 2), _sound(renderer, asking, hop)
        facts["hop_length"] = hop

    def solved(noise: Tensor, inputs: Inputs) -> Tensor:
        if isinstance(space, Bands):
            noise = noise[..., :most]
        elif not isinstance(space, Beats):  # Their networks make a whole segment.
            noise = noise.repeat(1, 1, 1, -(-most // noise.shape[-1])).narrow(-1, 0, most)
        conditions = asking.conditions(inputs, noise.shape[0])
        return renderer._solve(conditions, Draws(lambda draw: noise[:, draw]))

    def run(noise: Tensor, **inputs: Tensor) -> Tensor:
        # That network has few tokens, and is the only one that gains by a batch.
        x = solved(noise, inputs) if type(renderer.diffusion.backbone) is FrameNetwork else None

        def row(x: Tensor | None, noise: Tensor, *values: Tensor) -> Tensor:
            own = dict(zip(inputs, values, strict=True))
            return decode(solved(noise, own) if x is None else x, noise, own)

        return each_row(row, x, noise, *inputs.values())

    noise = {"noise": Port([BATCH, renderer.draws, features, frames])}
    return Design("generator", noise | asking.inputs, run, facts | asking.facts)


def _sound(renderer: GraphRenderer, asking: Asking, hop: int) -> Decoder:
    space, size = renderer.diffusion.representation, renderer.audio.segment_length

    def decode(x: Tensor, noise: Tensor, inputs: Inputs) -> Tensor:
        length = noise.shape[-1]
        if not isinstance(space, Waveform):
            length = (length - 1) * hop + renderer.audio.filter_length % 2
        own = sizes.minimum(length, size) if isinstance(space, Bands) else size
        first = space.decode(x, own)
        return continued(renderer, first, length, asking.conditions(inputs, 1), noise, hop)

    return decode


def _note(space: Harmonics, length: int) -> Decoder:
    white = torch.randn(length, generator=torch.Generator().manual_seed(0))

    def decode(x: Tensor, _: Tensor, inputs: Inputs) -> Tensor:
        note = inputs["note"][0].double()
        start = (note * _NOISE_SHIFT % 1 * length).long()
        own = torch.cat([white, white]).narrow(0, start, length)
        return faded(space.play(x[0], hertz_of(0) * 2 ** (note / 12), own), space.rate)[None]

    return decode


def _loop(space: Beats, frames_per_bar: int) -> Decoder:
    def decode(x: Tensor, _: Tensor, inputs: Inputs) -> Tensor:
        bars = torch.as_tensor(x.shape[-1]).double() / frames_per_bar
        length = (bars * 240 / inputs["bpm"] * space.rate).round().long()
        return space.render(x[0], sizes.maximum(length, space.rate // 8))[None]

    return decode
