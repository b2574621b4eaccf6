"""Stretches a mel spectrogram to one vector a sample."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.errors import InputError
from unhiss.runtime.sampling_cache import cached


class _Stage(nn.Module):
    """A transposed convolution over three bins and two strides, then a leaky ReLU."""

    def __init__(self, stride: int, centred: bool) -> None:
        super().__init__()
        self.stride, self.centred = stride, centred
        # It starts as linear interpolation, so the mel is legible from the first step.
        triangle = 1 - (torch.arange(2 * stride) / stride - 1).abs()
        self.weight = nn.Parameter(F.pad(triangle[None], (0, 0, 1, 1)))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, mel: Tensor) -> Tensor:
        """[B, n_mels, frames] -> [B, n_mels, frames * stride]."""
        length = mel.shape[-1] * self.stride
        if self.centred:
            # Samples past the last frame's centre hold its value.
            padded, start = F.pad(torch.cat([mel, mel[..., -1:]], dim=-1), (0, 0, 1, 1)), 0
        else:
            padded, start = F.pad(mel, (1, 1, 1, 1)), self.stride // 2
        # Each run of `stride` outputs depends on one 3 x 2 patch, so this is a single product.
        patches = padded.unfold(1, 3, 1).unfold(2, 2, 1).flatten(-2)
        taps = self.weight.unflatten(1, (2, self.stride)).flip(0, 1).flatten(0, 1)
        runs = F.linear(patches, taps.T, self.bias.expand(self.stride))
        return F.leaky_relu(runs.flatten(-2)[..., start : start + length], 0.4)


class MelUpsampler(nn.Module):
    """DiffWave's upsampler (arXiv:2009.09761, section 5.1), shared by all layers.

    With `centred`, frame k lands on sample k * hop, where the STFT took it. Without, it lands
    half a hop later, as in the `diffwave` package.
    """

    def __init__(self, n_mels: int, strides: Sequence[int], centred: bool = True) -> None:
        super().__init__()
        self.n_mels, self.hop = n_mels, math.prod(strides)
        self.stages = nn.Sequential(*(_Stage(stride, centred) for stride in strides))

    def forward(self, mel: Tensor, length: int) -> Tensor:
        """[B, n_mels, frames] -> [B, length, n_mels]."""
        if mel.ndim != 3 or mel.shape[1] != self.n_mels:
            raise InputError(
                f"The mel has shape {tuple(mel.shape)}, but this network takes "
                f"[batch, {self.n_mels}, frames]. Compute it with dataset.n_mels={self.n_mels}."
            )
        if mel.shape[-1] * self.hop < length:
            raise InputError(
                f"{mel.shape[-1]} mel frames of {self.hop} samples do not cover {length} samples. "
                "The factors in model.mel_upsample must multiply to dataset.hop_length."
            )
        return rearrange(self.stages(mel)[..., :length], "b m t -> b t m").contiguous()


def upsample_mel(upsampler: MelUpsampler | None, mel: Tensor | None, length: int) -> Tensor | None:
    """The mel at the sample rate, or None for a network that takes none."""
    if upsampler is not None and mel is not None:
        return cached((upsampler, mel, length), lambda: upsampler(mel, length))
    if upsampler is not None:
        raise InputError(
            "This network is a vocoder, but was given no mel. "
            "Pass one as generate.input, or train with model.unconditional=true."
        )
    if mel is not None:
        raise InputError(
            "This network was given a mel, but takes none. "
            "Leave it out, or train with model.unconditional=false."
        )
    return None
