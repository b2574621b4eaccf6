"""How close a synthesised average comes to one that was tracked directly."""

import functools
import weakref

import pytest
import torch
from torch.testing import assert_close

from unhiss.ema import KarrasEMA, PostHocEMA, synthesis, synthesize_state_dict
from unhiss.errors import InputError

STEPS = 600


@functools.cache
def trajectory(annealed=False):
    """The weights at each step of RMSProp on a noisy regression, with 8-16-4 tanh units."""
    draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    weights, teacher = (0.2 * draw(192)).requires_grad_(), draw(8, 4)
    power, path = torch.ones(192) * 1e-3, []
    for step in range(STEPS):
        x = draw(16, 8)
        guess = (x @ weights[:128].view(8, 16)).tanh() @ weights[128:].view(16, 4)
        loss = (guess - (x @ teacher).sin() - 0.3 * draw(16, 4)).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        power.lerp_(gradient**2, 0.01)
        rate = 2e-3 * (min(1, 2 - 2 * step / STEPS) if annealed else 1)
        weights.data -= rate * gradient / power.sqrt()
        path.append(weights.detach().clone())
    return path


def replay(path, weights, *averages):
    for values in path:
        weights.copy_(values)
        for average in averages:
            average.update()


def error(folder, direct, step=None):
    """As a share of the distance between the tracked average and the last weights."""
    built = synthesize_state_dict(folder, gamma=direct.gamma, step=step)["tensor"]
    return ((built - direct.ema_model).norm() / (direct.ema_model - direct.model).norm()).item()


def track(folder, annealed=False, **options):
    weights = torch.zeros(192)
    tracked = PostHocEMA(weights, (0.05, 0.1), snapshot_folder=folder, snapshot_every=30, **options)
    every = options.get("update_every", 1)
    direct = [KarrasEMA(weights, x, update_every=every) for x in (0.03, 0.07, 0.15, 0.2)]
    replay(trajectory(annealed), weights, tracked, *direct)
    errors = {round(average.sigma_rel, 2): error(folder, average) for average in direct}
    print(f"{annealed=}", options, {width: f"{value:.2%}" for width, value in errors.items()})
    return errors


@pytest.mark.parametrize("annealed", [False, True])
@pytest.mark.parametrize("update_every", [1, 10])
def test_half_precision_snapshots_give_new_widths_to_two_percent(tmp_path, update_every, annealed):
    errors = track(tmp_path, annealed, update_every=update_every)
    assert max(errors[0.07], errors[0.15], errors[0.2]) < 0.02


def test_a_narrow_average_of_an_annealed_run_gains_from_full_precision(tmp_path):
    # It is so close to the last weights that half precision's rounding shows beside the distance.
    # Half precision gives 16%. What is left here is the misfit of only 20 snapshots.
    assert track(tmp_path, annealed=True, snapshot_dtype=torch.float32)[0.03] < 0.05


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Snapshots up to step 400, and direct averages that stopped at steps 300 and 315."""
    folder, weights = tmp_path_factory.mktemp("ema"), torch.zeros(192)
    tracked = PostHocEMA(weights, (0.05, 0.1), snapshot_folder=folder, snapshot_every=20)
    replay(trajectory()[:400], weights, tracked)
    direct = {step: KarrasEMA(weights.clone(), 0.15) for step in (300, 315)}
    for step, average in direct.items():
        replay(trajectory()[:step], average.model, average)
    return folder, direct


def test_an_earlier_snapshots_step_is_as_accurate(run):
    folder, direct = run
    assert error(folder, direct[300], 300) < 0.02


def test_a_step_between_snapshots_is_approximate_and_says_so(run):
    folder, direct = run
    with pytest.warns(UserWarning, match="at step 315 only to"):
        assert error(folder, direct[315], 315) < 0.05


def test_one_snapshot_is_in_memory_at_a_time(run, monkeypatch):
    seen, read = [], synthesis.read_snapshot

    def watched(file):
        assert all(tensor() is None for tensor in seen)
        snapshot = read(file)
        seen.append(weakref.ref(snapshot.averages[0]["tensor"][0]))
        return snapshot

    monkeypatch.setattr(synthesis, "read_snapshot", watched)
    synthesize_state_dict(run[0], 0.07)
    assert len(seen) == 21  # with the newest one's remainder


def test_a_snapshot_between_updates_is_current_and_leaves_the_run_alone(tmp_path):
    weights = torch.zeros(192)
    tracked = PostHocEMA(weights, (0.05, 0.1), snapshot_folder=tmp_path, update_every=10)
    direct = KarrasEMA(weights, 0.05, update_every=10)
    replay(trajectory()[:25], weights, tracked, direct)
    tracked.snapshot()
    assert torch.equal(tracked.ema_model, direct.ema_model)
    current = weights.lerp(direct.ema_model, (20 / 25) ** (direct.gamma + 1))
    assert_close(tracked.synthesize_ema_model(0.05), current)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma_rel": 0.07, "step": 401}, "up to 400"),
        ({"sigma_rel": 0.07, "step": 0}, "step=0"),
        ({"sigma_rel": 0.3}, "0.2886"),
        ({}, "exactly one"),
    ],
)
def test_an_impossible_request_is_refused(run, arguments, message):
    with pytest.raises(InputError, match=message):
        synthesize_state_dict(run[0], **arguments)
