"""Run folders as each format version wrote them. They must open, sound the same and resume.

A `format_N.json` is never edited once released. It spells out each file, with a large tensor as
its shape and range. `UNHISS_RECORD_FORMAT=N pytest tests/storage/test_format.py` adds one.
"""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import unhiss
from unhiss.evaluation.command import main as evaluate
from unhiss.training.command import main as train

HERE = Path(__file__).parent
FRAME = "model.width=32 model.depth=1"
MEL = (
    "dataset.sampling_rate=8000 dataset.filter_length=64 dataset.win_length=64 "
    "dataset.hop_length=16 dataset.n_mels=8"
)
RECIPES = {
    "labels": f"experiment=folder {FRAME}",
    "bands": f"experiment=folder model=bands_small {FRAME} dataset.filter_length=64",
    "vocoder": f"experiment=vocoder {FRAME} {MEL} train.ema=karras",
    "phase": f"experiment=vocoder_phase {FRAME} {MEL} train.ema=karras",
    "wavenet": f"experiment=ljspeech {MEL} model.mel_upsample=[4,4] model.res_channels=2 "
    "model.skip_channels=2 model.num_res_layers=1 train.ema=classic",
    "sashimi": "experiment=sc09 dataset.source=folder model=sashimi model.d_model=2 "
    "model.n_layers=1 model.pool=[4] train.ema=karras",
    "text": f"experiment=text {FRAME} train.ema=karras",
    "instrument": f"experiment=instrument {FRAME} train.ema=karras",
    "loops": f"experiment=loops {FRAME} dataset.data_path=beats dataset.segment_length=null "
    "dataset.filter_length=64 generate.autoguidance=1 train.ema=karras",
    "restore": f"experiment=restore {FRAME} train.ema=karras",
}
ASKED = {
    "text": {"n_samples": 2, "prompt": "short high"},
    "instrument": {"note": "D4", "label": "low"},
    "loops": {"bpm": 120, "bars": 1},
    "restore": {"input": np.random.RandomState(0).normal(0, 0.1, 2048), "input_rate": 8000},
}
COMMON = (
    "dataset.data_path=tones dataset.segment_length=512 train.batch_size_per_gpu=2 train.name=run "
    "train.validation_size=2 train.device=cpu train.precision=fp32 train.learning_rate=0.03 "
    "train.warmup_iters=0 train.ema_every=1 generate.n_samples=0 generate.steps=2"
)


