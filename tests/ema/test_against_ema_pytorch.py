"""We agree with ema-pytorch 0.8.3, apart from the differences that docs/migrating.md lists."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from unhiss.ema import EMA, KarrasEMA, PostHocEMA, sigma_rel_to_gamma
from unhiss.ema.profiles import correlations

peer = pytest.importorskip("ema_pytorch")


def wander(tensors, steps, *averages):
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        for tensor in tensors:
            tensor.data += 0.1 * torch.randn(tensor.shape, generator=generator)
        for average in averages:
            average.update()


def test_exponents_and_correlations_agree():
    for sigma_rel in (0.01, 0.05, 0.1, 0.28):
        theirs = peer.post_hoc_ema.sigma_rel_to_gamma(sigma_rel)
        assert sigma_rel_to_gamma(sigma_rel) == pytest.approx(theirs, rel=1e-10)
    ends, gammas = torch.tensor([[10, 50, 50, 90], [17, 17, 7, 2]], dtype=torch.float64)
    theirs = peer.post_hoc_ema.p_dot_p(ends[:, None], gammas[:, None], ends, gammas)
    assert_close(correlations(ends, gammas), theirs, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"beta": 0.9, "update_after_step": 0, "update_every": 1},
        {
            "update_after_step": 7,
            "update_every": 3,
            "inv_gamma": 4,
            "power": 0.75,
            "min_value": 0.5,
        },
    ],
)
def test_the_classic_average_agrees(arguments):
    model, tree = nn.Linear(3, 3), {"a": [torch.zeros(3)], "b": torch.zeros(2)}
    averages = [kind(online, **arguments) for online in (model, tree) for kind in (EMA, peer.EMA)]
    wander([*model.parameters(), tree["a"][0], tree["b"]], 150, *averages)
    assert_close(averages[0].ema_model.state_dict(), averages[1].ema_model.state_dict())
    assert_close(averages[2].ema_model, averages[3].ema_model)


def test_karras_agrees_once_we_count_one_step_more():
    model = nn.Linear(3, 3)
    ours, theirs = KarrasEMA(model, 0.1), peer.KarrasEMA(model, 0.1, update_every=1)
    wander(list(model.parameters()), 1, ours, theirs, ours)
    wander(list(model.parameters()), 30, ours, theirs)
    assert_close(ours.ema_model.state_dict(), theirs.ema_model.state_dict())


def test_only_our_karras_keeps_its_centre_when_updates_are_sparse():
    model = nn.Linear(1, 1)
    averages = [kind(model, 0.05, update_every=100) for kind in (KarrasEMA, peer.KarrasEMA)]
    for step in range(1, 5001):
        model.bias.data.fill_(step / 5000)
        for average in averages:
            average.update()
    centres = [average.ema_model.bias.item() for average in averages]
    assert centres == pytest.approx([0.95, 0.15], abs=0.02)


def test_synthesis_agrees_up_to_their_step_count(tmp_path):
    model = nn.Linear(8, 8)
    ours = PostHocEMA(model, (0.05, 0.1), snapshot_folder=tmp_path / "a", snapshot_every=30)
    theirs = peer.PostHocEMA(
        model,
        sigma_rels=(0.05, 0.1),
        checkpoint_folder=tmp_path / "b",
        checkpoint_every_num_steps=30,
        update_every=1,
    )
    wander(list(model.parameters()), 300, ours, theirs)
    built = ours.synthesize_ema_model(0.15).weight
    difference = built - theirs.synthesize_ema_model(sigma_rel=0.15).ema_model.weight
    assert difference.norm() < 0.01 * (built - model.weight).norm()
