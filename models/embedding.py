"""Sinusoidal features of a diffusion time, or of a place in a sound."""

import math

import torch
from torch import Tensor


def sinusoids(time: Tensor, size: int) -> Tensor:
    """[B] -> [B, size]: sines, then cosines, at 1 down to 1e-4 radians per unit of time."""
    exponents = torch.linspace(0, -math.log(1e4), size // 2, device=time.device)
    angles = time.float()[:, None] * exponents.exp()
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def rotary_turns(count: int, width: int, device: torch.device) -> Tensor:
    """The cosines and sines [2, count, width / 2] of rotary positions (arXiv:2104.09864)."""
    sines, cosines = sinusoids(torch.arange(count, device=device), width).chunk(2, dim=1)
    return torch.stack([cosines, sines])


def rotate(vectors: Tensor, turns: Tensor) -> Tensor:
    """Turn [..., count, width], so that two vectors' product depends on their distance alone."""
    (first, second), (cos, sin) = vectors.chunk(2, dim=-1), turns.to(vectors.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)
