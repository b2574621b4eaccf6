"""Building any power-function average from snapshots: arXiv:2312.02696, section 3.2."""

import os
import warnings
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

from unhiss.ema.arguments import check_count
from unhiss.ema.combine import StateSum
from unhiss.ema.profiles import choose_gamma, fit_profile, gamma_to_sigma_rel
from unhiss.ema.snapshot_file import Snapshot, read_snapshot, unpack
from unhiss.ema.snapshot_folder import Entry, belongs, list_snapshots, remainder_path
from unhiss.errors import InputError

TOLERATED_MISFIT = 0.1


def synthesize_state_dict(
    snapshot_folder: str | os.PathLike[str],
    sigma_rel: float | None = None,
    gamma: float | None = None,
    step: int | None = None,
) -> dict[str, Any]:
    """The weights that a KarrasEMA of this `sigma_rel` or `gamma` would have had at `step`.

    `step` defaults to the newest snapshot's. The result is on the CPU, and loads into the model.
    What is not averaged comes from the first snapshot at or after `step`. Few snapshots, or a step
    between two, cost accuracy: it warns if the profile is over 10% from the one asked for.
    Training may go on meanwhile: a snapshot that it removes is done without.
    """
    folder, gamma = Path(snapshot_folder), choose_gamma(sigma_rel, gamma)
    while True:
        entries = [entry for entry in list_snapshots(folder) if entry.path.exists()]
        with suppress(FileNotFoundError):  # In that instant, a newer one replaced the last.
            return synthesize(folder, entries, gamma, step)


def synthesize(
    folder: Path, entries: list[Entry], gamma: float, step: int | None
) -> dict[str, Any]:
    if not entries:
        raise InputError(
            f"{folder} holds no snapshots of this run's weight averages. Give the folder that "
            "training wrote them to, or train until it takes one."
        )
    step = entries[-1].step if step is None else check_count("step", step, 1)
    if step > entries[-1].step:
        raise InputError(
            f"step={step} is after the newest snapshot in {folder}. "
            f"Give a step up to {entries[-1].step}."
        )
    # Past the first snapshot that reaches `step`, later ones say nothing new about it.
    end = next(entry.step for entry in entries if entry.step >= step)
    *older, last = (entry for entry in entries if entry.step <= end)
    # A trainer may replace these two at every step, but an open file can still be read. The others
    # are not held: they may be thousands, and Windows would keep the trainer from deleting them.
    with ExitStack() as files:
        held: dict[Path, BinaryIO] = {last.path: files.enter_context(last.path.open("rb"))}
        with suppress(FileNotFoundError):
            remainder = remainder_path(last.path)
            held[remainder] = files.enter_context(remainder.open("rb"))
        while True:  # Each failure leaves fewer of the older ones, so this ends.
            with suppress(FileNotFoundError):
                state, misfit = _mix([*older, last], held, gamma, step)
                break
            older = [entry for entry in older if entry.path.exists()]
    if misfit > TOLERATED_MISFIT:
        warnings.warn(
            f"The snapshots in {folder} match the profile of sigma_rel="
            f"{gamma_to_sigma_rel(gamma):.3g} at step {step} only to {misfit:.0%}. For a closer "
            "match, choose a snapshot's own step and a width near the tracked ones, or keep "
            "more snapshots.",
            stacklevel=3,
        )
    return state


def _mix(
    entries: list[Entry], held: dict[Path, BinaryIO], gamma: float, step: int
) -> tuple[dict[str, Any], float]:
    """The sum of the snapshots that comes nearest to the profile, and its misfit."""
    snapshot = _read(last := entries[-1], held)
    gammas, others = snapshot.gammas, snapshot.others
    for entry in entries:
        if not belongs(entry, snapshot.lineage, last.step):
            raise InputError(
                f"{entry.path} comes from other training than {last.path.name}. "
                "Keep each run's snapshots in a folder of their own."
            )
    weights, misfit = fit_profile([(e.step, g) for e in entries for g in gammas], step, gamma)
    terms = [(entry, weights[i * len(gammas) :][: len(gammas)]) for i, entry in enumerate(entries)]
    if (remainder := remainder_path(last.path)) in held:
        terms.insert(0, (last._replace(path=remainder), terms[-1][1]))
    total = StateSum()
    for entry, shares in reversed(terms):
        if total.count:
            snapshot = _read(entry, held)
        for index, share in enumerate(shares):
            total.add(_finite_average(snapshot, index, entry.path), str(entry.path), share)
        del snapshot  # or it would live on while the next one loads
    return total.result() | others, misfit


def _read(entry: Entry, held: dict[Path, BinaryIO]) -> Snapshot:
    with nullcontext(held[entry.path]) if entry.path in held else entry.path.open("rb") as file:
        snapshot = read_snapshot(file)
    if (snapshot.step, snapshot.lineage[-1][1]) != (entry.step, entry.branch):
        raise InputError(
            f"{entry.path} was renamed: it holds step {snapshot.step} of branch "
            f"{snapshot.lineage[-1][1]:08x}. Restore its name, or move it out of the folder."
        )
    return snapshot


def _finite_average(snapshot: Snapshot, index: int, path: Path) -> dict[str, Any]:
    average = unpack(snapshot.averages[index])
    for name, tensor in average.items():
        if not tensor.isfinite().all():
            raise InputError(
                f"{path} holds NaN or infinity in {name}: training had diverged by step "
                f"{snapshot.step}. Give the step of an earlier snapshot."
            )
    return average
