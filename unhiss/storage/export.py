"""An export: one safetensors file with all that generating needs, and nothing of the machine."""

import copy
import json
import zlib
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from unhiss.atomic import write_file
from unhiss.configs.identity import KEPT_FROM_TRAINING, network_keys
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.storage.checkpoint import Checkpoint, Weights, part_of, plugins_of, stored_config
from unhiss.storage.migrations import FORMAT_VERSION, conditioners_of_version_1
from unhiss.versions import check_version

SUFFIX = ".safetensors"
_HEADER = "unhiss"


def _keys(config: Config) -> list[str]:
    return sorted({*network_keys(config), *KEPT_FROM_TRAINING, "train.label_dropout"})


def is_export(path: Path) -> bool:
    """By its contents, which start with a length and then JSON, as a download may be renamed."""
    with path.open("rb") as file:
        return path.suffix == SUFFIX or file.read(10)[8:] == b'{"'


def write_export(path: Path, checkpoint: Checkpoint) -> None:
    """Store `model_state_dict` as the weights. The early ones go in if autoguidance is on."""
    if path.suffix != SUFFIX:
        raise InputError(
            f"An export's name ends in {SUFFIX}, and {path} does not. Add that, or .onnx for a "
            "graph, or .sfz for an instrument."
        )
    contents = _serialise(checkpoint)
    if not path.exists():
        write_file(path, contents)
    elif not _holds(path, contents):
        raise InputError(f"{path} exists, and is not this export. Choose another name, or move it.")


def _holds(path: Path, contents: bytes) -> bool:
    """Whether it is this export, as this release or an earlier one wrote it."""
    try:
        return path.is_file() and _serialise(read_export(path)) == contents
    except InputError:
        return False


def _serialise(checkpoint: Checkpoint) -> bytes:
    config = checkpoint.config
    parts = {
        "weights": checkpoint.model_state_dict,
        "early": checkpoint.early_state_dict if config.generate.autoguidance != 1 else {},
        "statistics": checkpoint.statistics,
    }
    states = {}
    for name, state in checkpoint.conditioners.items():
        arrays = {key: x for key, x in state.items() if isinstance(x, Tensor)}
        parts[f"conditioners.{name}"] = arrays
        states[name] = {key: x for key, x in state.items() if key not in arrays}
    tensors = {
        f"{part}.{name}": copy.deepcopy(tensor.detach().cpu().contiguous())
        for part, named in parts.items()
        for name, tensor in named.items()
    }
    settings = {name: config.get(name) for name in _keys(config)}
    # Only whether there was one matters.
    settings["dataset.mel_path"] = config.dataset.mel_path and "(predicted mels)"
    header = {
        "format_version": FORMAT_VERSION,
        "step": checkpoint.step,
        "labels": checkpoint.labels,  # For users' programs.
        "conditioners": states,
        "plugins": checkpoint.plugins | plugins_of(config),
        "config": settings,
        "crc32": _checksum(tensors),
    }
    return safetensors.torch.save(tensors, {_HEADER: json.dumps(header)})


def read_export(path: Path) -> Checkpoint:
    damaged = InputError(f"{path} is damaged or incomplete. Copy or download it again.")
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            metadata = json.loads(file.read(min(size, 10**8))).get("__metadata__") or {}
        if _HEADER not in metadata:
            raise InputError(
                f"{path} was not exported by Unhiss. Pass a file that generate.export wrote."
            )
        header = json.loads(metadata[_HEADER])
        version = check_version(header["format_version"], FORMAT_VERSION, path)
        plugins = {str(name): str(x) for name, x in header.get("plugins", {}).items()}
        config = stored_config(header["config"], version, path, plugins)
        for name in header["config"].keys() - {*_keys(config), "dataset.mel_path"}:
            # Such as a path to write to.
            raise InputError(f"{path} needs a newer Unhiss, so upgrade it. It sets {name}.")
        tensors = safetensors.torch.load(path.read_bytes())
        if _checksum(tensors) != header["crc32"]:
            raise damaged
        part = partial(part_of, tensors)
        if version == 1:
            example = part("example").get("mel")
            states = conditioners_of_version_1(header["labels"], header["mel_range"], example)
        else:
            plain = header["conditioners"]
            states = {name: plain[name] | part(f"conditioners.{name}") for name in plain}
        return Checkpoint(
            int(header["step"]),
            config,
            part("weights"),
            states,
            part("statistics"),
            early_state_dict=part("early"),
            plugins=plugins,
        )
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None


def _checksum(tensors: Weights) -> int:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().tobytes(), total)
    return total
