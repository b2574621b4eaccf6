"""Rendering a mel of any length in overlapping pieces."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from unhiss.assembly.build import AudioFormat
from unhiss.diffusion.phase import Given

BLOCKS_IN_A_PIECE = 16
_HEAD_WINDOWS = 2  # How gradually a piece is let go at the end of its head.


class MelInput(NamedTuple):
    """A mel in the model's style, and how the audio made from it should come out."""

    values: Tensor  # [n_mels, frames]
    length: int  # Samples.
    offset: int = 0  # The sample that the first frame is centred on.
    level: float | None = None  # The RMS of the recording that the mel was taken from.

    @classmethod
    def whole(cls, values: Tensor, audio: AudioFormat, offset: int = 0) -> "MelInput":
        """Each frame gives one hop of audio."""
        return cls(values, values.shape[-1] * audio.hop_length, offset)


class Piece(NamedTuple):
    mel: Tensor  # [n_mels, frames], with the first frame centred on the first sample
    length: int
    blocks: range  # Those that it touches. Each has its own noise, which pieces thus share.
    head: Given | None  # The audio that it must begin with, and may leave towards its end.


def block_frames(audio: AudioFormat) -> int:
    """The frames of context on either side of a piece."""
    return max(2 * -(-audio.filter_length // audio.hop_length), -(-8192 // audio.hop_length))


def _head(overlap: Tensor, margin: int, window: int) -> Given:
    head = overlap[..., : margin + _HEAD_WINDOWS * window]
    left = torch.arange(head.shape[-1], 0, -1, device=head.device)
    return Given(head, (left / (_HEAD_WINDOWS * window)).clamp(max=1))


def in_pieces(
    mel: MelInput, audio: AudioFormat, render: Callable[[Piece], Tensor]
) -> Iterator[Tensor]:
    """Stretches [..., samples] of audio that follow on from each other."""
    hop, block, frames = audio.hop_length, block_frames(audio), mel.values.shape[-1]
    edge = 1 + -(-audio.filter_length // (2 * hop))  # Repeats of the outer frames.
    total, stride = frames + 2 * edge, BLOCKS_IN_A_PIECE * block
    begin = edge * hop - mel.offset
    overlap, margin = None, block * hop
    for start in range(0, total - edge + 1, stride):
        first, last = max(0, start - block), min(total, start + stride + block)
        piece = Piece(
            mel.values[:, (torch.arange(first, last) - edge).clamp(0, frames - 1)],
            (last - first - 1) * hop + audio.filter_length % 2,
            range(first // block, -(-last // block)),
            None if overlap is None else _head(overlap, margin, audio.filter_length),
        )
        sound = render(piece)[..., (start - first) * hop :]
        if overlap is not None:  # Both pieces are in phase here, so a short linear fade will do.
            fading = overlap[..., margin : margin + audio.filter_length // 2]
            rise = torch.linspace(0, 1, fading.shape[-1], dtype=sound.dtype, device=sound.device)
            sound[..., : len(rise)] = fading.lerp(sound[..., : len(rise)], rise)
        overlap = sound[..., stride * hop - margin :]
        wanted = slice(max(0, begin - start * hop), max(0, begin + mel.length - start * hop))
        yield sound[..., : stride * hop][..., wanted]
