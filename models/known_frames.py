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
        if self.keys is None or self.queries is None:
            return mean, log_std
        frames, rows = x.shape[-1], torch.arange(len(x), device=x.device)
        known = known.expand(len(x), 1, -1)
        if x.is_cpu:  # Most examples are given nothing. A GPU would have to wait to learn which.
            rows = rows[known.flatten(1).any(1)]
        # [B, frames, features], as they lie in memory: mixing layouts is ten times slower.
        parts = tokens, x.mT, known, mean.mT
        tokens, x, known, own_mean = (part.index_select(0, rows) for part in parts)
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
        mean = mean.mT.index_copy(0, rows, (weights[..., 1:] @ x).addcmul(own_mean, kept))
        narrowing = (narrowing * (1 - kept)).expand_as(own_mean)
        return mean.mT, log_std.mT.index_add(0, rows, narrowing).mT
