"""A backbone and a loss weighting of your own. Nothing in the repository has to change.

python train.py plugins=examples/own_backbone.py model.backbone=tiny_conv train.weighting=min_snr
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import unhiss

CHANNELS = unhiss.Option("model.channels", 256, "The width of tiny_conv.", low=1, high=4096)


@unhiss.register("backbone", "tiny_conv", keys=[CHANNELS, "model.depth"])
class TinyConv(nn.Module):
    """Dilated convolutions along the frames."""

    def __init__(self, sizes: unhiss.Sizes, settings: Mapping[str, Any]) -> None:
        super().__init__()
        width = settings["model.channels"]
        self.read = nn.Conv1d(sizes.features + sizes.sequence_width + 1, width, 1)
        self.time = nn.Sequential(nn.Linear(1, width), nn.SiLU())
        rows = torch.randn(sizes.vector_width, width) / 2
        self.labels = nn.Parameter(rows) if len(rows) else None  # Fine-tuning knows this name.
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Conv1d(width, width, 3, padding=2**k, dilation=2**k))
            for k in range(settings["model.depth"])
        )
        self.write = nn.Sequential(nn.GroupNorm(1, width), nn.Conv1d(width, 2 * sizes.features, 1))

    def forward(self, x: Tensor, time: Tensor, condition: unhiss.Condition) -> tuple[Tensor, ...]:
        """From noisy [B, features, frames] to each clean value's mean and log deviation."""
        context = self.time(time[:, None] / 100)
        if condition.vector is not None:  # The labels, and whatever else the model is told.
            context = context + condition.vector @ self.labels
        place = torch.linspace(0, 4, x.shape[-1], device=x.device).expand(len(x), 1, -1)
        along = [] if condition.sequence is None else [condition.sequence]
        hidden = self.read(torch.cat([x, place, *along], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden + context[..., None])
        return self.write(hidden).chunk(2, dim=1)


@unhiss.register("weighting", "min_snr")
def min_snr(sigma: Tensor, c_out: Tensor) -> Tensor:
    """The weight of the clean estimate's squared error: Hang et al. 2023 (arXiv:2303.09556)."""
    return sigma.pow(-2).clamp(max=5)
