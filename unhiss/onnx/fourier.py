"""Fourier transforms as a few matrix products, with all frames side by side as their columns.

This is Cooley and Tukey's algorithm with large radices, decimated in frequency. A stage's matrices
hold its twiddles. For frames that overlap, the first stage is a convolution along the hops that
holds the window too, so the frames themselves are never written out.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.hops import coverage, hops_of, overlapped, spectra_of
from unhiss.onnx.layers import product
from unhiss.onnx.layout import fixed, is_unit, outermost, stored
from unhiss.onnx.traced import Size, Traced, Untraceable, as_traced, graph, made, real_rule, rule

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


class _Plan(NamedTuple):
    samples: np.ndarray  # The order in which the first stage takes them.
    stages: list[np.ndarray]  # Each one's matrices [groups, rows, columns].
    bins: np.ndarray  # Of the last stage's rows of real parts, and again of its imaginary ones.
    signs: np.ndarray  # What the latter still need.

    def for_inverse(self) -> list[np.ndarray]:
        """The stages, in which a row now counts for the mirror image that was left out too."""
        first, *rest = self.stages
        radix, numbers = first.shape[2], np.arange(first.shape[1] // 2)
        weights = np.tile(2 - (2 * numbers % radix == 0), 2) / len(self.samples)
        return [first * weights[:, None], *rest]


@functools.cache
def _plan(radices: tuple[int, ...]) -> _Plan:
    def by_last_digit(digits: tuple[int, ...]) -> np.ndarray:
        return np.arange(math.prod(digits)).reshape(digits).T.ravel()

    size, stages, bins = math.prod(radices), list[np.ndarray](), np.zeros(1, int)
    for done, radix in enumerate(radices):
        # Of real input, the upper half of the first stage would mirror the lower.
        numbers, left = np.arange(radix if stages else radix // 2 + 1), math.prod(radices[done:])
        places = by_last_digit(radices[done:]).reshape(-1, 1, radix)
        angles = 2 * np.pi * (numbers[:, None] * places % left) / left
        cos, sin = np.cos(angles), np.sin(angles)
        real, imag = np.stack([cos, sin], -1), np.stack([-sin, cos], -1)
        both = np.concatenate([real, imag], 1)[..., : 2 if stages else 1]
        stages.append(both.reshape(*both.shape[:2], -1))
        bins = (size // left * numbers[:, None] + bins).ravel()
    # A bin past the middle stands for its conjugate. An even last radix alone tells which.
    flips = np.where(2 * numbers >= radices[-1], -1, 1)
    stages[-1][:, len(flips) :] *= flips[:, None]
    signs = np.where(2 * bins >= size, -1, 1) * flips.repeat(len(bins) // len(flips))
    return _Plan(by_last_digit(radices), stages, np.minimum(bins, size - bins), signs)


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
    """[batch, rows, columns] -> the same."""
    batch, rows, columns = x.shape
    for matrices in stages:
        count, outputs, inputs = matrices.shape
        x = x.reshape(batch, count, inputs, rows // count // inputs * columns)
        x, rows = product(torch.tensor(matrices, dtype=x.dtype), x), rows // inputs * outputs
    return x.reshape(batch, rows, columns)


def _signed(x: Tensor, signs: np.ndarray) -> Tensor:
    return x if (signs > 0).all() else x * torch.tensor(signs[:, None], dtype=x.dtype)


def _to_bins(mixed: Tensor, plan: _Plan) -> Tensor:
    """The last stage's [batch, rows, columns] -> complex [batch, bins, columns]."""
    _, rows = np.unique(plan.bins, return_index=True)
    real, imag = (mixed[:, torch.from_numpy(x)] for x in (rows, len(plan.bins) + rows))
    return torch.complex(real, _signed(imag, plan.signs[rows]))


def _from_bins(z: Tensor, plan: _Plan) -> Tensor:
    both = torch.cat([outermost(outermost(x, 1), 0) for x in (z.real, z.imag)], 1)
    mixed = both[:, torch.from_numpy(np.concatenate([plan.bins, z.shape[1] + plan.bins]))]
    return _signed(mixed, np.concatenate([np.ones_like(plan.signs), plan.signs]))


def _backwards(stages: list[np.ndarray]) -> list[np.ndarray]:
    return [x.swapaxes(1, 2) for x in reversed(stages)]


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
    plan = _plan(radices)
    mixed = _staged(outermost(columns, 0)[None, torch.from_numpy(plan.samples)], plan.stages)
    return restored(_to_bins(mixed, plan)[0])


