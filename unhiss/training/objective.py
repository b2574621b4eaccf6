"""What a run minimises. The trainer knows no more of a loss than this."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from unhiss.data.loader import Batch
from unhiss.diffusion.diffusion import Diffusion
from unhiss.training.distributed import World
from unhiss.training.examples import training_plan


class Objective(nn.Module):
    """Turns a batch into losses, with whatever networks it holds.

    The backbone of `diffusion` is what the run averages and generates with. Any other network's
    weights are trained and stored too, unless they are frozen, as a teacher's are.
    """

    def __init__(self, diffusion: Diffusion) -> None:
        super().__init__()
        self.diffusion = diffusion

    def plan(self, first: int, batch_size: int, world: World) -> Iterator[Sequence[int]]:
        """This rank's examples for each pass, once `first` examples have been learnt from."""
        return training_plan(first, batch_size, world)

    def inputs(self, batch: Batch, seed: int, is_training: bool) -> Any:
        """Tensors or Nones in tuples, drawn from `seed` and the examples' numbers alone."""
        raise NotImplementedError

    def losses(self, diffusion: Diffusion, inputs: Any) -> Tensor:
        """Each example's loss [B]. Validation passes the averaged `diffusion`."""
        raise NotImplementedError

    def forward(self, inputs: Any) -> Tensor:
        return self.losses(self.diffusion, inputs)

    def take_figures(self, total: Callable[..., list[float]]) -> dict[str, float]:
        """What to log of the steps since the last call. `total` sums values over the ranks."""
        return {}

    def frozen_weights(self) -> dict[str, Tensor]:
        """Those that a checkpoint must hold although they never change."""
        return {}

    def other_weights(self) -> dict[str, nn.Parameter]:
        """Those that are trained beside the backbone's."""
        named = self.named_parameters()
        return {
            name: x for name, x in named if x.requires_grad and not name.startswith("diffusion.")
        }
