"""Fourier transforms as a few matrix products, with all frames side by side as their columns.

This is Cooley and Tukey's algorithm with large radices. After each stage, a row belongs to the
bins with one remainder, and the twiddles are part of that remainder's matrix in the next stage.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.onnx.layers import product
from unhiss.onnx.layout import fixed, is_unit, outermost, stored
from unhiss.onnx.traced import Size, Untraceable, as_traced, graph, made, rule

_LARGEST_WHOLE = 64
# A stage's matrices hold about the size times the radix in values. For one long transform they
# would outweigh the network, so it gets more and smaller stages.
_LARGEST_RADIX, _LARGEST_RADIX_OF_ONE, _MOST_VALUES = 32, 6, 2**20


@functools.cache
def _radices(size: int, is_one: bool) -> tuple[int, ...]:
    """As few as are small enough, and near each other."""
    if size <= _LARGEST_WHOLE:
        return (size,)
    radices: list[int] = []
    largest = _LARGEST_RADIX_OF_ONE if is_one else _LARGEST_RADIX
    for left in range(math.ceil(math.log(size, largest) - 1e-9), 0, -1):
        divisors = (k for k in range(1, size + 1) if not size % k)
        radices.append(next(k for k in divisors if k**left >= size))
        size //= radices[-1]
    return tuple(k for k in radices if k > 1)


@functools.cache
def _plan(radices: tuple[int, ...]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each stage's matrices [remainders, rows, columns], and the last one's row for each of the
    bins' real and imaginary parts [2, bins]. The other rows are zero."""
    stages, remainders, period = list[np.ndarray](), np.zeros(1, int), 1
    size = math.prod(radices)
    for radix in radices:
        # Of real input, the upper half of the first stage would mirror the lower.
        remainders = remainders[:, None] + period * np.arange(radix if stages else radix // 2 + 1)
        period *= radix
        angles = 2 * np.pi * (remainders[..., None] * np.arange(radix) % period) / period
        cos, sin = np.cos(angles), np.sin(angles)
        rows = [np.dstack([cos, sin]), np.dstack([-sin, cos])] if stages else [cos, -sin]
        stages.append(np.stack(rows, 2).reshape(len(angles), -1, rows[0].shape[-1]))
        remainders = remainders.ravel()
    _, chosen = np.unique(np.minimum(remainders, size - remainders), return_index=True)
    signs = np.zeros((len(remainders), 2))
    signs[chosen, 0], signs[chosen, 1] = 1, np.where(2 * remainders[chosen] > size, -1, 1)
    stages[-1] = stages[-1] * signs.reshape(len(stages[-1]), -1, 1)
    return stages, np.stack([2 * chosen, 2 * chosen + 1])


def _as_columns(x: Tensor, dim: int) -> tuple[Tensor, Any]:
    """[x.shape[dim], all the rest], and a function that shapes such columns like `x` again."""
    order = sorted(
        as_traced(x.real if x.is_complex() else x).value.order, key=lambda k: k != dim % x.ndim
    )
    rest = [x.shape[k] for k in order[1:]]

    def restored(columns: Tensor) -> Tensor:
        return columns.reshape(len(columns), *rest).permute([order.index(k) for k in range(x.ndim)])

    return x.permute(order).reshape(x.shape[dim], math.prod(rest)), restored


def _staged(x: Tensor, stages: list[np.ndarray]) -> Tensor:
    rows, columns = x.shape
    for matrices in stages:
        count, outputs, inputs = matrices.shape
        x = x.reshape(count, inputs, rows // count // inputs * columns)
        x, rows = product(torch.tensor(matrices, dtype=x.dtype), x), rows // inputs * outputs
    return x.reshape(rows, columns)


def _is_awkward(radices: tuple[int, ...]) -> bool:
    """Whether a large prime factor, or the size itself, would make the matrices too large."""
    return math.prod(radices) * max(radices) > _MOST_VALUES


def _own_dft(x: Tensor, inverse: int) -> Tensor:
    """[rows, size, 1 or 2 parts] -> [rows, size, 2]. In single precision, long ones go astray."""
    name = graph().node("DFT", stored(x.double()), inverse=inverse)
    return made(name, torch.float64, [*x.shape[:2], 2]).to(x.dtype)


def _with_length(x: Tensor, length: int, dim: int) -> Tensor:
    return F.pad(x.movedim(dim, -1), (0, length - x.shape[dim])).movedim(-1, dim)


@rule("fft_rfft")
def _rfft(x: Tensor, n: Size = None, dim: int = -1) -> Tensor:
    size = fixed(x.shape[dim] if n is None else n, "the size of an FFT")
    columns, restored = _as_columns(_with_length(x, size, dim), dim)
    if _is_awkward(radices := _radices(size, is_unit(columns.shape[1]))):
        both = _own_dft(columns.T[..., None], inverse=0)[:, : size // 2 + 1]
        return torch.complex(*(restored(part.T) for part in both.unbind(-1)))
    stages, rows = _plan(radices)
    mixed = _staged(columns, stages)
    return torch.complex(*(restored(mixed[torch.from_numpy(part)]) for part in rows))


@rule("fft_irfft", is_complex=True)
def _irfft(z: Tensor, n: Size = None, dim: int = -1) -> Tensor:
    """The transpose of `_rfft`, in which a bin counts for its mirror image too."""
    size = fixed(2 * (z.shape[dim] - 1) if n is None else n, "the size of an FFT")
    bins = np.arange(size // 2 + 1)
    columns, restored = _as_columns(_with_length(z, len(bins), dim), dim)
    if _is_awkward(radices := _radices(size, is_unit(columns.shape[1]))):
        whole = torch.cat([columns, columns[1 : (size + 1) // 2].flip(0).conj()])
        return restored(_own_dft(torch.view_as_real(whole.T), inverse=1)[..., 0].T)
    (*stages, last), rows = _plan(radices)
    sources, weights = np.zeros(last[..., 0].size, int), np.zeros(last[..., 0].size)
    sources[rows], weights[rows] = [bins, bins + len(bins)], (2 - (2 * bins % size == 0)) / size
    mixed = torch.cat([outermost(x, 0) for x in (columns.real, columns.imag)])[
        torch.from_numpy(sources)
    ]
    stages.append(last * weights.reshape(len(last), -1, 1))
    return restored(_staged(mixed, [x.swapaxes(1, 2) for x in reversed(stages)]))


def _centred(window: Tensor, size: int) -> Tensor:
    return F.pad(window, ((size - len(window)) // 2, (size - len(window) + 1) // 2))


def _check_defaults(**changed: Any) -> None:
    if unusual := [name for name, is_changed in changed.items() if is_changed]:
        raise Untraceable(f"takes an STFT with `{unusual[0]}` set")


@rule("stft")
def _stft(
    x: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Tensor,
    center: bool = True,
    pad_mode: str = "reflect",
    return_complex: bool = True,
    **others: Any,
) -> Tensor:
    _check_defaults(**others)
    padded = F.pad(x, (center * (n_fft // 2),) * 2, pad_mode)
    return torch.fft.rfft(padded.unfold(-1, n_fft, hop_length) * _centred(window, n_fft)).mT


@rule("istft", is_complex=True)
def _istft(
    z: Tensor, n_fft: int, hop_length: int, win_length: int, window: Tensor, *, length: Size
) -> Tensor:
    window = _centred(window, n_fft)

    def overlapped(frames: Tensor) -> Tensor:
        parts = frames.split(hop_length, -1)
        first, *rest = (
            F.pad(part, (0, hop_length - part.shape[-1], delay, len(parts) - 1 - delay))
            for delay, part in enumerate(parts)
        )
        whole = sum(rest, first).flatten(-2)
        return F.pad(whole, (-(n_fft // 2), length + n_fft // 2 - whole.shape[-1]))

    weights = overlapped(window.square().expand(z.shape[-1], -1))
    return overlapped(torch.fft.irfft(z.mT, n_fft) * window) / weights.clamp(min=1e-11)
