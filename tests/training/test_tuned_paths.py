"""Each way of going faster gives what the plain way does."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

import pytest
import torch

import unhiss
from unhiss.assembly import compiling
from unhiss.configs.command_line import parse_jobs
from unhiss.diffusion.diffusion import Diffusion
from unhiss.training.distributed import World
from unhiss.training.job import prepare_trainer

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
MEL = "dataset.sampling_rate=8000 dataset.segment_length=1024 dataset.mel_fmax=4000"
WAVENET = "model.res_channels=16 model.skip_channels=16 model.num_res_layers=3"
RECIPES = {
    "frame": "experiment=folder model.width=32 model.depth=2",
    "vocoder": f"experiment=vocoder model.width=32 model.depth=1 {MEL}",
    "phase": f"experiment=vocoder_phase model.width=32 model.depth=1 {MEL}",
    "wavenet": f"experiment=ljspeech {WAVENET} {MEL}",
    "sashimi": f"experiment=ljspeech model=sashimi model.d_model=8 model.n_layers=1 {MEL}",
}


@pytest.fixture
def new_trainer(project):
    def make(recipe, *overrides, device="cpu"):
        common = [
            *RECIPES[recipe].split(),
            *f"train.n_iters=99 train.batch_size_per_gpu=2 train.root={project.root}".split(),
            *"train.precision=fp32 train.compile=false train.num_workers=0".split(),
        ]
        (job,) = parse_jobs("", [*common, f"dataset.data_path={project.data}", *overrides])
        with ExitStack() as lock:
            return prepare_trainer(job, World(torch.device(device)), lock)

    return make


@pytest.fixture
def graphs_alone(monkeypatch):
    """`compile=true` then records CUDA graphs, and compiles nothing."""
    monkeypatch.setattr(compiling, "_can_compile", lambda device: False)


def history(trainer, steps=5):
    """The loss and the gradient's norm at each step."""
    running = trainer.steps()
    for _ in range(steps):
        next(running)
    return torch.tensor([[step["loss"], step["grad_norm"]] for step in trainer.take_steps()])


@pytest.mark.parametrize("recipe", ["frame", "wavenet", "sashimi"])
def test_activation_checkpointing_changes_nothing_and_keeps_less(new_trainer, recipe):
    results = []
    for setting in "false", "true":
        trainer, kept = new_trainer(recipe, f"train.activation_checkpointing={setting}"), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, kept=kept: kept.append(x.numel()) or x.detach(), lambda x: x
        ):
            results.append((history(trainer), sum(kept)))
    assert torch.equal(results[0][0], results[1][0]) and results[1][1] < results[0][1]


@pytest.mark.parametrize("recipe", RECIPES)
def test_bf16_follows_fp32_in_training(new_trainer, recipe):
    half, full = (history(new_trainer(recipe, f"train.precision={x}")) for x in ("bf16", "fp32"))
    assert not torch.equal(half, full)
    torch.testing.assert_close(half, full, rtol=0.03, atol=0)


def test_bf16_follows_fp32_in_sampling(trained, undecoded):
    half, full = (
        unhiss.load(trained.run(), device="cpu", precision=x).generate(2) for x in ("bf16", "fp32")
    )
    assert 0 < (half - full).norm() < 0.02 * full.norm()


def test_bf16_products_stay_right_when_openmp_withholds_threads(trained):
    script = """
import sys, torch, unhiss
torch.set_num_threads(4)
unhiss.load(sys.argv[1], device="cpu")
a, b = torch.randn(4096, 96), torch.randn(96, 64)
assert (a.bfloat16() @ b.bfloat16() - a @ b).norm() < 0.01 * (a @ b).norm()
"""
    limits = {"OMP_THREAD_LIMIT": "3", "OMP_DYNAMIC": "true"}
    command = [sys.executable, "-c", script, trained.run()]
    subprocess.run(command, env=os.environ | limits, check=True)


def test_a_compiled_run_follows_a_plain_one_and_resumes_exactly(project, capsys, monkeypatch):
    # Or it would first build a trial program for each of the CPU's instruction sets.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", True)
    compiled = "train.compile=true", "train.name=compiled"
    steady = "train.decay_fraction=0", "train.validation_size=0"
    project.train(*steady, "train.n_iters=4", "train.name=plain")
    project.train(*steady, "train.n_iters=4", "train.compile=true", "train.name=whole")
    for steps in 2, 4:
        project.train(*steady, *compiled, f"train.n_iters={steps}")
    if not compiling._can_compile(torch.device("cpu")):
        pytest.skip("there is no C++ compiler")
    assert capsys.readouterr().out.count("Compiling the network") == 3
    plain, whole, resumed = (
        project.checkpoint(4, name)["model_state_dict"] for name in ("plain", "whole", "compiled")
    )
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    torch.testing.assert_close(whole, plain, atol=2e-4, rtol=0)


def test_a_wavenet_in_bf16_resumes_exactly(new_trainer):
    """Its widths suit the fused layer, where the CPU does."""
    whole, first, second = (
        new_trainer("wavenet", "train.precision=bf16", f"train.name={name}") for name in "abc"
    )
    expected = history(whole, 6)
    history(first, 3)
    second.resume(first.checkpoint())
    assert torch.equal(history(second, 3), expected[3:])


