"""Noise that belongs to a sample rather than to a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor


class SeededNoise:
    """Each call gives fresh noise [len(seeds), *shape]; row i depends on `seeds[i]` alone.

    It is drawn on `source` and handed over on `device`. Devices have different generators, so
    only noise drawn on the CPU is the same everywhere.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        shape: Sequence[int],
        device: torch.device,
        source: torch.device | str = "cpu",
    ) -> None:
        self._generators = [torch.Generator(source).manual_seed(seed) for seed in seeds]
        self._shape, self._device, self._source = (len(seeds), *shape), device, source

    def __call__(self) -> Tensor:
        # A copy from pageable memory would wait for the device.
        is_pinned = self._device.type == "cuda" and self._source == "cpu"
        noise = torch.empty(self._shape, device=self._source, pin_memory=is_pinned)
        for row, generator in zip(noise, self._generators, strict=True):
            row.normal_(generator=generator)
        return noise.to(self._device, non_blocking=is_pinned)
