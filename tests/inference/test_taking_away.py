"""Files that reproduce themselves, exports, and fine-tuning."""

import json
import shlex
from functools import partial

import numpy as np
import pytest
import safetensors
import safetensors.torch
import soundfile
import torch

import unhiss
from unhiss.inference.command import main as generate


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "tones.safetensors"
    trained.generate(
        f"generate.export={path}", "generate.sigma_rel=0.07", "generate.autoguidance=1.2"
    )
    return path


@pytest.mark.parametrize(
    ("kind", "subtype", "step"),
    [
        ("wav16", "PCM_16", 2**-15),
        ("wav24", "PCM_24", 2**-23),
        ("float", "FLOAT", 0),
        ("flac16", "PCM_16", 2**-15),
        ("flac24", "PCM_24", 2**-23),
    ],
)
def test_each_format_holds_the_sound_to_its_last_bit(trained, tmp_path, kind, subtype, step):
    where = f"generate.output_dir={tmp_path}", "generate.n_samples=1"
    trained.generate(*where, f"generate.format={kind}")
    (file,) = tmp_path.glob("*/*.flac" if "flac" in kind else "*/*.wav")
    expected = unhiss.load(trained.run(), device="cpu", precision="fp32").generate()[0, 0]
    expected /= max(1, expected.abs().max()) if step else 1
    assert soundfile.info(file).subtype == subtype
    np.testing.assert_allclose(soundfile.read(file)[0], expected, atol=1.5 * step, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        "seed=5 n_samples=2 steps=4 sampler=ancestral guidance=2.5 sigma_rel=0.08 format=flac24",
        "ckpt_iter=200 seconds=0.4 loop=true label=low morph_label=high n_samples=2 format=float",
        "input=it's#1.wav inpaint=0.1-0.12,0.2-0.21 strength=0.7 n_samples=2",
    ],
)
def test_a_files_comment_makes_it_again(trained, tmp_path, write_audio, monkeypatch, settings):
    monkeypatch.chdir(write_audio(tmp_path / "it's#1.wav").parent)
    same = f"generate.checkpoint={trained.run()}", "generate.device=cpu", "generate.batch_size=1"
    generate([*same, "generate.output_dir=a", *(f"generate.{x}" for x in settings.split())])
    (file,) = (tmp_path / "a").rglob("*_1.*")
    with soundfile.SoundFile(file) as opened:
        generate([*same, *shlex.split(f"{opened.comment} generate.output_dir=b", comments=True)])
    (again,) = (tmp_path / "b").rglob(file.name)
    assert again.read_bytes() == file.read_bytes()


def test_an_export_holds_the_chosen_average_and_settings_and_no_path(trained, export, tmp_path):
    source = unhiss.load(trained.run(), sigma_rel=0.07, device="cpu")
    exported = unhiss.load(export, device="cpu")
    assert torch.equal(exported.generate(3), source.generate(3, autoguidance=1.2))
    assert (
        exported.labels == source.labels and trained.root.name.encode() not in export.read_bytes()
    )
    source.export(tmp_path / "plain.safetensors")  # Without the early weights.
    size = (tmp_path / "plain.safetensors").stat().st_size
    assert size < 0.6 * export.stat().st_size
    with pytest.raises(unhiss.InputError, match="exists, and is not this export"):
        source.export(export)
    with pytest.raises(unhiss.InputError, match="stands alone"):
        unhiss.load(export, sigma_rel=0)


def test_files_that_are_not_sound_exports_are_refused(export, tmp_path):
    contents, tensors = export.read_bytes(), safetensors.torch.load_file(export)
    with safetensors.safe_open(export, "pt") as file:
        header = json.loads(file.metadata()["unhiss"])

    def with_header(**changes):
        return safetensors.torch.save(tensors, {"unhiss": json.dumps(header | changes)})

    for changed, message in [
        (b"", "damaged"),
        (contents[:-9], "damaged"),
        (contents[:-1] + bytes([contents[-1] ^ 1]), "damaged"),
        (safetensors.torch.save(tensors), "not exported by Unhiss"),
        (with_header(format_version=99), "Upgrade Unhiss"),
        (with_header(config={"generate.output_dir": "x"}), "sets generate.output_dir"),
    ]:
        (tmp_path / "a.safetensors").write_bytes(changed)
        with pytest.raises(unhiss.InputError, match=message):
            unhiss.load(tmp_path / "a.safetensors")


def test_a_repositorys_name_finds_its_export(export, tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    # The hub's own client, on a cache as its download leaves it.
    cached = tmp_path / "models--me--tones"
    (snapshot := cached / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    (snapshot / "model.safetensors").symlink_to(export)
    offline = partial(hub.snapshot_download, cache_dir=tmp_path, local_files_only=True)
    monkeypatch.setattr(hub, "snapshot_download", offline)
    monkeypatch.chdir(tmp_path)
    assert torch.equal(unhiss.load("me/tones").generate(), unhiss.load(export).generate())
    (snapshot / "other.safetensors").symlink_to(export)
    assert unhiss.load("me/tones@main/other.safetensors").labels == ("high", "low")
    for name, message in ("me/tones", "several models"), ("me/tone", "does not exist here"):
        with pytest.raises(unhiss.InputError, match=message):
            unhiss.load(name)
    (tmp_path / "me").mkdir()  # A path inside a folder is never looked up.
    with pytest.raises(unhiss.InputError, match="Pass a run folder"):
        unhiss.load("me/tones")


def test_fine_tuning_keeps_labels_by_name_and_says_what_is_new(project, export, capsys):
    (project.data / "high").rename(project.data / "treble")
    still = "train.n_iters=1", "train.learning_rate=1e-9"
    project.train(*still, f"train.init_from={export}", "train.name=tuned")
    output = capsys.readouterr().out
    assert "New weights: the rows of `labels` for treble. Labels left behind: high." in output
    before = unhiss.load(export, device="cpu")._diffusion.backbone.state_dict()
    after = project.checkpoint(1)["model_state_dict"]
    old, new = before.pop("labels"), after.pop("labels")
    torch.testing.assert_close((after, new[0]), (before, old[1]))
    assert not torch.allclose(new[1], old[0])

    project.train(*still, f"train.init_from={export}", "train.name=bare", "dataset.labels=none")
    assert "New weights: none. Labels left behind: high, low." in capsys.readouterr().out
    project.train(*still, f"train.init_from={project.run('bare')}", "train.name=again")
    assert "for low, treble." in capsys.readouterr().out
