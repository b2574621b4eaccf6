"""Keeping new audio within the stereo image of an input.

A network never gets the difference of the channels to exactly zero, so a centred or hard-panned
sound would otherwise come back about 20 dB wider than it was.
"""

import torch
from torch import Tensor

from unhiss.inference.timeline import Timeline, excerpt

_STRETCH = 1 << 18


class StereoImage:
    """The mix of left and right in which an input has least energy, and how much that is."""

    def __init__(self, timeline: Timeline, audio: Tensor) -> None:
        self._covariance = torch.zeros(2, 2, dtype=torch.float64)
        for start in range(0, audio.shape[-1], _STRETCH):
            is_heard = timeline.newness(timeline.rate, start, _STRETCH, only_made=True) < 1
            self._covariance += _covariance(excerpt(audio, start, _STRETCH) * is_heard)
        self._across = torch.linalg.eigh(self._covariance).eigenvectors[:, 0]

    def narrowed(self, sound: Tensor, there: Tensor) -> Tensor:
        """`sound` [2, samples], no wider than the input is, as a whole or in the part `there`."""
        allowed = max(self._width(self._covariance), self._width(_covariance(there)))
        width = self._width(_covariance(sound))
        if width <= allowed or not self._covariance.any():
            return sound
        across = self._across.to(sound.dtype)
        return sound - (1 - (allowed / width) ** 0.5) * across.outer(across @ sound)

    def _width(self, covariance: Tensor) -> float:
        energy = (self._across @ covariance @ self._across).clamp(min=0)
        return float(energy / covariance.trace().clamp(min=1e-30))


def _covariance(audio: Tensor) -> Tensor:
    return audio.double() @ audio.double().T
