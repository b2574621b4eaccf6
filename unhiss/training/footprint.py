"""Lower bounds on the memory of training, taken before it is asked for."""

import torch
from torch import Tensor

from unhiss.assembly.build import build_diffusion
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.schema import Config
from unhiss.data.loader import load_batches
from unhiss.runtime.devices import autocast
from unhiss.runtime.memory import check_memory
from unhiss.training.trainer import Trainer

_COPIES = 4  # The weights, their gradients, a momentum and an average.
_SIZES = "width depth expansion res_channels skip_channels num_res_layers d_model n_layers".split()


def check_network_fits(config: Config, conditioning: Conditioning, device: torch.device) -> None:
    try:
        with torch.device("meta"):
            backbone = build_diffusion(config, conditioning).backbone
    except (RuntimeError, TypeError):  # A plugin's may need real values to be built.
        return
    count = sum(weight.numel() for weight in backbone.parameters())
    keys = [f"model.{x}" for x in _SIZES] + [x for x in config.added if x.startswith("model.")]
    sizes = " ".join(f"{key}={config.get(key)}" for key in filter(config.uses, keys))
    check_memory(
        4 * count * (1 if device.type == "cuda" else _COPIES),  # CUDA refuses by itself.
        f"Training a network of {count / 1e6:,.0f}M parameters ({sizes})",
        "Lower those keys.",
    )


def check_batch_fits(trainer: Trainer) -> None:
    """Count what one example keeps for its gradients."""
    train, device, objective = trainer.config.train, trainer.world.device, trainer.objective
    if device.type == "cuda":
        return
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def bytes_for(count: int) -> int:
        kept.clear()
        (batch,) = load_batches(trainer.training, [range(count)], device)
        inputs = objective.inputs(batch, train.seed, is_training=True)
        if train.activation_checkpointing:
            return 4 * batch.data.nbytes
        with (
            autocast(device, trainer.precision),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        ):
            objective.losses(trainer.diffusion, inputs)
        return sum(kept.values())

    if (size := train.batch_size_per_gpu) <= 2:
        return
    objective.eval()
    one, two = bytes_for(1), bytes_for(2)  # Their difference leaves the weights out.
    objective.train()
    check_memory(
        one + (size - 1) * (two - one),
        f"A batch of train.batch_size_per_gpu={size}",
        "Lower it, and raise train.accumulate by as many times.",
    )
