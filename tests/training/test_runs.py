import contextlib
import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch

import unhiss
from unhiss.diffusion.diffusion import Diffusion
from unhiss.storage.run_folder import RunFolder
from unhiss.training.trainer import Trainer


def rows(run, key):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row[key] for row in lines if key in row}


def assert_same_training(first, second, tolerance=0.0):
    for part in "model_state_dict", "ema_state_dict":
        a, b = ({k: v for k, v in one[part].items() if k != "lineage"} for one in (first, second))
        torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


def test_training_learns_and_logs(trained):
    run = trained.run()
    assert run.name == "tones_frame_w32_d1_magnitudes_flow_class"
    assert RunFolder(run).steps() == [100, 200, 300]
    losses, validation = rows(run, "train/loss"), rows(run, "val/loss")
    assert losses[300] < losses[50] / 3 and validation[300] < validation[100]
    rates = rows(run, "train/learning_rate")
    assert (rates[100], rates[250]) == pytest.approx((0.01, 0.01 * (1 - 249 / 300) / 0.5))


@pytest.mark.parametrize("average", ["posthoc", "karras", "classic"])
def test_resuming_is_the_same_as_never_stopping(project, average):
    steady = [f"train.ema={average}", "train.decay_fraction=0", "augment.mixup=0.3"]
    project.train(*steady, "train.name=whole", "train.n_iters=9")
    project.train(*steady, "train.name=parts", "train.n_iters=5", "generate.n_samples=1")
    project.train(*steady, "train.name=parts", "train.n_iters=9", "train.num_workers=1")
    assert_same_training(project.checkpoint(9, "whole"), project.checkpoint(9, "parts"))
    assert torch.equal(*(unhiss.load(project.run(name)).generate() for name in ("whole", "parts")))


def test_accumulating_equals_a_larger_batch(project):
    project.train("train.name=once", "train.n_iters=4")
    project.train(
        "train.name=twice", "train.n_iters=4", "train.batch_size_per_gpu=2", "train.accumulate=2"
    )
    assert_same_training(project.checkpoint(4, "once"), project.checkpoint(4, "twice"), 2e-5)


def test_two_processes_equal_one_and_resume_in_one(project):
    common = [
        "train.decay_fraction=0",
        "augment.mixup=0.3",
        "train.validation_size=5",
        "train.iters_per_ckpt=6",
    ]
    project.train(*common, "train.name=one", "train.n_iters=9")
    halves = [
        "train.name=two",
        "train.n_iters=6",
        "train.batch_size_per_gpu=1",
        "train.accumulate=2",
    ]
    process = project.start(
        *common, *halves, "generate.n_samples=2", launcher=project.TWO_PROCESSES
    )
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and output.count("Saved step 6") == 1, output
    assert len(list(project.run("two").rglob("*.wav"))) == 2
    assert_same_training(project.checkpoint(6, "one"), project.checkpoint(6, "two"), 5e-5)
    # Five examples do not share out evenly, so padding a rank would change the mean.
    one, two = (rows(project.run(name), "val/loss")[6] for name in ("one", "two"))
    assert one == pytest.approx(two, rel=1e-5)
    project.train(*common, "train.name=two", "train.n_iters=9")
    assert_same_training(project.checkpoint(9, "one"), project.checkpoint(9, "two"), 5e-5)


def test_losses_by_noise_level_are_those_of_each_quarter(project, monkeypatch):
    forward = Diffusion.forward

    def quantile_as_loss(self, audio, condition, quantile, noise, *weighting):
        return 0 * forward(self, audio, condition, quantile, noise) + quantile

    monkeypatch.setattr(Diffusion, "forward", quantile_as_loss)
    even = "train.batch_size_per_gpu=32", "model.inpainting=false"  # Gaps are taught at high noise.
    project.train(*even, "train.n_iters=4", "train.iters_per_logging=2")
    found = [rows(project.run(), f"train/loss_noise_{quarter}")[4] for quarter in (1, 2, 3, 4)]
    assert found == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.02)


