"""The processes that train together. A lone process is a world of one."""

import gc
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from unhiss.errors import InputError, warn_of_this_machine
from unhiss.log import log
from unhiss.runtime.devices import choose_device

_ROUTES = Path("/proc/net/route")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # On its own machine.

    @property
    def is_writer(self) -> bool:
        return self.rank == 0

    def total(self, *values: float) -> list[float]:
        """Each value summed over the ranks. It runs on the host, so it waits for no GPU."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor)
        return tensor.tolist()

    def wait(self) -> None:
        self.total(0)

    @contextmanager
    def writer_first(self) -> Iterator[None]:
        """Take turns to fill caches and report bad input.

        The writer goes first, then the first rank of each other machine, then all the rest.
        """
        turn = 0 if self.is_writer else 1 if self.local_rank == 0 else 2
        for _ in range(turn):
            self._end_turn()
        try:
            yield
        except BaseException:
            if turn < 2:
                self.total(1)
            raise
        for _ in range(turn, 2):
            self._end_turn()

    def _end_turn(self) -> None:
        if any(self.total(0)):
            raise SystemExit(2)  # The rank that has failed says why.


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device, local_rank = choose_device(device_name), int(os.environ.get("LOCAL_RANK", 0))
    if device.type == "cuda":
        if local_rank >= torch.cuda.device_count():
            raise InputError(
                f"There are more processes than the {torch.cuda.device_count()} GPUs here. "
                "Start torchrun with --nproc-per-node=gpu."
            )
        device = choose_device(f"cuda:{local_rank}")
        torch.cuda.set_device(device)
    if (size := int(os.environ.get("WORLD_SIZE", 1))) == 1:
        yield World(device)
        return
    if device.type == "mps":
        raise InputError("Processes cannot train together on MPS. Start one, without torchrun.")
    has_other_machines = size > int(os.environ.get("LOCAL_WORLD_SIZE", size))
    if has_other_machines and "GLOO_SOCKET_IFNAME" not in os.environ:
        _choose_gloo_interface()
    # The others wait while the first rank decodes a corpus or samples previews.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    # Its functions default to the group that exists at their import, and would keep it for ever.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group(backend, timeout=timedelta(hours=12))
    if dist.get_rank():  # The writer speaks for all.
        log.setLevel("WARNING")
    try:
        yield World(device, dist.get_rank(), size, local_rank)
    except SystemExit as stop:  # The ranks have agreed to stop.
        traceback.clear_frames(stop.__traceback__)
        _leave_world()
        raise
    # Not after an error: NCCL would wait for ranks that wait for this one, and hide the message.
    _leave_world()


def _leave_world() -> None:
    """Gloo's threads end with the group's last user. One that outlives Python aborts the exit."""
    gc.collect()
    dist.destroy_process_group()


def _choose_gloo_interface() -> None:
    """Gloo listens at the address of the host's name, which on Debian and Ubuntu is a loopback."""
    of_nccl = os.environ.get("NCCL_SOCKET_IFNAME", "")  # Prefixes, or after a ^ those to avoid.
    prefixes = [] if of_nccl.startswith("^") else filter(None, of_nccl.lstrip("=").split(","))
    known = sorted(name for _, name in socket.if_nameindex())
    names = [name for prefix in prefixes for name in known if name.startswith(prefix)]
    if not names:
        with suppress(OSError):
            if not socket.gethostbyname(socket.gethostname()).startswith("127."):
                return
        routes = map(str.split, _ROUTES.read_text().splitlines() if _ROUTES.exists() else [])
        names = [name for name, destination, *_ in routes if destination == "00000000"]  # Default.
    if names:
        os.environ["GLOO_SOCKET_IFNAME"] = names[0]
    else:
        warn_of_this_machine(
            "Other machines cannot reach this one at the address of its own name. Set "
            "GLOO_SOCKET_IFNAME to the network interface that they share."
        )


def relaunch_on_every_gpu(device_name: str) -> None:
    """Hand over to torchrun if there are several GPUs and no launcher has shared them out."""
    gpus = torch.cuda.device_count() if choose_device(device_name).type == "cuda" else 0
    if gpus > 1 and "WORLD_SIZE" not in os.environ and dist.is_nccl_available():
        raise SystemExit(run_under_torchrun(gpus, sys.argv))


def run_under_torchrun(processes: int, command: Sequence[str]) -> int:
    """The command's exit code. Its processes say what went wrong, so torchrun's traceback goes."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    # Its own 30 s would cut a large save short. How long to allow is for the scheduler to say.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "3600")
    options = [f"--nproc-per-node={processes}", "--rdzv-backend=c10d"]
    options += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    try:
        run.run(run.parse_args([*options, "--", *command]))
    except SignalException as stop:
        return 128 + stop.sigval
    except ChildFailedError as failure:
        code = max(child.exitcode for child in failure.failures.values())
        return code if code > 0 else 128 - code
    return 0
