"""What the kinds of graph have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.editing.chunker import Window
from unhiss.onnx.tracer import Axis, Port
from unhiss.runtime.recurrence import recur

BATCH = Axis("batch")


class Design(NamedTuple):
    kind: str
    inputs: dict[str, Port]
    run: Callable[..., Tensor]  # The inputs, by name -> audio [batch, channels, samples]
    facts: dict[str, Any]  # What a user needs to feed it, for the metadata.


def each_row(run: Callable[..., Tensor], *batches: Tensor | None) -> Tensor:
    """`run` gets batches of one, which keeps its work in a CPU's cache. Scalars are shared."""

    def step(row: int, _: None) -> tuple[None, Tensor]:
        return None, run(*(x if x is None or not x.ndim else x.narrow(0, row, 1) for x in batches))[
            0
        ]

    return recur(next(x for x in batches if x is not None).shape[0], step)[1]


def with_length(audio: Tensor, length: int) -> Tensor:
    return F.pad(audio, (0, length - audio.shape[-1]))


def blank_window(start: int, channels: int, size: int) -> Window:
    return Window(
        1, start, torch.zeros(1, channels, size), torch.ones(size), torch.ones(size).bool()
    )


def chained(
    first: Tensor, count: int, stride: int, start: int, following: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """`first` [..., size], and `count` more windows, each made from its number and the last.

    They stand `stride` samples apart, and each takes over at its own sample `start`.
    """

    def step(number: int, last: Tensor) -> tuple[Tensor, Tensor]:
        return following(number + 1, last), last[..., start : start + stride]

    last, chunks = recur(count, step, first)
    return torch.cat([first[..., :start], chunks.movedim(0, -2).flatten(-2), last[..., start:]], -1)
