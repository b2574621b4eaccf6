"""Putting typed values over what the files say, and reading the result as a checked `Config`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from unhiss.configs.overrides import escape, parse_line
from unhiss.configs.schema import KEYS, Config
from unhiss.errors import InputError, warn_of_this_machine
from unhiss.keys import Key, find_key

_BUDGETS = ("train.n_iters", "train.max_minutes")


def set_values(composed: DictConfig, typed: Sequence[Override]) -> None:
    """The schema's defaults go under the files' values, and `typed` over them."""
    if "experiment" in composed:
        raise InputError("An experiment file needs `# @package _global_` as its first line.")
    sections = Config().to_dict()
    for section, said in _sections(composed, resolve=False).items():
        if not isinstance(said, dict):
            Config.from_dict({section: said})  # It says what is wrong.
        sections.setdefault(section, {}).update(said)
    values: dict[str, Any] = {}
    for each in typed:
        section, leaf = find_key(name := each.key_or_group, KEYS).name.split(".")
        if each.is_delete():
            values.pop(name, None)
            was = sections[section].pop(leaf, None)
            if each.value() not in (None, was):
                raise InputError(f"{each.input_line} does not apply, as its value is {was}.")
            runtime = composed.hydra.runtime
            runtime.from_files = [other for other in runtime.from_files if other != name]
        elif not each.is_sweep_override():
            values[name] = sections[section][leaf] = checked(name, each.value())
    if any(values.get(name) for name in _BUDGETS):
        # A budget that the user asks for is not cut short by the experiment's other one.
        sections["train"] |= {x.split(".")[1]: None for x in _BUDGETS if x not in values}
    with open_dict(composed):
        for section, said in sections.items():
            composed.pop(section, None)  # So that --cfg has the schema's order.
            composed[section] = said
    with using_hydra_of(composed):
        for name, value in values.items():
            if _refers(value) and KEYS[name].is_text:
                _keep_if_unresolved(composed, name, value)
        if "dataset.sampling_rate" in values and "dataset.mel_fmax" not in values:
            limits = "dataset.mel_fmax", "dataset.sampling_rate"
            edge, rate = (_converted(x, OmegaConf.select(composed, x)) or 0 for x in limits)
            if edge > rate / 2:
                composed.dataset.mel_fmax = None  # An upper edge that was meant for another rate.


def checked(name: str, value: Any) -> Any:
    """One value in Hydra's grammar. An interpolation is checked once it is resolved."""
    declared = find_key(name, KEYS)
    if any(map(_refers, value if isinstance(value, list) else [value])):
        return value
    return Config().replace({name: _as_declared(declared, value)}).get(name)  # Names of parts too.


def to_config(composed: DictConfig) -> Config:
    sections = _sections(composed, resolve=True)
    for section, said in _sections(composed, resolve=False).items():
        for leaf in (leaf for leaf, value in said.items() if _refers(value)):
            sections[section][leaf] = _converted(f"{section}.{leaf}", sections[section][leaf])
    config = Config.from_dict(sections)
    config.check_together()
    return config


@contextmanager
def using_hydra_of(composed: DictConfig | None) -> Iterator[None]:
    """Let `${hydra:...}` resolve."""
    shared: Any = HydraConfig.instance()
    before, shared.cfg = shared.cfg, composed
    try:
        yield
    finally:
        shared.cfg = before


def _sections(composed: DictConfig, resolve: bool) -> dict[str, Any]:
    nodes = {str(x): composed._get_node(x) for x in composed if x not in ("hydra", "plugins")}
    return {
        name: OmegaConf.to_container(node, resolve=resolve)
        if OmegaConf.is_config(node)
        else cast(Any, node)._value()
        for name, node in nodes.items()
    }


def _refers(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def _converted(name: str, resolved: Any) -> Any:
    """The environment holds numbers as text."""
    declared = find_key(name, KEYS)
    if isinstance(resolved, str) and not declared.is_text:
        resolved = parse_line(f"{name}={resolved}").value()
    return _as_declared(declared, resolved)


def _as_declared(declared: Key, value: Any) -> Any:
    is_name = declared.is_text and isinstance(value, int | float)  # As in train.name=range(3).
    return declared.check(str(value) if is_name else value)


def _keep_if_unresolved(composed: DictConfig, name: str, text: str) -> None:
    try:
        OmegaConf.select(composed, name)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        warn_of_this_machine(f"{name}={text} is taken as typed, as it does not resolve: {cause}")
        OmegaConf.update(composed, name, escape(text))
