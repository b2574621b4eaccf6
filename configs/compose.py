"""Hydra's groups, and typed keys that contradict what they chose."""

from collections.abc import Sequence
from pathlib import Path

from unhiss.configs.schema import KEYS, Config
from unhiss.errors import InputError

PACKAGE = Path(__file__).resolve().parent
GROUPS = ("experiment", "dataset", "mel", "model", "diffusion")


def group_options(group: str) -> list[str]:
    return sorted(file.stem for file in (PACKAGE / group).glob("*.yaml"))


def check_used(config: Config, names: Sequence[str]) -> None:
    """Refuse keys that the chosen backbone or process would ignore."""
    for name in names:
        if name in KEYS and not config.uses(name):
            group = name.split(".")[0]
            chosen = config.model.backbone if group == "model" else config.diffusion.process
            if name == "model.tokens" and (config.is_compact or config.model.damage):
                chosen = config.model.representation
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
