"""Does a model fill gaps better than interpolation, and continue what it hears?

    python benchmarks/music.py split FOLDER OUT
    python train.py experiment=folder dataset.data_path=OUT/train
    python benchmarks/gaps.py fill RUN OUT/reference
    python benchmarks/gaps.py continue RUN OUT/reference

fill      Gaps at seeded random places are given as silence. `Interpolated` runs straight between
          the frames on either side, and is decoded as the model's frames are. Over the gap and
          10 ms around it, `STFT` is the multi-resolution STFT distance, `mel` the mean difference
          in dB of 64 mel bands, and `chroma` as below. Lower is closer.
continue  Each file is cut every 2 s from 4 s on, and continued for 2 s. `Chroma` is one less the
          cosine between the powers of the 12 pitch classes, summed over those 2 s or frame by
          frame. Each continuation meets each fresh sample, and is closer to the truth or not.

Settings were tuned on OUT/train, with another run.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import torch
import torch.nn.functional as F
from torch import Tensor

import unhiss
from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft, usual_window
from unhiss.data.files import find_files
from unhiss.diffusion.inpainting import interpolate_gaps
from unhiss.editing.constraints import Constraint
from unhiss.evaluation.fidelity import stft_distance
from unhiss.inference.rendering import Renderer

QUIETEST = 1e-3  # The RMS under which there is nothing to get right.
FIRST_CUT, CONTINUED = 4, 2  # Seconds


def recordings(folder: Path) -> Iterator[tuple[str, Tensor, int]]:
    for name in find_files(folder):
        audio, rate = soundfile.read(folder / name, dtype="float32", always_2d=True)
        yield name, torch.tensor(audio.T), rate


def chroma(audio: Tensor, rate: int) -> Tensor:
    """[12, frames]: the power in each pitch class, from 110 to 3,520 Hz."""
    size = 8 * usual_window(rate)
    power = Stft(size, size // 4, size)(audio.mean(0)).abs().square()
    hertz = torch.arange(len(power)) * rate / size
    heard = (hertz >= 110) & (hertz <= 3520)
    classes = (12 * (hertz[heard] / 440).log2()).round().long() % 12
    return torch.zeros(12, power.shape[1]).index_add(0, classes, power[heard])


def chroma_distances(one: Tensor, other: Tensor) -> tuple[float, float]:
    """Of the sums over time, and frame by frame."""
    summed = F.cosine_similarity(one.sum(1), other.sum(1), 0, 1e-20)
    return 1 - float(summed), 1 - float(F.cosine_similarity(one, other, 0, 1e-20).mean())


def distances(truth: Tensor, made: Tensor, rate: int) -> list[float]:
    stft = Stft(size := 2 * usual_window(rate), size // 4, size)
    filters = LogMel(stft, rate, 64, 0, rate / 2, "vocos").filters
    levels = 10 * (filters @ stft(torch.stack([truth, made]).mean(1)).abs().square() + 1e-5).log10()
    return [
        stft_distance(truth.mean(0), made.mean(0), rate),
        float(levels.diff(dim=0).abs().mean()),
        chroma_distances(chroma(truth, rate), chroma(made, rate))[1],
    ]


def interpolated(_: Renderer, conditions: Any, noise: Any, constraint: Constraint) -> Tensor:
    return interpolate_gaps(constraint.source, constraint.is_kept, torch.inf)[0]


def fill(model: unhiss.Model, folder: Path, gaps: list[float], each: int) -> None:
    print("| Gap | Count | Measure | Filled | Interpolated | Filled is closer | Seconds each |")
    print("|---|---|---|---|---|---|---|")
    for seconds in gaps:
        random, rows, spent = np.random.default_rng(0), [], 0.0
        for _, audio, rate in recordings(folder):
            size, margin = round(seconds * rate), rate // 100
            if (room := audio.shape[1] - 3 * size) <= 0:
                continue
            for start in (size + random.integers(room, size=each)).tolist():
                silent, near = audio.clone(), slice(max(0, start - margin), start + size + margin)
                if audio[:, near].square().mean().sqrt() < QUIETEST:
                    continue
                silent[:, start : start + size] = 0
                span = start / rate, (start + size) / rate
                asked = {"input": silent, "input_rate": rate, "inpaint": [span], "seed": len(rows)}
                began = time.process_time()
                (filled,) = model.generate(**asked)
                spent += time.process_time() - began
                with mock.patch.object(Renderer, "_solve", interpolated):
                    (straight,) = model.generate(**asked)
                rows.append(
                    [distances(audio[:, near], x[:, near], rate) for x in (filled, straight)]
                )
        for name, (ours, theirs) in zip(("STFT", "mel", "chroma"), np.array(rows).T, strict=True):
            print(
                f"| {1000 * seconds:g} ms | {len(rows)} | {name} | {ours.mean():.3f} | "
                f"{theirs.mean():.3f} | {(ours < theirs).mean():.0%} | {spent / len(rows):.2f} |",
                flush=True,
            )


def continuations(model: unhiss.Model, folder: Path, count: int) -> None:
    fresh = [chroma(x, model.sampling_rate) for x in model.generate(count, seconds=CONTINUED)]
    ours, theirs = [], []
    for _, audio, rate in recordings(folder):
        size = CONTINUED * rate
        for cut in range(FIRST_CUT * rate, audio.shape[1] - size + 1, size):
            if audio[:, cut : cut + size].square().mean().sqrt() < QUIETEST:
                continue
            (longer,) = model.generate(
                input=audio[:, :cut], input_rate=rate, seconds=(cut + size) / rate, seed=len(ours)
            )
            truth = chroma(audio[:, cut : cut + size], rate)
            ours.append(chroma_distances(truth, chroma(longer[:, cut:], rate)))
            # The model's rate may not be the file's.
            stretched = (F.interpolate(x[None], truth.shape[1])[0] for x in fresh)
            theirs.append([chroma_distances(truth, x) for x in stretched])
    print("| Chroma | Count | Continued | Fresh | Continued is closer |\n|---|---|---|---|---|")
    columns = zip(("Summed", "By frame"), np.array(ours).T, np.array(theirs).T, strict=True)
    for name, own, others in columns:
        print(
            f"| {name} | {len(own)} | {own.mean():.3f} | {others.mean():.3f} | "
            f"{(own < others).mean():.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["fill", "continue"])
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path, help="audio that the run has never heard")
    parser.add_argument("--gaps", type=float, nargs="+", default=[0.3, 1.0], help="in seconds")
    parser.add_argument("--each", type=int, default=2, help="gaps of each length in a file")
    parser.add_argument("--fresh", type=int, default=32, help="how many fresh samples")
    asked = parser.parse_args()
    model = unhiss.load(asked.run)
    if asked.task == "fill":
        fill(model, asked.folder, asked.gaps, asked.each)
    else:
        continuations(model, asked.folder, asked.fresh)


if __name__ == "__main__":
    main()
