import dataclasses
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.conditioning.request import Request
from unhiss.inference.command import main as generate
from unhiss.inference.outputs import write_takes
from unhiss.inference.pipeline import Take
from unhiss.inference.weights import choose_weights
from unhiss.registry import PARTS, Part
from unhiss.storage.checkpoint import read_checkpoint
from unhiss.storage.run_folder import RunFolder


def sounds(folder):
    files = sorted(folder.rglob("*.wav"))
    return {file.relative_to(folder).as_posix(): soundfile.read(file)[0] for file in files}


def pitch(audio):
    return np.abs(np.fft.rfft(audio)).argmax() * 8000 / len(audio)


BATCH_ROUNDING = 1e-4


@pytest.fixture(scope="module")
def model(trained):
    return unhiss.load(trained.run(), device="cpu", precision="fp32")


def test_a_moved_run_generates_each_label_with_nothing_else(project, trained, capsys):
    moved = shutil.copytree(trained.run(), project.root / "moved, [here]")
    file = moved / "checkpoint" / "300.pkl"
    contents = torch.load(file, weights_only=True)
    contents["config"]["dataset"]["data_path"] = "/gone"
    torch.save(contents, file)
    generate([f"generate.checkpoint={moved}", "generate.n_samples=4"])
    found = sounds(moved / "waveforms" / "300")
    assert list(found) == ["high/0k_0.wav", "high/0k_2.wav", "low/0k_1.wav", "low/0k_3.wav"]
    assert [pitch(audio) for audio in found.values()] == pytest.approx(
        [2012, 2012, 312, 312], abs=40
    )
    assert "3 steps of dpmpp_2m, guidance 1.5" in capsys.readouterr().out


def test_the_training_overrides_find_the_run_after_its_data_is_gone(project, capsys):
    project.train("train.n_iters=2", "train.iters_per_ckpt=1", "generate.sampler=heun")
    shutil.rmtree(project.data)
    project.generate("train.n_iters=2", "generate.ckpt_iter=1", "generate.label=low")
    assert len(sounds(project.run() / "waveforms" / "1" / "low")) == 8
    assert "3 steps of heun" in capsys.readouterr().out


def test_python_previews_and_the_command_give_the_same_sound(project):
    project.train("train.n_iters=30", "generate.n_samples=2")
    project.generate("generate.n_samples=2", f"generate.output_dir={project.root}/out")
    previews, generated = sounds(project.run() / "waveforms" / "30"), sounds(project.root / "out")
    np.testing.assert_equal(previews, generated)
    audio = unhiss.load(project.run(), device="cpu", precision="fp32").generate(2)[1, 0]
    np.testing.assert_allclose(
        audio / max(1, audio.abs().max()), generated["low/0k_1.wav"], atol=1e-4
    )


@pytest.mark.parametrize("sampler", ["dpmpp_2m", "ancestral"])
def test_a_seed_gives_the_same_sound_at_any_batch_size_and_count(model, undecoded, sampler):
    together = model.generate(5, sampler=sampler, seed=3, batch_size=5)
    apart = model.generate(3, sampler=sampler, seed=3, batch_size=1)
    assert (together[:3] - apart).norm() < BATCH_ROUNDING * apart.norm()
    other = model.generate(3, sampler=sampler, seed=4)
    assert (other - apart).norm() > 0.05 * apart.norm()


def test_sharing_out_to_devices_changes_nothing(model, undecoded):
    request = Request.of(model._config)
    request = dataclasses.replace(request, autoguidance=1.5, n_samples=7)
    alone, shared = (
        [take.joined() for take in model._pipeline.run(request, [torch.device("cpu")] * n)]
        for n in (1, 3)
    )
    assert [one[:2] for one in alone] == [one[:2] for one in shared]
    for one, other in zip(alone, shared, strict=True):
        assert (one.audio - other.audio).norm() < BATCH_ROUNDING * one.audio.norm()


