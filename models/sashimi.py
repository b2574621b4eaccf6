"""SaShiMi as a diffusion backbone: Goel et al. 2022 (arXiv:2202.09729), sections 4 and 5.3.

Activations are [B, T, channels], so pooling is a reshape and a matrix product.
"""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from einops import rearrange, reduce
from torch import Tensor, nn

from unhiss.condition import Condition
from unhiss.models.context import CONTEXT_WIDTH, Context
from unhiss.models.frame import zeroed
from unhiss.models.s4d import S4D
from unhiss.models.upsampler import MelUpsampler, upsample_mel


class _Block(nn.Module):
    """A gated state-space layer, then an MLP, each normalised first and added to its input."""

    def __init__(self, width: int, ff: int, sequence_width: int, reach: int | None) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.context = nn.Linear(CONTEXT_WIDTH, width)
        self.s4d = S4D(width, reach=reach)
        self.gated = nn.Linear(width, 2 * width)
        self.mel = nn.Linear(sequence_width, width, bias=False) if sequence_width else None
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, ff * width),
            nn.GELU(),
            nn.Linear(ff * width, width),
        )

    def forward(self, state: Tensor, context: Tensor, mel: Tensor | None) -> Tensor:
        hidden = self.norm(state) + self.context(context)[:, None]
        hidden = self.s4d(hidden.mT).mT.to(state.dtype)
        state = state + F.glu(self.gated(F.gelu(hidden)))
        if self.mel is not None:
            state = state + self.mel(mel)
        return state + self.mlp(state)


class _Centre(nn.Module):
    """The blocks at the lowest rate."""

    def __init__(self, blocks: nn.ModuleList) -> None:
        super().__init__()
        self.blocks = blocks

    def forward(self, state: Tensor, context: Tensor, mel: Tensor | None) -> Tensor:
        skip = state
        for block in self.blocks:
            state = block(state, context, mel)
        return state + skip


class _Tier(nn.Module):
    """Blocks at one rate, around an `inner` network that runs `pool` times slower."""

    def __init__(
        self,
        before: nn.ModuleList,
        inner: nn.Module,
        after: nn.ModuleList,
        width: int,
        pool: int,
        expand: int,
    ) -> None:
        super().__init__()
        self.pool = pool
        self.before = before
        self.down = nn.Linear(pool * width, expand * width)
        self.inner = inner
        self.up = nn.Linear(expand * width, pool * width)
        self.after = after

    def forward(self, state: Tensor, context: Tensor, mel: Tensor | None) -> Tensor:
        skips = []
        for block in self.before:
            skips.append(state)
            state = block(state, context, mel)

        pooled = self.down(rearrange(state, "b (t p) c -> b t (p c)", p=self.pool))
        # Each pooled position sees the mel of the very samples that it stands for.
        slow_mel = None if mel is None else reduce(mel, "b (t p) m -> b t m", "mean", p=self.pool)
        pooled = self.inner(pooled.to(state.dtype), context, slow_mel)
        state = state + rearrange(self.up(pooled), "b t (p c) -> b (t p) c", p=self.pool)

        for block in self.after:
            state = block(state, context, mel)
            if skips:
                state = state + skips.pop()
        return state


class SaShiMi(nn.Module):
    """Maps [B, features, T] to the same shape, for any T. `sequence_width=0` takes no mel.

    Each stage of `pool` shortens the sequence by its factor and widens it by `expand`. Every tier
    has `n_layers` blocks on the way up, and with `unet` as many on the way down.
    `segment_length`, the length of the training clips, cuts every kernel at the longest lag that
    training reaches. It changes nothing for clips up to that length.
    """

    def __init__(
        self,
        features: int = 1,
        vector_width: int = 0,
        sequence_width: int = 0,
        d_model: int = 128,
        n_layers: int = 6,
        pool: Sequence[int] = (4, 4),
        expand: int = 2,
        ff: int = 2,
        unet: bool = True,
        mel_upsample: Sequence[int] = (16, 16),
        segment_length: int | None = None,
    ) -> None:
        super().__init__()
        self.stride = math.prod(pool)

        def blocks(depth: int, count: int) -> nn.ModuleList:
            reach = segment_length and -(-segment_length // self.stride) * math.prod(pool[depth:])
            width = d_model * expand**depth
            return nn.ModuleList(_Block(width, ff, sequence_width, reach) for _ in range(count))

        def tiers(depth: int) -> nn.Module:
            if depth == len(pool):
                return _Centre(blocks(depth, n_layers))
            before, after = blocks(depth, n_layers if unet else 0), blocks(depth, n_layers)
            width = d_model * expand**depth
            return _Tier(before, tiers(depth + 1), after, width, pool[depth], expand)

        self.context = Context(vector_width)
        self.upsampler = MelUpsampler(sequence_width, mel_upsample) if sequence_width else None
        self.embed = nn.Linear(features, d_model)
        self.tiers = tiers(0)
        self.norm = nn.LayerNorm(d_model)
        self.mix = nn.Linear(d_model, d_model)
        self.out = zeroed(nn.Linear(d_model, features))

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        length = x.shape[-1]
        surplus = -length % self.stride
        context = self.context(time, condition.vector)
        mel = upsample_mel(self.upsampler, condition.sequence, length)
        if mel is not None and surplus:
            # Zero is loud in a log-mel, so the padding repeats the last value.
            mel = F.pad(mel.mT, (0, surplus), mode="replicate").mT.contiguous()
        # The residual stream keeps the input's precision under autocast.
        state = F.relu(self.embed(F.pad(x, (0, surplus)).mT)).to(x.dtype)
        state = self.tiers(state, context, mel)[:, :length]
        return self.out(F.relu(self.mix(self.norm(state)))).mT

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that suit Muon: not the state spaces', the inputs' or the output's."""
        outer = {"context", "mel", "embed", "out"}
        inner = (x for name, x in self.named_modules() if outer.isdisjoint(name.split(".")))
        return [layer.weight for layer in inner if isinstance(layer, nn.Linear)]
