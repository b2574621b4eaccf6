"""Sounds as they are made: side by side for Python, and one after another for a player."""

import dataclasses
import os
import struct
from collections.abc import Iterable, Iterator
from typing import IO

import torch
from torch import Tensor

from unhiss.audio.encoding import quantised
from unhiss.errors import InputError
from unhiss.inference.pipeline import Pipeline, Take
from unhiss.inference.plan import Plan
from unhiss.runtime.dtype import float32_by_default

_UNKNOWN_SIZE = 2**32 - 1  # In a WAV's header, it tells players to read until the end.


def promptly(pipeline: Pipeline, plans: Iterable[Plan]) -> Iterator[Take]:
    """Their takes, without the minute of compiling that a long job is otherwise worth."""
    for request in (plan.request for plan in plans):
        yield from pipeline.run(dataclasses.replace(request, compile=request.compile is True))


def side_by_side(takes: Iterable[Take]) -> Iterator[Tensor]:
    """Chunks [takes, channels, samples] of equally long takes, wherever their own chunks end."""
    sounds = list(map(_chunks_of, takes))
    waiting = [torch.zeros(0)] * len(sounds)
    while True:
        for number, sound in enumerate(sounds):
            if not waiting[number].numel():
                waiting[number] = next(sound, waiting[number])
        if not (count := min(chunk.shape[-1] for chunk in waiting)):
            return
        yield torch.stack([chunk[:, :count] for chunk in waiting])
        waiting = [chunk[:, count:] for chunk in waiting]


def in_float32(chunks: Iterator[Tensor]) -> Iterator[Tensor]:
    """Between chunks, the caller has its own default type."""
    return iter(float32_by_default()(lambda: next(chunks, None)), None)


def write_stream(takes: Iterable[Take], rate: int, out: IO[bytes]) -> None:
    """One 16-bit WAV of unknown length. It ends quietly when its reader does.

    The highest peak is not known ahead, so the level falls whenever one would clip, and stays down.
    """
    peak, has_header = torch.ones(1), False
    try:
        for chunk in (chunk for take in takes for chunk in _chunks_of(take)):
            if not chunk.isfinite().all():
                raise InputError(
                    "The sound is not finite. Try less guidance or another checkpoint."
                )
            if not has_header:
                has_header = bool(out.write(_wav_header(rate, len(chunk))))
            peaks = chunk.abs().amax(0).maximum(peak).cummax(0).values
            samples = quantised((chunk / peaks).T.numpy(), 16) >> 16
            peak = peaks[-1:]
            out.write(samples.astype("<i2").tobytes())
            out.flush()
    except BrokenPipeError:  # Python would meet it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())


def _chunks_of(take: Take) -> Iterator[Tensor]:
    """A take that is to match a recording's level must be whole first."""
    return filter(Tensor.numel, take.chunks if take.level is None else [take.joined().audio])


def _wav_header(rate: int, channels: int) -> bytes:
    """libsndfile writes no WAV to a pipe."""
    layout = 16, 1, channels, rate, 2 * channels * rate, 2 * channels, 16
    fields = b"RIFF", _UNKNOWN_SIZE, b"WAVEfmt ", *layout, b"data", _UNKNOWN_SIZE
    return struct.pack("<4sI8sIHHIIHH4sI", *fields)
