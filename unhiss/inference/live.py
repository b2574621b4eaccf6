"""Vocoding or restoring what is still arriving, in chunks of any size."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.conditioning.mel import Mel
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.editing.sources import Source
from unhiss.errors import InputError
from unhiss.inference import live_restoring, live_vocoding
from unhiss.inference.pipeline import Pipeline


def are_chunks(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, Tensor | np.ndarray | str | bytes)


def latency(pipeline: Pipeline) -> float | None:
    """The most seconds by which a sound trails its input, were computing free."""
    if isinstance(pipeline.conditioning.paired, Mel):
        return live_vocoding.latency(pipeline)
    damage = pipeline.conditioning.damage
    return live_restoring.latency(damage.kinds) if damage else None


def follow(
    pipeline: Pipeline,
    request: Request,
    config: Config,
    chunks: Iterable[Tensor | np.ndarray],
    input_rate: int | None,
) -> Iterator[Tensor]:
    """Audio [channels, samples] for mels [bins, frames], or for audio [channels, samples].

    The request is checked at once, and each chunk is read only when it is needed.
    """
    if latency(pipeline) is None:
        raise InputError(
            "Only vocoders and restorers take chunks. Join them, and pass one tensor or array."
        )
    if (request.n_samples or 1) > 1:
        raise InputError("Chunks give one sound. Drop n_samples.")
    request = dataclasses.replace(request, compile=False)
    theirs, callers = iter(chunks), _Modes.now()

    def arriving(name: str) -> Iterator[tuple[str, Tensor | np.ndarray]]:
        """The caller's code, which may be a network in training, runs as if we were not there."""
        number = 0
        while True:
            with callers.restored():
                try:
                    chunk = next(theirs)
                except StopIteration:
                    break
            number += 1
            source = f"Chunk {number} of {name}"
            if not isinstance(chunk, Tensor | np.ndarray):
                raise InputError(f"{source} is a {type(chunk).__name__}. Pass tensors or arrays.")
            if 0 in chunk.shape:
                raise InputError(f"{source} is empty. Leave such chunks out.")
            yield source, chunk
        if not number:
            raise InputError(f"{name} gave no chunks. Was it used up before?")

    if paired := pipeline.conditioning.paired:
        track = paired.reader(config).from_chunks(arriving("mel"))
        ours = live_vocoding.vocode(pipeline, dataclasses.replace(request, track=track))
    else:
        rate = pipeline.audio.sampling_rate if input_rate is None else input_rate
        plan = pipeline.plan(pipeline.with_input(request, Source.of(torch.zeros(1), rate)))
        ours = live_restoring.restore(pipeline._renderer(plan, None, False), arriving("input"))

    def sounds() -> Iterator[Tensor]:
        nonlocal callers
        while True:
            callers = _Modes.now()
            with _Modes(False, torch.float32, False, False).restored():
                sound = next(ours, None)
            if sound is None:
                return
            if sound.numel():
                yield sound

    return sounds()


class _Modes(NamedTuple):
    """What PyTorch keeps for a whole thread, and so shares between generators."""

    has_grad: bool
    dtype: torch.dtype
    casts_on_cpu: bool
    casts_on_cuda: bool

    @classmethod
    def now(cls) -> "_Modes":
        casts = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
        return cls(torch.is_grad_enabled(), torch.get_default_dtype(), *casts)

    @contextmanager
    def restored(self) -> Iterator[None]:
        before = self.now()
        self._set()
        try:
            yield
        finally:
            before._set()

    def _set(self) -> None:
        torch.set_grad_enabled(self.has_grad)
        torch.set_default_dtype(self.dtype)
        torch.set_autocast_enabled("cpu", self.casts_on_cpu)
        torch.set_autocast_enabled("cuda", self.casts_on_cuda)
