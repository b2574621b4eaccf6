"""Triangular filters over the bins of an STFT."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

_FINEST = 0.016  # Of a band's frequency. A semitone is 0.06.
_WIDENING_HZ = 7000  # Few notes lie above it, and bands widen there.
_LARGE, _BLOCKS = 2**14, 6


class FilterBank(nn.Module):
    """Triangles that peak at `centres`, given in bins. The outer two run flat to the edges."""

    shares: Tensor  # [bins, bands]: how a bin lies between the centres. Rows sum to 1.
    filters: Tensor  # [bands, bins]: each takes a mean. Rows sum to 1.

    def __init__(self, centres: Sequence[float], bins: int) -> None:
        super().__init__()
        peaks = torch.tensor([-1e9, *centres, 1e9], dtype=torch.float64)
        places = torch.arange(bins, dtype=torch.float64)[:, None]
        rising = (places - peaks[:-2]) / peaks.diff()[:-1]
        falling = (peaks[2:] - places) / peaks.diff()[1:]
        shares = torch.minimum(rising, falling).clamp(min=0)
        shares = (shares / shares.sum(1, keepdim=True)).float()
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer(
            "filters", (shares / shares.sum(0).clamp(min=1e-9)).T.contiguous(), persistent=False
        )

    def __len__(self) -> int:
        return len(self.filters)


def banded(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """`x @ matrix`, for filters or their shares. A large one is cut up, to leave its zeros out."""
    if matrix.numel() < _LARGE or not matrix.is_cpu:
        return lambda x: x @ matrix
    blocks = []
    for columns in matrix.chunk(_BLOCKS, dim=1):
        used = columns.any(1).nonzero()[:, 0].tolist() or [0]
        blocks.append((rows := slice(used[0], used[-1] + 1), columns[rows].contiguous()))
    return lambda x: torch.cat([x[..., rows] @ block for rows, block in blocks], -1)


def between_frames(values: Tensor, places: Tensor) -> Tensor:
    """[..., count] read at fractional `places` of any shape, and as its ends beyond them."""
    places = places.clamp(0, values.shape[-1] - 1)
    return values[..., places.long()].lerp(values[..., places.ceil().long()], places.frac())


def pitch_bank(rate: int, size: int) -> FilterBank:
    """A band for each low bin, then nearly four to a semitone, then wider ones for the highs."""
    centres, hertz_a_bin = [1.0], rate / size
    while centres[-1] < size / 2:
        hertz = centres[-1] * hertz_a_bin
        share = _FINEST * max(1, hertz_a_bin / 11) * min(5, 1 + (hertz / _WIDENING_HZ) ** 2)
        centres.append(centres[-1] + max(1, share * centres[-1]))
    return FilterBank(centres[:-1], size // 2 + 1)


def broad_bank(rate: int, size: int, count: int, lowest_hz: float) -> FilterBank:
    """`count` bands, evenly spaced in pitch up to a quarter of the rate."""
    lowest = min(lowest_hz, rate / 16) * size / rate
    ratio = (size / 4 / lowest) ** (1 / (count - 1))
    return FilterBank([lowest * ratio**k for k in range(count)], size // 2 + 1)