def test_without_a_compiler_it_says_so_once_and_goes_on(project, monkeypatch, capsys):
    def fail(function):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", fail)
    monkeypatch.setattr(compiling, "_can_compile", cache(compiling._can_compile.__wrapped__))
    both = "train.compile=true", "generate.compile=true", "generate.n_samples=1"
    project.train(*both, "train.n_iters=2", "train.iters_per_ckpt=1")
    assert capsys.readouterr().err.count("goes on without it") == 1 and project.checkpoint(2)


@pytest.mark.parametrize(
    ("budget", "is_long"),
    [
        ("train.n_iters=300", False),
        ("train.n_iters=1e8", True),
        ("train.n_iters=null train.max_minutes=10", False),
        ("train.n_iters=null train.max_minutes=60", True),
        ("train.n_iters=1e8 train.max_minutes=2", False),
    ],
)
def test_only_a_long_budget_is_worth_compiling_for(new_trainer, budget, is_long):
    assert new_trainer("frame", *budget.split())._has_long_budget() == is_long


def test_optimiser_state_of_other_shapes_is_refused(new_trainer):
    history(trainer := new_trainer("frame"), 1)
    state = trainer.checkpoint()
    adam = state.optimizer_state_dict["state"]
    adam[0], adam[1] = adam[1], adam[0]
    with pytest.raises(unhiss.InputError, match="optimiser state does not fit"):
        new_trainer("frame").resume(state)


@needs_cuda
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("has_graphs", [False, True])
def test_cuda_follows_the_plain_steps_and_never_waits(
    new_trainer, graphs_alone, recipe, has_graphs
):
    settings = "train.accumulate=2", "train.activation_checkpointing=true"
    plain = history(new_trainer(recipe, settings[0], device="cuda"), 8)
    trainer = new_trainer(recipe, *settings, f"train.compile={has_graphs}", device="cuda")
    running = trainer.steps()
    for step in range(8):
        torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
        try:
            next(running)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(bool(half._graph) for half in trainer._graphs or ()) == 2 * has_graphs
    recorded = torch.tensor([[step["loss"], step["grad_norm"]] for step in trainer.take_steps()])
    torch.testing.assert_close(recorded, plain, rtol=2e-3, atol=0)


@needs_cuda
@pytest.mark.parametrize(
    ("recipe", "setting"),
    [
        *((recipe, "train.compile=true") for recipe in ("frame", "wavenet", "sashimi")),
        *(("frame", f"train.precision={name}") for name in ("tf32", "bf16", "fp16")),
    ],
)
def test_compiling_and_lower_precisions_follow_fp32_on_cuda(new_trainer, recipe, setting):
    plain = history(new_trainer(recipe, device="cuda"))
    tuned = history(new_trainer(recipe, setting, device="cuda"))
    torch.testing.assert_close(tuned, plain, rtol=0.03, atol=0)


@needs_cuda
def test_a_cuda_graph_skips_steps_that_are_not_finite(new_trainer, graphs_alone, monkeypatch):
    spoiler, forward = torch.zeros((), device="cuda"), Diffusion.forward
    monkeypatch.setattr(Diffusion, "forward", lambda *inputs: forward(*inputs) + spoiler)
    trainer = new_trainer("frame", "train.compile=true", device="cuda")
    running, weights = trainer.steps(), []
    for value in 0, 0, 0, torch.inf, 0:
        spoiler.fill_(value)
        next(running)
        weights.append(torch.nn.utils.parameters_to_vector(trainer.diffusion.parameters()).detach())
    trainer.take_steps()
    assert trainer.skipped == 1 and torch.equal(weights[2], weights[3])
    assert weights[4].isfinite().all() and not torch.equal(weights[3], weights[4])


@needs_cuda
def test_previews_validation_and_resuming_leave_the_graphs_intact(project, graphs_alone):
    common = "train.device=cuda train.num_workers=0 train.decay_fraction=0 generate.steps=8".split()
    project.train(*common, "train.n_iters=12", "train.name=plain")
    busy = "train.compile=true", "train.iters_per_ckpt=3", "generate.n_samples=2", "train.name=busy"
    for steps in 7, 12:
        project.train(*common, *busy, f"train.n_iters={steps}")
    weights = (project.checkpoint(12, name)["model_state_dict"] for name in ("plain", "busy"))
    torch.testing.assert_close(*weights, atol=2e-4, rtol=0)


@needs_cuda
@pytest.mark.parametrize("recipe", ["frame", "phase", "wavenet", "sashimi"])
def test_sampling_from_a_cuda_graph_gives_the_plain_sound(new_trainer, graphs_alone, recipe):
    trainer = new_trainer(recipe, "generate.guidance_max_sigma=3", device="cuda")
    trainer.start(None)
    checkpoint, sounds = trainer.checkpoint(), []
    weights = {
        name: x + 0.03 * torch.randn_like(x) for name, x in checkpoint.model_state_dict.items()
    }
    for setting in False, True:
        checkpoint.config = checkpoint.config.replace({"generate.compile": setting})
        model = unhiss.Model(checkpoint, weights, torch.device("cuda"))
        sounds.append(model.generate(2, steps=8))
    assert (sounds[0] - sounds[1]).norm() < 1e-3 * sounds[0].norm()
