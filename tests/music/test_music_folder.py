"""`experiment=folder` on long sounds, as a user meets it."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml

import unhiss
from unhiss.evaluation.command import main as evaluate
from unhiss.evaluation.traits import Traits
from unhiss.inference.command import main as generate
from unhiss.inference.rendering import Renderer
from unhiss.training import model_choice
from unhiss.training.command import main as train


@pytest.fixture(scope="module")
def tunes(tmp_path_factory, write_audio, melody):
    folder = tmp_path_factory.mktemp("music") / "tunes"
    for seed, name in enumerate(["air", "jig", "reel"]):
        write_audio(folder / f"{name}.flac", melody(seed, 40))
    return folder


@pytest.fixture
def musician(tmp_path, tunes, new_project):
    return new_project(tmp_path, tunes)


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, tunes, new_project):
    project = new_project(tmp_path_factory.mktemp("learnt"), tunes)
    project.train(
        *"model.width=64 model.depth=2 train.n_iters=250 train.learning_rate=0.015".split(),
        *"augment.transpose=0 generate.steps=8 generate.n_samples=4".split(),
    )
    return project.run()


def stored(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_long_sounds_get_bands_and_are_told_why(musician, capsys):
    musician.train("train.n_iters=1")
    said = capsys.readouterr().out
    for choice in (
        "model=bands_small: bands, as 100%",
        "pitches apart",
        "24 s",
        "transposed",
        "autog",
    ):
        assert choice in said
    assert musician.run().name == "tunes_frame_w32_d1_bands_flow_uncond"
    assert stored(musician.run())["generate"]["autoguidance"] > 1
    musician.generate("generate.n_samples=1")
    (file,) = musician.run().rglob("*.wav")
    assert (soundfile.info(file).duration, soundfile.info(file).channels) == (12, 2)


def test_hits_keep_the_model_for_short_sounds(project, capsys):
    project.train("train.n_iters=1")
    assert "100% of the files are hits" in capsys.readouterr().out
    assert "magnitudes" in project.run().name


def test_a_beat_gets_the_shorter_window(tmp_path, write_audio, new_project, capsys):
    clicks = np.random.default_rng(0).uniform(-1, 1, 80_000) * 0.97 ** (np.arange(80_000) % 1000)
    write_audio(tmp_path / "beat" / "a.wav", clicks)
    new_project(tmp_path, tmp_path / "beat").train("train.n_iters=1")
    assert "change quickly" in capsys.readouterr().out


@pytest.mark.parametrize(
    "key",
    [
        "model.representation=complex",
        "model.tokens=32",
        "augment.speed=0.1",
        "dataset.crop=onset",
        "diffusion=ddpm",
        "dataset.segment_length=4096",
    ],
)
def test_keys_that_bands_cannot_follow_keep_their_meaning(musician, capsys, key):
    musician.train("train.n_iters=1", key)
    assert key.partition("=")[0] in capsys.readouterr().out.partition("\n")[0]
    assert "bands" not in musician.run().name
    musician.generate("generate.n_samples=1", key)


def test_bands_that_were_asked_for_refuse_what_they_cannot_do(musician, refusal):
    assert "augment.mixup" in refusal(musician.train, "model=bands_small", "augment.mixup=1")


def test_a_longer_budget_gets_a_larger_model_but_resumes_a_smaller_one(
    tunes, tmp_path, monkeypatch
):
    monkeypatch.setattr("unhiss.training.job._train", lambda trainer, *_: begun.append(trainer))
    command = ["experiment=folder", f"dataset.data_path={tunes}", f"train.root={tmp_path}"]
    command += ["train.device=cpu", "generate.n_samples=0"]
    begun = []
    train(command)
    train([*command, "train.max_minutes=60"])
    assert [one.config.model.width for one in begun] == [192, 256]
    monkeypatch.undo()
    train([*command, "train.n_iters=1"])
    monkeypatch.setattr("unhiss.training.job._train", lambda trainer, *_: begun.append(trainer))
    train([*command, "train.max_minutes=60"])
    assert (begun[-1].config.model.width, begun[-1].step) == (192, 1)


def as_version_1(run):
    """What the release before bands left of the same run."""
    (file,) = (run / "checkpoint").iterdir()
    checkpoint, record = torch.load(file, weights_only=True), stored(run)
    for config in checkpoint["config"], record:
        del config["model"]["auto"], config["augment"]["transpose"]
        del config["train"]["example_seconds"], config["train"]["weighting"]
        del config["model"]["conditioners"], config["model"]["inpainting"]
    del checkpoint["conditioners"], checkpoint["plugins"]
    torch.save(checkpoint | {"format_version": 1}, file)
    (run / "config.yaml").write_text(yaml.safe_dump(record | {"format_version": 1}))


def test_yesterdays_command_finds_yesterdays_run_and_tells_of_the_new_model(musician, capsys):
    musician.train("model=frame_small", "model.inpainting=false", "train.n_iters=1")
    as_version_1(old := musician.run())
    capsys.readouterr()
    for steps in 2, 3:  # The second time, the run has been saved in the present format.
        musician.train(f"train.n_iters={steps}")
        said = capsys.readouterr().out
        assert f"{old}, resuming from step {steps - 1}" in said and "train.name=NEW_NAME" in said
        musician.train("model=bands_small", "train.n_iters=1")  # It must not take the command over.
    musician.generate("generate.n_samples=1")
    assert list(old.glob("waveforms/3/*.wav"))
    musician.train("train.name=new", "train.n_iters=1")
    assert "bands" in musician.run("new").name


def test_a_multirun_compares_one_model(musician):
    musician.train("--multirun", "augment.gain_db=0,3", "train.n_iters=1")
    assert ["bands" in run.name for run in (musician.root / "exp").iterdir()] == [False, False]


def test_the_largest_size_resumes_at_a_typed_width(musician, monkeypatch, capsys):
    monkeypatch.setitem(model_choice._NEEDS, "bands_base", (0, 0))
    for steps in 1, 2:
        musician.train(f"train.n_iters={steps}", "train.batch_size_per_gpu=1")
    assert (
        "resuming" in capsys.readouterr().out and stored(musician.run())["model"]["expansion"] == 4
    )


def test_of_two_named_runs_generating_takes_the_one_that_training_did(musician, refusal):
    for model in "frame_small", "bands_small":
        musician.train(f"model={model}", "train.n_iters=1")
    assert "Repeat its model=" in refusal(musician.generate)
    musician.train("train.n_iters=2")
    musician.generate("generate.n_samples=1", "generate.seconds=1")
    assert list(musician.run("*bands").glob("waveforms/2/*.wav"))


@pytest.mark.parametrize("key", ["model=frame_small", "augment.gain_db=3"])
def test_a_run_for_comparison_does_not_take_the_plain_command_over(musician, key):
    musician.train(key, "train.n_iters=1")
    musician.train("train.n_iters=2")
    musician.generate("generate.n_samples=1", "generate.seconds=1")
    assert list(musician.run("*bands").glob("waveforms/2/*.wav"))


def test_a_resumed_run_is_the_run_that_never_stopped(musician):
    settings = ["train.n_iters=10", "train.iters_per_ckpt=5"]
    musician.train(*settings)
    whole = musician.checkpoint(10)
    musician.train(*settings, "train.ckpt_iter=5", "train.num_workers=1")
    for part in "model_state_dict", "early_state_dict", "statistics":
        torch.testing.assert_close(musician.checkpoint(10)[part], whole[part], rtol=0, atol=0)


def test_two_processes_take_the_steps_of_one(musician):
    settings = ["train.n_iters=8", "generate.n_samples=0", "augment.transpose=1"]
    musician.train(*settings, "train.name=one", "train.batch_size_per_gpu=8")
    process = musician.start(*settings, "train.name=two", launcher=musician.TWO_PROCESSES)
    assert process.wait(120) == 0, process.stdout.read()
    one, two = (musician.checkpoint(8, name)["model_state_dict"] for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=1e-3, rtol=0)


def test_bf16_trains_and_samples_as_float32_does(musician, learnt):
    musician.train("train.n_iters=2", "train.precision=bf16")
    assert musician.checkpoint(2)["training"]["skipped"] == 0
    models = [unhiss.load(learnt, precision=name, device="cpu") for name in ("fp32", "bf16")]
    exact, rounded = (x._diffusion.representation.encode(x.generate(seconds=2)) for x in models)
    assert 0 < (exact - rounded).norm() < 0.5 * exact.norm()


def test_the_first_preview_of_a_long_run_is_autoguided(musician, monkeypatch):
    guides = []

    def stop(trainer, *_):
        guides.append(trainer.early_weights)
        raise KeyboardInterrupt

    monkeypatch.setattr("unhiss.training.loop.review", stop)
    with pytest.raises(SystemExit):
        musician.train("train.n_iters=5000", "train.iters_per_ckpt=6")
    assert guides[0]


def test_the_model_plays_in_tune_for_longer_than_its_memory(learnt, melody):
    audio = unhiss.load(learnt).generate(seconds=42)[0]
    assert audio.shape == (2, 42 * 8000)
    clips = audio.unfold(1, 48_000, 48_000).transpose(0, 1)
    real = Traits.of(torch.tensor(melody(9, 6).T).float()[None], 8000)
    assert Traits.of(clips, 8000).tuning[:, 0].min() > 0.5 * real.tuning[0, 0]
    levels = 20 * clips.flatten(1).norm(dim=1).log10()
    assert levels.max() - levels.min() < 10


def test_the_run_ends_with_a_verdict_that_its_page_and_its_scores_repeat(learnt, tunes, capsys):
    assert "still improving" in (learnt / "index.html").read_text()
    evaluate([f"generate.checkpoint={learnt}", "generate.n_samples=8"])
    said = capsys.readouterr().out
    assert "clips of 3.00 s" in said and "still improving" in said


def test_an_untrained_model_is_called_noise_like(musician, capsys):
    musician.train("train.n_iters=2", "generate.n_samples=2")
    assert "still noise-like, so raise train.max_minutes" in capsys.readouterr().out
    musician.train("train.n_iters=2", "generate.n_samples=2", "model=frame_small")
    assert "still noise-like, so start a new run" in capsys.readouterr().out


def test_every_way_of_shaping_works_and_keeps_what_it_should(learnt, melody):
    model, sound = unhiss.load(learnt), torch.tensor(melody(7, 4).T).float()
    mended = model.generate(input=sound, inpaint=[(1.5, 2)])[0]
    longer = model.generate(input=sound, seconds=6)[0]
    for result, kept in (
        (mended, slice(0, 11_900)),
        (mended, slice(16_100, None)),
        (longer[:, :32_000], slice(0, 31_900)),
    ):
        assert torch.equal(result[:, kept], sound[:, kept])
    for new in mended[:, 12_000:16_000], longer[:, 32_000:]:
        assert 0.2 < new.std() / sound.std() < 3
    near, far = (model.generate(input=sound, strength=x)[0] for x in (0.1, 1))
    spectrum = model._diffusion.representation.encode
    gaps = [(spectrum(x[None]) - spectrum(sound[None])).norm() for x in (near, far)]
    assert gaps[0] < 0.6 * gaps[1]
    loop = model.generate(seconds=2.5, loop=True)[0]
    assert loop.shape == (2, 20_000)
    assert (loop[:, 0] - loop[:, -1]).abs().max() <= loop.diff().abs().max()
    series = model.generate(3, seconds=0.01, morph_seed=1)
    assert series.shape == (3, 2, 80) and series.isfinite().all()


@pytest.mark.parametrize("gaps", [None, [(0.2, 0.21)]])
def test_only_the_start_of_a_continuation_is_forecast(learnt, melody, monkeypatch, gaps):
    heard, solve = [], Renderer._solve
    monkeypatch.setattr(Renderer, "_solve", lambda *x: heard.append(x[-1]) or solve(*x))
    model, sound = unhiss.load(learnt), torch.tensor(melody(7, 4).T).float()
    seconds = model._config.dataset.segment_length / 8000 + 4
    model.generate(input=sound, seconds=seconds, inpaint=gaps, steps=1)
    first, *later = heard[bool(gaps) :]
    assert later and all(x.continues and x.ahead is None for x in later)
    assert torch.equal(first.ahead > 0, ~first.is_kept)
    levels, old = first.release[~first.is_kept], first.source[..., first.is_kept]
    assert levels[0] == pytest.approx(8, rel=0.1) and (levels.diff() > 0).all() and levels[-1] > 500
    space = model._diffusion.representation
    far, known = (
        (x * space.std + space.mean)[0, : len(space.bank)].pow(1 / space.exponent).mean(-1)
        for x in (first.source[..., -1:], old)
    )
    assert torch.cosine_similarity(far, known, 0) > 0.99 and 0.7 < far.sum() / known.sum() < 1.4


def test_an_export_sounds_the_same_and_can_be_fine_tuned(learnt, tunes, tmp_path):
    file = tmp_path / "tunes.safetensors"
    generate([f"generate.checkpoint={learnt}", f"generate.export={file}"])
    sounds = [unhiss.load(path).generate(seconds=1) for path in (learnt, file)]
    assert torch.equal(*sounds)
    other = shutil.copytree(tunes, tmp_path / "other")
    command = ["experiment=folder", f"dataset.data_path={other}", f"train.root={tmp_path}/exp"]
    train([*command, f"train.init_from={file}", "train.n_iters=1", "generate.n_samples=0"])
    (run,) = (tmp_path / "exp").iterdir()
    assert "w64_d2_bands" in run.name and stored(run)["generate"]["autoguidance"] > 1
    generate([*command, f"train.init_from={file}", "generate.seconds=1", "generate.steps=2"])


@pytest.mark.parametrize("own, source", [("frame_small", "bands_small"), ("auto", "frame_small")])
def test_a_fine_tuned_run_and_the_plain_one_each_keep_their_command(musician, own, source):
    musician.train(f"model={own}", f"model.inpainting={own == 'auto'}", "train.n_iters=1")
    plain = musician.run()
    if own != "auto":
        as_version_1(plain)
    musician.train(f"model={source}", "train.name=source", "train.n_iters=1")
    tuning = f"train.init_from={musician.run('source')}"
    musician.train(tuning, "train.n_iters=2")
    (tuned,) = {*(musician.root / "exp").glob("tunes*")} - {plain}
    for keys, run in ([], plain), ([tuning], tuned):
        musician.generate(*keys, "generate.seconds=0.5")
        assert len(list(run.rglob("*.wav"))) == 1