def test_loading_uses_the_average_and_leaves_global_randomness_alone(trained):
    state = torch.get_rng_state()
    model = unhiss.load(trained.run(), ckpt_iter=100, device="cpu")
    model.generate()
    assert torch.equal(state, torch.get_rng_state())
    assert (model.labels, model.sampling_rate) == (("high", "low"), 8000)
    stored, used = trained.checkpoint(100), model._diffusion.backbone.embed.weight
    assert torch.equal(used, stored["ema_state_dict"]["ema_models.0.ema_model.embed.weight"])
    assert not torch.equal(used, stored["model_state_dict"]["embed.weight"])


def test_autoguidance_runs_from_the_average_at_a_tenth_of_the_budget(project):
    project.train("train.n_iters=40", "train.iters_per_ckpt=4", "model.representation=waveform")
    early, late = (unhiss.load(project.run(), ckpt_iter=step) for step in (4, 40))
    weak, strong = (model.generate(steps=1, guidance=1) for model in (early, late))
    assert (strong - weak).abs().max() > 0.01
    guided = late.generate(steps=1, guidance=1, autoguidance=3)
    torch.testing.assert_close(guided, weak + 3 * (strong - weak))


def weights_with(trained, **settings):
    run = RunFolder(trained.run())
    checkpoint = read_checkpoint(run.checkpoint(300))
    settings = dataclasses.replace(checkpoint.config.generate, **settings)
    return choose_weights(checkpoint, run, settings)[0]["embed.weight"]


def test_smoothing_averages_raw_checkpoints_after_the_given_step(trained):
    a, b, c = (trained.checkpoint(n)["model_state_dict"]["embed.weight"] for n in (100, 200, 300))
    torch.testing.assert_close(weights_with(trained, ckpt_smooth=100), (b + c) / 2)
    decayed = weights_with(trained, ckpt_smooth=0, ckpt_smooth_alpha=0.9)
    torch.testing.assert_close(decayed, 0.81 * a + 0.09 * b + 0.1 * c)


def test_an_untracked_width_is_built_from_snapshots_after_a_resume(project):
    steady = ["train.decay_fraction=0", "train.ema_every=1"]
    project.train(
        *steady,
        "train.name=direct",
        "train.n_iters=100",
        "train.ema=karras",
        "train.sigma_rels=[0.07]",
    )
    for steps in 50, 100:
        project.train(*steady, "train.name=later", f"train.n_iters={steps}")
    direct, built = (
        unhiss.load(project.run("direct")),
        unhiss.load(project.run("later"), sigma_rel=0.07),
    )
    last = torch.cat(
        [x.flatten() for x in project.checkpoint(100, "later")["model_state_dict"].values()]
    )
    wanted, found = (
        torch.cat([x.flatten().cpu() for x in one._diffusion.backbone.state_dict().values()])
        for one in (direct, built)
    )
    assert (found - wanted).norm() < 0.02 * (last - wanted).norm()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("generate.label=hihg", "Did you mean high? Choose from: high, low."),
        ("generate.ckpt_iter=7", "Choose from: 300, 200, 100"),
        ("generate.ckpt_smooth=300", "no checkpoint in (300, 300]"),
        ("generate.ckpt_smooth_alpha=0.5", "needs generate.ckpt_smooth"),
        ("generate.n_samples=0", "asks for nothing"),
        ("generate.checkpoint=/no/such/run", "does not exist"),
        ("model.depth=2", "There are runs in"),
        ("model.expansion=4", "model.expansion was 2"),
        ("diffusion.beta=[0.1]", "belongs to ddpm"),
        ("experiment=quickstart", "Add experiment=folder"),
        ("generate.mel_name=0", "takes no mel"),
    ],
)
def test_bad_requests_are_refused(trained, refusal, override, message):
    assert message in refusal(trained.generate, override)


def test_a_checkpoint_is_not_passed_off_as_another_model(trained, refusal):
    message = refusal(generate, [f"generate.checkpoint={trained.run()}", "diffusion=edm"])
    assert "diffusion.process was flow, not edm" in message


