"""The command line that training and generating share."""

import argparse
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer
from hydra.errors import HydraException

from unhiss.configs.compose import GROUPS, compose_config, compose_files
from unhiss.configs.reference import help_text
from unhiss.configs.schema import KEYS, Config
from unhiss.errors import InputError, suggest
from unhiss.keys import Key, find_key
from unhiss.plugins import load_plugins


@dataclass
class Job:
    config: Config
    overrides: dict[str, Any]  # What the user typed, parsed.
    swept: dict[str, Any]  # The part of `overrides` that differs between a multirun's jobs.
    config_dirs: Sequence[Path] = ()
    plugins: tuple[str, ...] = ()
    from_files: frozenset[str] = frozenset()  # The keys that the user's own YAML files set.

    def with_model(self, model: str) -> Config:
        """The config if `model=auto` stands for this one. The user's own keys still win."""
        return compose_config(
            self.overrides | {"model": model, "model.auto": True}, self.config_dirs
        )

    @property
    def names_a_run(self) -> bool:
        return self.config.generate.checkpoint is not None or "experiment" in self.overrides

    def refuse(self, start: str | tuple[str, ...], owner: str) -> None:
        """Typed keys that begin with `start` would be ignored here, as they are `owner`'s."""
        for name in self.overrides:
            if name.startswith(start):
                raise InputError(f"{name} is for {owner}, and would be ignored here. Drop it.")


def parse_jobs(description: str, argv: Sequence[str] | None) -> list[Job]:
    """Every job that the command asks for, all checked before any of them starts."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog=help_text(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="see below")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run each combination of key=a,b in turn"
    )
    parser.add_argument(
        "-cd",
        "--config-dir",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="a folder with your own experiment/NAME.yaml files",
    )
    arguments = parser.parse_intermixed_args(argv)
    for folder in arguments.config_dir:
        if not folder.is_dir():
            raise InputError(f"--config-dir {folder} is not a folder. Check the path.")

    if sum(text.lstrip("+").startswith("generate.inpaint=") for text in arguments.overrides) > 1:
        raise InputError(
            "generate.inpaint is given more than once, and only the last would count. Join its "
            "spans with commas, as in generate.inpaint=0.5-0.6,2-2.25."
        )

    texts = dict(text.lstrip("+").partition("=")[::2] for text in arguments.overrides)
    groups = {
        name: _split_text(texts[name], arguments.multirun) for name in GROUPS if name in texts
    }
    for options in itertools.product(*groups.values()):
        load_plugins(_plugins(texts, dict(zip(groups, options, strict=True)), arguments.config_dir))

    typed = (text for text in arguments.overrides if not text.lstrip("+").startswith("plugins="))
    choices = dict(_parse_override(text, arguments.multirun) for text in typed)
    jobs = []
    for values in itertools.product(*choices.values()):
        overrides = dict(zip(choices, values, strict=True))
        swept = {name: value for name, value in overrides.items() if len(choices[name]) > 1}
        config = compose_config(overrides, arguments.config_dir)
        plugins = _plugins(texts, overrides, arguments.config_dir)
        from_files = compose_files(overrides, arguments.config_dir)[1]
        jobs.append(Job(config, overrides, swept, arguments.config_dir, plugins, from_files))
    return jobs


def _plugins(texts: dict[str, str], groups: dict[str, Any], dirs: list[Path]) -> tuple[str, ...]:
    if (text := texts.get("plugins")) is None:
        files = compose_files(groups, dirs)[0].plugins
    else:
        files = _hydra_values("plugins", text, False)[0] if text.startswith("[") else text
    return (files,) if isinstance(files, str) else tuple(files or ())


def _parse_override(argument: str, multirun: bool) -> tuple[str, list[Any]]:
    name, equals, text = argument.partition("=")
    name = name.lstrip("+")  # Every key exists already, so Hydra's "add" is plain "set".
    if not equals:
        raise InputError(
            f"{argument!r} is not of the form key=value. If it is part of a path with spaces, "
            "put the path in quotes."
        )
    if name in GROUPS:
        return name, _split_text(text, multirun)
    if "." not in name and not any(known.endswith(f".{name}") for known in KEYS):
        raise InputError(f"There is no group {name}. {suggest(name, GROUPS)}")
    declared = find_key(name, KEYS)
    if declared.is_text:
        parts = _split_text(text, multirun and name != "generate.inpaint")  # Its commas join spans.
        values = [_text_value(declared, part) for part in parts]
    else:
        values = _hydra_values(name, text, multirun)
    return name, [declared.check(value) for value in values]


def _split_text(text: str, multirun: bool) -> list[str]:
    if os.path.lexists(text):
        return [text]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return [text[1:-1]]  # Quoted for Hydra, as its users are used to doing.
    return text.split(",") if multirun else [text]


def _text_value(declared: Key, text: str) -> str | None:
    """Text is taken as typed: Hydra's grammar would refuse `a&b`, and read `007` as 7."""
    is_null = text == "null" and type(None) in declared.kinds and not Path(text).exists()
    return None if is_null and not declared.name.endswith("label") else text


def _hydra_values(name: str, text: str, multirun: bool) -> list[Any]:
    try:
        override = OverridesParser.create().parse_override(f"{name}={text}")
        if not override.is_sweep_override():
            return [override.value()]
        values = list(override.sweep_iterator(Transformer.identity))
    except HydraException:
        raise InputError(
            f"Cannot read {name}={text}. Write numbers plainly and lists as [a,b], "
            "with quotes around any item that has brackets or commas."
        ) from None
    if not multirun:
        raise InputError(
            f"{name}={text} is several values. Add --multirun to try each, "
            "or put brackets around a list."
        )
    return values
