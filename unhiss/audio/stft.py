"""The short-time Fourier transform and its inverse."""

import math

import torch
from torch import Tensor, nn


def usual_window(rate: int) -> int:
    """The power of two nearest to 25 ms."""
    return 2 ** round(math.log2(0.025 * rate))


def power_of(spectrum: Tensor) -> Tensor:
    """Several times as fast as the square of `abs`."""
    return spectrum.real.square() + spectrum.imag.square()


class Stft(nn.Module):
    """A Hann-windowed STFT whose frame k is centred on sample k * hop_length."""

    window: Tensor

    def __init__(
        self, filter_length: int, hop_length: int, win_length: int, pad_mode: str = "constant"
    ) -> None:
        super().__init__()
        self.filter_length, self.hop_length, self.pad_mode = filter_length, hop_length, pad_mode
        self.sizes = filter_length, hop_length, win_length  # In the order that torch takes them.
        self.bins = filter_length // 2 + 1
        self.register_buffer("window", torch.hann_window(win_length), persistent=False)

    def frames(self, length: int) -> int:
        return 1 + (length - self.filter_length % 2) // self.hop_length

    def forward(self, audio: Tensor) -> Tensor:
        """[..., samples] -> complex [..., bins, frames]."""
        rows, padding = audio.reshape(-1, audio.shape[-1]), self.pad_mode
        spectrum = torch.stft(rows, *self.sizes, self.window, pad_mode=padding, return_complex=True)
        return spectrum.unflatten(0, audio.shape[:-1]) if audio.ndim > 1 else spectrum[0]

    def inverse(self, spectrum: Tensor, length: int) -> Tensor:
        """Complex [..., bins, frames] -> [..., length]."""
        rows = spectrum.reshape(-1, *spectrum.shape[-2:])
        audio = torch.istft(rows, *self.sizes, self.window, length=length)
        return audio.reshape(*spectrum.shape[:-2], length)
