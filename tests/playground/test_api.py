"""What the playground needs of the public API."""

import re
import shutil

import numpy as np
import pytest
import soundfile

import unhiss
from unhiss.audio.tempo_tags import read_acid
from unhiss.inference.command import main as generate
from unhiss.storage.results import write_result
from unhiss.training.loop import Loop


def test_a_model_has_only_its_own_controls(runs, odd_label):
    models = {name: unhiss.load(path) for name, path in runs.items()}
    controls = {name: model.controls for name, model in models.items()}
    asked = {
        name: {*x} & {"label", "prompt", "note", "bpm", "loop"} for name, x in controls.items()
    }
    assert asked == {
        "hits": {"label", "loop"},
        "words": {"label", "prompt", "loop"},
        "reed": {"note"},
        "beats": {"bpm"},
        "mender": set(),
        "voice": set(),
    }
    assert [model.kind for model in models.values()] == ["generator"] * 4 + ["restorer", "vocoder"]
    assert controls["hits"]["label"].choices == (odd_label, "high")
    length = models["hits"].generate().shape[-1]
    assert controls["hits"]["seconds"].usual == length / models["hits"].sampling_rate
    notes, bpm = controls["reed"]["note"].choices, controls["beats"]["bpm"]
    assert (notes[0], notes[-1], bpm.low, bpm.high) == ("C3", "G#5", 62, 192)
    models["reed"].generate(note=[notes[0], notes[-1]])
    for name, beyond in ("reed", {"note": "B2"}), ("beats", {"bpm": bpm.high + 1}):
        with pytest.raises(unhiss.InputError, match="cannot play"):
            models[name].generate(**beyond)


def test_written_takes_are_those_of_generate_with_their_tags(runs, tmp_path):
    model, keys = unhiss.load(runs["beats"]), {"bpm": 110, "bars": 1, "seed": 5}
    takes = model.write(tmp_path, 2, format="float", **keys)
    assert [x.path.name for x in takes] == ["110bpm_0.wav", "110bpm_1.wav"]
    for take, audio in zip(takes, model.generate(2, **keys), strict=True):
        assert unhiss.read_audio(take.path)[0].equal(audio)
        assert take.is_loop and read_acid(take.path) == (False, 4, 110)
    with pytest.raises(unhiss.InputError, match="takes no `checkpoint`"):
        model.write(tmp_path, checkpoint="other")


def test_a_takes_arguments_outlast_sweeps_and_further_training(project, tmp_path):
    saving = ["train.iters_per_ckpt=1", "train.keep_checkpoints=2", "train.validation_size=0"]
    project.train("train.n_iters=2", *saving)
    evaluation = project.run() / "evaluation/2"
    write_result(evaluation, "sweep", {"settings": {"generate.guidance": 4, "generate.steps": 2}})
    (take,) = unhiss.load(project.run()).write(tmp_path / "first", label="low")
    (plain,) = unhiss.load(project.run(), use_sweep=False).write(tmp_path / "plain", label="low")
    shutil.rmtree(evaluation)
    project.train("train.n_iters=6", *saving)
    assert sorted(x.stem for x in project.run().glob("checkpoint/*.pkl")) == ["2", "5", "6"]
    generate([*take.arguments, f"generate.output_dir={tmp_path / 'again'}"])
    again = tmp_path / "again" / take.path.relative_to(tmp_path / "first")
    assert again.read_bytes() == take.path.read_bytes() != plain.path.read_bytes()


def test_runs_are_found_with_their_progress(project):
    root = project.root / "exp"
    assert unhiss.find_runs(root) == []
    project.train("train.n_iters=4", "generate.n_samples=2", "train.name=a")
    (root / "notes").mkdir()
    config = project.run("a") / "config.yaml"
    config.write_text(config.read_text().replace("n_iters: 4", "n_iters: 16"))
    (run,) = unhiss.find_runs(root)
    assert run[:4] == (project.run("a"), "a", "generator", 4) and run.progress == 0.25
    assert [file.parent.name for file in run.previews] == ["high", "low"]
    assert unhiss.find_runs(root, "b*") == []
    config.write_text(re.sub(r"format_version: \d+", "format_version: 99", config.read_text()))
    with pytest.warns(UserWarning, match="Leaving out .* newer Unhiss"):
        assert unhiss.find_runs(root) == []


def test_a_survey_says_what_training_would_use(folders, tmp_path):
    folder = shutil.copytree(folders / "plain", tmp_path / "pack")
    shutil.copy(folder / "low/0.wav", folder / "low/twin.wav")
    (folder / "low/broken.wav").write_text("no audio")
    (folder / "cover.txt").touch()
    found = unhiss.survey(folder)
    assert (len(found.files), found.labels) == (12, {"high": 6, "low": 6})
    assert found.minutes == pytest.approx(3 / 60) and found.experiment == "folder"
    assert list(found.skipped) == ["cover.txt", "low/broken.wav", "low/twin.wav"]
    assert found.skipped["low/twin.wav"] == "it is a copy of low/0.wav"

    notes, loops = unhiss.survey(folders / "notes"), unhiss.survey(folders / "loops")
    assert (notes.experiment, notes.notes) == ("instrument", ("C4", "E4", "G#4"))
    assert notes.skipped == {"breath.wav": "it has no clear pitch"}
    assert (loops.experiment, loops.tempi, loops.notes) == ("loops", (100, 120), ())
    for wrong in "", tmp_path / "absent", tmp_path / "pack/cover.txt":
        with pytest.raises(unhiss.InputError, match="is not a folder"):
            unhiss.survey(wrong)


def test_audio_is_read_and_drawn(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.sin(np.arange(16_000) * np.pi / 4) / 2, 8000)
    audio, rate = unhiss.read_audio(tmp_path / "a.flac", seconds=0.5)
    assert (audio.shape, rate) == ((1, 4000), 8000)
    pixels = np.asarray(unhiss.spectrogram(audio, rate, (50, 100)), int).sum(2)
    row_of_1_khz = 100 * (1 - np.log1p(1000 / 400) / np.log1p(4000 / 400))
    assert pixels.shape == (100, 50) and abs(pixels[:, 25].argmax() - row_of_1_khz) < 2


def test_the_playground_reaches_models_only_through_the_public_api(repo):
    plumbing = (
        "atomic configs errors log paths playground shell versions storage.names data.files "
        "inference.keeping runtime.devices"
    ).split()
    for file in (repo / "unhiss/playground").glob("*.py"):
        source = file.read_text()
        for module in re.findall(r"^ *from unhiss\.(\S+)", source, re.M):
            assert module in plumbing or module.split(".")[0] in plumbing, (file.name, module)
        assert not re.search(r"(?<!\bself)\._(?!data\b)[a-z]", source), file.name


def test_a_run_deleted_in_mid_training_is_found_again(tmp_path, folders, new_project, monkeypatch):
    def run_after_deleting(loop, run=Loop.run):
        shutil.rmtree(next(tmp_path.glob("**/config.yaml")).parent)
        return run(loop)

    monkeypatch.setattr(Loop, "run", run_after_deleting)
    project = new_project(tmp_path, folders / "plain")
    project.train("train.name=lost", "train.n_iters=2")
    assert [run.step for run in unhiss.find_runs(project.run("lost").parent)] == [2]
