"""How fast does a model stream, how soon, and in how much memory? Run it on an idle machine.

    python benchmarks/streaming.py music RUN [--minutes 60]
    python benchmarks/streaming.py hit RUN

Each model is loaded first. `music` times the very first call of an endless stream, and reads the
process's memory after each chunk. `hit` times one sound for each of 100 seeds, after a warm-up.
Pass a teacher and its student together for their ratio.
"""

import argparse
import math
import statistics
import time

import psutil

import unhiss


def music(model: unhiss.Model, minutes: float) -> str:
    start, first, seconds, memory = time.perf_counter(), 0.0, 0.0, []
    for chunk in model.stream(seconds=math.inf):
        first = first or time.perf_counter() - start
        seconds += chunk.shape[-1] / model.sampling_rate
        memory.append(psutil.Process().memory_info().rss / 1e9)
        if seconds >= 60 * minutes:
            break
    speed, size = seconds / (time.perf_counter() - start), max(1, len(memory) // 6)
    peaks = (f"{max(memory[x : x + size]):.2f}" for x in range(0, len(memory), size))
    return (
        f"{speed:.1f} times real time at {model.sampling_rate} Hz in {chunk.shape[1]} channels, "
        f"first audio after {first:.2f} s, GB in each sixth: {' '.join(peaks)}"
    )


def hit(model: unhiss.Model) -> str:
    times = []
    for seed in range(103):
        start = time.perf_counter()
        sound = model.generate(seed=seed)
        times.append(1000 * (time.perf_counter() - start))
    middle, late = statistics.median(times[3:]), statistics.quantiles(times[3:], n=20)[-1]
    seconds = sound.shape[-1] / model.sampling_rate
    return (
        f"{middle:.1f} ms ({late:.1f} at the 95th percentile) for {seconds:.2f} s at "
        f"{model.sampling_rate} Hz"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["music", "hit"])
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--minutes", type=float, default=60, help="of sound")
    asked = parser.parse_args()
    for run in asked.runs:
        model = unhiss.load(run)
        print(run, music(model, asked.minutes) if asked.task == "music" else hit(model), sep="\n  ")


if __name__ == "__main__":
    main()