def test_the_noise_range_follows_the_segment_and_can_be_changed_for_sampling(
    trained, tmp_path, monkeypatch
):
    starts = []
    spy = Part(lambda _, x, sigmas, noise: starts.append(sigmas[0]) or 0 * x, (), None)
    monkeypatch.setitem(PARTS["sampler"], "dpmpp_2m", spy)
    for overrides in [], ["diffusion.sigma_max=9"]:
        trained.generate(*overrides, f"generate.output_dir={tmp_path}")
    assert starts == pytest.approx([round((129 * 33) ** 0.5), 9])


def test_guidance_needs_label_dropout(project, refusal):
    assert "generate.guidance=1" in refusal(project.train, "train.label_dropout=0")


def test_numpy_numbers_are_numbers(model):
    assert torch.equal(
        model.generate(np.int64(1), guidance=np.float32(2)), model.generate(guidance=2)
    )


def test_python_arguments_are_checked_like_keys(model):
    for arguments in {"steps": 0}, {"sampler": "euler"}, {"label": "x"}, {"n_samples": 0}:
        with pytest.raises(unhiss.InputError, match=next(iter(arguments))):
            model.generate(**arguments)


def test_other_audio_is_never_replaced_and_the_same_audio_never_doubled(trained, tmp_path):
    common = [f"generate.output_dir={tmp_path}", "generate.n_samples=2"]
    trained.generate(*common)
    first = sounds(tmp_path)
    for _ in range(2):
        trained.generate(*common, "generate.seed=1")
    both = sounds(tmp_path)
    assert len(both) == 4
    np.testing.assert_equal({name: both[name] for name in first}, first)


def test_labels_stay_inside_the_folder_and_bad_audio_is_reported(tmp_path, model):
    labels = ["../up", "a/b", "a_b", "..", '<b>&"x', "NUL", "é" * 300]
    takes = [Take(0, label, iter([torch.linspace(-1, 2, 99)[None]])) for label in labels]
    takes.append(Take(1, None, iter([torch.full((1, 99), torch.nan)])))
    plan = model._pipeline.plan(Request.of(model._config))
    written = write_takes(takes, plan, model._config, tmp_path / "out", 12_345)
    files = list(tmp_path.rglob("*.wav"))
    assert len(files) == 7 and set(files) == set(tmp_path.glob("out/*/12k_0.wav"))
    np.testing.assert_allclose(soundfile.read(files[0])[0], np.linspace(-0.5, 1, 99), atol=1e-4)
    loud, broken = written.tally.notes()
    assert "7 of 8 sounds went past" in loud and "not finite" in broken


def test_a_generating_sweep_keeps_its_jobs_apart(trained, tmp_path):
    trained.generate("-m", "generate.guidance=1,3", f"generate.output_dir={tmp_path}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["guidance-1.0", "guidance-3.0"]


def test_the_wheel_runs_the_quickstart_from_any_folder(repo, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        repo, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "exp", "build", "*.wav")
    )
    (source / "data" / "corpus").mkdir()
    for name in "data/mine.wav", "data/corpus/get.py":
        (source / name).touch()
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["unhiss"]
    assert not list(site.rglob("*.wav")) + list(site.rglob("get.py"))
    assert (site / "unhiss" / "models" / "wavenet_fused.cpp").is_file()

    script = f"""
import importlib.metadata, sys
sys.path = [path for path in sys.path if path != {str(repo)!r}]
commands = importlib.metadata.distribution("unhiss").entry_points
commands["unhiss-train"].load()(["train.n_iters=1", "generate.n_samples=0"])
commands["unhiss-generate"].load()(["generate.steps=1", "generate.n_samples=5"])
commands["unhiss-generate"].load()(["generate.steps=1", "generate.export=a.safetensors"])
again = ["generate.checkpoint=a.safetensors", "generate.n_samples=5", "generate.output_dir=again"]
commands["unhiss-generate"].load()(again)
assert sys.modules["unhiss.data"].__file__.startswith({str(site)!r})
"""
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    drums = sorted(path.parent.name for path in (tmp_path / "exp").rglob("*.wav"))
    assert drums == ["clap", "cowbell", "hat", "kick", "snare"]
    (previous,) = tmp_path.glob("exp/*/waveforms/1")
    np.testing.assert_equal(sounds(tmp_path / "again"), sounds(previous))
