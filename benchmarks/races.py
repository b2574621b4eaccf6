"""The work that `speed.py` times. A side sets itself up in an empty folder, and gives a callable.

Ours goes through the trainer and the public `Model`, loading and averaging included.
"""

import itertools
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import unhiss
from unhiss.audio.format import build_mel
from unhiss.configs.command_line import parse_jobs
from unhiss.data.loader import Batch, load_batches
from unhiss.ema import KarrasEMA
from unhiss.evaluation.copy_synthesis import griffin_lim
from unhiss.models.wavenet import _Layer
from unhiss.runtime.devices import choose_device, choose_precision
from unhiss.training.distributed import World
from unhiss.training.job import prepare_trainer
from unhiss.training.saving import save
from unhiss.training.trainer import Trainer

DEVICE = choose_device()
PRECISION = choose_precision("auto", DEVICE)
_IS_CUDA = DEVICE.type == "cuda"
Work = Callable[[], object]

_FRAMES, _HOP, _RATE = 62, 256, 22_050  # The diffwave package's segment.
_SAMPLED = 500 if _IS_CUDA else _FRAMES  # Frames. A sentence would keep a CPU for minutes.
_WAVENET = (
    "experiment=ljspeech model.res_channels=64 model.skip_channels=64 "
    f"dataset.segment_length={_FRAMES * _HOP}"
)
_FAST_BETAS = "diffusion.beta=[0.0001,0.001,0.01,0.05,0.2,0.5]"
_SC09 = "experiment=sc09 dataset.source=folder model="
DIGITS = "experiment=fsdd dataset.labels=folder dataset.holdout=[]"


_PLAIN = "train.precision=fp32 train.compile=false generate.precision=fp32 generate.compile=false"
_BATCH = 16 if _IS_CUDA else 2  # diffwave's own is 16.
_ROUND_OF_SHAPES = 24 if _IS_CUDA else 8  # Steps, in which crops go through all their lengths.
Side = Callable[[], Work]


class Race(NamedTuple):
    title: str
    ours: Side
    rival_name: str = ""
    rival: Side | None = None
    plain: Side | None = None  # Ours in eager fp32, untuned. Its matrix products are counted.
    products: Side | None = None  # Large ones, in turn with the rest, as a machine's speed drifts.


def write_files() -> list[Path]:
    """Stereo FLAC at 44.1 kHz, as people's folders hold it."""
    random = np.random.default_rng(0)
    paths = [Path("audio", f"label{number % 4}", f"{number}.flac") for number in range(32)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, random.normal(0, 0.05, (3 * 44_100, 2)), 44_100)
    return paths


def trainer_for(overrides: str) -> Trainer:
    write_files()
    (job,) = parse_jobs("", ["train.n_iters=1e6", *overrides.split(), "dataset.data_path=audio"])
    with ExitStack() as lock:
        return prepare_trainer(job, World(DEVICE), lock)


def untuned(side: Callable[..., Work], overrides: str, *more: object) -> Work:
    os.environ["MALLOC_PERTURB_"] = "0"  # Any setting of glibc's keeps ours away.
    _Layer.tiled = _Layer.plain
    return side(f"{overrides} {_PLAIN}", *more)


def training(overrides: str) -> Work:
    trainer = trainer_for(overrides)
    steps = trainer.steps()

    def step() -> None:
        next(steps)
        if trainer.step % 10 == 0:
            trainer.take_steps()

    return step


def model_for(overrides: str) -> unhiss.Model:
    """Untrained, which is as fast as trained."""
    trainer = trainer_for(f"{overrides} train.ema=karras")
    trainer.early_weights = trainer.diffusion.backbone.state_dict()  # For autoguidance.
    save(trainer, is_extra=False)
    return unhiss.load(trainer.run.path, device=DEVICE, precision=trainer.config.generate.precision)


def sampling(overrides: str, count: int = 1, frames: int = 0, steps: int | None = None) -> Work:
    model = model_for(overrides)
    mel = (
        model._checkpoint.conditioners["mel"]["example"].tile(frames)[:, :frames]
        if frames
        else None
    )
    work = partial(model.generate, count, mel=mel, steps=steps)
    work.warm_up = partial(work, steps=2)
    return work


