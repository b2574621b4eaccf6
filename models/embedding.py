"""Embeddings of a diffusion time, of a condition, and of a place in a sound."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TIME_FEATURES = 128


def sinusoids(time: Tensor, size: int) -> Tensor:
    """[B] -> [B, size]: sines, then cosines, at 1 down to 1e-4 radians per unit of time."""
    exponents = torch.linspace(0, -math.log(1e4), size // 2, device=time.device)
    angles = time.float()[:, None] * exponents.exp()
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def vector_table(vector_width: int, width: int) -> nn.Parameter | None:
    """A row for each value of the condition's vector. Checkpoints know it as `labels`."""
    return nn.Parameter(0.5 * torch.randn(vector_width, width)) if vector_width else None


def embed_time(hidden: Tensor, vector: Tensor | None, table: Tensor | None) -> Tensor:
    """DiffWave's step embedding (arXiv:2009.09761, section 3.1), with the vector's rows added.

    `hidden` is what an MLP has made of the time's features.
    """
    if vector is not None and table is not None:
        hidden = hidden + vector.to(table.dtype) @ table
    return F.silu(hidden)


def add_sequence(tokens: Tensor, sequence: Tensor | None, layer: nn.Module | None) -> Tensor:
    """Add to each of `tokens` [B, count, width] the mean of the frames that it spans."""
    if layer is None or sequence is None:
        return tokens
    return tokens + layer(F.adaptive_avg_pool1d(sequence, tokens.shape[1]).mT)


def rotary_turns(count: int, width: int, device: torch.device) -> Tensor:
    """The cosines and sines [2, count, width / 2] of rotary positions (arXiv:2104.09864)."""
    sines, cosines = sinusoids(torch.arange(count, device=device), width).chunk(2, dim=1)
    return torch.stack([cosines, sines])


def rotate(vectors: Tensor, turns: Tensor) -> Tensor:
    """Turn [..., count, width], so that two vectors' product depends on their distance alone."""
    (first, second), (cos, sin) = vectors.chunk(2, dim=-1), turns.to(vectors.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
