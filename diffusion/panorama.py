"""A stereo image in a few numbers a band, as parametric stereo coders keep it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhiss.audio.stft import Stft, power_of
from unhiss.diffusion.filter_banks import broad_bank

# One signal carries both channels. It has the middle's power and this share of the side's, so
# that channels of opposite polarity do not cancel.
SIDE_SHARE = 0.1
_BANDS, _LOWEST_HZ = 8, 80
_SCALE = 0.1  # Brings the values near the size of compressed levels.


class Panorama(nn.Module):
    """For each band, how wide it is, and how far to the left."""

    turn: Tensor
    features = 2 * _BANDS

    def __init__(self, stft: Stft, rate: int) -> None:
        super().__init__()
        self.stft, self.bank = stft, broad_bank(rate, stft.filter_length, _BANDS, _LOWEST_HZ)
        # An all-pass filter with a delay of 6 ms in the bass, and under 1 ms above 2 kHz. Each
        # partial gets a place of its own, as it does in a room, and attacks stay whole.
        hertz = torch.arange(stft.bins)[:, None] * rate / stft.filter_length
        self.register_buffer("turn", math.pi / 2 - 12 * torch.log1p(hertz / 300), persistent=False)

    def measure(self, spectrum: Tensor) -> Tensor:
        """The middle's and the side's [B, 2, bins, frames] -> [B, features, frames]."""
        products = *power_of(spectrum).unbind(1), (spectrum[:, 0] * spectrum[:, 1].conj()).real
        middle, side, both = (F.avg_pool1d(self.bank.filters @ x, 3, 1, 1) for x in products)
        angle = torch.atan2(side.sqrt(), (middle + 1e-12).sqrt())
        return _SCALE * torch.cat([angle, both / (middle + side + 1e-12)], dim=1)

    def spread(self, carrier: Tensor, image: Tensor) -> Tensor:
        """[B, 1, samples] -> left and right [B, 2, samples]."""
        angle, both = (image / _SCALE).chunk(2, dim=1)
        angle = angle.clamp(0, math.pi / 2)
        cos, sin = angle.cos(), angle.sin()
        correlation = (both / (cos * sin + 1e-6)).clamp(-1, 1)
        gain = (cos**2 + SIDE_SHARE * sin**2).rsqrt()
        parts = cos, sin * correlation, sin * (1 - correlation**2).sqrt()
        middle, panned, diffuse = (self.bank.shares @ (gain * part) for part in parts)
        side = torch.complex(panned.addcmul(diffuse, self.turn.cos()), diffuse * self.turn.sin())
        spectrum, length = self.stft(carrier)[:, 0], carrier.shape[-1]
        middle, side = (self.stft.inverse(spectrum * gains, length) for gains in (middle, side))
        return torch.stack([middle + side, middle - side], dim=1)


def middle_and_side(audio: Tensor) -> Tensor:
    """Of [B, 2, samples]. Mono stays as it is."""
    if audio.shape[1] == 1:
        return audio
    left, right = audio.unbind(1)
    return torch.stack([left + right, left - right], dim=1) / 2
