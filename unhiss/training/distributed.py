"""The processes that train together. A lone process is a world of one."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from unhiss.errors import InputError
from unhiss.runtime.devices import choose_device
from unhiss.training.progress import say


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_writer(self) -> bool:
        return self.rank == 0

    def say(self, message: str) -> None:
        if self.is_writer:
            say(message)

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
        """Let the first rank fill caches and report bad input before the others follow."""
        if not self.is_writer:
            if any(self.total(0)):
                raise SystemExit(2)  # The first rank has failed, and says why.
            yield
            return
        has_failed = True
        try:
            yield
            has_failed = False
        finally:
            self.total(has_failed)


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    device = choose_device(device_name)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= torch.cuda.device_count():
            raise InputError(
                f"There are more processes than the {torch.cuda.device_count()} GPUs here. "
                "Start torchrun with --nproc-per-node=gpu."
            )
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    if device.type == "mps":
        raise InputError("Processes cannot train together on MPS. Start one, without torchrun.")
    # The others wait while the first rank decodes a corpus or samples previews.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(hours=12))
    try:
        yield World(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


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
