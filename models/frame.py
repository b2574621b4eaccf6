"""The fast backbone: a transformer whose tokens are a few frames each."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.condition import Condition, Sizes
from unhiss.models.embedding import (
    TIME_FEATURES,
    add_sequence,
    embed_time,
    rotate,
    sinusoids,
    vector_table,
)
from unhiss.models.known_frames import KnownFrames

HEAD_WIDTH = 32


def zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def modulated_norm(tokens: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(tokens, tokens.shape[-1:]), 1 + scale)


def time_mlp() -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(TIME_FEATURES, TIME_FEATURES), nn.SiLU(), nn.Linear(TIME_FEATURES, TIME_FEATURES)
    )


def matrices_for_muon(network: nn.Module) -> list[nn.Parameter]:
    """The blocks' weights, and those that read and write the spectra, which gain the most."""
    return [
        weight
        for name, weight in network.named_parameters()
        if name.endswith(".weight")
        and name.startswith(("embed", "blocks", "mean"))
        and "modulation" not in name
    ]


def _attend(qkv: Tensor, turns: Tensor | None) -> Tensor:
    """A CPU's fused attention takes five times as long in bf16 as in float32."""
    queries, keys, values = qkv.float() if qkv.is_cpu else qkv
    if turns is not None:
        queries, keys = rotate(queries, turns), rotate(keys, turns)
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries, keys, values).to(qkv.dtype)


class Block(nn.Module):
    """Attention, then a three-tap filter and an MLP, each under adaptive layer norm."""

    def __init__(self, width: int, expansion: int, head_width: int = HEAD_WIDTH) -> None:
        super().__init__()
        self._head_width = head_width
        self.modulation = zeroed(nn.Linear(TIME_FEATURES, 4 * width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = zeroed(nn.Linear(width, width, bias=False))
        self.taps = nn.Parameter(0.3 * torch.randn(2, width))
        self.up = nn.Linear(width, expansion * width)
        self.down = zeroed(nn.Linear(expansion * width, width, bias=False))

    def forward(
        self, tokens: Tensor, context: Tensor, turns: Tensor | None = None, is_loop: bool = False
    ) -> Tensor:
        scale, shift, mlp_scale, mlp_shift = self.modulation(context)[:, None].chunk(4, dim=-1)
        qkv = self.qkv(modulated_norm(tokens, scale, shift))
        qkv = rearrange(qkv, "b n (part h d) -> part b h n d", part=3, d=self._head_width)
        attended = _attend(qkv, turns)
        tokens = tokens + self.attention_out(rearrange(attended, "b h n d -> b n (h d)"))

        hidden = modulated_norm(tokens, mlp_scale, mlp_shift)
        # A depthwise convolution, as shifted sums: Conv1d would need two transposes.
        padded = F.pad(hidden, (0, 0, 1, 1), "circular" if is_loop else "constant")
        hidden = hidden.addcmul(padded[:, :-2], self.taps[0]).addcmul(padded[:, 2:], self.taps[1])
        return tokens + self.down(F.silu(self.up(hidden)))


class FrameNetwork(nn.Module):
    """Maps noisy [B, features, frames] to a mean and a log standard deviation for each value.

    With `complex_input`, the features are real parts followed by imaginary parts. The network
    then sees their magnitudes too, and gives both parts one deviation. With `inpainting`, it can be
    given some of the frames, and it `borrows` from them if they have no phase to get wrong.
    """

    def __init__(
        self,
        sizes: Sizes,
        width: int,
        depth: int,
        expansion: int,
        frames_per_token: int,
        complex_input: bool,
        inpainting: bool,
        borrows: bool,
    ) -> None:
        super().__init__()
        features, frames, vector_width, sequence_width = sizes
        self.frames_per_token, self.complex_input = frames_per_token, complex_input
        values = features * frames_per_token
        deviations = values // 2 if complex_input else values
        self.time = time_mlp()
        self.labels = vector_table(vector_width, TIME_FEATURES)
        self.embed = nn.Linear(values + (deviations if complex_input else 0), width)
        nn.init.normal_(self.embed.weight, std=0.1 * self.embed.in_features**-0.5)
        tokens = -(-frames // frames_per_token)
        self.positions = nn.Parameter(0.5 * _smooth_positions(tokens, width))
        self.blocks = nn.ModuleList(Block(width, expansion) for _ in range(depth))
        self.modulation = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.mean = zeroed(nn.Linear(width, values))
        self.log_std = zeroed(nn.Linear(width, deviations))
        nn.init.constant_(self.log_std.bias, -1.0)
        self.own_level = zeroed(nn.Linear(TIME_FEATURES, 1)) if complex_input else None
        self.sequence = nn.Linear(sequence_width, width, bias=False) if sequence_width else None
        self.known = KnownFrames(width, frames_per_token, borrows) if inpainting else None
        self.takes_known_frames = inpainting

    def hidden_matrices(self) -> list[nn.Parameter]:
        return matrices_for_muon(self)

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        frames, given, known = x.shape[-1], x, condition.known
        features = sinusoids(time, TIME_FEATURES)
        context = embed_time(self.time(features), condition.vector, self.labels)

        if self.complex_input:
            real, imaginary = x.chunk(2, dim=1)
            level = torch.log1p(real**2 + imaginary**2)
            x = torch.cat([x, level], dim=1)
        x = F.pad(x.mT, (0, 0, 0, -frames % self.frames_per_token))
        tokens = self.embed(rearrange(x, "b (n p) f -> b n (p f)", p=self.frames_per_token))
        tokens = add_sequence(tokens, condition.sequence, self.sequence)
        tokens = tokens + self.positions[: tokens.shape[1]]
        if self.known is not None and known is not None:
            tokens = self.known.mark(tokens, known)
        for block in self.blocks:
            tokens = block(tokens, context)
        tokens = modulated_norm(tokens, *self.modulation(context)[:, None].chunk(2, dim=-1))

        mean, log_std = (
            rearrange(head(tokens), "b n (p f) -> b f (n p)", p=self.frames_per_token)[..., :frames]
            for head in (self.mean, self.log_std)
        )
        if self.own_level is not None:
            # A loud bin is probably signal, and a token is too narrow to say so for each bin.
            log_std = (log_std + (1 + self.own_level(context))[..., None] * level).repeat(1, 2, 1)
        if self.known is not None and known is not None:
            return self.known.borrow(tokens, given, known, mean, log_std)
        return mean, log_std


def _smooth_positions(tokens: int, width: int) -> Tensor:
    """Sinusoids whose periods run from a few tokens to a few segments."""
    rates = torch.logspace(0, -1, width // 2, base=max(tokens, 2))
    angles = torch.arange(tokens)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)
