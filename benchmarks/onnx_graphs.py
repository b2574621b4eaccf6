"""Each kind of ONNX graph beside the model that it came from. Needs the `speech` extra.

    python -m venv bare && bare/bin/pip install onnxruntime numpy soundfile
    python benchmarks/onnx_graphs.py bare/bin/python VOCODER --clips LJ050-*.wav
    python benchmarks/onnx_graphs.py bare/bin/python DENOISER --pairs FOLDER  # clean/ and noisy/
    python benchmarks/onnx_graphs.py bare/bin/python GENERATOR [--batch 16] [--keep FOLDER]

The graph runs in the Python that is given, which must have no torch. The model runs as
`unhiss.load` leaves it, so in bf16 where the CPU has that. Both have `--threads`, and take turns.
A time is the sum over the inputs of each one's best round, without loading or files.

A vocoder and a restorer are scored by wide-band PESQ. A generator gets the model's own noise, and
its error is the difference of the two spectrograms' magnitudes, in dB below the model's. The
first sound is also set beside the model's in fp32, and beside another seed's. Past a segment, the
noises differ. `--keep` writes both sets of sounds, for a judge.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from torch import Tensor

import unhiss
from unhiss.audio.stft import Stft, usual_window
from unhiss.data.decode import read_mono
from unhiss.evaluation.fidelity import wide_band_pesq

# Reads the name of a file of inputs, writes the audio in its place, and prints the seconds.
SERVER = """
import importlib.util, json, sys, time, numpy, onnxruntime
assert importlib.util.find_spec("torch") is None, "This Python has torch."
options, start = onnxruntime.SessionOptions(), time.perf_counter()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
facts = json.loads(session.get_modelmeta().custom_metadata_map["unhiss"])
facts |= {"shape": session.get_inputs()[0].shape, "loading": time.perf_counter() - start}
print(json.dumps(facts), flush=True)
for line in sys.stdin:
    feed, start = dict(numpy.load(line.strip())), time.perf_counter()
    (audio,), end = session.run(None, feed), time.perf_counter()
    numpy.savez(line.strip(), audio=audio)
    print(end - start, flush=True)
