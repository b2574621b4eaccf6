"""What a long window blurs: how the level of a few broad bands moves within each frame."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.audio.stft import Stft, power_of
from unhiss.diffusion.filter_banks import broad_bank

_STEP_SECONDS, _BANDS, _LOWEST_HZ = 0.006, 4, 400
# Held notes beat by several dB, and imposing that on other phases would only roughen them.
_IGNORED_DB, _IMPOSED_DB = 8, 14
_MOST_GAIN = 4


class Attacks(nn.Module):
    """Each value is a level less the same level as `stft`'s window blurs it, both compressed."""

    blur: Tensor

    def __init__(self, stft: Stft, rate: int, exponent: float) -> None:
        super().__init__()
        self._hop, self._exponent = stft.hop_length, exponent
        wanted = 2 ** max(0, round(math.log2(self._hop / rate / _STEP_SECONDS)))
        self._steps = math.gcd(self._hop, wanted)  # In a frame.
        step = self._hop // self._steps
        self.stft = Stft(2 * step, step, 2 * step)
        self.bank = broad_bank(rate, 2 * step, _BANDS, _LOWEST_HZ)
        self.features = _BANDS * self._steps
        blur = torch.hann_window(len(stft.window) // step // 2 * 2 + 3, periodic=False)[1:-1] ** 2
        self.register_buffer("blur", blur / blur.sum(), persistent=False)

    def measure(self, audio: Tensor, weights: Tensor, frames: int) -> Tensor:
        """[B, channels, samples] -> [B, features, frames], of the channels' weighted power."""
        power = power_of(self._spectrum(audio, frames))
        sharp, blurred = self._levels(torch.einsum("bcft,c->bft", power, weights))
        return rearrange((sharp - blurred)[..., :-1], "b f (t p) -> b (f p) t", p=self._steps)

    def impose(self, audio: Tensor, attacks: Tensor) -> Tensor:
        """Shape [B, 1, samples] to these measures, around the places where they are marked."""
        spectrum = self._spectrum(audio, attacks.shape[-1])
        sharp, blurred = self._levels(power_of(spectrum[:, 0]))
        attacks = F.pad(rearrange(attacks, "b (f p) t -> b f (t p)", p=self._steps), (0, 1))
        wanted = (blurred + attacks).clamp(min=1e-6)
        decibels = 20 / self._exponent * (wanted / blurred.clamp(min=1e-6)).log10()
        reach = len(self.blur)
        marked = F.max_pool1d(F.avg_pool1d(decibels, 3, 1, 1).abs(), reach, 1, reach // 2)
        share = ((marked - _IGNORED_DB) / (_IMPOSED_DB - _IGNORED_DB)).clamp(0, 1)
        gains = (wanted / sharp.clamp(min=1e-6)) ** (share / self._exponent)
        gains = self.bank.shares @ gains.clamp(max=_MOST_GAIN)
        return self.stft.inverse(spectrum * gains[:, None], audio.shape[-1])

    def _spectrum(self, audio: Tensor, frames: int) -> Tensor:
        return self.stft(F.pad(audio, (0, frames * self._hop - audio.shape[-1])))

    def _levels(self, power: Tensor) -> tuple[Tensor, Tensor]:
        power = self.bank.filters @ power / self.stft.window.square().sum()
        padded = F.pad(power, (len(self.blur) // 2,) * 2, mode="replicate")
        blurred = padded.unfold(-1, len(self.blur), 1) @ self.blur
        return power ** (self._exponent / 2), blurred ** (self._exponent / 2)