@rule("fft_irfft", is_complex=True)
def _irfft(z: Tensor, n: Size = None, dim: int = -1) -> Tensor:
    """The transpose of `_rfft`."""
    size = fixed(2 * (z.shape[dim] - 1) if n is None else n, "the size of an FFT")
    columns, restored = _as_columns(_with_length(z, size // 2 + 1, dim), dim)
    if _is_awkward(radices := _radices(size, is_unit(columns.shape[1]))):
        whole = torch.cat([columns, columns[1 : (size + 1) // 2].flip(0).conj()])
        return restored(_own_dft(torch.view_as_real(whole.T), inverse=1)[..., 0].T)
    plan = _plan(radices)
    samples = _staged(_from_bins(columns[None], plan), _backwards(plan.for_inverse()))
    return restored(samples[0, torch.from_numpy(plan.samples.argsort())])


def _plan_in_hops(window: Tensor, hop: Size) -> _Plan | None:
    """None unless each group of the first stage reads the same places of every hop."""
    radices = _radices(size := fixed(window.shape[0], "the size of an FFT"), False)
    fits = not (isinstance(window, Traced) or fixed(hop, "a hop") % (size // radices[0]))
    return _plan(radices) if fits and not _is_awkward(radices) else None


def _as_kernel(
    matrices: np.ndarray, plan: _Plan, window: Tensor, hop: int
) -> tuple[Tensor, Tensor]:
    """The first stage as a grouped convolution, and the place in a hop of each channel."""
    groups, _, radix = matrices.shape
    samples, each = torch.from_numpy(plan.samples).view(groups, 1, radix), hop // groups
    kernel = F.pad(torch.tensor(matrices, dtype=window.dtype) * window[samples], (0, -radix % each))
    places = samples[..., 0] + groups * torch.arange(each)
    return kernel.flatten(0, 1).unflatten(1, (-1, each)).mT, places.flatten()


@rule(spectra_of.__name__)
def _spectra_of(hops: Tensor, window: Tensor) -> Tensor:
    *batch, count, hop = hops.shape
    if (plan := _plan_in_hops(window, hop)) is None:
        return torch.fft.rfft(hops.flatten(-2).unfold(-1, window.shape[0], hop) * window)
    first, *rest = plan.stages
    kernel, places = _as_kernel(first, plan, window, hop)
    channels = outermost(outermost(hops.reshape(math.prod(batch), count, hop).mT, 1), 0)[:, places]
    spectra = _to_bins(_staged(F.conv1d(channels, kernel, groups=len(first)), rest), plan)
    return spectra.reshape(*batch, *spectra.shape[1:]).mT


@rule(hops_of.__name__, is_complex=True)
def _hops_of(spectra: Tensor, window: Tensor, hop: int) -> Tensor:
    *batch, count, bins = spectra.shape
    if (plan := _plan_in_hops(window, hop)) is None:
        return overlapped(torch.fft.irfft(spectra, window.shape[0]), window, hop)
    first, *rest = plan.for_inverse()
    kernel, places = _as_kernel(first, plan, window, hop)
    mixed = _from_bins(spectra.reshape(rows := math.prod(batch), count, bins).mT, plan)
    inputs = stored(_staged(mixed, _backwards(rest))), stored(kernel)
    name, count = (
        graph().node("ConvTranspose", *inputs, group=len(first)),
        count + kernel.shape[2] - 1,
    )
    hops = made(name, window.dtype, [rows, hop, count])[:, places.argsort()]
    return hops.reshape(*batch, hop, count).mT


@rule(coverage.__name__)
def _coverage(window: Tensor, hop: int, count: Size) -> Tensor:
    parts = F.pad(window * window, (0, -window.shape[0] % hop)).reshape(-1, hop)
    frames = real_rule("arange")(count + len(parts) - 1) - torch.arange(len(parts))[:, None]
    return (parts.T @ ((frames >= 0) & (frames < count)).to(window.dtype)).T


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
    count = (padded.shape[-1] - n_fft) // hop_length + -(-n_fft // hop_length)
    hops = _with_length(padded, count * hop_length, -1).unflatten(-1, (count, hop_length))
    return _spectra_of(hops, _centred(window, n_fft)).mT


@rule("istft", is_complex=True)
def _istft(
    z: Tensor, n_fft: int, hop_length: int, win_length: int, window: Tensor, *, length: Size
) -> Tensor:
    window = _centred(window, n_fft)
    weights = _coverage(window, hop_length, z.shape[-1])
    whole = (_hops_of(z.mT, window, hop_length) / weights.clamp(min=1e-11)).flatten(-2)
    return F.pad(whole, (-(n_fft // 2), length + n_fft // 2 - whole.shape[-1]))
