"""Between spectra and audio that lies in hops, [..., hops, hop]. Graphs have quicker forms."""

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function


def spectra_of(hops: Tensor, window: Tensor) -> Tensor:
    """[..., frames, bins] of each windowed frame that fits."""
    if has_torch_function((hops,)):
        return handle_torch_function(spectra_of, (hops,), hops, window)
    return torch.fft.rfft(hops.flatten(-2).unfold(-1, len(window), hops.shape[-1]) * window)


def hops_of(spectra: Tensor, window: Tensor, hop: int) -> Tensor:
    """The frames of these spectra, windowed and added up."""
    if has_torch_function((spectra,)):
        return handle_torch_function(hops_of, (spectra,), spectra, window, hop)
    return overlapped(torch.fft.irfft(spectra, len(window)), window, hop)


def coverage(window: Tensor, hop: int, count: int) -> Tensor:
    """[hops, hop]: the squares of `count` windows, added up."""
    if has_torch_function((count,)):
        return handle_torch_function(coverage, (count,), window, hop, count)
    return overlapped(window.expand(count, -1), window, hop)


def overlapped(frames: Tensor, window: Tensor, hop: int) -> Tensor:
    """[..., count, size] -> as many hops as they reach over."""
    parts, count = window.split(hop), frames.shape[-2]
    total = frames.new_zeros(*frames.shape[:-2], count + len(parts) - 1, hop)
    for delay, part in enumerate(parts):
        own = frames.narrow(-1, delay * hop, width := part.shape[0])
        total[..., delay : delay + count, :width].addcmul_(own, part)
    return total