def test_the_previews_score_falls_and_names_the_best_checkpoint(project, capsys):
    settings = ["train.learning_rate=0.01", "generate.n_samples=6", "train.decay_fraction=0"]
    for steps in 1, 60:
        project.train(f"train.n_iters={steps}", *settings)
    scores = rows(project.run(), "val/kad")
    assert scores[60] < scores[1]
    project.generate("generate.ckpt_iter=best", "generate.n_samples=1")
    assert f"weights of step {min(scores, key=scores.get)}:" in capsys.readouterr().out


def test_gradients_are_clipped(project):
    project.train("train.n_iters=1", "train.max_grad_norm=1e-3", "train.optimizer=adam")
    moments = project.checkpoint(1)["optimizer_state_dict"]["state"].values()
    norm = torch.cat([state["exp_avg"].flatten() for state in moments]).norm() / (1 - 0.9)
    assert norm == pytest.approx(1e-3, rel=1e-3)
    assert rows(project.run(), "train/grad_norm")[1] > 0.01


def test_validation_repeats_its_noise(project):
    project.train("train.n_iters=3", "train.iters_per_ckpt=1", "train.learning_rate=1e-12")
    first, *others = rows(project.run(), "val/loss").values()
    assert others == pytest.approx([first] * 2, rel=1e-6)


def test_labels_are_hidden_as_often_as_asked(project, monkeypatch):
    seen, forward = [], Diffusion.forward

    def spy(self, audio, condition, *rest):
        seen.append(condition.vector.sum(1))
        return forward(self, audio, condition, *rest)

    monkeypatch.setattr(Diffusion, "forward", spy)
    project.train("train.n_iters=4", "train.batch_size_per_gpu=100", "train.label_dropout=0.3")
    *_, a, b, c, d, validation = seen
    assert torch.cat([a, b, c, d]).mean() == pytest.approx(0.7, abs=0.07)
    assert validation.all()  # Validation keeps them.


def test_a_time_budget_anneals_stops_and_stays_spent(project, monkeypatch, capsys):
    clock = iter(range(0, 10**6, 6))
    monkeypatch.setattr("unhiss.training.loop.monotonic", clock.__next__)
    for _ in range(2):
        project.train("train.max_minutes=1", "train.iters_per_logging=1")
    rates = list(rows(project.run(), "train/learning_rate").values())
    assert [rate / max(rates) for rate in rates] == pytest.approx(
        [0.5, *[1] * 5, 0.8, 0.6, 0.4, 0.2]
    )
    assert "spent its budget" in capsys.readouterr().out


def test_the_chosen_format_survives_new_files(project, write_audio, capsys):
    project.train("train.n_iters=1")
    for take in range(20):
        write_audio(project.data / "low" / f"new{take}.flac", None, 16_000, 440 + take, seconds=1)
    project.train("train.n_iters=2")
    output = capsys.readouterr().out
    assert output.count("8000 Hz, mono, segments of 2048 samples") == 2 and "20 new" in output


def test_another_model_or_dataset_is_not_resumed(project, refusal, write_audio):
    project.train("train.n_iters=1")
    assert "model.expansion was 2, not 3" in refusal(project.train, "model.expansion=3")
    assert "sampling_rate was 8000" in refusal(project.train, "dataset.sampling_rate=4000")
    assert "dataset.holdout was []" in refusal(project.train, "dataset.holdout=[1.wav]")
    assert "did not start from" in refusal(project.train, f"train.init_from={project.run()}")
    buzz = np.resize([0.3, -0.3], 2000)
    for file in project.data.rglob("*.wav"):  # The same names and lengths, but other sounds.
        write_audio(project.root / "other" / file.relative_to(project.root), buzz)
    assert "0 of its 12 files" in refusal(
        project.train, f"dataset.data_path={project.root}/other/tones"
    )
    write_audio(project.data / "mid" / "0.wav")
    assert "differ in mid" in refusal(project.train)


