"""The trainer runs any objective, over any networks."""

import copy

import pytest
import torch
from torch import nn

from unhiss.training import job
from unhiss.training.objective import Objective


class Imitation(Objective):
    """A head of its own learns a frozen teacher's number, and the backbone's weights shrink."""

    def __init__(self, config, diffusion, conditioning):
        super().__init__(diffusion)
        self.head, self.teacher = nn.Linear(1, 1), nn.Linear(1, 1).requires_grad_(False)
        self.teacher.bias.copy_(self.head.bias.detach() + 1)
        MADE.append((self, copy.deepcopy(self.state_dict())))

    def inputs(self, batch, seed, is_training):
        return batch.audio.square().mean((1, 2))[:, None]

    def losses(self, diffusion, inputs):
        size = sum(weight.square().mean() for weight in diffusion.backbone.parameters())
        return (self.head(inputs) - self.teacher(inputs)).square()[:, 0] + size

    def take_figures(self, total):
        return {"train/gap": float((self.head.bias - self.teacher.bias).detach().abs())}


MADE = []


def test_another_objective_trains_its_own_networks_and_resumes_exactly(project, monkeypatch):
    monkeypatch.setattr(job, "Denoising", Imitation)
    steady = "train.decay_fraction=0", "train.learning_rate=0.03", "train.iters_per_logging=1"
    project.train(*steady, "train.n_iters=20", "train.name=whole")
    for steps in 10, 20:
        project.train(*steady, f"train.n_iters={steps}", "train.name=parts")
    (whole, start), _, (resumed, _) = MADE
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert torch.equal(whole.teacher.bias, start["teacher.bias"])
    assert set(project.checkpoint(20, "whole")["training"]["other_weights"]) == {
        "head.weight",
        "head.bias",
    }
    gaps = job.History(project.run("whole")).series("train/gap")
    assert gaps[20] < gaps[1] - 0.1


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_optimiser_state_follows_its_weights_when_their_order_changes(
    project, monkeypatch, optimizer
):
    steady = "train.decay_fraction=0", "train.max_grad_norm=null", f"train.optimizer={optimizer}"
    project.train(*steady, "train.n_iters=4", "train.name=whole")
    project.train(*steady, "train.n_iters=2", "train.name=parts")
    build = job.build_diffusion

    def reordered(*arguments):
        diffusion = build(*arguments)
        diffusion.backbone._modules = dict(reversed(diffusion.backbone._modules.items()))
        return diffusion

    monkeypatch.setattr(job, "build_diffusion", reordered)
    project.train(*steady, "train.n_iters=4", "train.name=parts")
    weights = (project.checkpoint(4, name)["model_state_dict"] for name in ("whole", "parts"))
    torch.testing.assert_close(*weights)
