"""How the frame network uses the frames that it is given around a gap, or before a continuation."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

_MOST_MARKS = 4  # In a token. A waveform's has hundreds of samples.
_KEY_WIDTH = 16
_USUAL_REACH = 16  # Frames from the known ones at which, untrained, it borrows half of its mean.


class KnownFrames(nn.Module):
    """Marks the tokens that are given. With `borrows`, it also lends their frames to the others.

    A token is too narrow to carry a spectrum's partials across a gap, so they pass around the
    network. Where nothing is known, neither changes anything.
    """

    def __init__(self, width: int, frames_per_token: int, borrows: bool) -> None:
        super().__init__()
        self._frames_per_token = frames_per_token
        self.marks = nn.Parameter(0.3 * torch.randn(min(frames_per_token, _MOST_MARKS), width))
        self.keys = self.queries = None
        if borrows:
            self.keys = nn.Linear(width, frames_per_token * _KEY_WIDTH, bias=False)
            self.queries = nn.Linear(width, frames_per_token * (_KEY_WIDTH + 2))
            nn.init.zeros_(self.queries.weight)
            nn.init.zeros_(self.queries.bias)

    def mark(self, tokens: Tensor, known: Tensor) -> Tensor:
        """`tokens` [B, count, width], told which of their frames are `known` [B, 1, frames]."""
        shares = F.pad(known.to(self.marks.dtype), (0, -known.shape[-1] % self._frames_per_token))
        shares = F.adaptive_avg_pool1d(shares, tokens.shape[1] * len(self.marks))
        return tokens + shares.view(*tokens.shape[:2], -1) @ self.marks

    def borrow(
        self, tokens: Tensor, x: Tensor, known: Tensor, mean: Tensor, log_std: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each frame attends to the known frames of `x`, and to its own `mean`.

        Untrained, a known frame counts by the inverse square of its distance. The two sides of a
        gap then count as in a straight line, and further from them more frames are averaged.
        """
        if self.keys is None:
            return mean, log_std
        # [B, frames, features], as they lie in memory: mixing layouts is ten times slower.
        parts, log_std = (tokens, x.mT, known.expand(x.shape[0], 1, -1), mean.mT), log_std.mT
        if not x.is_cpu:  # A GPU would have to wait to learn which examples are given anything.
            mean, narrowing = self._attend(*parts)
            return mean.mT, (log_std + narrowing).mT
        rows = parts[2].flatten(1).any(1).nonzero()[:, 0]
        given = (part.index_select(0, rows) for part in parts)
        borrowed, narrowing = self._attend(*given)
        log_std = log_std.index_add(0, rows, narrowing.expand_as(borrowed))
        return mean.mT.index_copy(0, rows, borrowed).mT, log_std.mT

    def _attend(
        self,
        tokens: Tensor,
        x: Tensor,
        known: Tensor,
        mean: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The new mean, and what to add to each frame's log deviation."""
        assert self.keys is not None and self.queries is not None
        frames = x.shape[1]
        keys, asked = (
            rearrange(head(tokens), "b n (p d) -> b (n p) d", p=self._frames_per_token)[:, :frames]
            for head in (self.keys, self.queries)
        )
        queries, own, narrowing = asked.split([_KEY_WIDTH, 1, 1], dim=-1)
        places = torch.arange(frames, device=x.device)
        nearness = -2 * (places[:, None] - places).abs().clamp(min=1).log()
        scores = (queries @ keys.mT / math.sqrt(_KEY_WIDTH) + nearness).where(known, -math.inf)
        weights = torch.cat([own - math.log(_USUAL_REACH), scores], dim=-1).softmax(-1)
        kept = weights[..., :1].to(mean.dtype)
        return (weights[..., 1:] @ x).addcmul(mean, kept), narrowing * (1 - kept)
