"""The backbone for restoring: convolutions near each band, around a transformer along time."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.condition import Condition
from unhiss.models.embedding import TIME_FEATURES, embed_time, rotary_turns, sinusoids
from unhiss.models.frame import HEAD_WIDTH, Block, matrices_for_muon, time_mlp, zeroed

_CHANNELS, _GROUP = 12, 4  # For each band; and the bands that a token reads and writes together.
_QUIET_PART = 5  # The noise is the level that one frame in so many stays below.


class Restorer(nn.Module):
    """Log powers [B, bands, frames] -> [B, 2 * bands, frames]: gains' cube roots, then levels.

    The convolutions treat all bands alike, which carries over to voices that it has never heard.
    """

    estimates_clean = True

    def __init__(self, features: int, width: int, depth: int, expansion: int) -> None:
        super().__init__()
        self.time = time_mlp()
        self.near = nn.Conv2d(4, _CHANNELS, (3, 5), padding=(1, 2))
        self.place = nn.Parameter(0.1 * torch.randn(2, features, _CHANNELS))
        self.gather = nn.Linear(_GROUP * _CHANNELS, 2 * _GROUP)
        self.embed = nn.Linear(3 * features, width)
        self.blocks = nn.ModuleList(Block(width, expansion) for _ in range(depth))
        self.mean = nn.Linear(width, 3 * features)
        self.scatter = nn.Linear(3, _CHANNELS, bias=False)
        self.local = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1)
        self.output = zeroed(nn.Linear(_CHANNELS, 3))
        self.direct = zeroed(nn.Linear(3, 3, bias=False))

    def hidden_matrices(self) -> list[nn.Parameter]:
        return matrices_for_muon(self)

    def forward(self, levels: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        context = embed_time(self.time(sinusoids(100 * sigma, TIME_FEATURES)), None, None)
        near = F.silu(
            _convolved(self.near, _views(levels)) + self.place[0]
        )  # [B, frames, bands, C]
        gathered = self.gather(rearrange(near, "b t (n g) c -> b t n (g c)", g=_GROUP))
        tokens = self.embed(torch.cat([gathered.flatten(2), (levels.mT + 4) / 4], -1))
        turns = rotary_turns(tokens.shape[1], HEAD_WIDTH, levels.device)
        for block in self.blocks:
            tokens = block(tokens, context, turns)
        wide = self.mean(F.layer_norm(tokens, tokens.shape[-1:])).unflatten(2, (-1, 3))
        hidden = F.silu(near + self.scatter(wide) + self.place[1])
        hidden = hidden + F.silu(_convolved(self.local, hidden))
        keep, boost, level = (self.output(hidden) + self.direct(wide)).float().unbind(-1)
        # The sigmoid can leave a clean band exactly as it is.
        gains = torch.sigmoid(2 * keep + 1) * (1 + F.softplus(2 * boost - 5))
        return torch.cat([gains, 6 * level - 6], -1).mT


def _views(levels: Tensor) -> Tensor:
    """[B, frames, bands, 4]: each level as it is, and against the noise, its band and its frame."""
    noise = levels.kthvalue(1 + levels.shape[-1] // _QUIET_PART, keepdim=True).values
    usual = levels.exp().mean(-1, keepdim=True).log()
    views = (levels + 4) / 4, (levels - noise - 1.5) / 2, (levels - usual + 2) / 2
    return (
        torch.stack([*views, (levels - levels.mean(1, keepdim=True)) / 3], -1)
        .transpose(1, 2)
        .contiguous()
    )


def _convolved(layer: nn.Conv2d, image: Tensor) -> Tensor:
    return layer(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
