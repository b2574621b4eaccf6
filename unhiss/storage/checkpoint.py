"""The checkpoint file: one dictionary of tensors and plain values."""

import dataclasses
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from unhiss.configs.schema import Config, dotted
from unhiss.errors import InputError
from unhiss.registry import PARTS, find_part
from unhiss.runtime.archive import DamagedArchive, PickledObjects, load_archive, save_archive
from unhiss.storage.diffwave import convert_diffwave, is_diffwave
from unhiss.storage.migrations import FORMAT_VERSION, conditioners_of_version_1, migrate
from unhiss.versions import check_version

FORMAT = "unhiss-checkpoint"
Weights = dict[str, Tensor]


class DamagedCheckpoint(InputError):
    """Unlike a foreign or a newer file, this one is of no use to any program."""


@dataclass
class Checkpoint:
    step: int
    config: Config  # With everything that was chosen from the data filled in.
    model_state_dict: Weights
    conditioners: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each one's state.
    statistics: Weights = field(default_factory=dict)  # The representation's.
    ema_state_dict: dict[str, Any] = field(default_factory=dict)
    optimizer_state_dict: dict[str, Any] = field(default_factory=dict)  # Adam's.
    early_state_dict: Weights = field(default_factory=dict)  # A weaker self, for autoguidance.
    training: dict[str, Any] = field(default_factory=dict)  # The rest that resuming needs.
    plugins: dict[str, str] = field(default_factory=dict)  # By `kind name`. They are only named.

    @property
    def labels(self) -> list[str]:
        state = self.conditioners.get("label") or self.conditioners.get("prompt", {})
        return state.get("labels", [])

    def require(self, *kinds: str) -> None:
        """Say which plugin is lacking, if one of its parts of these kinds is not loaded."""
        for kind, name in self.config.parts():
            if kind in kinds and (plugin := self.plugins.get(f"{kind} {name}")):
                find_part(kind, name, plugin)

    def averaged_weights(self) -> Weights:
        """The first tracked average, or the raw weights of a checkpoint that has none."""
        average = partial(part_of, self.ema_state_dict)
        return average("ema_model") or average("ema_models.0.ema_model") or self.model_state_dict


def part_of(state: Weights, name: str) -> Weights:
    """The tensors under `name.`, without that prefix."""
    start = f"{name}."
    return {key.removeprefix(start): x for key, x in state.items() if key.startswith(start)}


def plugins_of(config: Config) -> dict[str, str]:
    parts = {f"{kind} {name}": PARTS[kind].get(name) for kind, name in config.parts()}
    return {name: part.plugin for name, part in parts.items() if part and part.plugin}


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    contents = vars(checkpoint) | {"config": checkpoint.config.to_dict()}
    mel = checkpoint.conditioners.get("mel", {})  # Users' programs read these three by name.
    contents |= {
        "labels": checkpoint.labels,
        "example_mel": mel.get("example"),
        "mel_range": mel.get("range", []),
    }
    save_archive(path, {"format": FORMAT, "format_version": FORMAT_VERSION, **contents})


def read_checkpoint(path: Path) -> Checkpoint:
    """Open one of ours, or one saved by the `diffwave` package. No code in the file runs."""
    try:
        with path.open("rb") as file:
            contents = load_archive(file)
    except PickledObjects:
        raise InputError(
            f"{path} holds pickled objects, which Unhiss never loads. Pass a run folder, or a "
            "file from its checkpoint/ folder."
        ) from None
    except DamagedArchive:
        raise DamagedCheckpoint(
            f"{path} is damaged or is not a checkpoint. Copy it again, or choose another step."
        ) from None
    if is_diffwave(contents):
        sections, weights, step = convert_diffwave(contents, path)
        return Checkpoint(step, Config.from_dict(sections), weights)
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise InputError(
            f"{path} was written by neither Unhiss nor the diffwave package. Pass a run folder, "
            "or a file from its checkpoint/ folder."
        )
    version = check_version(contents.get("format_version"), FORMAT_VERSION, path)
    try:
        if version == 1:
            old = (contents[name] for name in ("labels", "mel_range", "example_mel"))
            contents |= {"conditioners": conditioners_of_version_1(*old), "plugins": {}}
        values = {part.name: contents[part.name] for part in dataclasses.fields(Checkpoint)}
    except KeyError as part:
        raise InputError(f"{path} has lost its {part}. Restore the original file.") from None
    values["config"] = stored_config(dotted(values["config"]), version, path, values["plugins"])
    return Checkpoint(**values)


def stored_config(settings: dict[str, Any], version: int, path: Path, plugins: object) -> Config:
    try:
        return Config().replace(migrate(settings, version, path), lacks_plugins=bool(plugins))
    except InputError as error:
        raise InputError(f"{path} needs a newer Unhiss, so upgrade it. {error}") from None
