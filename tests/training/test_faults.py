"""Runs that are stopped, killed, starved of disk or memory, or damaged."""

import ctypes
import os
import shutil
import signal
import sys

import pytest
import torch

import unhiss
from unhiss.diffusion.diffusion import Diffusion
from unhiss.storage.run_folder import RunFolder
from unhiss.training.trainer import Trainer

ENDLESS = ["train.n_iters=1e6", "train.iters_per_logging=1", "train.iters_per_ckpt=1e6"]
SIGNAL_AT_A_STEP = """
import os, sys
from unhiss.training.command import main
from unhiss.training.trainer import Trainer
step = Trainer._step
def disturbed(self, batches):
    if self.step == {step}:
        os.killpg(0, {number})  # Its own group: itself and its loader's workers.
    return step(self, batches)
Trainer._step = disturbed
main(sys.argv[2:])
"""
COUNT_THREADS = """
import os, pathlib, signal, sys
from unhiss.training.command import main
from unhiss.training.trainer import Trainer
def count(when):
    names = [x.read_text() for x in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path(when + os.environ["RANK"]).write_text(str(sum("gloo" in x for x in names)))
step = Trainer._step
def watched(self, batches):
    count("during")
    if self.step == 1 and {stops}:
        signal.raise_signal(signal.SIGTERM)
    return step(self, batches)
Trainer._step = watched
try:
    main(sys.argv[2:])
except SystemExit:
    count("stopped")
else:
    count("finished")
"""


def wait_for(process, start):
    assert any(line.startswith(start) for line in process.stdout), f"it never said {start}"


def stored(run):
    return {file: file.read_bytes() for file in run.glob("checkpoint/*")}


def assert_same_run(project, step, *names):
    for part in "model_state_dict", "early_state_dict":
        first, second = (project.checkpoint(step, name)[part] for name in names)
        torch.testing.assert_close(first, second, atol=0, rtol=0)
    for sigma_rel in None, 0.07:
        models = (unhiss.load(project.run(name), sigma_rel=sigma_rel) for name in names)
        assert torch.equal(*(model.generate(2) for model in models))


def test_a_run_that_is_stopped_and_killed_ends_as_an_undisturbed_one(project):
    common = ["train.n_iters=100", "train.iters_per_ckpt=25"]
    project.train(*common, "train.name=calm")
    for step, number, workers in (12, signal.SIGTERM, 2), (63, signal.SIGKILL, 1):
        process = project.start(
            *common,
            "train.name=rough",
            f"train.num_workers={workers}",
            launcher=["-c", SIGNAL_AT_A_STEP.format(step=step, number=int(number))],
            start_new_session=True,
        )
        output = process.communicate(timeout=120)[0]
        assert process.returncode in (128 + number, -number), output
    assert RunFolder(project.run("rough")).steps() == [13, 25, 50]
    project.train(*common, "train.name=rough")  # The killed one's lock is no obstacle.
    assert_same_run(project, 100, "calm", "rough")


def test_ctrl_c_saves_and_a_second_trainer_is_kept_out(project, refusal):
    process = project.start(*ENDLESS, "train.num_workers=2", start_new_session=True)
    try:
        wait_for(process, "step 3, ")
        assert "Another trainer" in refusal(project.train, "train.n_iters=1")
    finally:
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=60)[0]
    (step,) = RunFolder(project.run()).steps()
    assert process.returncode == 130 and f"step {step} saved" in output, output


