"""One vector a clip that tells a WaveNet or a SaShiMi the diffusion time and its condition."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhiss.errors import InputError
from unhiss.models.embedding import TIME_FEATURES, embed_time, sinusoids, vector_table

CONTEXT_WIDTH = 512


class Context(nn.Module):
    """The layers of `embed_time`, at DiffWave's sizes (arXiv:2009.09761).

    The paper's Eq. 8 turns by up to 1e4 radians a step, so it has meaning only at whole steps.
    `whole_steps` uses it, and blends the two nearest steps for any other time. By default the
    rates are the reciprocals of the paper's, which are smooth in time and suit every process.
    """

    rates: Tensor | None

    def __init__(self, vector_width: int, whole_steps: bool = False) -> None:
        super().__init__()
        self.first = nn.Linear(TIME_FEATURES, CONTEXT_WIDTH)
        self.second = nn.Linear(CONTEXT_WIDTH, CONTEXT_WIDTH)
        self.labels = vector_table(vector_width, CONTEXT_WIDTH)
        # Made once, not on each device: a rate's last bit moves step 50 by 0.05 radians.
        count = TIME_FEATURES // 2
        rates = 10 ** (4 * torch.arange(count) / (count - 1)) if whole_steps else None
        self.register_buffer("rates", rates, persistent=False)

    def forward(self, time: Tensor, vector: Tensor | None) -> Tensor:
        """`time` [B] and `vector` [B, vector_width] -> [B, CONTEXT_WIDTH]."""
        width = 0 if self.labels is None else len(self.labels)
        if vector is None:  # Zeros and not a skipped product, so that DDP sees every weight used.
            vector = self.first.weight.new_zeros(len(time), width)
        if vector.shape[1:] != (width,):
            raise InputError(
                f"The condition's vector has shape {tuple(vector.shape)}, but this network takes "
                f"[batch, {width}]. Check dataset.labels and model.conditioners."
            )
        features = self._time_features(time).to(self.first.weight.dtype)
        return embed_time(self.second(F.silu(self.first(features))), vector, self.labels)

    def _time_features(self, time: Tensor) -> Tensor:
        if self.rates is None:
            return sinusoids(time, TIME_FEATURES)
        time = time.float()[:, None]
        step = time.floor()
        angles = torch.stack([step, step + 1]) * self.rates
        below, above = torch.cat([angles.sin(), angles.cos()], dim=-1)
        return below.lerp(above, time - step)
