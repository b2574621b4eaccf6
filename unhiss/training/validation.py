"""The loss on held-out audio, with the same crops, noise levels and noise each time."""

from collections.abc import Iterable

import torch

from unhiss.data.loader import in_batches
from unhiss.diffusion.diffusion import Diffusion
from unhiss.training.distributed import World
from unhiss.training.examples import LossInputs


def validation_plan(epoch_size: int, most: int, batch_size: int, world: World) -> list[range]:
    """This rank's batches. Shares may differ in size: none is padded, so nothing counts twice.

    A small set is passed over whole, so that its clips weigh alike; a large one gives a fixed part.
    """
    mine = range(world.rank, most // epoch_size * epoch_size or most, world.size)
    return in_batches(mine, batch_size)


@torch.no_grad()
def mean_loss(diffusion: Diffusion, batches: Iterable[LossInputs], world: World) -> float:
    total, count = 0.0, 0.0
    for inputs in batches:
        total += float(diffusion(*inputs).sum())
        count += len(inputs.audio)
    total, count = world.total(total, count)
    return total / count
