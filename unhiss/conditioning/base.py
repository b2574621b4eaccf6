"""The interface of a conditioner, from the data to a request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unhiss.conditioning.request import Place, Request
from unhiss.data.loader import Batch, in_batches, load_batches
from unhiss.data.segments import Segments

Generate = Callable[[Request], list[Tensor]]  # Each sound is [channels, samples].


@dataclass(frozen=True)
class Files:
    """The audio that a run learns from, held-out files included."""

    root: Path
    paths: Sequence[Path]
    labels: Sequence[str]  # All that occur, in order.
    training: Segments
    validation: Segments | None

    @property
    def names(self) -> list[str]:
        return [path.relative_to(self.root).as_posix() for path in self.paths]

    def audio(self, number: int) -> Tensor:
        """All of `paths[number]` as [channels, samples], at the rate and level of training."""
        corpus = self.training.corpus
        audio = corpus.read(number, 0, int(corpus.lengths[number])) * self.training.gains[number]
        return torch.from_numpy(audio.astype(np.float32))


def first_batches(segments: Any, count: int, device: torch.device) -> Iterator[Batch]:
    """The first examples, with no part of their condition hidden."""
    for batch in load_batches(segments, in_batches(range(count), 16), device):
        yield batch._replace(erased=None)


class Conditioner:
    """One thing that a model is told about a sound, as `width` numbers.

    The backbone embeds those, so it needs no change. Zeros stand for "not told".
    """

    width = 0
    along_frames = False  # Whether the numbers are given for each STFT frame, or once a sound.
    is_guided = True  # Whether training hides it at times, so that guidance can push towards it.
    _keys: tuple[str, ...] = ()  # Those of `ASKING_KEYS` that it answers.

    def __init__(self, settings: Mapping[str, Any], state: dict[str, Any]) -> None:
        """`state` holds tensors and plain values. It is stored, and is empty for a new run."""
        self.settings, self.state = settings, state

    def read(self, files: Files) -> None:
        """Look at the data. It is called whenever training starts or resumes."""

    def of_batch(self, batch: Batch) -> Tensor:
        """The training examples' values: [B, width], or [B, width, frames]."""
        raise NotImplementedError

    def of_request(self, request: Request, place: Place) -> Tensor | Sequence[float] | None:
        """One sound's values, [width] or [width, frames]. None leaves it to the model."""
        raise NotImplementedError

    def check(self, request: Request) -> None:
        """Raise an `InputError` if the request cannot be met."""

    def names(self) -> Sequence[object]:
        """One for each of the values. Fine-tuning keeps the embedding of a name that stays."""
        return range(self.width)

    def _label(self, request: Request, number: int) -> str | None:
        """What a sound is filed under."""
        return None

    def _usual_count(self) -> int:
        """How many sounds it takes to show what it can ask for."""
        return 0

    def _title(self, request: Request, number: int) -> str | None:
        """What was asked of a sound, in a few words."""
        return None

    def _tags(self, request: Request, number: int) -> dict[str, Any]:
        """The `name`, `note` and `tempo` of its `Take`."""
        return {}

    def _offer(self) -> str | None:
        """What can be asked of it, such as `generate.note from C2 to C5`."""
        return None

    def _against(self, request: Request, place: Place) -> Tensor | Sequence[float] | None:
        """The values to guide away from. None is "not told"."""
        return None

    def _met(
        self, request: Request, count: int, generate: Generate
    ) -> Mapping[str, Sequence[float]]:
        """Ask for about `count` sounds, and say by each figure's name how far each was as asked."""
        return {}
