"""Lower bounds on the memory of training, taken before it is asked for."""

import math
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from unhiss.assembly.build import build_diffusion, build_representation
from unhiss.assembly.compiling import blocks_of
from unhiss.audio.format import AudioFormat
from unhiss.condition import Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.schema import Config
from unhiss.diffusion.diffusion import Diffusion
from unhiss.runtime.devices import autocast
from unhiss.runtime.memory import check_memory

_PROBED_SAMPLES, _PROBED_FRAMES = 2**15, 16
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


def check_examples_fit(config: Config) -> None:
    """Before any is loaded: a few copies of each, as the representation has them."""
    count = max(config.train.batch_size_per_gpu, 16)  # Statistics are taken in batches of 16.
    values = math.prod(build_representation(config).shape(example_length(config)))
    check_memory(4 * 4 * count * values, *_about_a_batch(config))


def check_batch_fits(
    config: Config, diffusion: Diffusion, conditioning: Conditioning, precision: str
) -> None:
    """Count what the start of an example keeps for its gradients, and scale that up."""
    device, length = diffusion.representation.std.device, example_length(config)
    if device.type == "cuda":
        return
    features, frames = diffusion.representation.shape(length)
    short = min(length, _PROBED_SAMPLES, _PROBED_FRAMES * (config.dataset.hop_length or 1))
    probed, kept = diffusion.representation.shape(short)[1], {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def bytes_for(count: int) -> int:
        kept.clear()
        along = AudioFormat.of(config.settings()).frames(short)
        ones = partial(torch.ones, count, device=device)
        parts = ones(conditioning.width(False)), ones(conditioning.width(True), along)
        condition = Condition(*(part if part.numel() else None for part in parts))
        with autocast(device, precision), saved_tensors_hooks(keep, lambda tensor: tensor):
            diffusion.denoise(ones(features, probed), ones(), condition)
        return sum(kept.values())

    diffusion.eval()
    with suppress(RuntimeError):  # A plugin's network may take only whole segments.
        each = (bytes_for(2) - bytes_for(1)) * frames / probed  # That leaves the weights out.
        if config.train.activation_checkpointing:
            each /= max(1, len([*blocks_of(diffusion.backbone)]))
        check_memory(each * config.train.batch_size_per_gpu, *_about_a_batch(config))
    diffusion.train()


def example_length(config: Config) -> int:
    audio = AudioFormat.of(config.settings())
    seconds = config.train.example_seconds
    return round(seconds * audio.sampling_rate) if config.has_bands else audio.segment_length


def _about_a_batch(config: Config) -> tuple[str, str]:
    length = "train.example_seconds" if config.has_bands else "dataset.segment_length"
    keys = "train.batch_size_per_gpu", length, "dataset.filter_length", "dataset.hop_length"
    return (
        f"A batch ({' '.join(f'{key}={config.get(key)}' for key in keys)})",
        "Lower the batch and raise train.accumulate by as many times, or shorten the examples.",
    )
