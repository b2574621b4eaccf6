"""A generator's conditioners as inputs of its graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unhiss.conditioning.label import Label
from unhiss.conditioning.pitch import Pitch
from unhiss.conditioning.prompt import _DEVIATIONS_ASKED, Prompt, _values
from unhiss.conditioning.request import Place
from unhiss.conditioning.tempo import Tempo
from unhiss.conditioning.traits import TRAITS
from unhiss.errors import InputError
from unhiss.inference.graphs.parts import BATCH
from unhiss.inference.rendering import Conditions, Renderer
from unhiss.onnx.tracer import Port

Inputs = dict[str, Tensor]


class Asking:
    """Any other conditioner, such as a plugin's, keeps the values that it has at the export."""

    def __init__(self, renderer: Renderer) -> None:
        self.inputs: dict[str, Port] = {}
        self.facts: dict[str, Any] = {}
        self._conditioning, request = renderer.conditioning, renderer.plan.request
        self._asked: dict[str, Callable[[Inputs], Tensor]] = {}
        self._hidden: dict[str, Tensor] = {}
        self._labels: list[Any] = [None]
        place = Place(0, 0.0, 0, 1)
        for name, part in sorted(
            self._conditioning._told.items(), key=lambda x: not isinstance(x[1], Label)
        ):
            zeros, against = torch.zeros(1, part.width), None
            if part is self._conditioning.paired:
                continue
            if part.along_frames:
                raise InputError(
                    f"A graph cannot hold the conditioner {name}, which has values for each "
                    "frame. Export to a .safetensors file."
                )
            is_told = True
            if isinstance(part, Label) and not self._conditioning.paired:
                self._asked[name] = self._label(part)
            elif isinstance(part, Prompt):
                self._asked[name] = self._prompt(part)
            elif isinstance(part, Pitch):
                self._asked[name] = self._note(part)
            elif isinstance(part, Tempo):
                self._asked[name] = self._tempo(part)
            else:
                row, against = part.of_request(request, place), part._against(request, place)
                self._asked[name] = _always(_as_row(row, zeros))
                is_told = row is not None or against is not None
            if part.is_guided and is_told and not self._conditioning._is_distilled:
                self._hidden[name] = _as_row(against, zeros)

    def conditions(self, inputs: Inputs, count: int, more: Inputs | None = None) -> Conditions:
        """For `count` sounds. `more` has the values of a paired conditioner."""

        def joined(rows: Inputs) -> Any:
            rows = {name: row.expand(count, -1) for name, row in rows.items()} | (more or {})
            return self._conditioning._joined(
                {name: rows[name] for name in self._conditioning._told}
            )

        asked = {name: values(inputs) for name, values in self._asked.items()}
        return joined(asked), joined(asked | self._hidden) if self._hidden else None

    def _label(self, part: Label) -> Callable[[Inputs], Tensor]:
        self.inputs["label"] = Port([BATCH], torch.int64)
        self.facts["labels"] = self._labels = part.names()
        return lambda inputs: (
            torch.arange(part.width)[inputs["label"], None] == torch.arange(part.width)
        ).float()

    def _prompt(self, part: Prompt) -> Callable[[Inputs], Tensor]:
        words = part.state["words"]
        self.inputs["prompt"] = Port([BATCH, part.width])
        self.facts |= {"words": words, "traits": [list(pair) for pair in TRAITS]}
        return lambda inputs: _values(
            inputs["prompt"][:, : len(words)], _DEVIATIONS_ASKED * inputs["prompt"][:, len(words) :]
        )

    def _note(self, part: Pitch) -> Callable[[Inputs], Tensor]:
        self.inputs["note"] = Port([BATCH])
        ranges = self.facts["notes"] = [list(part._range(label)) for label in self._labels]

        def values(inputs: Inputs) -> Tensor:
            low, high = torch.tensor(ranges).float()[inputs.get("label", [0])].unbind(1)
            return part._peaks(inputs["note"].clamp(low, high)[:, None])

        return values

    def _tempo(self, part: Tempo) -> Callable[[Inputs], Tensor]:
        self.inputs["bpm"] = Port([])
        low, usual, high = part.state["tempi"]
        self.facts |= {"bpm": usual, "bpm_range": list(part._limits())}
        return lambda inputs: (inputs["bpm"].clamp(low, high) / 120).log2()[None, None]


def _always(row: Tensor) -> Callable[[Inputs], Tensor]:
    return lambda _: row


def _as_row(values: Any, zeros: Tensor) -> Tensor:
    return zeros if values is None else torch.as_tensor(values, dtype=torch.float32)[None]
