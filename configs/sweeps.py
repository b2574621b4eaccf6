"""The jobs that a command line stands for, so that all are checked before any of them starts."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf, open_dict

from unhiss.configs.files import Loader
from unhiss.configs.job import Job, read_job
from unhiss.configs.launching import is_basic
from unhiss.configs.names import is_hydras, is_key, name_of
from unhiss.configs.overrides import escape, parse_line
from unhiss.configs.values import checked, using_hydra_of
from unhiss.errors import InputError


def choices_in(loader: Loader, lines: Sequence[str]) -> dict[str, list[str]]:
    """For each name, the lines that a sweep picks one of. An interval has only its middle."""
    choices = {}
    for line in lines:
        each = dataclasses.replace(parse_line(line), config_loader=loader)  # For `glob()`.
        options = [f"{each.get_key_element()}={text}" for text in _texts(each)]
        choices[each.key_or_group] = options if each.is_sweep_override() else [line]
        if not choices[each.key_or_group]:
            raise InputError(f"{line} has no values, so no job would run. Widen it.")
    return choices


def single_job(loader: Loader, composed: DictConfig, fixed: frozenset[str], *folder: str) -> Job:
    """`folder` names the keys of `hydra` whose values join into its output folder."""
    with using_hydra_of(composed), open_dict(composed.hydra.runtime):
        path = Path(*(str(OmegaConf.select(composed.hydra, key)) for key in folder))
        composed.hydra.runtime.output_dir = escape(str(path.absolute()))
        return read_job(loader, composed, fixed)


def swept_jobs(
    loader: Loader, composed: DictConfig, lines: Sequence[str]
) -> tuple[list[Job], frozenset[str]]:
    """The jobs of a multirun, and the names whose values they share."""
    sweeper = composed.hydra.sweeper
    params: Any = OmegaConf.select(sweeper, "params") or {}
    lines = [f"{name}={text}" for name, text in params.items()] + list(lines)
    last = {name_of(line): line for line in lines if not is_hydras(name_of(line))}
    choices = choices_in(loader, list(last.values()))
    intervals = [name for name, line in last.items() if parse_line(line).is_interval_sweep()]
    if intervals and is_basic(sweeper):
        raise InputError(
            f"{last[intervals[0]]} needs a sweeper that picks values, such as "
            "hydra/sweeper=optuna. Add one, or list the values with commas."
        )
    for name in filter(is_key, choices):
        for each in map(parse_line, choices[name]):
            if not each.is_delete():
                checked(name, each.value())
    fixed = frozenset(x for x in choices if len(choices[x]) == 1 and x not in intervals)
    combinations = itertools.product(*choices.values())
    jobs = []
    for number, own in enumerate(itertools.islice(combinations, None if is_basic(sweeper) else 1)):
        one = loader.load_sweep_config(composed, list(own))
        one.hydra.job.num = one.hydra.job.id = number
        jobs.append(single_job(loader, one, fixed, "sweep.dir", "sweep.subdir"))
        OmegaConf.copy_cache(one, composed)  # So all have the same `${now:...}`.
    return jobs, fixed


def _texts(each: Override) -> Iterator[str]:
    if isinstance(sweep := each.value(), IntervalSweep):
        assert sweep.start is not None and sweep.end is not None
        yield str(type(sweep.start)((sweep.start + sweep.end) / 2))
    elif each.is_sweep_override():
        yield from map(each._get_value_element_as_str, each.sweep_iterator(lambda x: x))
