"""The command line that training, generating and evaluating share.

`--help` and a typo are answered before Hydra is imported, which would take most of their time.
"""

import argparse
import functools
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from unhiss.configs.agent import from_flags
from unhiss.configs.compose import PACKAGE
from unhiss.configs.names import is_key, name_of
from unhiss.configs.reference import help_text
from unhiss.configs.schema import KEYS
from unhiss.errors import InputError
from unhiss.keys import find_key
from unhiss.paths import user_path
from unhiss.plugins import load_plugins

if TYPE_CHECKING:
    from unhiss.configs.job import Job
    from unhiss.configs.launching import Command

_INFO = "all", "config", "defaults", "defaults-tree", "plugins", "searchpath"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. --help lists the flags and keys.")


def parse_jobs(description: str, argv: Sequence[str] | None) -> list["Job"]:
    """Every job that the command asks for, all checked before any of them starts."""
    return parse_command("unhiss", description, argv).jobs


def parse_command(
    name: str, description: str, argv: Sequence[str] | None, first: Sequence[str] = ()
) -> "Command":
    """`name` is Hydra's name for the job. The arguments in `first` come before the user's."""
    parser = _parser(None if argv is None else name, description)
    given = from_flags(sys.argv[1:] if argv is None else argv, parser._option_string_actions)
    asked = parser.parse_intermixed_args([*first, *given])
    _check_flags(asked)
    if asked.help:
        load_plugins()
        for typed in (x for x in asked.overrides if name_of(x) == "plugins"):
            from unhiss.configs.hydra_command import load_typed_plugins

            load_typed_plugins(name, typed)
        parser.epilog = help_text()
        parser.print_help()
        parser.exit()
    if not _may_name_plugins(asked):  # Then a typo need not wait for the files.
        load_plugins()
        for key in filter(is_key, map(name_of, asked.overrides)):
            find_key(key, KEYS)
    from unhiss.configs.hydra_command import compose_command

    return compose_command(name, asked)


def _parser(program: str | None, description: str) -> _Parser:
    parser = _Parser(
        program,
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    add, add_action = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("overrides", nargs="*", metavar="key=value", help="see below; ~key drops the files' value")
    add("-h", "--help", action="store_true", help="show this text")
    add_action("-m", "--multirun", action="store_true", help="run each combination of key=a,b")
    add_action("-c", "--cfg", choices=("job", "hydra", "all"), help="only print the config")
    add_action("-i", "--info", nargs="?", const="all", choices=_INFO, help="say how it is composed")
    add("--resolve", action="store_true", help="with --cfg, fill in each ${...}")
    add("-p", "--package", metavar="KEY", help="with --cfg, print only this part")
    add_folder = functools.partial(add, type=user_path, metavar="DIR")
    own = "a folder with your own experiment/NAME.yaml files"
    add_folder("-cd", "--config-dir", "--config", action="append", default=[], help=own)
    add_folder("-cp", "--config-path", help="one that comes before ours")
    add("-cn", "--config-name", default="config", metavar="NAME", help="start from NAME.yaml")
    return parser


def _check_flags(asked: argparse.Namespace) -> None:
    folders: list[tuple[str, Path]] = [("dir", folder) for folder in asked.config_dir]
    for flag, folder in [*folders, ("path", asked.config_path)]:
        if folder and not folder.is_dir():
            raise InputError(f"--config-{flag} {folder} is not a folder. Check the path.")
    if (asked.resolve or asked.package) and not (asked.cfg or asked.help):
        raise InputError("--resolve and --package say what --cfg prints. Add --cfg job.")
    for argument in asked.overrides:
        if "=" not in argument and not argument.startswith("~"):
            raise InputError(
                f"{argument!r} is not of the form key=value. If it is part of a path with spaces, "
                "put the path in quotes."
            )
    if sum(text.lstrip("+").startswith("generate.inpaint=") for text in asked.overrides) > 1:
        raise InputError(
            "generate.inpaint is given more than once, and only the last would count. Join its "
            "spans with commas, as in generate.inpaint=0.5-0.6,2-2.25."
        )


def _may_name_plugins(asked: argparse.Namespace) -> bool:
    return (
        bool(asked.config_dir or asked.config_path)
        or any(name_of(x) in ("plugins", "hydra.searchpath") for x in asked.overrides)
        # In a checkout, users put their files among ours.
        or any(re.search(b"plugins|searchpath", x.read_bytes()) for x in PACKAGE.rglob("*.yaml"))
    )
