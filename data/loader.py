"""Batches on the device, ready to train on."""

import signal
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from unhiss.data.damaged_examples import DamagedExamples
from unhiss.data.examples import Examples
from unhiss.data.frame_crops import FrameCrops
from unhiss.data.segments import RawBatch, Segments
from unhiss.errors import InputError

Source = Segments | FrameCrops | Examples | DamagedExamples
_Numbered = tuple[list[int], RawBatch]


class Batch(NamedTuple):
    numbers: Sequence[int]  # Each example's place in the run.
    data: Tensor  # Audio [B, channels, length] in float32, or the frames of `FrameCrops`.
    clips: Tensor  # [B, sources]: the files that each example mixes
    shares: Tensor  # [B, sources]
    erased: Tensor | None = None  # [B, 2]: a span of the condition, for `erase_spans`
    mel: Tensor | None = None  # [B, n_mels, frames], if the mels are given
    semitones: Tensor | None = None  # [B]: how far each crop of frames was transposed
    # [B], for a restorer, whose channels are clean and damaged: the Hz up to which it is told.
    cutoffs: Tensor | None = None

    @property
    def audio(self) -> Tensor:
        if self.semitones is not None:
            raise InputError(
                "A conditioner reads batch.audio, which a model of bands never loads. Measure each "
                "file in its `read` and use batch.of_files, or choose model=frame_small."
            )
        return self.data

    def of_files(self, table: Tensor) -> Tensor:
        """Each example's row of `table` [files, width]: a blend, where mixup joined two files."""
        table = table.to(self.clips.device, non_blocking=self.clips.is_cuda)
        return (table[self.clips] * self.shares[..., None]).sum(1)


def in_batches(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def load_batches(
    segments: Source,
    plan: Iterable[Sequence[int]],
    device: torch.device,
    num_workers: int = 0,
) -> Generator[Batch, None, None]:
    """One batch for each list of example numbers in `plan`.

    An endless plan runs through epoch after epoch, so workers start once and never stall.
    """
    loader = DataLoader(
        segments,
        sampler=plan,
        batch_size=None,
        num_workers=num_workers,
        worker_init_fn=_outlast_signals,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # Leaves the global random state alone.
    )
    batches = loader if num_workers else _read_ahead(loader)
    for numbers, raw in _prefetch(batches, device) if device.type == "cuda" else batches:
        raw = raw.to(device)
        yield Batch(numbers, (raw.samples.float() * raw.gains[..., None, None]).sum(1), *raw[2:])


def _outlast_signals(worker: int) -> None:
    """torchrun and Slurm signal every process, and a dying worker would stop the last save."""
    for name in "SIGINT", "SIGHUP":
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(300))  # Ends it if nothing else has.


def _read_ahead(batches: Iterable[_Numbered]) -> Iterator[_Numbered]:
    """A thread makes the next batch while torch computes, which it does without the GIL."""
    source = iter(batches)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, None)
        while batch := coming.result():
            coming = thread.submit(next, source, None)
            yield batch


def _prefetch(batches: Iterable[_Numbered], device: torch.device) -> Iterator[_Numbered]:
    """Copy each batch on a side stream while the one before it is in use."""
    side = torch.cuda.Stream(device)
    ready: _Numbered | None = None
    for numbers, raw in batches:
        with torch.cuda.stream(side):
            copied = raw.to(device, non_blocking=True)
        if ready:
            yield ready
        main = torch.cuda.current_stream(device)
        main.wait_stream(side)
        for part in filter(torch.is_tensor, copied):
            part.record_stream(main)  # Or the side stream could reuse its memory too soon.
        ready = numbers, copied
    if ready:
        yield ready
