"""`audio-diffusion-pytorch`, set up for spoken digits.

Its README's U-Net is far too large for minutes of training, so this one is near the size of ours.
It gets our examples, at unit variance, with our label dropout, clipping and learning rate
schedule, and a weight average.
"""

import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import soundfile
import torch
from audio_diffusion_pytorch import DiffusionModel, UNetV0
from torch import nn

from unhiss.assembly.recordings import Recordings
from unhiss.configs.command_line import parse_jobs
from unhiss.data.loader import load_batches
from unhiss.ema import KarrasEMA
from unhiss.runtime.devices import autocast, choose_device, choose_precision

DEVICE = choose_device()
_BATCH, _LEARNING_RATE, _GUIDANCE, _STEPS = 16, 2e-3, 3.0, 32
_LENGTH, _RATE = 6080, 8000


def build() -> nn.ModuleDict:
    unet = DiffusionModel(
        net_t=UNetV0,
        in_channels=1,
        channels=[16, 64, 128, 128],
        factors=[4, 4, 2, 2],
        items=[1, 1, 2, 2],
        attentions=[0, 0, 0, 1],
        cross_attentions=[0, 0, 1, 1],
        attention_heads=2,
        attention_features=32,
        modulation_features=128,
        use_embedding_cfg=True,
        embedding_max_length=1,
        embedding_features=64,
    )
    return nn.ModuleDict({"unet": unet, "labels": nn.Embedding(10, 64)}).to(DEVICE)


def train(overrides: Sequence[str], minutes: Sequence[float], folder: Path) -> None:
    """One run, whose averaged weights are saved at each of `minutes`."""
    (job,) = parse_jobs("", overrides)
    segments = Recordings(job.config, lambda _: None).open(job.config).training
    digits = torch.from_numpy(segments.labels).to(DEVICE)
    plan = (range(first, first + _BATCH) for first in itertools.count(0, _BATCH))
    batches = load_batches(segments, plan, DEVICE, 2 * (DEVICE.type == "cuda"))
    deviation = torch.cat([next(batches).audio for _ in range(16)]).std()
    torch.manual_seed(0)
    model, precision = build(), choose_precision("auto", DEVICE).replace("fp16", "fp32")
    average = KarrasEMA(model, sigma_rel=0.05, update_every=4)
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, (0.9, 0.99), fused=True)
    folder.mkdir(parents=True, exist_ok=True)
    start, step = time.monotonic(), 0
    for stop in minutes:
        while (seconds := time.monotonic() - start) < 60 * stop:
            step, batch = step + 1, next(batches)
            rate = min(1, step / 40, 2 - seconds / (30 * minutes[-1]))
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * rate
            with autocast(DEVICE, precision):
                label = model["labels"](digits[batch.clips])
                audio = batch.audio / deviation
                loss = model["unet"](audio, embedding=label, embedding_mask_proba=0.1)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            average.update()
        torch.save((step, average.ema_model.state_dict()), folder / f"{stop:g}.pt")


def generate(saved: Path, count: int, folder: Path) -> int:
    """Write `count` digits, and return the steps that the weights were trained for."""
    model, (step, weights) = build(), torch.load(saved, DEVICE)
    model.load_state_dict(weights)
    torch.manual_seed(0)
    for numbers in torch.arange(count, device=DEVICE).split(20):
        noise = torch.randn(len(numbers), 1, _LENGTH, device=DEVICE)
        label = model["labels"](numbers[:, None] % 10)
        audio = model["unet"].sample(noise, _STEPS, embedding=label, embedding_scale=_GUIDANCE)
        for number, clip in zip(numbers.tolist(), audio[:, 0].cpu(), strict=True):
            (parent := folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            soundfile.write(parent / f"{number}.wav", 0.9 * clip / clip.abs().max(), _RATE)
    return step
