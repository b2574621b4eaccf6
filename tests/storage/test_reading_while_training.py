"""A trainer saves and prunes between any listing of a run's files and the reading of them."""

import shutil
from types import SimpleNamespace

import pytest
import torch

from unhiss.ema import PostHocEMA, post_hoc, synthesis, synthesize_state_dict
from unhiss.errors import InputError
from unhiss.reporting.run_summary import RunSummary
from unhiss.storage.history import History
from unhiss.storage.run_folder import RunFolder
from unhiss.training.saving import take_snapshot


def train(average, steps):
    for _ in range(steps):
        average.model.fill_((average.step / 30) ** 0.5)
        average.update()


def tracked(folder, steps):
    average = PostHocEMA(torch.zeros(8), (0.05, 0.1), snapshot_folder=folder, snapshot_every=1)
    train(average, steps)
    return average


def after_each(monkeypatch, owner, name, act):
    original = getattr(owner, name)

    def watched(*arguments):
        result = original(*arguments)
        act()
        return result

    monkeypatch.setattr(owner, name, watched)


@pytest.mark.parametrize("step", [None, 30])
def test_snapshots_may_go_faster_than_they_are_read(tmp_path, monkeypatch, step):
    average = tracked(tmp_path / "run", 30)
    shutil.copytree(tmp_path / "run", tmp_path / "survivors")
    doomed = sorted((tmp_path / "run").glob("*.pt"))[1::2]  # With the newest.
    for path in doomed[:-1]:
        (tmp_path / "survivors" / path.name).unlink()
    expected = synthesize_state_dict(tmp_path / "survivors", 0.07)["tensor"]

    def save_and_prune():
        assert average.step < 1000
        train(average, 1)  # Which removes the last remainder.
        if doomed:
            doomed.pop().unlink()

    after_each(monkeypatch, synthesis, "read_snapshot", save_and_prune)
    found = synthesize_state_dict(tmp_path / "run", 0.07, step=step)["tensor"]
    assert torch.equal(found, expected)


def test_the_newest_snapshot_may_go_before_it_is_opened(tmp_path, monkeypatch):
    average, choose = tracked(tmp_path, 30), synthesis.synthesize

    def late(folder, entries, *rest):
        if average.step < 45:
            train(average, 1)
            entries[-1].path.unlink()
        return choose(folder, entries, *rest)

    monkeypatch.setattr(synthesis, "synthesize", late)
    found = synthesize_state_dict(tmp_path, 0.05)["tensor"]
    torch.testing.assert_close(found, average.ema_model)


def test_a_stopped_runs_snapshot_stays_until_the_next_is_written(tmp_path, monkeypatch):
    average, write = tracked(tmp_path, 30), post_hoc.write_snapshot
    average.snapshot_every = None
    train(average, 1)

    def read_then_write(*arguments):
        assert synthesize_state_dict(tmp_path, 0.05, step=30)
        write(*arguments)

    monkeypatch.setattr(post_hoc, "write_snapshot", read_then_write)
    take_snapshot(SimpleNamespace(average=average, step=31, extra_snapshot=30))
    assert [int(path.name[:9]) for path in sorted(tmp_path.iterdir())[-3:]] == [29, 31, 31]


@pytest.fixture
def racing_run(trained, tmp_path, monkeypatch):
    """Its only checkpoint gives way to a newer and better one after each of five listings."""
    run, saved = RunFolder(tmp_path), [1]
    run.checkpoint(1).parent.mkdir()
    shutil.copy(trained.run() / "checkpoint" / "100.pkl", run.checkpoint(1))
    History(tmp_path).append(1, {"val/loss": 1.0})

    def save_and_prune():
        if (step := saved[-1]) < 6:
            run.checkpoint(step).rename(run.checkpoint(step + 1))
            History(tmp_path).append(step + 1, {"val/loss": 1 / (step + 1)})
            saved.append(step + 1)

    after_each(monkeypatch, RunFolder, "steps", save_and_prune)
    return run


@pytest.mark.parametrize("wanted", ["max", "best"])
def test_a_checkpoint_that_goes_is_chosen_again(racing_run, wanted):
    assert racing_run.read(wanted, "key")[1:] == (racing_run.checkpoint(6), [])


def test_a_step_that_goes_is_refused_with_those_that_remain(racing_run):
    with pytest.raises(InputError, match=r"key=1 has no checkpoint .* Choose from: 2\."):
        racing_run.read(1, "key")


def test_a_comparison_reads_the_checkpoint_that_took_anothers_place(racing_run):
    summary = RunSummary.read("run", racing_run)
    assert summary.parameters and not summary.problems


def test_a_link_to_nothing_is_not_waited_for(tmp_path):
    (run := RunFolder(tmp_path)).checkpoint(1).parent.mkdir()
    run.checkpoint(1).symlink_to("absent")
    with pytest.raises(InputError, match="links to nothing"):
        run.read("max", "key")
    average = tracked(run.snapshots, 30)
    (run.snapshots / "000000031-00000000.pt").symlink_to("absent")
    found = synthesize_state_dict(run.snapshots, 0.05)["tensor"]
    torch.testing.assert_close(found, average.ema_model)
