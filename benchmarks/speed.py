"""Our speed beside our peers', on CUDA if there is one. `make bench` runs it.

    python benchmarks/speed.py [--rounds 3] [RACE ...]

Each side of a race has a process of its own, so that its peak memory is its own. After a warm-up
they take turns, with the same threads. A time is the median of the rounds, with their range.

races.py has the work and its sizes. Peers come from PyPI and run as they ship, which for diffwave
is fp32; on CUDA it trains with its faster `--fp16`. Our training steps include loading and
averaging, while diffwave's batch is in memory.

plain  Our code in eager fp32, without WaveNet's faster layers or the allocator setting.
ratio  The other side's time over ours. `CXX=false` gives WaveNet's without its fused layer.
share  The plain step's matrix products, Muon's included, done in our time, against the rate of
       large products in the fastest of the same rounds. On a shared machine that rate swings.
"""

import argparse
import io
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

_SHORTEST_ROUND = 1.0  # Seconds. Quicker work is repeated within a round.
_SIDES = "ours", "plain", "rival", "products"
_CONTEXT = multiprocessing.get_context("spawn")


class Result(NamedTuple):
    times: list[float]
    peak: int  # Bytes, or 0 where that is not known.
    operations: int

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    def __str__(self) -> str:
        scale, unit = (1, "s") if max(self.times) >= 0.9995 else (1000, "ms")
        middle, low, high = (scale * x for x in (self.median, min(self.times), max(self.times)))
        memory = f", {self.peak / 1e9:.2f} GB" if self.peak else ""
        return f"{middle:.3g} {unit} ({low:.3g} to {high:.3g}){memory}"


@contextmanager
def scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        yield


def serve(pipe: Connection, race: str, side: str) -> None:
    """Time the work whenever asked, and at the end give the peak memory and the operations."""
    import torch
    from races import DEVICE, RACES
    from torch.utils.flop_counter import FlopCounterMode

    def timed(work: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    with scratch_folder():
        work = getattr(RACES[race], side)()
        for _ in range(4 if DEVICE.type == "cuda" else 2):
            seconds = timed(getattr(work, "warm_up", work), 1)
        if hasattr(work, "warm_up") and seconds < 0.5:  # The whole is quick too.
            seconds = timed(work, 1)
        pipe.send(None)
        while pipe.recv():
            pipe.send(seconds := timed(work, max(1, round(_SHORTEST_ROUND / seconds))))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        peak = torch.cuda.max_memory_reserved() if DEVICE.type == "cuda" else peak
        if getattr(work, "__name__", "") == "command":
            peak = 0  # This process's memory says nothing of the command's.
        with FlopCounterMode(display=False) as counter:
            if side == "products" or (side == "plain" and RACES[race].products):
                work()
        pipe.send((peak, counter.get_total_flops()))


def start(target: Callable[..., None], *arguments: object) -> Connection:
    """This process stays without torch, as a child's peak memory starts at its parent's."""
    ours, theirs = _CONTEXT.Pipe()
    _CONTEXT.Process(target=target, args=(theirs, *arguments)).start()
    theirs.close()  # So that its death ends the wait.
    return ours


def run(race: str, sides: Sequence[str], rounds: int) -> dict[str, Result]:
    pipes = {side: start(serve, race, side) for side in sides}
    for pipe in pipes.values():
        pipe.recv()

    def ask(pipe: Connection, more: bool) -> Any:
        time.sleep(0.05)  # For the other sides' threads to stop spinning.
        pipe.send(more)
        return pipe.recv()

    by_round = [{side: ask(pipe, True) for side, pipe in pipes.items()} for _ in range(rounds)]
    results = {
        side: Result([times[side] for times in by_round], *ask(pipe, False))
        for side, pipe in pipes.items()
    }
    for process in multiprocessing.active_children():
        process.join()
    return results


def describe(pipe: Connection) -> None:
    import torch
    from races import DEVICE, PRECISION, RACES

    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else DEVICE.type
    races = {
        key: (race.title, race.rival_name, [side for side in _SIDES if getattr(race, side)])
        for key, race in RACES.items()
    }
    threads = torch.get_num_threads()
    pipe.send((f"{name}, {threads} threads, {PRECISION}, torch {torch.__version__}", races))


def measure_shares(pipe: Connection) -> None:
    from races import DEVICE, DIGITS, shares_of_a_step

    with scratch_folder():
        steps = 400 if DEVICE.type == "cuda" else 60
        pipe.send(shares_of_a_step(f"{DIGITS} train.max_minutes=10", steps))


def report(names: Sequence[str], rounds: int) -> None:
    machine, races = start(describe).recv()
    known = [*races, "shares"]
    if unknown := set(names) - set(known):
        sys.exit(f"There is no race {unknown.pop()}. Choose from {', '.join(known)}.")
    print(f"{machine}\n")
    print("| Work | Ours | Ours, plain | Against | Ratio | Plain's ratio | Share |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for name in names or known:
        if name == "shares":
            shares = start(measure_shares).recv()
            print("\nOf a `frame_small` step:", *(f"{x} {y:.1%};" for x, y in shares.items()))
            continue
        title, rival_name, sides = races[name]
        ours, plain, rival, products = map(run(name, sides, rounds).get, _SIDES)
        ratios = [f"{rival.median / one.median:.2f}" if one else "" for one in (ours, plain)]
        share = ""
        if products:
            top_rate = products.operations / min(products.times)  # A busy host only slows them.
            rate = plain.operations / ours.median
            share = f"{rate / top_rate:.0%} of {top_rate / 1e9:,.0f} GFLOP/s"
        cells = title, ours, plain or "", f"{rival_name}: {rival}", *ratios, share
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help="all, if none is named")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    report(arguments.races, arguments.rounds)


if __name__ == "__main__":
    main()
