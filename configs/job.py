"""One job of a command: its config, and what the user said to get it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from unhiss.configs.compose import GROUPS
from unhiss.configs.files import Loader, explained, own_hydra, plugin_files
from unhiss.configs.names import is_key, name_of
from unhiss.configs.overrides import line_for, parse_line
from unhiss.configs.schema import Config
from unhiss.configs.values import to_config, using_hydra_of
from unhiss.errors import InputError


@dataclass(frozen=True)
class Job:
    config: Config
    overrides: dict[str, Any]  # What the user typed, parsed and resolved.
    swept: dict[str, Any]  # What tells it from the other jobs of a multirun or a sweep.
    plugins: tuple[str, ...]
    from_files: frozenset[str]  # The keys that the user's own YAML files set.
    _loader: Loader = field(repr=False, compare=False)
    _composed: DictConfig = field(repr=False, compare=False)  # As the task gets it.
    _whole: DictConfig = field(repr=False, compare=False)  # Any that holds the job's `hydra` node.

    def with_model(self, model: str) -> Config:
        """The config if `model=auto` stands for this one. The user's own keys still win."""
        typed, choice = _typed_lines(self._whole), line_for("model", model)
        lines = [line for line in typed if name_of(line) not in ("model", "plugins")]
        is_appended = any(line.startswith("+model=") for line in typed)
        if is_appended or "model" not in self._whole.hydra.runtime.choices:
            # The user's --config-name has no such group, so it comes after their keys.
            names = sorted(name for name in self.from_files if name.startswith("model."))
            lines = [*(line_for(name, self.config.get(name)) for name in names), *lines]
            choice = f"+{choice}"
        with own_hydra(), explained(), using_hydra_of(self._whole):
            lines += [choice, "model.auto=true", "plugins=[]"]  # They are loaded already.
            composed = self._loader.load_sweep_config(self._whole, lines)
            OmegaConf.copy_cache(self._composed, composed)  # So `${now:...}` stays as it was.
            return to_config(composed)

    @property
    def names_a_run(self) -> bool:
        is_own_config = self._whole.hydra.job.config_name != "config"
        is_chosen = "experiment" in self.overrides or is_own_config
        return self.config.generate.checkpoint is not None or is_chosen

    def refuse(self, start: str | tuple[str, ...], owner: str) -> None:
        """Typed keys that begin with `start` would be ignored here, as they are `owner`'s."""
        for name in self.overrides:
            if name.startswith(start):
                raise InputError(f"{name} is for {owner}, and would be ignored here. Drop it.")


def read_job(loader: Loader, composed: DictConfig, fixed: Collection[str]) -> Job:
    """The job that `HydraConfig` is about. Overrides that are not `fixed` are swept."""
    whole: Any = HydraConfig.instance().cfg
    with explained():
        config, plugins = to_config(composed), plugin_files(composed)
    typed: dict[str, Any] = {}
    for each in map(parse_line, _typed_lines(whole)):
        name = each.key_or_group
        typed[name] = config.get(name) if is_key(name) else each.value()
        if each.is_delete():
            del typed[name]
    overrides = {name: value for name, value in typed.items() if is_key(name) or name in GROUPS}
    swept = {name: value for name, value in typed.items() if name not in fixed}
    from_files = frozenset(whole.hydra.runtime.from_files)
    return Job(config, overrides, swept, plugins, from_files, loader, composed, whole)


def _typed_lines(whole: DictConfig) -> list[str]:
    return cast(list[str], OmegaConf.to_container(whole.hydra.overrides.task))
