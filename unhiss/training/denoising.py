"""The diffusion loss as an objective. All its randomness follows from the examples' numbers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.condition import Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.schema import Config
from unhiss.data.loader import Batch
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.representations import Waveform
from unhiss.registry import find_part
from unhiss.reporting.keys import LOSS_BY_NOISE
from unhiss.training.hidden_spans import OF_LONG_SOUNDS, OF_SHORT_SOUNDS, known_frames
from unhiss.training.objective import Objective

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Noised(NamedTuple):
    data: Tensor
    condition: Condition
    quantile: Tensor
    noise: Tensor


class Denoising(Objective):
    """Validation keeps the process's own weighting and is given no frames, so runs compare."""

    def __init__(self, config: Config, diffusion: Diffusion, conditioning: Conditioning) -> None:
        super().__init__(diffusion)
        self._conditioning, self._audio = conditioning, AudioFormat.of(config.settings())
        self._weighting = find_part("weighting", config.train.weighting)
        self._dropout = config.train.label_dropout
        self._device = diffusion.representation.std.device
        self._shares = OF_LONG_SOUNDS if config.has_bands else OF_SHORT_SOUNDS
        self._by_noise = torch.zeros(2, len(LOSS_BY_NOISE), device=self._device)  # Sums and counts.

    def condition(self, batch: Batch, kept: Tensor) -> Condition:
        length = batch.data.shape[-1]
        frames = self._audio.frames(length) if batch.semitones is None else length
        return self._conditioning.of_batch(batch, frames, kept)

    def inputs(self, batch: Batch, seed: int, is_training: bool) -> Noised:
        device, length = self._device, batch.data.shape[-1]
        randoms = [np.random.default_rng([seed, 2, number]) for number in batch.numbers]
        seeds = [int(random.integers(2**63)) for random in randoms]
        shape = self.diffusion.representation.shape(length)
        shape = shape if batch.semitones is None else (shape[0], length)
        noise = SeededNoise(seeds, shape, device, device if device.type == "cuda" else "cpu")()
        # Steps of the golden ratio cover the levels evenly in a batch of any size.
        offset = np.random.default_rng([seed, 3]).random()
        quantile = np.clip((offset + np.array(batch.numbers) * _GOLDEN_RATIO) % 1, 1e-5, 1 - 1e-5)
        kept = np.stack([self._kept(random, self._dropout * is_training) for random in randoms], 1)
        known = None
        if is_training and self.diffusion.takes_known_frames:
            known = np.stack([self._known(random, shape[-1]) for random in randoms])
            # What is around a gap matters most where the noise leaves little of the gap itself.
            quantile = np.where(known[:, -1], np.minimum(quantile ** (1 / 3), 1 - 1e-5), quantile)
        draws = self._on_device(torch.tensor(np.vstack([quantile, kept]), dtype=torch.float32))
        condition = self.condition(batch, draws[1:])
        if known is not None:
            condition = condition._replace(known=self._on_device(torch.from_numpy(known)[:, None]))
        return Noised(batch.data, condition, draws[0], noise)

    def _on_device(self, values: Tensor) -> Tensor:
        if self._device.type == "cuda":  # A copy from pageable memory would wait for the device.
            values = values.pin_memory()
        return values.to(self._device, non_blocking=self._device.type == "cuda")

    def _known(self, random: np.random.Generator, count: int) -> np.ndarray:
        """A waveform's spans last as long as those of a spectrum."""
        step = self._audio.hop_length if isinstance(self.diffusion.representation, Waveform) else 1
        return known_frames(random, -(-count // step), self._shares).repeat(step)[:count]

    def _kept(self, random: np.random.Generator, dropout: float) -> np.ndarray:
        """Guidance needs all conditions hidden at once, and a request may leave out any one."""
        count, together = len(self._conditioning.guided), random.random() >= dropout
        return together & (random.random(count) >= dropout if count > 1 else np.ones(count, bool))

    def losses(self, diffusion: Diffusion, inputs: Noised) -> Tensor:
        return diffusion(*inputs)

    def forward(self, inputs: Noised) -> Tensor:
        losses = self.diffusion(*inputs, self._weighting)
        counted = torch.stack([losses.detach().float(), torch.ones_like(losses).float()])
        quarters = (inputs.quantile * len(LOSS_BY_NOISE)).long()
        self._by_noise.index_add_(1, quarters, torch.where(losses.isfinite(), counted, 0))
        return losses

    def take_figures(self, total: Callable[..., list[float]]) -> dict[str, float]:
        """The mean loss in each quarter of the training noise levels."""
        totals = total(*self._by_noise.flatten().tolist())
        self._by_noise.zero_()
        rows = zip(LOSS_BY_NOISE, totals, totals[len(LOSS_BY_NOISE) :], strict=False)
        return {name: summed / count for name, summed, count in rows if count}
