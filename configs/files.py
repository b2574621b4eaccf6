"""Hydra's loader for our YAML files and the user's. It leaves a caller's own Hydra alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from unhiss.configs.schema import Config


@dataclass(frozen=True)
class Files:
    """Where configs are looked for."""

    dirs: tuple[Path, ...] = ()  # --config-dir


class Loader(ConfigLoaderImpl):
    def __init__(self, files: Files) -> None:
        search = create_config_search_path("pkg://unhiss.configs")
        for folder in files.dirs:
            search.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery("schema"))
        super().__init__(search)
        setup_globals()
        ConfigStore.instance().store("unhiss_defaults", Config().to_dict(), package="_global_")
        self.from_files: set[str] = set()

    def _load_single_config(self, *arguments: Any, **named: Any) -> ConfigResult:
        loaded = super()._load_single_config(*arguments, **named)
        names = set(_dotted(OmegaConf.to_container(loaded.config)))
        self.from_files -= names
        if loaded.provider == "command-line":
            self.from_files |= names
        return loaded


def _dotted(sections: Any) -> Iterator[str]:
    for section, values in sections.items():
        if isinstance(values, Mapping) and section != "hydra":
            yield from (f"{section}.{name}" for name in values)
