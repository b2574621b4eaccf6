"""Labels, as weights: one-hot for a label, a blend for a mixture, and zeros for any sound."""

import unicodedata
from collections.abc import Sequence

import torch
from torch import Tensor

from unhiss.conditioning.base import Conditioner, Files
from unhiss.conditioning.request import Place, Request
from unhiss.data.labels import plain_spelling
from unhiss.data.loader import Batch
from unhiss.errors import InputError, abridge, suggest
from unhiss.registry import register


@register("conditioner", "label")
class Label(Conditioner):
    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.names())

    def names(self) -> list[str]:
        return self.state.get("labels", [])

    def read(self, files: Files) -> None:
        self.state["labels"] = list(files.labels)
        self._numbers = torch.from_numpy(files.training.labels)  # Of each file; -1 for none.

    def of_batch(self, batch: Batch) -> Tensor:
        self._numbers = self._numbers.to(batch.clips.device)
        every = torch.arange(self.width, device=batch.clips.device)
        return ((self._numbers[batch.clips][..., None] == every) * batch.shares[..., None]).sum(1)

    def of_request(self, request: Request, place: Place) -> Sequence[float] | None:
        if (first := self._label(request, place.number)) is None:
            return None
        last, share = self._known(request, "morph_label") or first, place.progress
        return [(1 - share) * (x == first) + share * (x == last) for x in self.names()]

    def check(self, request: Request) -> None:
        first = self._known(request, "label")
        if self._known(request, "morph_label") and first is None:
            raise InputError(
                "generate.morph_label needs a label to start from. Set generate.label."
            )

    def _label(self, request: Request, number: int) -> str | None:
        """Each in turn, unless one is asked for. For a morph, the one that it starts from."""
        if request.label is not None:
            return self._known(request, "label")
        if request.source or request.track or not self.width:  # An input is not of just any label.
            return None
        cycle = request.labels_in_turn or self.names()
        return cycle[0 if request.is_morph else number % len(cycle)]

    def _usual_count(self) -> int:
        return self.width

    def _title(self, request: Request, number: int) -> str | None:
        first = self._label(request, number)
        return f"{first} to {request.morph_label}" if request.morph_label else first

    def _offer(self) -> str | None:
        return f"generate.label: {abridge(self.names(), 20)}" if self.width else None

    def _known(self, request: Request, key: str) -> str | None:
        if request[key] is None:
            return None
        if (label := unicodedata.normalize("NFC", request[key])) in self.names():
            return label
        alike = [x for x in self.names() if plain_spelling(x) == plain_spelling(label)]
        if len(alike) == 1:  # Training may have merged it with that one.
            return alike[0]
        if not self.width:
            raise InputError(
                f"This model was trained without labels, so drop generate.{key}={label}."
            )
        raise InputError(f"This model has no label {label!r}. {suggest(label, self.names(), 200)}")
