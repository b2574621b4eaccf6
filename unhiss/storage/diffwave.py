"""Reads the checkpoints of LMNT's `diffwave` package as a config and weights for our WaveNet."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unhiss.errors import InputError, abridge
from unhiss.models.wavenet import WaveNet

# The package's own settings, for bare weights, which do not record them.
DEFAULT_PARAMS: dict[str, Any] = {
    "sample_rate": 22050,
    "n_mels": 80,
    "n_fft": 1024,
    "hop_samples": 256,
    "crop_mel_frames": 62,
    "audio_len": 5 * 22050,
    "dilation_cycle_length": 10,
    "noise_schedule": torch.linspace(1e-4, 0.05, 50, dtype=torch.float64).tolist(),
}
# Our name for each of its layers, outside and inside the residual stack.
OUTER_NAMES = {
    "embed": "input_projection",
    "context.first": "diffusion_embedding.projection1",
    "context.second": "diffusion_embedding.projection2",
    "mix": "skip_projection",
    "out": "output_projection",
}
INNER_NAMES = {
    "context": "diffusion_projection",
    "dilated": "dilated_conv",
    "out": "output_projection",
}


def is_diffwave(loaded: object) -> bool:
    """Whether `loaded` is that package's checkpoint, or the state dict of its model."""
    return "residual_layers.0.dilated_conv.weight" in _weights(loaded)


def convert_diffwave(loaded: Any, path: Path) -> tuple[dict[str, dict], dict[str, Tensor], int]:
    """The config's sections, a state dict for `WaveNet(variant="lmnt")`, and the step.

    Bare weights are taken to have the package's default schedule, dilation cycle and audio
    settings, and to be at step 0.
    """
    theirs = _weights(loaded)
    try:
        config = _config(theirs, DEFAULT_PARAMS | dict(loaded.get("params", {})))
        weights = _convert_weights(theirs, config["model"])
        step = int(loaded.get("step", 0))
    except KeyError as error:
        raise _refusal(path, f"it lacks {error}") from None
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise _refusal(path, f"a weight or setting is malformed ({error})") from None
    if theirs:
        raise _refusal(path, f"it has weights that DiffWave does not: {abridge(theirs)}")
    _check_fit(config, weights, path)
    return config, weights, step


def _refusal(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} looks like a checkpoint of the diffwave package, but {cause}. "
        "Use a file that the unmodified package saved."
    )


def _weights(loaded: object) -> dict[str, Tensor]:
    state = loaded.get("model", loaded) if isinstance(loaded, Mapping) else None
    if not isinstance(state, Mapping):
        return {}
    # DDP adds the prefix.
    return {str(name).removeprefix("module."): value for name, value in state.items()}


def _config(theirs: dict[str, Tensor], params: dict[str, Any]) -> dict[str, dict]:
    """Sizes come from the weights wherever they show them, and the rest from `params`."""
    channels = len(theirs["input_projection.weight"])
    mel = theirs.get("residual_layers.0.conditioner_projection.weight")
    rate, hop = int(params["sample_rate"]), int(params["hop_samples"])
    betas = [float(beta) for beta in params["noise_schedule"]]
    samples = params["audio_len"] if mel is None else params["crop_mel_frames"] * hop
    return {
        "model": {
            "backbone": "wavenet",
            "representation": "waveform",
            "variant": "lmnt",
            "res_channels": channels,
            "skip_channels": channels,
            "num_res_layers": sum(name.endswith("dilated_conv.weight") for name in theirs),
            "dilation_cycle": int(params["dilation_cycle_length"]),
            "mel_upsample": [16, 16],
            "unconditional": mel is None,
        },
        "diffusion": {
            "process": "ddpm",
            "schedule": "explicit",
            "train_betas": betas,
            "T": len(betas),
            "prediction": "noise",
        },
        "dataset": {
            "sampling_rate": rate,
            "channels": 1,
            "segment_length": int(samples),
            "filter_length": int(params["n_fft"]),
            "hop_length": hop,
            "win_length": 4 * hop,
            "n_mels": int(params["n_mels"]) if mel is None else mel.shape[1],
            "mel_fmin": 20.0,
            "mel_fmax": rate / 2,
            "mel_style": "diffwave",
            "normalize": False,
            "standardize": False,
        },
        "generate": {"sampler": "ancestral"},
    }


def _convert_weights(theirs: dict[str, Tensor], model: dict[str, Any]) -> dict[str, Tensor]:
    """Takes from `theirs` each weight that it uses."""
    ours: dict[str, Tensor] = {}

    def move(source: str, target: str) -> None:
        weight = theirs.pop(f"{source}.weight")
        # Convolutions go from [out, in, tap] to [out, tap * in].
        ours[f"{target}.weight"] = weight.mT.flatten(1) if weight.ndim == 3 else weight
        ours[f"{target}.bias"] = theirs.pop(f"{source}.bias")

    for target, source in OUTER_NAMES.items():
        move(source, target)
    for index in range(model["num_res_layers"]):
        their_layer, layer = f"residual_layers.{index}", f"layers.{index}"
        for target, source in INNER_NAMES.items():
            move(f"{their_layer}.{source}", f"{layer}.{target}")
        if not model["unconditional"]:
            move(f"{their_layer}.conditioner_projection", f"{layer}.mel")
            # The two biases are only ever added together.
            bias = f"{layer}.dilated.bias"
            ours[bias] = ours[bias] + ours.pop(f"{layer}.mel.bias")
    for part in ("weight", "bias"):
        # The last layer's residual half never reaches the output.
        name = f"layers.{model['num_res_layers'] - 1}.out.{part}"
        ours[name] = ours[name][model["res_channels"] :]
    if not model["unconditional"]:
        for index in range(len(model["mel_upsample"])):
            stage = f"upsampler.stages.{index}"
            move(f"spectrogram_upsampler.conv{index + 1}", stage)
            ours[f"{stage}.weight"] = ours[f"{stage}.weight"][0, 0]
    return {name: weight.contiguous() for name, weight in ours.items()}


def _check_fit(config: dict[str, dict], weights: dict[str, Tensor], path: Path) -> None:
    model, dataset = config["model"], config["dataset"]
    n_mels = 0 if model["unconditional"] else dataset["n_mels"]
    hop = math.prod(model["mel_upsample"])
    if n_mels and dataset["hop_length"] != hop:
        raise _refusal(path, f"its hop_samples is {dataset['hop_length']}, and DiffWave's is {hop}")
    sizes = ("res_channels", "skip_channels", "num_res_layers")
    with torch.device("meta"):
        expected = WaveNet(sequence_width=n_mels, **{key: model[key] for key in sizes}).state_dict()
    misfits = [name for name, weight in weights.items() if weight.shape != expected[name].shape]
    if misfits:
        raise _refusal(path, f"these weights have other shapes than DiffWave's: {abridge(misfits)}")
