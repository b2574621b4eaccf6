"""A loop without its tempo: bands, with the same number of frames in every sixteenth note.

As in a sliced loop, what is near a step keeps its speed, and the rest of the step is stretched.
"""

import math

import numpy as np
import torch
from torch import Tensor

from unhiss.diffusion.bands import Bands
from unhiss.diffusion.filter_banks import between_frames
from unhiss.diffusion.representations import Compact

STEPS_IN_A_BAR = 16
_USUAL_STEP = 0.12  # Seconds, at 125 BPM.
# Shares of a step. Its frames begin this early, to hold all of its attack.
_LEAD, _KEPT_AFTER = 1 / 8, 3 / 8
_JOIN_SECONDS = 0.012


class Beats(Compact):
    def __init__(self, bands: Bands, rate: int) -> None:
        super().__init__(bands.channels, len(bands.mean))
        self._bands, self.rate, self._hop = [bands], rate, bands.stft.hop_length
        self.frames_in_a_step = frames_in_a_step(rate, self._hop)
        self._margin = 4 * bands.stft.filter_length // self._hop * self._hop

    @property
    def bands(self) -> Bands:
        """It stays on the CPU, and has no statistics to store."""
        return self._bands[0]

    def shape(self, length: int) -> tuple[int, int]:
        bars = max(1, round(length / self.rate / _USUAL_STEP / STEPS_IN_A_BAR))
        return len(self.mean), bars * STEPS_IN_A_BAR * self.frames_in_a_step

    def analyse(self, loop: Tensor, bars: int) -> Tensor:
        """Exactly one turn of a loop [channels, samples] -> [features, frames]."""
        length, margin = loop.shape[-1], self._margin
        frames = self.bands.analyse(loop[None, :, torch.arange(-margin, length + margin) % length])
        places = torch.from_numpy(self._samples(bars * STEPS_IN_A_BAR, length)).float()
        return between_frames(frames[0], (places + margin) / self._hop)

    def render(self, x: Tensor, length: int) -> Tensor:
        """[features, frames] -> [channels, length], whose end leads into its start."""
        features, margin = (x * self.std + self.mean).float().cpu(), self._margin
        count, padded = features.shape[-1], length + 2 * margin
        wanted = torch.arange(self.bands.stft.frames(padded)) * self._hop - margin
        places = self._places(wanted, count // self.frames_in_a_step, length)
        frames = between_frames(torch.cat([features, features[:, :1]], 1), places)
        audio = self.bands.decode(frames[None], padded)[0]
        # The end fades into the very samples that came before the start.
        join = min(margin, round(_JOIN_SECONDS * self.rate))
        loop, angles = audio[:, margin : margin + length], torch.linspace(0, math.pi / 2, join)
        ending = loop[:, -join:] * angles.cos() + audio[:, margin - join : margin] * angles.sin()
        return torch.cat([loop[:, :-join], ending], 1)

    def _samples(self, steps: int, length: int) -> np.ndarray:
        """The sample that each frame is centred on."""
        step = length / steps
        kept = min(_USUAL_STEP * self.rate, 1.5 * step)
        shares = np.arange(self.frames_in_a_step) / self.frames_in_a_step - _LEAD
        ends = [-_LEAD * kept, _KEPT_AFTER * kept, step - _LEAD * kept]
        within = np.interp(shares, [-_LEAD, _KEPT_AFTER, 1 - _LEAD], ends)
        return (np.arange(steps)[:, None] * step + within).ravel()

    def _places(self, samples: Tensor, steps: int, length: int) -> Tensor:
        """The inverse of `_samples`, around the loop."""
        step, knee = torch.as_tensor(length).double() / steps, _LEAD + _KEPT_AFTER
        kept = (1.5 * step).clamp(max=_USUAL_STEP * self.rate)
        since = (samples + _LEAD * kept) % length
        within = since - (number := (since / step).floor()) * step
        late = (within - knee * kept).clamp(min=0)
        shares = (within - late) / kept + (1 - knee) * late / (step - knee * kept)
        return ((number + shares) * self.frames_in_a_step).float()


def frames_in_a_step(rate: int, hop: int) -> int:
    return int(2 ** max(1, round(math.log2(_USUAL_STEP * rate / hop))))