@pytest.mark.filterwarnings("ignore:.*snapshot")
def test_going_back_keeps_the_later_work(project, refusal):
    project.train("train.n_iters=4", "train.iters_per_ckpt=2", "generate.n_samples=1")
    run = project.run()
    later = (run / "checkpoint" / "4.pkl").read_bytes()
    assert "Choose from: 4, 2" in refusal(project.train, "train.ckpt_iter=3")
    project.train("train.n_iters=3", "train.ckpt_iter=2")
    assert RunFolder(run).steps() == [2, 3]
    assert (run / "superseded" / "1" / "checkpoint" / "4.pkl").read_bytes() == later
    assert list((run / "superseded" / "1" / "waveforms" / "4").rglob("*.wav"))
    assert list(rows(run, "val/loss")) == [2, 3]
    assert list(rows(run / "superseded" / "1", "val/loss")) == [2, 4]
    project.train("train.n_iters=1", "train.ckpt_iter=-1", "train.ema=karras")
    assert "train.ema=posthoc" in refusal(project.generate, "generate.sigma_rel=0.07")
    assert (RunFolder(run).steps(), RunFolder(run / "superseded" / "2").steps()) == ([1], [2, 3])


def test_a_signal_during_the_last_validation_ends_a_multirun(project, refusal, monkeypatch):
    monkeypatch.setattr(Trainer, "validate", lambda self: signal.raise_signal(signal.SIGTERM))
    refusal(project.train, "-m", "train.n_iters=1", "train.seed=1,2")
    assert "seed-1" in project.run().name


def test_a_terminal_gets_a_bar(project, monkeypatch):
    reader, writer = pytest.importorskip("pty").openpty()
    with os.fdopen(writer, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda file: (80, 24))
        project.train("train.n_iters=3")
        monkeypatch.undo()
    shown = ""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
        while part := os.read(reader, 10_000):
            shown += part.decode(errors="replace")
    os.close(reader)
    assert "100%|" in shown and "step 3, 00:00 left" in shown


def test_runs_inside_the_data_folder_are_not_trained_on(project, capsys):
    (project.data / "new").mkdir()
    for steps in 1, 2:
        project.train(
            f"train.root={project.data}/exp", f"train.n_iters={steps}", "generate.n_samples=2"
        )
        project.generate(
            f"train.root={project.data}/exp", f"generate.output_dir={project.data}/new"
        )
    assert capsys.readouterr().out.count("Data: 12 files") == 2


def test_three_files_fill_a_batch_and_none_is_an_error(project, refusal, write_audio):
    shutil.rmtree(project.data)
    project.data.mkdir()
    assert "no usable audio" in refusal(project.train)
    for name in "abc":
        write_audio(project.data / f"{name}.wav", hertz=400 + sum(name.encode()))
    project.train("train.n_iters=1", "train.batch_size_per_gpu=16")
    assert project.run().name.endswith("_uncond")


def test_one_long_recording_trains_and_validates_on_its_end(project, write_audio, capsys):
    shutil.rmtree(project.data)
    write_audio(project.data / "all.flac", np.random.default_rng(0).uniform(-0.5, 0.5, 8000 * 60))
    project.train("train.n_iters=2")
    assert "the end of 1 for validation" in capsys.readouterr().out
    assert rows(project.run(), "val/loss")[2] > 0


@pytest.mark.parametrize("name", ["~drafts", "007", "null", "2024_01", "it's [a, b] & #é ${x}"])
def test_odd_names_work_as_typed_for_folders_and_labels(project, monkeypatch, name):
    monkeypatch.chdir(project.root)
    (project.data / "low").rename(project.data / name)
    project.data.rename(name)
    project.train(f"dataset.data_path={name}", "train.n_iters=1")
    project.generate(
        f"dataset.data_path={name}", f"generate.label={name}", f"generate.output_dir={name}/out"
    )
    assert project.run().name.startswith(f"{name}_frame")
    assert len(list((project.root / name / "out" / name).glob("*.wav"))) == 8


