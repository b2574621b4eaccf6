"""How soon are spoken digits recognised, and in how few sampling steps?

    python benchmarks/digits.py FSDD [--work exp/digits]

It trains first, on an otherwise idle machine, and then samples and judges. What is already in the
work folder is not made again.

Both sides learn takes 5 to 49. Each of our budgets is a run of its own, and gives 200 samples. The
peer's (digit_peer.py) are snapshots of one run, and give 100. Our sampling settings were tuned
against the recogniser, on other seeds. digit_judge.py has the measures:

recognised  `openai/whisper-tiny` picks the digit that was asked for, among the ten.
copies      Nearer in spectrogram to a training clip than a speaker's other takes ever come.
spread      The mean distance between samples of one digit, over that between real recordings.
KAD         To the held-out recordings, with the `log_mel` embedding.
"""

import argparse
import io
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from unhiss.inference.command import main as generate
from unhiss.storage.run_folder import RunFolder

MINUTES, STEPS = (1, 2, 10), (1, 2, 4, 8, 32)
_TRAIN = Path(__file__).parent.parent / "train.py"


def train_ours(overrides: list[str], minutes: float, root: Path) -> Path:
    """Each budget has a run of its own, as the learning rate follows it."""
    budget = f"train.max_minutes={minutes}", f"train.root={root}", "generate.n_samples=0"
    subprocess.run(
        [sys.executable, _TRAIN, *overrides, *budget], check=True, stdout=subprocess.PIPE
    )
    return next(root.iterdir())


def sample_ours(run: Path, folder: Path, *settings: str) -> Path:
    if not (folder / "spectrograms.png").exists():
        with redirect_stdout(io.StringIO()):
            where = f"generate.checkpoint={run}", f"generate.output_dir={folder}"
            generate([*where, "generate.n_samples=200", "generate.seed=5001", *settings])
    return folder


def main() -> None:
    import digit_peer  # Here, so that gpu.py needs neither this peer nor, at first, the judge.
    from digit_judge import Judge

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fsdd", type=Path, help="the folder of the dataset's recordings")
    parser.add_argument("--work", type=Path, default=Path("exp/digits"))
    arguments = parser.parse_args()
    work, overrides = arguments.work, ["experiment=fsdd", f"dataset.data_path={arguments.fsdd}"]
    runs = {
        minutes: train_ours(overrides, minutes, work / f"ours_{minutes}") for minutes in MINUTES
    }
    if not (work / "peer" / f"{MINUTES[-1]}.pt").exists():
        digit_peer.train(overrides, MINUTES, work / "peer")

    judge = Judge(arguments.fsdd)

    def report(title: str, folder: Path) -> None:
        print(
            "| {} | {:.1%} | {:.0%} | {:.2f} | {:.1f} |".format(title, *judge(folder)), flush=True
        )

    print("\n| Digits | Recognised | Copies | Spread | KAD |\n|---|---|---|---|---|")
    for minutes, run in runs.items():
        title = f"Unhiss, {minutes} min, {RunFolder(run).steps()[-1]:,} steps"
        report(title, sample_ours(run, work / f"ours_{minutes}_samples"))
    for minutes in MINUTES:
        folder = work / f"peer_{minutes}_samples"
        steps = digit_peer.generate(work / "peer" / f"{minutes}.pt", 100, folder)
        report(f"audio-diffusion-pytorch, {minutes} min, {steps:,} steps", folder)
    for steps in STEPS:
        folder = sample_ours(runs[MINUTES[-1]], work / f"steps_{steps}", f"generate.steps={steps}")
        report(f"Unhiss, {MINUTES[-1]} min, `generate.steps={steps}`", folder)


if __name__ == "__main__":
    main()
