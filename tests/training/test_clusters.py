"""What NCCL, Gloo and torchrun are documented to do, played in one process."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
import torch.distributed as dist
from torch import nn

from unhiss.assembly import compiling
from unhiss.errors import InputError
from unhiss.training import distributed
from unhiss.training.distributed import World, join_world, run_under_torchrun


@pytest.fixture
def group(monkeypatch):
    """The first of two ranks on one machine. Lists each time that its group is destroyed."""
    destroyed = []
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"})
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: None)
    monkeypatch.setattr(dist, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: destroyed.append(True))
    return destroyed


def test_a_rank_that_fails_alone_does_not_wait_for_the_others(group):
    for error in InputError, RuntimeError, KeyboardInterrupt:
        with pytest.raises(error), join_world("cpu"):
            raise error
    assert not group
    with join_world("cpu"):
        pass
    with pytest.raises(SystemExit), join_world("cpu"):
        raise SystemExit(143)
    assert len(group) == 2


@pytest.mark.parametrize(
    ("own_address", "settings", "chosen"),
    [
        ("127.0.1.1", {}, "eth1"),
        ("127.0.1.1", {"NCCL_SOCKET_IFNAME": "^docker,lo"}, "eth1"),
        ("127.0.1.1", {"GLOO_SOCKET_IFNAME": "mine"}, "mine"),
        ("127.0.1.1", {"LOCAL_WORLD_SIZE": "2"}, None),
        ("192.0.2.7", {}, None),
        ("192.0.2.7", {"NCCL_SOCKET_IFNAME": "ib,eth"}, "ib0"),
        ("192.0.2.7", {"NCCL_SOCKET_IFNAME": "^docker,lo"}, None),
        ("192.0.2.7", {"NCCL_SOCKET_IFNAME": "=eth1"}, "eth1"),
    ],
)
def test_gloo_listens_where_other_machines_reach_it(
    group, monkeypatch, tmp_path, own_address, settings, chosen
):
    routes = "Iface\tDestination\tGateway\ndocker0\t000011AC\t00000000\neth1\t00000000\t010200C0\n"
    (tmp_path / "route").write_text(routes)
    monkeypatch.setattr(distributed, "_ROUTES", tmp_path / "route")
    monkeypatch.setattr(socket, "gethostbyname", lambda name: own_address)
    interfaces = list(enumerate(["lo", "docker0", "eth10", "eth1", "ib0"]))
    monkeypatch.setattr(socket, "if_nameindex", lambda: interfaces)
    os.environ.update({"LOCAL_WORLD_SIZE": "1"} | settings)
    with join_world("cpu"):
        assert os.environ.get("GLOO_SOCKET_IFNAME") == chosen


@pytest.mark.parametrize(
    ("failing", "turns"), [(None, [{0}, {2, 4}, {1, 3, 5}]), (0, [{0}]), (2, [{0}, {2, 4}])]
)
def test_one_rank_on_each_machine_fills_its_cache(monkeypatch, failing, turns):
    barrier, values, rounds, began = threading.Barrier(6, timeout=10), [0] * 6, [0] * 6, {}

    def total(world, value):
        values[world.rank] = value
        barrier.wait()
        summed = sum(values)
        barrier.wait()
        rounds[world.rank] += 1
        return [summed]

    def prepare(rank):
        world = World(torch.device("cpu"), rank, 6, rank % 2)
        with suppress(SystemExit, InputError):
            with world.writer_first():
                began.setdefault(rounds[rank], set()).add(rank)
                if rank == failing:
                    raise InputError("This machine does not have the data.")
            return True
        return False

    monkeypatch.setattr(World, "total", total)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(prepare, range(6))) == [failing is None] * 6
    assert list(began.values()) == turns


@pytest.mark.parametrize(("typed", "seconds"), [(None, 3600), ("90", 90)])
def test_torchrun_lets_a_long_save_end(monkeypatch, typed, seconds):
    from torch.distributed import run

    if not hasattr(run.LaunchConfig, "shutdown_timeout"):
        pytest.skip("this torchrun's 30 s are fixed")
    launched = []
    monkeypatch.setattr(os, "environ", {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": typed} if typed else {})
    monkeypatch.setattr(run, "run", lambda options: launched.append(run.config_from_args(options)))
    run_under_torchrun(2, ["train.py"])
    assert launched[0][0].shutdown_timeout == seconds


def test_the_recompile_limit_holds_on_the_thread_that_runs_a_block(monkeypatch):
    settings = pytest.importorskip("torch._dynamo").config
    monkeypatch.setattr(compiling, "_can_compile", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda forward: lambda: settings.cache_size_limit)
    blocks = nn.ModuleList([nn.Linear(1, 1)])
    assert compiling.compile_if(True, False, blocks)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(blocks[0]).result() == 64
