"""Composing a parsed command line into jobs, through Hydra."""

import argparse
import itertools

from hydra._internal.hydra import Hydra
from hydra.types import RunMode

from unhiss.configs.compose import GROUPS
from unhiss.configs.files import Loader, explained, own_hydra
from unhiss.configs.job import Job
from unhiss.configs.launching import Command, logging_restored
from unhiss.configs.names import is_hydras, is_key, name_of
from unhiss.configs.overrides import parse_line, to_line
from unhiss.configs.schema import KEYS
from unhiss.configs.sweeps import choices_in, single_job, swept_jobs
from unhiss.configs.values import using_hydra_of
from unhiss.errors import InputError, suggest
from unhiss.keys import find_key


def compose_command(name: str, asked: argparse.Namespace) -> Command:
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


def load_typed_plugins(name: str, typed: str) -> None:
    with own_hydra(name):
        Loader().read_ahead("config", [to_line(typed, False)], RunMode.RUN)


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
