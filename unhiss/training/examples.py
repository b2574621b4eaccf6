"""What the loss needs for a batch. All its randomness follows from the examples' numbers."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.assembly.build import AudioFormat, build_mel
from unhiss.assembly.recordings import Splits
from unhiss.condition import Condition
from unhiss.configs.schema import Config
from unhiss.data.augmentation import erase_spans
from unhiss.data.cache import digest
from unhiss.data.frame_crops import Analysis, FrameCrops, Frames
from unhiss.data.loader import Batch
from unhiss.data.segments import Segments
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.noise import SeededNoise
from unhiss.diffusion.representations import Representation
from unhiss.training.distributed import World

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_CONTINUED_SHARE, _FILLED_SHARE = 0.25, 0.08


class LossInputs(NamedTuple):
    audio: Tensor
    condition: Condition
    quantile: Tensor
    noise: Tensor


def training_plan(first: int, batch_size: int, world: World) -> Iterator[Sequence[int]]:
    """This rank's share of the endless sequence of examples, a pass at a time."""
    while True:
        yield range(first + world.rank * batch_size, first + (world.rank + 1) * batch_size)
        first += world.size * batch_size


class Corruptor:
    """Gives each example a noise level, noise, and its condition."""

    def __init__(self, config: Config, representation: Representation, device: torch.device):
        self._representation, self._device = representation, device
        is_vocoder = not config.model.unconditional
        self._log_mel = build_mel(config.dataset).to(device) if is_vocoder else None

    def mel_of(self, batch: Batch) -> Tensor | None:
        if self._log_mel is None:
            return None
        if batch.mel is None:
            return self._log_mel(batch.audio)
        frames = self._log_mel.stft.frames(batch.audio.shape[-1])
        return self._log_mel.compress(self._log_mel.bands(batch.mel[..., :frames]))

    def __call__(self, batch: Batch, seed: int, label_dropout: float = 0.0) -> LossInputs:
        randoms = [np.random.default_rng([seed, 2, number]) for number in batch.numbers]
        seeds = [int(random.integers(2**63)) for random in randoms]
        shape: Sequence[int] = batch.audio.shape[1:]
        if batch.semitones is None:
            shape = self._representation.shape(batch.audio.shape[-1])
        source = self._device if self._device.type == "cuda" else "cpu"
        noise = SeededNoise(seeds, shape, self._device, source)()
        # Steps of the golden ratio cover the levels evenly in a batch of any size.
        offset = np.random.default_rng([seed, 3]).random()
        quantile = np.clip((offset + np.array(batch.numbers) * _GOLDEN_RATIO) % 1, 1e-5, 1 - 1e-5)
        kept = [random.random() >= label_dropout for random in randoms]
        draws = torch.tensor(np.stack([quantile, kept]), dtype=torch.float32)
        if self._device.type == "cuda":  # A copy from pageable memory would wait for the device.
            draws = draws.pin_memory()
        draws = draws.to(self._device, non_blocking=self._device.type == "cuda")
        labels = None if batch.labels is None else batch.labels * draws[1, :, None]
        mel = self.mel_of(batch)
        if mel is not None and batch.erased is not None:
            mel = erase_spans(mel, batch.erased)
        known = None
        if batch.semitones is not None:
            masks = np.stack([_known_frames(random, shape[-1]) for random in randoms])
            known = torch.from_numpy(masks)[:, None].to(self._device)
        condition = Condition(labels, mel, batch.semitones, known)
        return LossInputs(batch.audio, condition, draws[0], noise)


def _known_frames(random: np.random.Generator, count: int) -> np.ndarray:
    """Mostly none. Else the start, to learn to continue, or all but a gap, to learn to fill it."""
    known, kind = np.zeros(count, bool), random.random()
    if kind < _CONTINUED_SHARE + _FILLED_SHARE:
        first = int(0.7 * count * random.random())
        known[:first] = True
        if kind < _FILLED_SHARE:
            known[random.integers(first, count) + 1 :] = True
    return known


def example_sources(
    config: Config, data: Splits, representation: Representation, world: World
) -> tuple[Segments | FrameCrops, Segments | FrameCrops | None]:
    """What training and validation load: the audio itself, or its bands."""
    if not isinstance(representation, Bands):
        return data.training, data.validation
    bands, audio, train = representation, AudioFormat.of(config.dataset), config.train
    analysis = Analysis(
        digest(bands.VERSION, audio._replace(segment_length=0), bands.exponent),
        bands.shape(0)[0],
        audio.hop_length,
        -(-2 * audio.filter_length // audio.hop_length),
        lambda sound: (
            bands.analyse(torch.from_numpy(sound)[None].to(world.device))[0].cpu().numpy()
        ),
    )
    frames = Frames(data.training, analysis, config.augment.transpose or 0)
    in_a_step = train.batch_size_per_gpu * train.accumulate * world.size
    return (
        FrameCrops(
            frames,
            data.training,
            audio.segment_length,
            train.example_seconds,
            in_a_step,
            transposes=True,
        ),
        None
        if data.validation is None
        else FrameCrops(frames, data.validation, data.validation.length),
    )
