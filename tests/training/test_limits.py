"""What cannot fit, cannot be written or cannot apply is said before the work."""

import pytest
import soundfile
import torch

import unhiss
from unhiss.configs.idle_keys import warn_of_idle_keys
from unhiss.configs.schema import Config
from unhiss.ema import synthesis
from unhiss.evaluation.command import main as evaluate
from unhiss.inference import weights
from unhiss.inference.command import main as generate
from unhiss.inference.rendering import Renderer
from unhiss.runtime import memory
from unhiss.storage import run_folder


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("model.width=8192 model.depth=256", "model.width=8192 model.depth=256"),
        ("train.batch_size_per_gpu=65536", "train.batch_size_per_gpu=65536"),
        ("train.batch_size_per_gpu=9000 model.width=512", "train.batch_size_per_gpu=9000"),
        ("dataset.segment_length=16000000", "dataset.segment_length=16000000"),
        ("dataset.filter_length=65536 dataset.hop_length=1", "dataset.hop_length=1"),
    ],
)
def test_sizes_that_cannot_fit_are_refused(project, refusal, monkeypatch, keys, named):
    monkeypatch.setattr(memory, "total_memory", lambda: 4e9)
    message = refusal(project.train, "train.n_iters=1", *keys.split())
    assert named in message and "this machine has 4.0" in message


def test_python_refuses_to_return_more_than_fits_and_a_huge_batch_is_split(trained, monkeypatch):
    model, sizes = unhiss.load(trained.run(), device="cpu"), []
    monkeypatch.setattr(memory, "total_memory", lambda: 4e9)
    with pytest.raises(unhiss.InputError, match="Lower n_samples or seconds"):
        model.generate(2, seconds=86_400)

    def chunks(self, numbers):
        sizes.append(len(numbers))
        yield torch.zeros(len(numbers), 1, 1)

    monkeypatch.setattr(Renderer, "chunks", chunks)
    assert len(model.generate(3000, batch_size=65_536)) == 3000 and max(sizes) == 1024


def test_a_folder_that_cannot_be_written_is_found_first(trained, tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(Renderer, "chunks", None)
    (tmp_path / "low").touch()
    source = f"generate.checkpoint={trained.run()}"
    for command, folder in (generate, tmp_path), (evaluate, tmp_path / "low" / "scores"):
        message = refusal(command, [source, f"generate.output_dir={folder}"])
        assert f"Cannot write in {tmp_path / 'low'}" in message


def test_files_that_training_removes_while_they_are_read_are_done_without(trained, monkeypatch):
    def failing_once(module, name):
        read, failures = getattr(module, name), [FileNotFoundError()]

        def flaky(path):
            for failure in failures[:1]:
                failures.clear()
                raise failure
            return read(path)

        monkeypatch.setattr(module, name, flaky)

    expected = unhiss.load(trained.run(), sigma_rel=0.07).generate()
    failing_once(synthesis, "read_snapshot")
    failing_once(run_folder, "read_checkpoint")
    assert torch.equal(unhiss.load(trained.run(), sigma_rel=0.07).generate(), expected)
    run = run_folder.RunFolder(trained.run())
    failing_once(weights, "read_checkpoint")
    settings = Config().replace({"generate.ckpt_smooth": 0}).generate
    with pytest.warns(match="Training removed step 100"):
        _, what = weights.choose_weights(run.read("max", "")[0], run, settings)
    assert what == "the average of 2 checkpoints, steps 200 to 300"


@pytest.mark.parametrize(
    ("key", "value", "with_effect"),
    [
        ("train.ema_beta", 0.5, {"train.ema": "classic"}),
        ("dataset.n_mels", 40, {"model.unconditional": False}),
        ("augment.polarity", True, {"model.representation": "complex"}),
        ("augment.transpose", 2, {"model.representation": "bands"}),
        ("wandb.project", "mine", {"wandb.mode": "offline"}),
        ("train.label_dropout", 0.3, {"model.conditioners": []}),
    ],
)
def test_a_typed_key_is_warned_of_only_where_it_is_idle(key, value, with_effect, recwarn):
    config = Config().replace({key: value})
    warn_of_idle_keys(config.replace(with_effect), [key], has_labels=True, is_training=True)
    assert not recwarn
    with pytest.warns(match=f"{key} has no effect"):
        warn_of_idle_keys(config, [key], has_labels=False, is_training=True)


def test_commands_warn_of_idle_keys_and_go_on(project, capsys):
    project.train("train.n_iters=1", "train.ema_beta=0.5")
    keys = "generate.mel_style=hifigan", "train.seed=3", "wandb.project=a", "generate.steps=1"
    generate([f"generate.checkpoint={project.run()}", *keys])
    said = capsys.readouterr().err
    assert all(f"{x} has no effect" in said for x in ("ema_beta", "mel_style", "seed", "project"))
    with pytest.warns(match="mel_style"):
        unhiss.load(project.run()).generate(mel_style="hifigan")


def test_the_callers_default_dtype_changes_nothing(trained):
    expected = unhiss.load(trained.run(), device=None).generate(seconds=0.5)
    torch.set_default_dtype(torch.float64)
    try:
        found = unhiss.load(trained.run()).generate(seconds=0.5)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert found.dtype == torch.float32 and torch.equal(found, expected)


def test_generating_after_training_ends_with_no_complaint(project, capsys, monkeypatch):
    project.train("train.n_iters=2", "generate.n_samples=2")
    chunks = Renderer.chunks

    def rounded_otherwise(self, numbers):
        for audio in chunks(self, numbers):
            yield 1.5 * audio / audio.abs().amax(-1, keepdim=True) + 1e-3 * torch.randn_like(audio)

    monkeypatch.setattr(Renderer, "chunks", rounded_otherwise)
    capsys.readouterr()
    project.generate("generate.n_samples=4")
    assert " of 4 sounds" not in capsys.readouterr().out
    files = list(project.run().glob("waveforms/2/*/*.wav"))
    assert len(files) == 4 and all(abs(soundfile.read(file)[0]).max() <= 1 for file in files)
    project.generate("generate.n_samples=2", "generate.seed=1")
    assert "2 of 2 sounds were given higher numbers" in capsys.readouterr().out


def test_a_folder_that_is_all_held_out_is_refused(project, write_audio, refusal):
    write_audio(project.root / "digits" / "one" / "a.wav")
    (project.root / "digits" / "validation_list.txt").write_text("one/a.wav\n")
    keys = f"dataset.data_path={project.root}/digits", "dataset.source=speech_commands"
    assert "none is left to train on" in refusal(project.train, *keys, "train.n_iters=1")
