"""Composing Hydra's groups and a user's overrides into a checked `Config`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from unhiss.configs.files import Files, Loader
from unhiss.configs.schema import KEYS, Config
from unhiss.errors import InputError, suggest

GROUPS = ("experiment", "dataset", "mel", "model", "diffusion")
_BUDGETS = {"train.n_iters", "train.max_minutes"}


def group_options(group: str, config_dirs: Sequence[Path] = ()) -> list[str]:
    folders = [resources.files("unhiss.configs") / group, *(root / group for root in config_dirs)]
    names = {file.name for folder in folders if folder.is_dir() for file in folder.iterdir()}
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def compose_config(overrides: Mapping[str, Any], config_dirs: Sequence[Path] = ()) -> Config:
    """`overrides` maps group names to their options, and dotted keys to their values."""
    composed, _ = compose_files(overrides, config_dirs)
    composed.pop("plugins")
    values = {name: value for name, value in overrides.items() if name not in GROUPS}
    if any(values.get(name) for name in _BUDGETS):
        # A budget that the user asks for is not cut short by the experiment's other one.
        values = dict.fromkeys(_BUDGETS) | values
    with _explained():
        for name, value in values.items():
            OmegaConf.update(composed, name, _escape(value), merge=False, force_add=True)
        sections = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    if "experiment" in sections:
        raise InputError("An experiment file needs `# @package _global_` as its first line.")

    config = Config.from_dict(sections)
    dataset = config.dataset
    is_inherited = "dataset.sampling_rate" in values and "dataset.mel_fmax" not in values
    if is_inherited and (dataset.mel_fmax or 0) > (dataset.sampling_rate or 0) / 2:
        sections["dataset"]["mel_fmax"] = None  # An upper edge that was meant for another rate.
        config = Config.from_dict(sections)
    config.check_together()
    return config


def compose_files(
    overrides: Mapping[str, Any], config_dirs: Sequence[Path]
) -> tuple[DictConfig, frozenset[str]]:
    """What the YAML files say, and the keys that the user's own set."""
    groups = {name: option for name, option in overrides.items() if name in GROUPS}
    for group, option in groups.items():
        _check_option(group, option, config_dirs)
    arguments = [f"{group}={_quote(option)}" for group, option in groups.items()]
    with _explained():
        loader = Loader(Files(tuple(config_dirs)))
        composed = loader.load_configuration("config", arguments, RunMode.RUN)
    OmegaConf.set_struct(composed, False)
    del composed["hydra"]
    composed.setdefault("plugins", [])
    return composed, frozenset(loader.from_files)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        cause = str(error).split("Config search path")[0].strip()
        raise InputError(f"The config files do not compose. Correct this:\n{cause}") from None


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


def _check_option(group: str, option: str, config_dirs: Sequence[Path]) -> None:
    known = group_options(group, config_dirs)
    if option not in known:
        raise InputError(
            f"There is no {group} {option!r}. {suggest(option, known)} For a file of your own, "
            f"DIR/{group}/NAME.yaml, pass --config-dir DIR {group}=NAME."
        )


def _quote(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


def _escape(value: Any) -> Any:
    """Keep OmegaConf from reading `${...}` in a user's text as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
