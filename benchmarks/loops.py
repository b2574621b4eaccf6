"""Are generated loops on the grid, and are their patterns new?

    python train.py experiment=loops dataset.data_path=FOLDER
    python benchmarks/loops.py RUN FOLDER [--bpm 90 124 140] [--count 20]

on grid  The share of onset strength within 15 ms of a sixteenth, counted from the first sample.
copies   The share of two-bar loops with the pattern of any two bars in FOLDER. A pattern says at
         which sixteenths there is a hit below 150 Hz, from there to 3 kHz, and above. A hit is a
         rise of at least 30% of the band's largest. `near` allows 2 of those 96 to differ.

The last rows score FOLDER's own loops: each against the others, and, to show that copies are
found, every fourth one after the model has played it at 124 BPM with a strength of 0.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

import unhiss
from unhiss.audio.mono import mono
from unhiss.audio.stft import Stft
from unhiss.audio.tempo import find_loop, share_on_grid
from unhiss.data.decode import read_mono
from unhiss.data.files import find_files

HOP, EDGES = 128, (0, 150, 3000, 16_000)


def pattern(audio: np.ndarray, rate: int, bpm: float) -> np.ndarray:
    """[3, 32], of the first two bars."""
    step, margin = 15 / bpm * rate, 16 * HOP
    turn = np.pad(audio[: round(32 * step)], margin, mode="wrap")
    power, bins = (
        Stft(1024, HOP, 1024)(torch.tensor(turn)).abs().square().numpy(),
        np.fft.rfftfreq(1024, 1 / rate),
    )
    levels = np.array(
        [power[(low <= bins) & (bins < high)].sum(0) ** 0.5 for low, high in pairwise(EDGES)]
    )
    frames = ((margin + step * np.arange(32)) / HOP).round().astype(int)[:, None]
    rises = levels[:, frames + np.arange(12)].max(-1) - levels[:, frames - np.arange(5, 10)].max(-1)
    return rises > 0.3 * rises.max(1, keepdims=True)


def row(name: str, grid: list[float], apart: list[int]) -> None:
    copies, near = (np.mean(np.array(apart) <= most) for most in (0, 2))
    print(f"{name}: on grid {np.mean(grid):.1%}, copies {copies:.0%}, near {near:.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bpm", type=float, nargs="+", default=[90, 124, 140])
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    model, known, grid, replayed = unhiss.load(arguments.run), [], [], []
    rate = model.sampling_rate
    for name in find_files(arguments.folder):
        audio = read_mono(arguments.folder / name, rate)
        if (loop := find_loop(arguments.folder / name, audio, rate)) and loop.beats >= 8:
            starts = (
                loop.start + round(bar * 240 / loop.bpm * rate)
                for bar in range(loop.beats // 4 - 1)
            )
            known.append(np.array([pattern(audio[x:], rate, loop.bpm) for x in starts]))
            grid.append(share_on_grid(audio[loop.start :], rate, loop.bpm))
            if len(known) % 4 == 1:
                replayed.append(mono(model.generate(input=audio, strength=0, bpm=124)[0]).numpy())

    def apart(found: np.ndarray, others: list[np.ndarray]) -> int:
        return int((np.concatenate(others) != found).sum((1, 2)).min())

    for seed, bpm in enumerate(arguments.bpm):
        loops = mono(model.generate(arguments.count, bpm=bpm, bars=2, seed=seed)).numpy()
        found = [apart(pattern(x, rate, bpm), known) for x in loops]
        row(f"{bpm:g} BPM", [share_on_grid(x, rate, bpm) for x in loops], found)
    row("Real", grid, [apart(x[0], known[:n] + known[n + 1 :]) for n, x in enumerate(known)])
    found = [apart(pattern(x, rate, 124), known) for x in replayed]
    row("Replayed", [share_on_grid(x, rate, 124) for x in replayed], found)


if __name__ == "__main__":
    main()