def test_a_hang_up_saves_though_nothing_reads_the_output_any_more(project):
    process = project.start(
        *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    try:
        wait_for(process, "step 3, ")
    finally:
        process.stdout.close()
        process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 128 + signal.SIGHUP and RunFolder(project.run()).steps()


def test_a_command_that_cannot_resume_never_starts_afresh_unnoticed(project, refusal, capsys):
    project.train("train.n_iters=1")
    run = project.run()
    project.train("train.n_iters=1", "model.depth=2")
    assert f"model or process differs from: {run.name}" in capsys.readouterr().out
    shutil.rmtree(project.data / "low")
    assert "the files now give []" in refusal(project.train, "train.n_iters=2")
    shutil.rmtree(run / "checkpoint")
    assert "checkpoints are gone" in refusal(project.train, "dataset.labels=folder")


def test_a_signal_to_torchrun_saves_first(project):
    process = project.start(*ENDLESS, launcher=project.TWO_PROCESSES)
    try:
        wait_for(process, "step 3, ")
    finally:
        process.terminate()
        output = process.communicate(timeout=60)[0]
    (step,) = RunFolder(project.run()).steps()
    assert step >= 3 and output.count(f"step {step} saved") == 1, output


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the threads' names in /proc.")
@pytest.mark.parametrize("ending", ["finished", "stopped"])
def test_no_thread_of_gloo_is_left_to_abort_the_exit(project, ending):
    (project.root / "count.py").write_text(COUNT_THREADS.format(stops=ending == "stopped"))
    launcher = [*project.TWO_PROCESSES, "count.py"]
    process = project.start("train.n_iters=4", "generate.n_samples=0", launcher=launcher)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    for rank in range(2):
        assert int((project.root / f"during{rank}").read_text()) > 0
        assert int((project.root / f"{ending}{rank}").read_text()) == 0


def test_a_review_that_was_cut_off_is_made_up_for(project, refusal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "validate", lambda self: torch.empty(2**60, dtype=torch.uint8))
        message = refusal(project.train, "train.n_iters=2", "generate.n_samples=1")
    assert "out of memory" in message and "checkpoint is saved" in message
    project.train("train.n_iters=2", "generate.n_samples=1")
    assert len(list(project.run().glob("waveforms/2/*/*.wav"))) == 1


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(project, capsys):
    resource = pytest.importorskip("resource")
    project.train("train.n_iters=1")
    before = stored(project.run())
    most = min(map(len, before.values())) // 2
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, limits[1]))
    try:
        with pytest.raises(SystemExit) as stopped:
            project.train("train.n_iters=2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output = "".join(capsys.readouterr())
    assert stopped.value.code == 1 and "2.pkl" in output and "free disk space" in output, output
    assert "Traceback" not in output and stored(project.run()) == before
    project.train("train.n_iters=2")
    assert RunFolder(project.run()).steps() == [1, 2]


def test_a_read_only_run_is_refused_before_it_trains(project):
    def obey_permissions():
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE

    project.train("train.n_iters=1")
    before = stored(project.run())
    (project.run() / "checkpoint").chmod(0o555)
    process = project.start("train.n_iters=2", preexec_fn=obey_permissions)
    output = process.communicate(timeout=60)[0]
    (project.run() / "checkpoint").chmod(0o755)
    assert process.returncode == 2 and "checkpoint is read-only" in output, output
    assert stored(project.run()) == before


@pytest.mark.parametrize("damage", ["cut", "flipped", "zeros"])
def test_a_damaged_newest_checkpoint_is_set_aside(project, capsys, damage):
    common = ["train.n_iters=4", "train.iters_per_ckpt=2"]
    for name in "calm", "rough":
        project.train(*common, f"train.name={name}")
    file = project.run("rough") / "checkpoint" / "4.pkl"
    contents = bytearray(file.read_bytes())
    weight = max(project.checkpoint(4, "rough")["model_state_dict"].values(), key=torch.numel)
    contents[contents.index(weight.numpy().tobytes()) + 9] ^= 1
    damaged = {"cut": contents[:999], "flipped": contents, "zeros": bytes(len(contents))}[damage]
    file.write_bytes(damaged)
    with pytest.warns(UserWarning, match="4.pkl is damaged, so 2.pkl is used"):
        unhiss.load(project.run("rough"))
    project.train(*common, "train.name=rough")
    output = capsys.readouterr().out
    assert "4.pkl is damaged" in output and "resuming from step 2" in output
    assert (project.run("rough") / "damaged" / "4.pkl.1").read_bytes() == damaged
    assert_same_run(project, 4, "calm", "rough")


def test_with_no_good_checkpoint_a_run_never_starts_afresh(project, refusal):
    project.train("train.n_iters=1")
    file = project.run() / "checkpoint" / "1.pkl"
    file.write_bytes(file.read_bytes()[:999])
    for _ in range(2):
        assert "is damaged: 1.pkl" in refusal(project.train, "train.n_iters=2")
    assert file.stat().st_size == 999


def test_non_finite_steps_are_skipped_and_a_streak_stops_the_run(project, refusal, monkeypatch):
    project.train("train.n_iters=2")
    forward = Diffusion.forward
    # The gradient stays finite, so only the loss tells.
    monkeypatch.setattr(Diffusion, "forward", lambda *inputs: forward(*inputs) + torch.inf)
    project.train("train.n_iters=4")
    assert project.checkpoint(4)["training"]["skipped"] == 2
    torch.testing.assert_close(*(project.checkpoint(step)["model_state_dict"] for step in (2, 4)))
    message = refusal(project.train, "train.n_iters=99", "train.iters_per_ckpt=4")
    assert "not finite for 30 steps" in message
    assert RunFolder(project.run()).steps() == [2, 4]


def test_a_short_run_without_one_finite_step_fails(project, refusal, monkeypatch):
    forward = Diffusion.forward
    monkeypatch.setattr(Diffusion, "forward", lambda *inputs: forward(*inputs) * torch.nan)
    assert "not finite for 3 steps" in refusal(project.train, "train.n_iters=3")


def test_running_out_of_memory_names_the_setting_to_lower(project, refusal, monkeypatch):
    monkeypatch.setattr(Diffusion, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Halve train.batch_size_per_gpu" in refusal(project.train, "train.n_iters=1")


def test_a_failing_wandb_is_reported_once_and_training_goes_on(project, monkeypatch, capsys):
    class Failing:
        def define_metric(self, *arguments, **options):
            pass

        def log(self, *arguments, **options):
            raise ConnectionError("the line is down")

        finish = log

    monkeypatch.setattr("wandb.init", lambda **options: Failing())
    project.train("wandb.mode=offline", "train.n_iters=3", "train.iters_per_logging=1")
    assert capsys.readouterr().out.count("the line is down") == 1
    assert RunFolder(project.run()).steps() == [3]