def spell(value):
    if isinstance(value, torch.Tensor):
        kind = str(value.dtype).removeprefix("torch.")
        if value.numel() <= 2 or not value.is_floating_point():
            return {"tensor": [kind, value.tolist()]}
        ends = [float(f"{end:.2g}") for end in value.aminmax()]
        return {"range": [kind, list(value.shape), *ends]}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, dict):
        return {"dict": [[key, spell(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return {type(value).__name__: list(map(spell, value))}
    return value


def build(spelled, name=""):
    if not isinstance(spelled, dict):
        return spelled
    ((kind, parts),) = spelled.items()
    if kind == "tensor":
        return torch.tensor(parts[1], dtype=getattr(torch, parts[0]))
    if kind == "range":
        dtype, shape, low, high = parts
        random = np.random.RandomState(zlib.crc32(name.encode()))  # NumPy never changes this one.
        return torch.tensor(random.uniform(low, high, shape)).to(getattr(torch, dtype))
    if kind == "dtype":
        return getattr(torch, parts)
    if kind == "dict":
        return {key: build(item, str(key)) for key, item in parts}
    return {"list": list, "tuple": tuple}[kind](build(item, name) for item in parts)


def write_run(files, folder):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            (folder / name).write_text(contents)
        else:
            torch.save(build(contents), folder / name)


def levels(run, name):
    """The level of eight bands in what each of the run's sets of weights generates."""
    widths = [None, 0, 0.1] if (run / "ema").is_dir() else [None, 0]
    models = (unhiss.load(run, sigma_rel=x, device="cpu", precision="fp32") for x in widths)
    sounds = torch.cat([x.generate(**ASKED.get(name, {"n_samples": 2})) for x in models])
    power = torch.fft.rfft(sounds[:, 0]).abs().square()[:, 1:].unflatten(1, (8, -1)).mean(2)
    return power.log().flatten().tolist()


def record_run(kind):
    keys = dict(x.split("=") for x in f"{COMMON} {RECIPES[kind]}".split())
    command, folder = [f"{key}={value}" for key, value in keys.items()], Path(kind)
    train([*command, f"train.root={folder}/real", "train.n_iters=2"])
    (run,) = (folder / "real").iterdir()
    if kind == "labels":
        source = [f"generate.checkpoint={run}", "evaluate.reference=other", "generate.n_samples=4"]
        evaluate(source)
        evaluate([*source, "evaluate.task=sweep", "evaluate.steps=[2]", "evaluate.sigma_rels=[0]"])
    files = {}
    for file in sorted(run.rglob("*.*")):
        name = file.relative_to(run).as_posix()
        if file.suffix in (".json", ".jsonl"):
            files[name] = file.read_text()
        elif file.parent.name in ("checkpoint", "ema"):
            files[name] = spell(torch.load(file, weights_only=True))
    write_run(files, folder / "rebuilt")
    expected = [round(level, 3) for level in levels(folder / "rebuilt", kind)]
    return {"command": command, "folder": run.name, "levels": expected, "files": files}


@pytest.fixture
def workplace(tmp_path, make_tones, write_audio, monkeypatch):
    monkeypatch.chdir(make_tones(tmp_path / "tones").parent)
    for bpm in 120, 125, 150:
        time = np.arange(8000 * 240 // bpm) / 8000 % (60 / bpm)
        write_audio(Path("beats", f"{bpm}bpm.wav"), 0.5 * np.sin(9000 * time) * np.exp(-40 * time))
    if (version := os.environ.get("UNHISS_RECORD_FORMAT")) and not (
        file := HERE / f"format_{version}.json"
    ).exists():
        for take in range(6):
            write_audio(Path("other", f"{take}.wav"), hertz=500 + take)
        runs = {name: record_run(name) for name in RECIPES}
        file.write_text(json.dumps(runs, separators=(",", ":")) + "\n")


@pytest.mark.filterwarnings("ignore:.*snapshot")
@pytest.mark.parametrize("name", RECIPES)
def test_stored_runs_open_sound_the_same_and_resume(workplace, name, capsys):
    versions = [x for x in sorted(HERE.glob("format_*.json")) if name in json.loads(x.read_text())]
    assert versions
    for file in versions:
        stored = json.loads(file.read_text())[name]
        run = Path(file.stem, stored["folder"])
        write_run(stored["files"], run)
        assert levels(run, name) == pytest.approx(stored["levels"], abs=0.1)
        train([*stored["command"], f"train.root={file.stem}", "train.n_iters=3"])
        assert "resuming from step 2" in capsys.readouterr().out
        assert unhiss.load(run, device="cpu").generate(**ASKED.get(name, {})).isfinite().all()
        assert ("Sweep of step 2" in (run / "index.html").read_text()) == (name == "labels")


def test_an_export_of_version_1_opens_and_sounds_the_same(tmp_path):
    stored = json.loads((HERE / "format_1.json").read_text())["labels"]
    checkpoint = build(stored["files"]["checkpoint/2.pkl"])
    parts = {"weights": checkpoint["model_state_dict"], "statistics": checkpoint["statistics"]}
    tensors = {f"{part}.{name}": x for part, named in parts.items() for name, x in named.items()}
    config = {
        f"{section}.{name}": value
        for section in ("model", "diffusion")
        for name, value in checkpoint["config"][section].items()
    }
    sizes = "sampling_rate channels segment_length filter_length win_length hop_length".split()
    config |= {f"dataset.{name}": checkpoint["config"]["dataset"][name] for name in sizes}
    header = {
        "format_version": 1,
        "step": 2,
        "labels": checkpoint["labels"],
        "mel_range": [],
        "config": config | {"generate.steps": 2},
        "crc32": zlib.crc32(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))),
    }
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors", {"unhiss": json.dumps(header)})
    write_run({"checkpoint/2.pkl": stored["files"]["checkpoint/2.pkl"]}, tmp_path)
    exported = unhiss.load(tmp_path / "a.safetensors", device="cpu")
    raw = unhiss.load(tmp_path, sigma_rel=0, device="cpu")
    assert torch.equal(exported.generate(2), raw.generate(2))
    assert exported._diffusion.representation.is_thorough
    before = (tmp_path / "a.safetensors").read_bytes()
    raw.export(tmp_path / "a.safetensors")  # A script that exported then is not refused now.
    assert (tmp_path / "a.safetensors").read_bytes() == before
