"""Random changes to training examples: drawn on the host, applied on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Draw(NamedTuple):
    """One example's changes."""

    gain: float  # Negative for flipped polarity.
    shift: int  # Samples of delay.
    share: float  # Of the partner, in a mixture.
    erase_start: float  # This and the next are shares of the condition's length.
    erase_end: float
    speed: float


@dataclass(frozen=True)
class Augmentation:
    gain_db: float = 0.0
    polarity: bool = False
    shift: int = 0
    mixup: float = 0.0
    erase: float = 0.0
    speed: float = 0.0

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
        )


def erase_spans(condition: Tensor, spans: Tensor) -> Tensor:
    """Replace `spans` [B, 2] of the frames in [B, bins, frames] with each example's mean."""
    frames = condition.shape[-1]
    centres = (torch.arange(frames, device=condition.device) + 0.5) / frames
    is_erased = (spans[:, :1] < centres) & (centres < spans[:, 1:])
    return torch.where(is_erased[:, None], condition.mean((1, 2), keepdim=True), condition)