def shares_of_a_step(overrides: str, steps: int) -> dict[str, float]:
    """The host's time in averaging and in waiting for batches, within real training."""
    spent = dict.fromkeys(["averaging", "waiting for data"], 0.0)

    def timed(name: str, work: Work) -> object:
        start = time.perf_counter()
        result = work()
        spent[name] += time.perf_counter() - start
        return result

    trainer = trainer_for(overrides)
    trainer.average.update = partial(timed, "averaging", trainer.average.update)
    step = trainer._step
    trainer._step = lambda batches: step(
        iter(partial(timed, "waiting for data", batches.__next__), None)
    )
    running = trainer.steps()
    for count in 8, steps:  # The first warms up.
        spent.update(dict.fromkeys(spent, 0.0))
        start = time.perf_counter()
        for _ in range(count):
            next(running)
        trainer.take_steps()
    return {name: seconds / (time.perf_counter() - start) for name, seconds in spent.items()}


def step_with_and_without_loading(overrides: str, seconds: float) -> tuple[float, float]:
    """Seconds a step: as it trains, and with its batches already on the device. They take turns."""
    trainer = trainer_for(overrides)
    step, running, ready = trainer._step, trainer.steps(), []

    def noted(batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            ready.append(batch)
            yield batch

    def timed(take_step: Callable[[Iterator[Batch]], None], seconds: float) -> float:
        trainer._step, first, start = take_step, trainer.step, time.perf_counter()
        while time.perf_counter() < start + seconds:
            for _ in range(_ROUND_OF_SHAPES):
                next(running)
            trainer.take_steps()
        return (time.perf_counter() - start) / (trainer.step - first)

    timed(lambda batches: step(noted(batches)), 1e-3)
    again = itertools.cycle(ready)
    times = []
    for _ in range(3):
        timed(step, 1e-3)  # Uses up the batches that the workers made ahead.
        times.append((timed(step, seconds / 6), timed(lambda _: step(again), seconds / 6)))
    running.close()
    loaded, unloaded = map(statistics.median, zip(*times, strict=True))
    return loaded, unloaded


def diffwave_network() -> nn.Module:
    warnings.simplefilter("ignore")  # It calls parts of torch that are deprecated.
    from diffwave.model import DiffWave
    from diffwave.params import params

    return DiffWave(params).to(DEVICE)


def diffwave_training() -> Work:
    """Its network and optimiser, on a batch that is already in memory."""
    network = diffwave_network()
    optimizer = torch.optim.Adam(network.parameters(), 2e-4)
    noise = torch.randn(_BATCH, _FRAMES * _HOP, device=DEVICE)
    mel = torch.rand(_BATCH, 80, _FRAMES, device=DEVICE)
    torch.backends.cudnn.benchmark = True  # As its own training sets it.
    scaler = torch.amp.GradScaler(enabled=_IS_CUDA)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", enabled=_IS_CUDA):
            guess = network(noise, mel, torch.randint(50, [_BATCH], device=DEVICE))[:, 0]
            loss = (guess - noise).abs().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return step


def diffwave_sampling(is_fast: bool) -> Work:
    torch.save({"model": diffwave_network().state_dict()}, "weights.pt")
    from diffwave.inference import predict

    work = partial(predict, torch.rand(80, _SAMPLED), ".", device=DEVICE, fast_sampling=is_fast)
    work.warm_up = partial(work, fast_sampling=True)
    return work


def griffin_lim_vocoding(frames: int) -> Work:
    log_mel = build_mel(trainer_for("experiment=vocoder").config.settings()).to(DEVICE)
    mel = 2 * torch.randn(80, frames, device=DEVICE) - 5
    return partial(griffin_lim(log_mel), mel, (frames - 1) * _HOP)


def averaging(is_ours: bool) -> Work:
    """The peer's KarrasEMA has no fused option, so its EMA, which does the same work, stands in."""
    from ema_pytorch import EMA

    network = nn.Sequential(*(nn.Linear(400, 400) for _ in range(150))).to(DEVICE)
    if is_ours:
        return KarrasEMA(network, sigma_rel=0.05).update
    return EMA(network, update_every=1, update_after_step=0, use_foreach=True).update


def our_loader() -> Work:
    segments = trainer_for("experiment=folder dataset.sampling_rate=22050").data.training
    segments.length = _RATE
    plan = (range(first, first + 32) for first in itertools.count(0, 32))
    return load_batches(segments, plan, DEVICE).__next__


class Decoding(Dataset):
    def __init__(self) -> None:
        self.paths = write_files()

    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, number: int) -> np.ndarray:
        audio, rate = soundfile.read(self.paths[number % len(self.paths)], dtype="float32")
        audio = soxr.resample(audio, rate, _RATE)
        return audio[np.random.default_rng(number).integers(len(audio) - _RATE) :][:_RATE].T


