"""How far a training example was transposed. Sampling asks for no shift (arXiv:2206.00364)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from unhiss.conditioning.base import Conditioner
from unhiss.conditioning.request import Place, Request
from unhiss.configs.schema import MOST_SEMITONES
from unhiss.data.loader import Batch
from unhiss.registry import register


@register("conditioner", "shift")
class Shift(Conditioner):
    width, is_guided = 2 * MOST_SEMITONES + 1, False

    def of_batch(self, batch: Batch) -> Tensor:
        assert batch.semitones is not None
        return F.one_hot(batch.semitones + MOST_SEMITONES, self.width).float()

    def of_request(self, request: Request, place: Place) -> Sequence[float]:
        return [float(row == MOST_SEMITONES) for row in range(self.width)]
