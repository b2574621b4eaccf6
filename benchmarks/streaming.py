"""How fast does a model stream, how soon, and in how much memory? Run it on an idle machine.

    python benchmarks/streaming.py music RUN [--minutes 60]
    python benchmarks/streaming.py hit RUN [--steps 1]

Each model is loaded first. `music` times the very first call of an endless stream, and reads the
process's memory after each chunk. `hit` times 20 sounds of each label, after a warm-up, and gives
the mean of the labels' medians, as a sound that rings on takes longer to decode.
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


def hit(model: unhiss.Model, steps: int | None) -> str:
    times: dict[str | None, list[float]] = {label: [] for label in model.labels or [None]}
    for seed in range(21):
        for label, own in times.items():
            start = time.perf_counter()
            sound = model.generate(label=label, seed=seed, steps=steps)
            own.append(1000 * (time.perf_counter() - start))
    each = {label: statistics.median(own[1:]) for label, own in times.items()}
    quickest, slowest = min(each, key=each.get), max(each, key=each.get)
    seconds = sound.shape[-1] / model.sampling_rate
    return (
        f"{statistics.mean(each.values()):.1f} ms for {seconds:.2f} s at {model.sampling_rate} Hz, "
        f"from {each[quickest]:.1f} ({quickest}) to {each[slowest]:.1f} ({slowest})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["music", "hit"])
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--minutes", type=float, default=60, help="of sound")
    parser.add_argument("--steps", type=int, help="for a hit, in place of the run's own")
    asked = parser.parse_args()
    for run in asked.runs:
        model = unhiss.load(run)
        found = music(model, asked.minutes) if asked.task == "music" else hit(model, asked.steps)
        print(run, found, sep="\n  ")


if __name__ == "__main__":
    main()