def test_a_new_learning_rate_and_budget_apply_on_resuming(project):
    steady = ["train.decay_fraction=0", "train.warmup_iters=0"]
    project.train(*steady, "train.n_iters=1", "train.learning_rate=0.01")
    project.train(*steady, "train.n_iters=3", "train.learning_rate=1e-12")
    assert rows(project.run(), "train/learning_rate") == {1: 0.01, 3: 1e-12}
    torch.testing.assert_close(*(project.checkpoint(step)["model_state_dict"] for step in (1, 3)))


def test_the_chosen_precision_survives_a_move_to_other_hardware(project, monkeypatch, capsys):
    for steps, has_bf16 in (1, False), (2, True):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda x=has_bf16: x)
        project.train("train.precision=auto", f"train.n_iters={steps}")
    output = capsys.readouterr().out
    assert output.count("Device: cpu, fp32") == 2 and "keeps to fp32" in output


def test_thinning_keeps_the_newest_the_best_and_every_average(project, monkeypatch):
    monkeypatch.setattr(Trainer, "validate", lambda self: abs(self.step - 3.0))
    common = ["train.n_iters=12", "train.iters_per_ckpt=1"]
    project.train(*common, "train.name=thin", "train.keep_checkpoints=5")
    project.train(*common, "train.name=all", "train.keep_checkpoints=null")
    steps = RunFolder(project.run("thin")).steps()
    assert len(steps) == 5 and {3, 11, 12} <= set(steps) and np.diff(steps).max() <= 4
    assert len(RunFolder(project.run("all")).steps()) == 12
    for options in {"sigma_rel": 0.07}, {"ckpt_iter": "best"}:
        models = (unhiss.load(project.run(name), **options) for name in ("thin", "all"))
        assert torch.equal(*(model.generate() for model in models))


@pytest.mark.parametrize(
    "overrides",
    [
        "diffusion=ddpm model.representation=waveform generate.sampler=ancestral",
        "diffusion=edm model.representation=complex dataset.channels=2 generate.sampler=heun",
        "diffusion=v train.precision=bf16 generate.sampler=ddim",
        "diffusion=ddpm diffusion.schedule=zero_snr diffusion.prediction=v train.precision=fp16",
    ],
)
def test_other_processes_spaces_and_precisions_learn(project, overrides):
    project.train(
        "train.n_iters=40", "train.iters_per_ckpt=4", "train.decay_fraction=0", *overrides.split()
    )
    losses = rows(project.run(), "val/loss")
    assert losses[40] < 0.9 * losses[4]
    audio = unhiss.load(project.run()).generate(2)
    assert audio.shape == (2, 2 if "channels" in overrides else 1, 2048) and audio.isfinite().all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_a_cuda_run_learns_resumes_and_opens_on_the_cpu(project, precision):
    for steps in 30, 90:
        on_gpu = ["train.device=cuda", f"train.precision={precision}", f"train.n_iters={steps}"]
        process = project.start(*on_gpu)  # With several GPUs, this also relaunches under torchrun.
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0 and "Device: cuda" in output, output
    losses = rows(project.run(), "val/loss")
    assert losses[90] < losses[30]
    assert unhiss.load(project.run(), device="cpu").generate().isfinite().all()
    project.generate("generate.device=cuda", f"generate.output_dir={project.root}/out")
    assert len(list((project.root / "out").rglob("*.wav"))) == 8


def test_names_that_are_not_utf8_train_print_and_generate(project, capsys):
    odd = os.fsdecode(b"gr\xfcn")
    try:
        (project.data / "low").rename(project.data / odd)
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    project.train("train.n_iters=1", "generate.n_samples=2")
    assert "Labels: gr\\udcfcn, high" in capsys.readouterr().out
    assert len(list(project.run().rglob("*.wav"))) == 2
