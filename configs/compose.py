"""Composing Hydra's groups and a user's overrides into a checked `Config`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.types import RunMode

from unhiss.configs.files import PACKAGE, Loader, explained, own_hydra
from unhiss.configs.overrides import line_for
from unhiss.configs.schema import KEYS, Config
from unhiss.configs.values import to_config, using_hydra_of
from unhiss.errors import InputError

GROUPS = ("experiment", "dataset", "mel", "model", "diffusion")


def group_options(group: str) -> list[str]:
    return sorted(file.stem for file in (PACKAGE / group).glob("*.yaml"))


def compose_config(overrides: Mapping[str, Any], config_dirs: Sequence[Path] = ()) -> Config:
    """`overrides` maps group names to their options, and dotted keys to their values."""
    lines = [line_for(name, value) for name, value in overrides.items()]
    with own_hydra(), explained():
        composed = Loader(config_dirs).load_configuration("config", lines, RunMode.RUN)
        with using_hydra_of(composed):
            return to_config(composed)


def check_used(config: Config, names: Sequence[str]) -> None:
    """Refuse keys that the chosen backbone or process would ignore."""
    for name in names:
        if name in KEYS and not config.uses(name):
            group = name.split(".")[0]
            chosen = config.model.backbone if group == "model" else config.diffusion.process
            chosen = "bands" if name == "model.tokens" and config.has_bands else chosen
            raise InputError(
                f"{name} belongs to {' and '.join(KEYS[name].rule.only)}, but this run uses "
                f"{chosen}. Drop the key, or choose another {group}=."
            )


def check_source(config: Config) -> None:
    if config.dataset.source == "drums" and config.dataset.data_path is not None:
        raise InputError(
            "The quickstart makes its own drum hits and would ignore dataset.data_path. "
            "Add experiment=folder to use your files."
        )
