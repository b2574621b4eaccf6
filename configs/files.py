"""Hydra's loader for our YAML files and the user's. Launchers send it to their workers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from unhiss.configs.compose import PACKAGE
from unhiss.configs.names import is_hydras, is_key, name_of
from unhiss.configs.overrides import parse_line
from unhiss.configs.values import set_values
from unhiss.errors import InputError, suggest
from unhiss.plugins import load_plugins


class Loader(ConfigLoaderImpl):
    """Hydra composes the files. Plugins then add their keys, and typed values come last."""

    def __init__(self, config_dirs: Sequence[Path] = (), config_path: Path | None = None) -> None:
        search = create_config_search_path("pkg://unhiss.configs")
        for folder, before in [(config_path, "main"), *((dir, "schema") for dir in config_dirs)]:
            if folder and folder.resolve() != PACKAGE:
                search.prepend(
                    "command-line", f"file://{folder.resolve()}", SearchPathQuery(before)
                )
        super().__init__(search)
        self.hydra_settings: set[str] = set()  # The parts of `hydra` that the user has set.
        self._from_files: set[str] = set()
        self._read_ahead: dict[tuple[Any, ...], DictConfig] = {}

    def read_ahead(self, name: str | None, lines: Sequence[str], mode: RunMode) -> DictConfig:
        """What the files say, with their plugins loaded. The next load need not read them again."""
        lines = [line for line in lines if not is_key(name_of(line))]
        if (known := (name, mode, *lines)) not in self._read_ahead:
            with explained():
                self._read_ahead[known] = self._read(name, lines, mode)
        return self._read_ahead[known]

    def load_configuration(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode, *_: Any, **__: Any
    ) -> DictConfig:
        composed = self.read_ahead(config_name, overrides, run_mode)
        self._read_ahead = {k: v for k, v in self._read_ahead.items() if v is not composed}
        typed = [parse_line(line) for line in overrides if not is_hydras(name_of(line))]
        with explained():
            set_values(composed, [each for each in typed if is_key(each.key_or_group)])
            hydra = composed.hydra
            hydra.overrides.task = [each.input_line for each in typed]
            hydra.job.override_dirname = get_overrides_dirname(
                typed, **hydra.job.config.override_dirname
            )
        return composed

    def _read(self, name: str | None, lines: list[str], mode: RunMode) -> DictConfig:
        typed = [parse_line(line) for line in lines]
        plugins = [each.value() for each in typed if each.key_or_group == "plugins"]
        lines = [line for line in lines if name_of(line) != "plugins"]
        self._from_files = set()
        self.hydra_settings |= {
            _second(each.key_or_group) for each in typed if each.is_hydra_override()
        }
        try:
            composed = super().load_configuration(name, lines, mode)
        except MissingConfigException:
            self._check_options(name, typed)
            raise
        with open_dict(composed):
            if plugins:
                composed.plugins = plugins[-1]
        with open_dict(composed.hydra.runtime):  # Here it reaches a launcher's job.
            composed.hydra.runtime.from_files = sorted(self._from_files)
        load_plugins(plugin_files(composed))
        return composed

    def _load_single_config(self, default: Any, repo: Any) -> ConfigResult:
        loaded = super()._load_single_config(default, repo)
        path = default.config_path
        if not str(loaded.provider).startswith(("main", "command-line", "hydra.searchpath")):
            if path.count("/") > 1 and not path.endswith(("/default", "/basic")):
                self.hydra_settings.add(_second(path))  # A launcher, say.
            return loaded
        sections = cast(dict[str, Any], OmegaConf.to_container(loaded.config))
        self.hydra_settings.update(sections.pop("hydra", None) or ())
        names = {
            f"{x}.{leaf}" for x in sections if type(sections[x]) is dict for leaf in sections[x]
        }
        is_ours = loaded.provider == "main"
        self._from_files = self._from_files - names if is_ours else self._from_files | names
        return loaded

    def options(self, group: str, name: str | None, lines: Sequence[str]) -> list[str]:
        lines = [line for line in lines if name_of(line) == "hydra.searchpath"]
        with explained():
            return self.get_group_options(group, config_name=name, overrides=lines)

    def _check_options(self, name: str | None, typed: list[Override]) -> None:
        lines = [str(each.input_line) for each in typed]
        for each in typed:
            group, option = each.key_or_group, each.value()
            known = self.options(group, name, lines)
            if known and isinstance(option, str) and option not in known:
                remedy = (
                    "A launcher or sweeper needs its package, such as hydra-joblib-launcher."
                    if is_hydras(group)
                    else f"For a file of your own, DIR/{group}/NAME.yaml, pass --config-dir DIR "
                    f"{group}=NAME."
                )
                raise InputError(
                    f"There is no {group} {option!r}. {suggest(option, known)} {remedy}"
                ) from None
        if name and not self.repository.config_exists(name):
            raise InputError(
                f"There is no config {name!r}. For DIR/NAME.yaml, pass --config-dir DIR "
                "--config-name NAME."
            ) from None


def plugin_files(composed: DictConfig) -> tuple[str, ...]:
    files = composed.get("plugins")
    if OmegaConf.is_list(files):
        return tuple(map(str, files))
    return () if files is None else (str(files),)


def _second(name: str) -> str:
    return name.replace("/", ".").split(".")[1]


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        cause = str(error).split("Config search path")[0].strip()
        if isinstance(error.__cause__, OmegaConfBaseException):
            cause = f"{cause}\n{error.__cause__}".strip()
        raise InputError(f"The config files do not compose. Correct this:\n{cause}") from None


@contextmanager
def own_hydra(job_name: str = "unhiss") -> Iterator[None]:
    """Set aside the global state of a caller's Hydra, whose schemas would be matched to ours."""
    store = ConfigStore.instance()
    theirs, stored = Singleton._instances, store.repo
    Singleton._instances = {
        kind: one for kind, one in theirs.items() if kind not in (version.VersionBase, JobRuntime)
    }
    store.repo = {"hydra": stored["hydra"]}
    version.setbase("1.3")
    JobRuntime.instance().set("name", job_name)
    setup_globals()
    try:
        yield
    finally:
        Singleton._instances, store.repo = Singleton._instances | theirs, stored
