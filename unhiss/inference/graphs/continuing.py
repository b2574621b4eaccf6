"""A sound that is longer than a segment, in the windows of `render_timeline`."""

import torch
from torch import Tensor

from unhiss.editing.chunker import Chunker
from unhiss.editing.constraints import constraint_for, given_by
from unhiss.editing.timeline import Timeline
from unhiss.editing.windows import _fade_in, _Layout
from unhiss.inference.graphs.parts import blank_window, chained, with_length
from unhiss.inference.graphs.sampling import Draws, GraphRenderer
from unhiss.inference.rendering import Conditions, memory_of
from unhiss.onnx import sizes


def continued(
    renderer: GraphRenderer,
    first: Tensor,
    length: int,
    conditions: Conditions,
    noise: Tensor,
    hop: int,
) -> Tensor:
    """[1, channels, length] that begins with `first`. `noise` has a frame every `hop` samples."""
    diffusion, audio, size = renderer.diffusion, renderer.audio, renderer.audio.segment_length
    space, memory = diffusion.representation, memory_of(diffusion, audio)
    layout = _Layout.of(Timeline.of(renderer.plan.request, audio, None), audio, memory)
    stride = layout.reach - layout.memory

    def following(number: int, last: Tensor) -> Tensor:
        chunker = Chunker(1, audio.channels, size)
        chunker.add(last, 0, layout.reach, layout.fade)
        window = chunker.continued(blank_window(stride, audio.channels, size), _fade_in)
        places = (number * stride // hop + torch.arange(space.shape(size)[1])) % noise.shape[-1]
        own, constraint = noise[..., places], constraint_for(window, diffusion, audio, None)
        x = renderer._solve(conditions, Draws(lambda draw: own[:, draw]), constraint)
        return window.blend(space.decode(x, size, given=given_by(window, audio, x.device)))

    count = sizes.maximum(0, -((size - length) // stride))
    return chained(with_length(first, size), count, stride, layout.memory, following).narrow(
        -1, 0, length
    )
