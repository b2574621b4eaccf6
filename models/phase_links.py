"""The output layer that learns phase, from how it runs on between neighbouring bins.

A mel says nothing of a bin's own phase, but much of its differences: frequency sets the turn from
frame to frame, and timing sets that from bin to bin. The network predicts those links, and each
bin pools its noisy value with its neighbours' along them, as in a mean-field update.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.models.frame import TIME_FEATURES, zeroed

_ROUNDS = 6
_PARTS = 7  # For each bin: a deviation, a magnitude, its own weight, and two complex links.


class PhaseLinks(nn.Module):
    """`hop_share` is the hop over the FFT size."""

    turns: Tensor

    def __init__(self, width: int, channels: int, bins: int, hop_share: float) -> None:
        super().__init__()
        self.channels = channels
        self.read = zeroed(nn.Linear(width, _PARTS * channels * bins))
        self.gains = zeroed(nn.Linear(TIME_FEATURES, 2 + _ROUNDS))
        # How far a tone at a bin's centre turns in one hop.
        turns = 2 * torch.pi * (hop_share * torch.arange(bins, dtype=torch.float64) % 1)
        self.register_buffer("turns", turns.float(), persistent=False)

    def forward(
        self, x: Tensor, level: Tensor, frames: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and log deviation of `x`, whose features are real and then imaginary parts."""
        split = "b t (part c f) -> part b c t f"
        noisy = torch.complex(*rearrange(x.mT, split, part=2, c=self.channels).contiguous())
        log_std, size, own, *links = rearrange(
            0.5 * self.read(frames).float(), split, part=_PARTS, c=self.channels
        )
        by_level, own_gain, *round_gains = self.gains(context).float().T[..., None, None, None]
        # The links start as those of a steady tone, whose neighbouring bins have opposite signs.
        in_time = torch.complex(links[0] + 0.2, links[1]) * torch.exp(1j * self.turns)
        in_frequency = torch.complex(links[2] - 0.3, links[3])
        back_in_time = in_time.conj().resolve_conj()
        down_in_frequency = in_frequency.conj().resolve_conj()
        evidence, size, mean = noisy * ((own + 1) * own_gain.exp()), size + 1, noisy
        for gain in round_gains:
            pooled = (
                in_time * F.pad(mean, (0, 0, 1, -1))
                + F.pad(back_in_time * mean, (0, 0, -1, 1))
                + in_frequency * F.pad(mean, (1, -1))
                + F.pad(down_in_frequency * mean, (-1, 1))
            ) * gain.exp() + evidence
            # Strong evidence gives the whole magnitude, and weak evidence a share of it.
            mean = pooled * (size * (1 + (pooled * pooled.conj()).real).rsqrt())
        log_std = rearrange(log_std, "b c t f -> b (c f) t") + by_level[:, 0] * level - 1.5
        mean = rearrange(torch.view_as_real(mean), "b c t f part -> b (part c f) t")
        return mean, log_std.repeat(1, 2, 1)
