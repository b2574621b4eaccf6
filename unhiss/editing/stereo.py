"""Keeping new audio within the stereo image of an input."""

import math

import torch
from torch import Tensor

from unhiss.audio.mono import signs_of


class StereoImage:
    """Where an input [2, samples] stands, and how wide it is.

    Networks mostly learn from centred sounds, and lose the level of others. So the input is turned
    to the centre for them. Nor do they get the channels' difference to exactly zero, which would
    leave a sound from one point about 20 dB wider than it was.
    """

    def __init__(self, audio: Tensor) -> None:
        covariances = [x.double() @ x.double().T for x in audio.split(1 << 18, -1)]
        (left, both), (_, right) = torch.stack(covariances).sum(0).tolist()
        angle = math.atan2(left - right, 2 * both) / 2  # From its main direction to the centre.
        cos, sin = math.cos(angle), math.sin(angle)
        self._turn = torch.tensor([[cos, -sin], [sin, cos]])
        side = (left + right - math.hypot(left - right, 2 * both)) / 2
        self._width = max(side, 0) / (left + right) if left + right else 1.0

    def centred(self, audio: Tensor) -> Tensor:
        return (self._turn @ audio.flatten(0, -2)).view(audio.shape)

    def placed(self, sound: Tensor, there: Tensor) -> Tensor:
        """A centred `sound` in its place, no wider than the input or its centred part `there`."""
        allowed, channels = max(self._width, _width(there)), sound.flatten(0, -2)
        if _width(channels) > allowed:  # Narrowing must not cancel it.
            channels = channels * signs_of(channels)
        if (width := _width(channels)) > allowed:
            channels = channels.mean(0).lerp(channels, math.sqrt(allowed / width))
        return (self._turn.T @ channels).view(sound.shape)


def _width(audio: Tensor) -> float:
    """The share of the energy that is in the channels' difference."""
    left, right = audio.flatten(0, -2).double()
    return float((left - right).square().sum() / 2 / audio.double().square().sum().clamp(min=1e-30))