"""


class Case(NamedTuple):
    asked: dict[str, Any]  # Of `Model.generate`.
    feed: dict[str, Any]  # For the graph.
    reference: Tensor | None = None


def mels(model: unhiss.Model, clips: list[Path]) -> list[Case]:
    sounds = [torch.tensor(read_mono(path, model.sampling_rate)) for path in clips]
    frames = [model._pipeline.conditioning.paired.analyse(x[None, None]) for x in sounds]
    return [Case({"mel": m}, {"mel": m}, x) for m, x in zip(frames, sounds, strict=True)]


def recordings(pairs: Path, rate: int) -> list[Case]:
    cases = []
    for path in sorted((pairs / "noisy").iterdir()):
        noisy, clean = (
            torch.tensor(read_mono(x, rate)) for x in (path, pairs / "clean" / path.name)
        )
        cases.append(
            Case({"input": noisy, "input_rate": rate}, {"audio": noisy[None, None]}, clean)
        )
    return cases


def request(
    model: unhiss.Model, facts: dict[str, Any], batch: int, seconds: float | None, seed: int
) -> Case:
    """Each seed has the next label or word."""
    asked, feed, frames = {"seed": seed, "n_samples": batch}, {}, facts["frames"]
    if labels := facts.get("labels"):
        asked["label"], feed["label"] = labels[seed % len(labels)], [seed % len(labels)] * batch
    if words := facts.get("words"):
        row = np.eye(len(words) + len(facts["traits"]), dtype=np.float32)[seed % len(words)]
        asked["prompt"], feed["prompt"] = words[seed % len(words)], [row] * batch
    if notes := facts.get("notes"):
        asked["note"] = sum(notes[seed % len(notes)]) // 2
        feed["note"] = np.full(batch, asked["note"], np.float32)
    if "bpm" in facts:
        asked["bpm"] = round(facts["bpm"])
        feed["bpm"] = np.float32(asked["bpm"])
    if seconds:
        frames = 1 + round(seconds * facts["sampling_rate"] / facts["hop_length"])
    segment = model._diffusion.representation.shape(model._pipeline.audio.segment_length)[1]
    if "hop_length" in facts and frames != segment:
        asked["seconds"] = (frames - 1) * facts["hop_length"] / facts["sampling_rate"]
    plan = model._pipeline.plan(model._request(model._config.replace({"generate.seed": seed})))
    _, draws, features, _ = facts["shape"]
    places = [(number,) for number in range(batch)]
    noise = model._pipeline._renderer(plan, None, False)._noise(places, (features, frames))
    return Case(asked, feed | {"noise": torch.stack([noise() for _ in range(draws)], 1)})


def error_db(actual: Tensor, expected: Tensor, rate: int) -> float:
    stft = Stft(size := usual_window(rate), size // 4, size)
    actual, expected = stft(actual).abs(), stft(expected).abs()
    return float(20 * ((actual - expected).norm() / expected.norm()).log10())


def by_model(model: unhiss.Model, case: Case) -> tuple[Tensor, float]:
    start = time.perf_counter()
    return model.generate(**case.asked), time.perf_counter() - start


def by_graph(server: subprocess.Popen, file: Path, case: Case) -> tuple[Tensor, float]:
    np.savez(file, **{name: np.asarray(x) for name, x in case.feed.items()})
    print(file, file=server.stdin, flush=True)
    seconds = float(server.stdout.readline())
    return torch.from_numpy(np.load(file)["audio"]), seconds


def race(
    runners: dict[str, Callable], cases: list[Case], rounds: int, rate: int
) -> dict[str, list[Tensor]]:
    sounds, times = {}, {name: [] for name in runners}
    for _, (name, run) in itertools.product(range(rounds), runners.items()):
        time.sleep(0.2)  # The other's threads spin for a while.
        sounds[name], seconds = zip(*map(run, cases), strict=True)
        times[name].append(seconds)
    best = {name: np.min(seconds, 0).sum() for name, seconds in times.items()}
    for name, outputs in sounds.items():
        speed = sum(x[:, 0].numel() for x in outputs) / rate / best[name]
        print(
            f"{name}: {1000 * best[name] / len(cases):.0f} ms a call, {speed:.1f} times real time"
        )
    print(f"The graph is {best['model'] / best['graph']:.2f} times as fast")
    return sounds


def keep(folder: Path, cases: list[Case], batches: list[Tensor], rate: int) -> None:
    for case, batch in zip(cases, batches, strict=True):
        (place := folder / case.asked.get("label", "")).mkdir(parents=True, exist_ok=True)
        for number, sound in enumerate(batch):
            soundfile.write(place / f"{case.asked['seed']}_{number}.wav", sound.T, rate, "FLOAT")


def compare(run: str, cases: list[Case], sounds: dict[str, list[Tensor]], rate: int) -> None:
    errors = [error_db(x, y, rate) for x, y in zip(sounds["graph"], sounds["model"], strict=True)]
    print(f"Error: {statistics.median(errors):.0f} dB, and at worst {max(errors):.0f}")
    plain = unhiss.load(run, device="cpu", precision="fp32")
    for title, change in ("The model in fp32", {}), ("Another seed", {"seed": 999}):
        sound = plain.generate(**cases[0].asked | change)
        print(f"{title}: {error_db(sounds['graph'][0], sound, rate):.0f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one with onnxruntime, and without torch")
    parser.add_argument("run")
    parser.add_argument("--clips", nargs="+", type=Path, help="held-out audio, for a vocoder")
    parser.add_argument("--pairs", type=Path, help="for a restorer")
    parser.add_argument("--requests", type=int, default=4, help="for a generator")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    model = unhiss.load(given.run, device="cpu")
    rate = given.pairs and soundfile.info(next((given.pairs / "noisy").iterdir())).samplerate

    with tempfile.TemporaryDirectory() as folder:
        graph, file = Path(folder, "graph.onnx"), Path(folder, "arrays.npz")
        model.export(graph, input_rate=rate)
        command = [given.python, "-I", "-c", SERVER, graph, str(given.threads)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as server:
            facts, size = json.loads(server.stdout.readline()), graph.stat().st_size / 1e6
            print(f"{facts['kind']}: {size:.0f} MB, loads in {facts['loading']:.1f} s")
            rate, ask = (
                facts["sampling_rate"],
                partial(request, model, facts, given.batch, given.seconds),
            )
            if facts["kind"] == "generator":
                cases = list(map(ask, range(given.requests)))
            else:
                cases = recordings(given.pairs, rate) if given.pairs else mels(model, given.clips)
            runners = {"model": partial(by_model, model), "graph": partial(by_graph, server, file)}
            sounds = race(runners, cases, given.rounds, rate)

    for name, outputs in sounds.items():
        if facts["kind"] != "generator":
            pairs = zip((case.reference for case in cases), outputs, strict=True)
            scores = (wide_band_pesq(x, y[0, 0, : len(x)], rate) for x, y in pairs)
            print(f"{name}: PESQ {statistics.fmean(scores):.3f}")
        elif given.keep:
            keep(given.keep / name, cases, outputs, rate)
    if facts["kind"] == "generator":
        compare(given.run, cases, sounds, rate)


if __name__ == "__main__":
    main()
