import sys

import pytest
import torch

from unhiss import InputError
from unhiss.runtime.devices import choose_device, choose_precision
from unhiss.training.distributed import World, relaunch_on_every_gpu
from unhiss.training.examples import validation_plan
from unhiss.training.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_orthogonalising_keeps_singular_vectors_and_levels_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    inner = u.mT @ orthogonalise(100 * matrices) @ vh.mT
    values = inner.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(inner, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.65 and values.max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
def test_muon_agrees_with_pytorchs_to_bf16_rounding():
    shapes = (40, 24), (24, 40), (24, 24), (24, 40), (32, 8)  # Some share a batch.
    generator = torch.Generator().manual_seed(0)
    ours, theirs = ([torch.nn.Parameter(torch.zeros(x)) for x in shapes] for _ in range(2))
    reference = torch.optim.Muon(theirs, 0.01, 0, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    muon = Muon(ours, torch.float32)
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        muon.step(torch.tensor(0.01), torch.tensor(True))
        reference.step()
        ours[0].grad[0, 0] = torch.nan
        muon.step(torch.tensor(0.01), torch.tensor(False))  # Leaves no trace.
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < 0.02 * other.norm()


@pytest.mark.parametrize("ranks", [1, 3, 8])
@pytest.mark.parametrize(("clips", "most", "count"), [(7, 7, 7), (7, 20, 14), (300, 128, 128)])
def test_validation_shares_cover_each_example_once(ranks, clips, most, count):
    worlds = [World(torch.device("cpu"), rank, ranks) for rank in range(ranks)]
    batches = [batch for world in worlds for batch in validation_plan(clips, most, 4, world)]
    assert sorted(number for batch in batches for number in batch) == list(range(count))


@pytest.mark.parametrize(
    ("cuda", "mps", "native", "device", "precision"),
    [
        (True, False, True, "cuda", "bf16"),
        (True, False, False, "cuda", "fp16"),
        (False, True, True, "mps", "fp32"),
        (False, False, True, "cpu", "bf16"),
        (False, False, False, "cpu", "fp32"),
    ],
)
def test_device_and_precision_follow_the_hardware(
    monkeypatch, cuda, mps, native, device, precision
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation or native
    )
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_device().type == device
    assert choose_precision("auto", choose_device()) == precision
    with pytest.raises(InputError, match="finds no"):
        choose_device("mps" if cuda else "cuda")


def test_several_gpus_relaunch_under_torchrun_just_once(monkeypatch):
    launched = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr("torch.distributed.run.run", launched.append)
    monkeypatch.setattr(sys, "argv", ["train.py", "-m", "train.seed=1,2"])
    with pytest.raises(SystemExit, match="0"):
        relaunch_on_every_gpu("auto")
    relaunch_on_every_gpu("cpu")
    monkeypatch.setenv("WORLD_SIZE", "4")
    relaunch_on_every_gpu("auto")
    (parsed,) = launched
    assert (parsed.nproc_per_node, parsed.module) == ("4", False)
    assert [parsed.training_script, *parsed.training_script_args] == sys.argv
