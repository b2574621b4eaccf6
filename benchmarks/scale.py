"""How time and memory grow with the input. Each row is a whole command in a process of its own.

python benchmarks/scale.py files             train one step on 10,000 and 100,000 files
python benchmarks/scale.py hours             the same on one recording of 18 minutes and 3 hours
python benchmarks/scale.py vocode --run RUN  render mels of 3 and 30 minutes
python benchmarks/scale.py long --run RUN    generate 30 seconds and 5 minutes

The times and the peak memory include PyTorch's import and the model, and for training a save.
The recordings are at 44.1 kHz. docs/results.md runs `long` on the model of shaping.py.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

_REPO = Path(__file__).parent.parent
_ONE_STEP = ["experiment=folder", "train.batch_size_per_gpu=4", "generate.n_samples=0"]


def measure(title: str, folder: Path, *arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    start = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{title} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"| {title} | {seconds:.1f} s | {peak / 1e9:.2f} GB |", flush=True)
    return seconds


def train_twice(title: str, folder: Path) -> float:
    """Returns the seconds of the first start."""
    command = [_REPO / "train.py", *_ONE_STEP, f"dataset.data_path={folder / 'audio'}"]
    command.append(f"train.root={folder / 'exp'}")
    first = measure(f"{title}, first start", folder, *command, "train.n_iters=1")
    measure(f"{title}, second start", folder, *command, "train.n_iters=2")
    return first


def many_files(folder: Path, count: int) -> float:
    random = np.random.default_rng(0)
    for number in range(count):
        (parent := folder / "audio" / f"label{number % 10}").mkdir(parents=True, exist_ok=True)
        soundfile.write(parent / f"{number}.wav", random.uniform(-0.5, 0.5, 2000), 8000)
    return train_twice(f"{count:,} files", folder)


def one_recording(folder: Path, minutes: int) -> float:
    minute = np.random.default_rng(0).uniform(-0.5, 0.5, 60 * 44_100)
    (folder / "audio").mkdir()
    with soundfile.SoundFile(folder / "audio" / "long.wav", "w", 44_100, 1) as file:
        for _ in range(minutes):
            file.write(minute)
    return train_twice(f"One recording of {minutes} min", folder)


def one_mel(folder: Path, minutes: int, run: Path) -> float:
    # In a process of its own, so that no child inherits torch's memory from this one.
    tile = (
        "import sys, torch; from unhiss.storage.run_folder import RunFolder, Path;"
        "stored = RunFolder(Path(sys.argv[1])).read('max', '')[0]; data = stored.config.dataset;"
        "mel = stored.conditioners['mel']['example'];"
        f"frames = {60 * minutes} * data.sampling_rate // data.hop_length;"
        "torch.save(mel[:, torch.arange(frames) % mel.shape[1]], sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", tile, run, folder / "mel.pt"], check=True)
    settings = f"generate.input={folder / 'mel.pt'}", f"generate.output_dir={folder}"
    command = _REPO / "generate.py", f"generate.checkpoint={run}", *settings
    return measure(f"A mel of {minutes} min", folder, *command)


def one_sound(folder: Path, seconds: int, run: Path) -> float:
    settings = f"generate.seconds={seconds}", f"generate.output_dir={folder}"
    command = _REPO / "generate.py", f"generate.checkpoint={run}", *settings
    return measure(f"A sound of {seconds} s", folder, *command)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trial", choices=["files", "hours", "vocode", "long"])
    parser.add_argument("--run", type=Path, help="a run folder")
    arguments = parser.parse_args()
    if arguments.trial in ("vocode", "long") and arguments.run is None:
        parser.error(f"{arguments.trial} needs --run")
    trials = {
        "files": lambda folder, times: many_files(folder, 10_000 * times),
        "hours": lambda folder, times: one_recording(folder, 18 * times),
        "vocode": lambda folder, times: one_mel(folder, 3 * times, arguments.run),
        "long": lambda folder, times: one_sound(folder, 30 * times, arguments.run),
    }
    print("| Input | Time | Peak memory |\n|---|---|---|")
    seconds = []
    for times in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            seconds.append(trials[arguments.trial](Path(folder), times))
    print(f"Ten times the input takes {seconds[1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
