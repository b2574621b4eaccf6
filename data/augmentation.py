"""Random changes to training examples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_TAIL_GAIN = 100.0  # Beyond it, a tail is only noise.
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
    decay: float = 1.0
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
            # Mostly near the original, which is what a plain request should give.
            self.decay ** random.triangular(-1, 0, 1) if self.decay > 1 else 1.0,
            self.tilt_db * random.triangular(-1, 0, 1) if self.tilt_db else 0.0,
        )

    def deviations(self) -> list[Draw]:
        """Darker and longer by a standard deviation of each change, and brighter and shorter."""
        speed, share = self.speed / math.sqrt(3), 1 / math.sqrt(6)
        return [
            Draw(1, 0, 0, 0, 0, 1 + x * speed, self.decay ** (-x * share), x * share * self.tilt_db)
            for x in (-1, 1)
        ]


def reshaped(samples: np.ndarray, decay: float, tilt_db: float) -> np.ndarray:
    """[channels, samples] at the same peak, ringing `decay` times as long, tilted per octave."""
    result = samples.astype(np.float32)
    if not (levels := np.trim_zeros(np.abs(result).max(0), "b")).size:
        return result
    # The envelope runs through each sample that no later one passes.
    (peaks,) = np.nonzero(levels == np.maximum.accumulate(levels[::-1])[::-1])
    times, logs = np.arange(length := len(levels)), np.log(levels[peaks])
    gains = np.exp(np.interp(times / decay, peaks, logs) - np.interp(times, peaks, logs))
    audio = torch.from_numpy(result[:, :length] * gains.clip(max=_MOST_TAIL_GAIN)).float()

    size = 1 << (length + round(2 / _LOWEST_TILTED)).bit_length()  # So that nothing wraps round.
    squares = torch.fft.rfftfreq(size).square() + _LOWEST_TILTED**2
    slope = squares.log2().mul(tilt_db * math.log(10) / 40).exp()
    audio = torch.fft.irfft(torch.fft.rfft(audio, size) * slope)[:, :length]
    result[:, :length] = (audio / audio.abs().max()).numpy() * levels.max()
    return result


def erase_spans(condition: Tensor, spans: Tensor) -> Tensor:
    """Replace `spans` [B, 2] of the frames in [B, bins, frames] with each example's mean."""
    frames = condition.shape[-1]
    centres = (torch.arange(frames, device=condition.device) + 0.5) / frames
    is_erased = (spans[:, :1] < centres) & (centres < spans[:, 1:])
    return torch.where(is_erased[:, None], condition.mean((1, 2), keepdim=True), condition)
