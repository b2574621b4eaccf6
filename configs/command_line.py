"""The command line that training, generating and evaluating share."""

import argparse
import functools
import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from hydra._internal.hydra import Hydra
from hydra.types import RunMode

from unhiss.configs.agent import from_flags
from unhiss.configs.compose import GROUPS
from unhiss.configs.files import PACKAGE, Loader, explained, own_hydra
from unhiss.configs.job import Job
from unhiss.configs.launching import Command, logging_restored
from unhiss.configs.overrides import is_hydras, is_key, name_of, parse_line, to_line
from unhiss.configs.reference import help_text
from unhiss.configs.schema import KEYS
from unhiss.configs.sweeps import choices_in, single_job, swept_jobs
from unhiss.configs.values import using_hydra_of
from unhiss.errors import InputError, suggest
from unhiss.keys import find_key
from unhiss.paths import user_path
from unhiss.plugins import load_plugins

_INFO = "all", "config", "defaults", "defaults-tree", "plugins", "searchpath"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. --help lists the flags and keys.")


def parse_jobs(description: str, argv: Sequence[str] | None) -> list[Job]:
    """Every job that the command asks for, all checked before any of them starts."""
    return parse_command("unhiss", description, argv).jobs


def parse_command(
    name: str, description: str, argv: Sequence[str] | None, first: Sequence[str] = ()
) -> Command:
    """`name` is Hydra's name for the job. The arguments in `first` come before the user's."""
    parser = _parser(None if argv is None else name, description)
    given = from_flags(sys.argv[1:] if argv is None else argv, parser._option_string_actions)
    asked = parser.parse_intermixed_args([*first, *given])
    _check_flags(asked)
    if asked.help:
        load_plugins()
        for typed in (x for x in asked.overrides if name_of(x) == "plugins"):
            with own_hydra(name):
                Loader().read_ahead("config", [to_line(typed, False)], RunMode.RUN)
        parser.epilog = help_text()
        parser.print_help()
        parser.exit()
    if not _may_name_plugins(asked):  # Then a typo need not wait for the files.
        load_plugins()
        for key in filter(is_key, map(name_of, asked.overrides)):
            find_key(key, KEYS)
    with own_hydra(name), explained():
        loader = Loader(asked.config_dir, asked.config_path)
        lines, mode = _lines(loader, asked)
        composed = loader.load_configuration(asked.config_name, lines, mode)
        jobs: list[Job] = []
        fixed = frozenset(map(name_of, lines))
        if asked.cfg or asked.info:
            _show(Hydra(name, loader), asked, lines)
        elif mode == RunMode.MULTIRUN:
            jobs, fixed = swept_jobs(loader, composed, lines)
        else:
            jobs = [single_job(loader, composed, fixed, "run.dir")]
    return Command(name, loader, composed, lines, mode == RunMode.MULTIRUN, fixed, jobs)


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


def _lines(loader: Loader, asked: argparse.Namespace) -> tuple[list[str], RunMode]:
    """The overrides in Hydra's grammar. The files come first, as they may add keys or a mode."""
    is_ours = asked.config_name == "config" and not asked.config_path
    # Our config lists every group, so Hydra's "add" is plain "set".
    typed = [x.lstrip("+") if is_ours and name_of(x) in GROUPS else x for x in asked.overrides]
    for name in map(name_of, typed):
        _check_name(loader, asked, name)
    early = [to_line(argument, True) for argument in typed if not is_key(name_of(argument))]
    choices = choices_in(loader, early).values()
    is_sweep = asked.multirun or any(parse_line(line).is_sweep_override() for line in early)
    mode = RunMode.MULTIRUN if is_sweep else RunMode.RUN
    set_mode = loader.read_ahead(asked.config_name, early, mode).hydra.mode
    for chosen in itertools.product(*choices) if is_sweep else ():
        loader.read_ahead(asked.config_name, chosen, RunMode.RUN)
    multirun = asked.multirun or (set_mode == RunMode.MULTIRUN and not (asked.cfg or asked.info))
    lines = [to_line(x, multirun or not is_key(name_of(x))) for x in typed]
    for argument, line in zip(typed, lines, strict=True):
        if parse_line(line).is_sweep_override() and not multirun:
            raise InputError(
                f"{argument} is several values. Add --multirun to try each, "
                "or put brackets around a list."
            )
    return lines, RunMode.MULTIRUN if multirun else RunMode.RUN


def _check_name(loader: Loader, asked: argparse.Namespace, name: str) -> None:
    if name in (*GROUPS, "plugins") or is_key(name) or is_hydras(name):
        return
    search = [to_line(x, False) for x in asked.overrides if name_of(x) == "hydra.searchpath"]
    if not (name and loader.options(name.partition("@")[0], asked.config_name, search)):
        if any(known.endswith(f".{name}") for known in KEYS):
            find_key(name, KEYS)  # It offers the whole name.
        raise InputError(f"There is no group {name}. {suggest(name, (*GROUPS, 'plugins'))}")


def _show(hydra: Hydra, asked: argparse.Namespace, lines: list[str]) -> None:
    with logging_restored(), using_hydra_of(None):
        if asked.cfg:
            hydra.show_cfg(asked.config_name, lines, asked.cfg, asked.package, asked.resolve)
        else:
            hydra.show_info(asked.info, asked.config_name, lines)
