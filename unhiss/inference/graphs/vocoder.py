"""The graph from a mel to audio, in the windows of `render_track`."""

import math

import torch
from einops import rearrange
from torch import Tensor

from unhiss.audio.format import build_mel
from unhiss.conditioning.mel import Mel
from unhiss.diffusion.phase import Given
from unhiss.editing import tracks
from unhiss.editing.chunker import Chunker
from unhiss.editing.tracks import Track, _head, block_frames
from unhiss.errors import InputError
from unhiss.inference.graphs.conditions import Asking
from unhiss.inference.graphs.parts import (
    BATCH,
    Design,
    blank_window,
    chained,
    each_row,
    with_length,
)
from unhiss.inference.graphs.sampling import Draws, GraphRenderer
from unhiss.models.sashimi import SaShiMi
from unhiss.onnx import sizes
from unhiss.onnx.tracer import Axis, Port

_FACTS = "n_mels filter_length hop_length win_length mel_fmin mel_fmax mel_style".split()


def vocoder(renderer: GraphRenderer) -> Design:
    space, audio, asking = renderer.diffusion.representation, renderer.audio, Asking(renderer)
    paired = renderer.conditioning.paired
    if not isinstance(paired, Mel):
        raise InputError(
            "A graph renders only mels, and this model takes other frames. Export to a "
            ".safetensors file."
        )
    if isinstance(renderer.diffusion.backbone, SaShiMi):
        raise InputError(
            "A graph cannot hold a SaShiMi vocoder, as the size of its FFTs follows the mel's "
            "length. Export to a .safetensors file, or train with experiment=vocoder."
        )
    name = next(name for name, part in renderer.conditioning._told.items() if part is paired)
    own = build_mel(paired.settings)
    hop, block, odd = audio.hop_length, block_frames(audio), audio.filter_length % 2
    edge, stride = 1 + -(-audio.filter_length // (2 * hop)), tracks.BLOCKS_IN_A_CHUNK * block
    margin, most = block * hop, stride + 2 * block
    size, steps_in_a_block = (most - 1) * hop + odd, space.shape(block * hop)[1] - space.shape(0)[1]
    # The model's own noise for its first window, which then comes round again.
    shape, blocks = (space.shape(0)[0], steps_in_a_block), range(tracks.BLOCKS_IN_A_CHUNK + 1)
    table = rearrange(renderer._noise([(0, k) for k in blocks], shape)(), "k f t -> (k t) f")
    is_drawn_once = renderer.draws == 1

    def render(track: Track, first: int, frames: int, head: Given | None) -> Tensor:
        length = (frames - 1) * hop + odd
        conditions = asking.conditions({}, 1, {name: track.frames(first - edge, frames)[None]})
        places = first // block * steps_in_a_block + torch.arange(space.shape(length)[1])
        noise = Draws(lambda draw: noise_from(table, places, None if is_drawn_once else draw))
        x = renderer._solve(conditions, noise)
        return space.decode(x, length, space.mel_in(conditions[0]), head)

    def sound(mel: Tensor) -> Tensor:
        if own.style.zero == 0:  # Trailing frames of zeros are a batch's padding.
            is_padding = (mel != 0).any(1, keepdim=True).flip(-1).cumsum(-1).flip(-1) == 0
            mel = mel.masked_fill(is_padding, math.log(own.style.floor))
        track = Track.whole(own.convert(mel[0], own), audio, own.offset)
        total = mel.shape[-1] + 2 * edge

        def following(number: int, last: Tensor) -> Tensor:
            chunker = Chunker(1, audio.channels, margin)
            chunker.add(last, 0, margin + stride * hop, margin)
            rise = torch.linspace(0, 1, min(margin, audio.filter_length // 2))
            window = chunker.continued(
                blank_window(stride * hop, audio.channels, size), lambda _: rise
            )
            first = number * stride - block
            frames = sizes.minimum(sizes.maximum(total - first, 2 * block + 1), most)
            return window.blend(
                with_length(render(track, first, frames, _head(window, margin, audio)), size)
            )

        opening = render(track, 0, sizes.minimum(total, stride + block), None)
        opening = with_length(torch.nn.functional.pad(opening, (margin, 0)), size)
        whole = chained(opening, (total - edge) // stride, stride * hop, margin, following)
        return whole.narrow(-1, margin + edge * hop - track.offset, track.length)

    facts = {key: paired.settings[f"dataset.{key}"] for key in _FACTS}
    facts["mel_fmax"] = facts["mel_fmax"] or audio.sampling_rate / 2
    inputs = {"mel": Port([BATCH, paired.width, Axis("frames")])}
    return Design("vocoder", inputs, lambda mel: each_row(sound, mel), facts)


def noise_from(table: Tensor, places: Tensor, draw: int | None) -> Tensor:
    """[1, features, places] from the rows of `table`. ONNX's own would differ from run to run.

    A later draw takes its values from other rows, and their signs from two more, so that it is
    normal and yet no shifted copy of an earlier one.
    """
    if draw is None:
        return table[places % len(table)].T[None]
    first, second, third = (table[(places + k * draw) % len(table)] for k in (0, 37, 101))
    return (second * (first * third).sign()).T[None]
