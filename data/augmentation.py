"""Random changes to training examples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_TAIL_GAIN = 4.0  # A longer tail brings its noise up with it.
_LOWEST_TILTED = 0.002  # In cycles per sample. Below it there is little but rumble to raise.


class Draw(NamedTuple):
    """One example's changes."""

    gain: float  # Negative for flipped polarity.
    shift: int  # Samples of delay.
    share: float  # Of the partner, in a mixture.
    erase_start: float  # This and the next are shares of the condition's length.
    erase_end: float
    speed: float
    decay: float = 1.0  # Times as long.
    tilt_db: float = 0.0


@dataclass(frozen=True)
class Augmentation:
    gain_db: float = 0.0
    polarity: bool = False
    shift: int = 0
    mixup: float = 0.0
    erase: float = 0.0
    speed: float = 0.0
    decay: float = 0.0
    tilt_db: float = 0.0

    def draw(self, random: np.random.Generator) -> Draw:
        gain, sign, shift, width, place = random.random(5).tolist()
        share = random.beta(self.mixup, self.mixup) if self.mixup else 0.0
        width *= self.erase
        return Draw(
            10 ** (self.gain_db * (2 * gain - 1) / 20)
            * (-1 if self.polarity and sign < 0.5 else 1),
            round(self.shift * (2 * shift - 1)),
            min(share, 1 - share),  # The example's own clip stays the louder one.
            place * (1 - width),
            place * (1 - width) + width,
            1 + random.uniform(-self.speed, self.speed) if self.speed else 1.0,
            1 + random.uniform(-self.decay, self.decay) if self.decay else 1.0,
            random.uniform(-self.tilt_db, self.tilt_db) if self.tilt_db else 0.0,
        )

    def extremes(self) -> list[Draw]:
        """The darkest and longest version of a sound, and the brightest and shortest."""
        return [
            Draw(1, 0, 0, 0, 0, 1 + x * self.speed, 1 - x * self.decay, x * self.tilt_db)
            for x in (-1, 1)
        ]


def reshaped(samples: np.ndarray, decay: float, tilt_db: float) -> np.ndarray:
    """[channels, samples] at the same peak, ringing `decay` times as long, tilted per octave."""
    audio, length = samples.astype(np.float32), samples.shape[1]
    peak, energy = np.abs(audio).max(), np.square(audio).sum(0).cumsum(dtype=np.float64)
    # An exponential decay spends 95% of its energy in 1.5 time constants.
    spent = 1 + int(energy.searchsorted(0.95 * energy[-1]))
    times = np.arange(length, dtype=np.float32) * (1.5 / spent)
    audio *= np.exp(((1 - 1 / decay) * times).clip(max=math.log(_MOST_TAIL_GAIN)))
    size = 1 << (length + round(2 / _LOWEST_TILTED)).bit_length()  # So that nothing wraps round.
    squares = torch.fft.rfftfreq(size).square() + _LOWEST_TILTED**2
    gains = squares.log2().mul(tilt_db * math.log(10) / 40).exp()
    audio = torch.fft.irfft(torch.fft.rfft(torch.from_numpy(audio), size) * gains).numpy()
    audio = audio[:, :length]
    return (audio * (peak / (np.abs(audio).max() + 1e-20))).astype(np.float32)


def erase_spans(condition: Tensor, spans: Tensor) -> Tensor:
    """Replace `spans` [B, 2] of the frames in [B, bins, frames] with each example's mean."""
    frames = condition.shape[-1]
    centres = (torch.arange(frames, device=condition.device) + 0.5) / frames
    is_erased = (spans[:, :1] < centres) & (centres < spans[:, 1:])
    return torch.where(is_erased[:, None], condition.mean((1, 2), keepdim=True), condition)
