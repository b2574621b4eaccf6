"""What a GPU does, in one command that is sized for under ten minutes.

    python benchmarks/gpu.py FSDD [--work exp/gpu] [--parts races stalls digits judge]

races   speed.py's: training and sampling beside the diffwave package, and the share of the rate of
        large matrix products that training reaches. Judge that share by `frame_base`.
stalls  How much of a training step goes to loading: the step, against the same step with its
        batches already on the GPU. The host's waits would not tell, as the GPU works meanwhile.
digits  `frame_small` is judged by its time to good sound. Each budget is a run of `train.py` of
        its own, and gives 200 samples. A budget leaves out starting Python and reading the files.
judge   Scores those samples as digits.py does, with a standard error of 2 points. Whisper hears
        93% of the real recordings. It needs no GPU, so the work folder may be judged elsewhere.

Runs and samples that are already in the work folder are not made again.
"""

import argparse
import time
from multiprocessing.connection import Connection
from pathlib import Path

import speed

from unhiss.runtime.devices import choose_device

RACES = "wavenet", "wavenet_6", "wavenet_50", "frame_base", "frame", "frame_sampling", "vocoder"
LOADED = {
    "Digits": "experiment=fsdd dataset.labels=folder dataset.holdout=[]",
    "Music": "experiment=folder model=bands_small",
    "Vocoder": "experiment=vocoder",
    "Restorer": "experiment=restore",
}
SECONDS = 4, 8, 16, 32
GOAL = 0.93
PARTS = "races", "stalls", "digits", "judge"


def measure_stalls(pipe: Connection) -> None:
    from races import step_with_and_without_loading

    for overrides in LOADED.values():
        with speed.scratch_folder():
            pipe.send(step_with_and_without_loading(f"{overrides} train.max_minutes=10", seconds=4))


def report_stalls() -> None:
    pipe = speed.start(measure_stalls)
    print("\n| Training step | ms | Without loading | Lost to loading |\n|---|---|---|---|")
    for title in LOADED:
        loaded, ready = pipe.recv()
        times = f"{1000 * loaded:.3g} | {1000 * ready:.3g}"
        print(f"| {title} | {times} | {1 - ready / loaded:.0%} |", flush=True)


def make_digits(fsdd: Path, work: Path) -> None:
    from digits import sample_ours, train_ours

    from unhiss.storage.run_folder import RunFolder

    overrides = ["experiment=fsdd", f"dataset.data_path={fsdd}"]
    for seconds in SECONDS:
        run = train_ours(overrides, seconds / 60, work / "runs" / f"{seconds}s")
        sample_ours(run, work / "samples" / f"{seconds}s_{RunFolder(run).steps()[-1]}_steps")


def report_digits(fsdd: Path, work: Path) -> None:
    from digit_judge import Judge

    folders = {x: next(work.glob(f"samples/{x}s_*_steps"), None) for x in SECONDS}
    if None in folders.values():
        raise SystemExit(f"{work} lacks samples. Run the part `digits` first, or set --work.")
    judge, reached = Judge(fsdd), []
    print("\n| Digits | Steps | Recognised | Copies | Spread | KAD |\n|---|---|---|---|---|---|")
    for seconds, folder in folders.items():
        verdict, steps = judge(folder), int(folder.name.split("_")[1])
        row = "| {} s | {:,} | {:.1%} | {:.0%} | {:.2f} | {:.1f} |"
        print(row.format(seconds, steps, *verdict), flush=True)
        reached += [seconds] * (round(verdict.recognised, 4) >= GOAL)
    print(f"\nTime to {GOAL:.0%}:", f"{reached[0]} s" if reached else f"over {SECONDS[-1]} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("fsdd", type=Path, help="the Free Spoken Digit Dataset's recordings")
    parser.add_argument("--work", type=Path, default=Path("exp/gpu"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if not any(arguments.fsdd.glob("[0-9]_*.wav")):
        parser.error(f"{arguments.fsdd} has no files like 7_theo_3.wav. Give the recordings folder")
    if set(arguments.parts) != {"judge"} and choose_device().type != "cuda":
        parser.error("PyTorch finds no CUDA device. For a CPU, run speed.py and digits.py")
    start = time.monotonic()
    if "races" in arguments.parts:
        speed.report(RACES, rounds=3)
    if "stalls" in arguments.parts:
        report_stalls()
    if "digits" in arguments.parts:
        make_digits(arguments.fsdd, arguments.work)
    if "judge" in arguments.parts:
        report_digits(arguments.fsdd, arguments.work)
    print(f"\nThat took {(time.monotonic() - start) / 60:.1f} min.")


if __name__ == "__main__":
    main()