def plain_loader() -> Work:
    batches = iter(DataLoader(Decoding(), 32))
    return lambda: next(batches).to(DEVICE)


def python(*arguments: str, exit_code: int = 0) -> Work:
    def command() -> None:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode == exit_code, done.stderr

    return command


def generate_command(argument: str, exit_code: int = 0) -> Work:
    model_for(DIGITS)
    script, (run,) = Path(__file__).parent.parent / "generate.py", Path("exp").iterdir()
    return python(str(script), f"generate.checkpoint={run}", argument, exit_code=exit_code)


def matrix_products() -> Work:
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[PRECISION]
    size = 8192 if _IS_CUDA else 2048
    return partial(torch.mm, *torch.randn(2, size, size, dtype=dtype, device=DEVICE))


def _race(title: str, side: Callable[..., Work], *given: object, **rival: object) -> Race:
    plain, products = partial(untuned, side, *given), matrix_products if side is training else None
    return Race(title, partial(side, *given), plain=plain, products=products, **rival)


_IMPORT_TORCH = '`python -c "import torch"`', partial(python, "-c", "import torch")
_SC09_BATCH = f"train.batch_size_per_gpu={_BATCH // 2}"
RACES = {
    "wavenet": _race(
        f"WaveNet 64/64/30, training step at a batch of {_BATCH}",
        training,
        f"{_WAVENET} train.batch_size_per_gpu={_BATCH}",
        rival_name="diffwave",
        rival=diffwave_training,
    ),
    **{
        f"wavenet_{steps}": _race(
            f"The same, sampling {_SAMPLED * _HOP / _RATE:.1f} s in {steps} steps",
            sampling,
            f"{_WAVENET} {betas}",
            1,
            _SAMPLED,
            rival_name="diffwave",
            rival=partial(diffwave_sampling, bool(betas)),
        )
        for steps, betas in ((6, _FAST_BETAS), (50, ""))
    },
    **{
        f"sashimi{suffix}": _race(
            f"`sashimi_small`, {title}",
            side,
            f"{_SC09}sashimi_small {_SC09_BATCH}",
            *more,
            rival_name="`wavenet_small`",
            rival=partial(side, f"{_SC09}wavenet_small {_SC09_BATCH}", *more),
        )
        for suffix, title, side, more in (
            ("", f"training step at a batch of {_BATCH // 2}", training, ()),
            ("_sampling", "sampling 1 s", sampling, (1, 0, 50 if _IS_CUDA else 2)),
        )
    },
    "frame": _race(
        "`frame_small`, training step",
        training,
        DIGITS,
        rival_name="ten times the segment",
        rival=partial(training, f"{DIGITS} dataset.segment_length=60800"),
    ),
    "frame_base": _race(
        f"`frame_base`, training step at a batch of {8 * _BATCH}",
        training,
        base := f"{DIGITS} model=frame_base train.batch_size_per_gpu={8 * _BATCH}",
        rival_name="activation checkpointing",
        rival=partial(training, f"{base} train.activation_checkpointing=true"),
    ),
    "frame_sampling": _race(
        "`frame_small`, 16 samples",
        sampling,
        DIGITS,
        16,
        rival_name="160 samples",
        rival=partial(sampling, DIGITS, 160),
    ),
    "vocoder": _race(
        "Vocoding 6 s",
        sampling,
        "experiment=vocoder",
        1,
        500,
        rival_name="Griffin-Lim",
        rival=partial(griffin_lim_vocoding, 500),
    ),
    "ema": Race(
        "KarrasEMA update, 24M parameters",
        partial(averaging, True),
        "ema-pytorch with `use_foreach`",
        partial(averaging, False),
    ),
    "loader": Race("A batch of 32 crops", our_loader, "decoding each", plain_loader),
    **{
        name: Race(f"`generate.py`, {title}", partial(generate_command, *given), *_IMPORT_TORCH)
        for name, title, given in (
            ("generate", "one file", ["generate.n_samples=1"]),
            ("help", "`--help`", ["--help"]),
            ("typo", "a wrong key", ["generate.sead=1", 2]),
        )
    },
}
