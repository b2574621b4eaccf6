"""A restorer's loss, along a straight bridge from the clean to the damaged sound.

That is `x = clean + sigma * (damaged - clean)`, with sigma up to 1 (InDI, arXiv:2303.11435).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.stft import power_of
from unhiss.condition import Condition
from unhiss.data.loader import Batch
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.masking import Masking
from unhiss.training.objective import Objective

_PARTWAY_SHARE = 0.1  # The rest start at the damaged end, as the first step does.
_PHASE_WEIGHT, _SDR_WEIGHT, _LEVEL_WEIGHT = 0.3, 0.1, 1.0
_BEST_SDR, _LEAST_ERROR = 3e-4, 3e-4  # As ratios, beyond which an example is good enough.


class Bridged(NamedTuple):
    clean: Tensor
    x: Tensor
    sigma: Tensor
    cutoffs: Tensor


class Restoring(Objective):
    def __init__(self, diffusion: Diffusion, kinds: list[str]) -> None:
        super().__init__(diffusion)
        self._learns_highs, self._learns_gains = "bandwidth" in kinds, kinds != ["bandwidth"]

    def inputs(self, batch: Batch, seed: int, is_training: bool) -> Bridged:
        draws = np.array([np.random.default_rng([seed, 2, x]).random() for x in batch.numbers])
        sigma = torch.tensor((draws / _PARTWAY_SHARE).clip(max=1) ** is_training).float()
        sigma = sigma.to(batch.data.device, non_blocking=batch.data.is_cuda)
        clean, damaged = batch.data.unbind(1)
        assert batch.cutoffs is not None
        return Bridged(clean, clean.lerp(damaged, sigma[:, None]), sigma, batch.cutoffs)

    def losses(self, diffusion: Diffusion, inputs: Bridged) -> Tensor:
        space = diffusion.representation
        assert isinstance(space, Masking)
        with torch.autocast(inputs.x.device.type, enabled=False):
            seen = space.analyse(space.stft(inputs.x), inputs.cutoffs)
            clean = space.stft(inputs.clean) / seen.scale
        gains, levels = diffusion.denoise(seen.levels, inputs.sigma, Condition()).chunk(2, 1)
        with torch.autocast(inputs.x.device.type, enabled=False):
            losses = 0 * (gains + levels).mean((1, 2))
            if self._learns_gains:
                is_known = space.hertz(space.stft.bins) <= inputs.cutoffs[:, None, None]
                gains = space.in_bins(gains, space.stft.bins)
                losses = losses + _masking_loss(gains, seen.spectrum, clean, is_known)
            if self._learns_highs:
                errors = (levels - space.envelope_of(clean)).abs() * ~seen.is_known
                counts = (~seen.is_known).sum((1, 2)).clamp(min=1)
                losses = losses + _LEVEL_WEIGHT * errors.mean(2).sum(1) / counts
        return losses


def _masking_loss(roots: Tensor, damaged: Tensor, clean: Tensor, is_known: Tensor) -> Tensor:
    """The logs of two errors: of cube roots, with and without phase, and of the spectrum itself.

    The first is Braun and Tashev's (arXiv:2009.12286). Under a log, faint damage counts too.
    """
    ours, theirs = power_of(damaged) * is_known + 1e-12, power_of(clean) * is_known + 1e-12
    shared = (damaged.real * clean.real + damaged.imag * clean.imag) * is_known
    ours_root, theirs_root = (x.log().div_(6).exp_() for x in (ours, theirs))
    agreement = 1 - _PHASE_WEIGHT + _PHASE_WEIGHT * shared * (ours * theirs).rsqrt()
    target = theirs_root * agreement
    rest = (theirs_root.square() - target.square()).mean((1, 2))
    compressed = (roots * ours_root - target).square().mean((1, 2)) + rest
    gains = roots * roots * roots
    plain = (gains * (gains * ours - 2 * shared)).mean((1, 2)) + theirs.mean((1, 2))
    return (1 + compressed / _LEAST_ERROR).log() / 2 + 3 * _SDR_WEIGHT * (
        1 + plain.clamp(min=0) / _BEST_SDR
    ).log()
