"""All of a model's conditioners, and the one condition that they give its backbone."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unhiss.condition import Condition
from unhiss.conditioning import label, pitch, prompt, shift, tempo  # noqa: F401 (They register.)
from unhiss.conditioning.base import Conditioner, Files, Generate
from unhiss.conditioning.damage import Damage
from unhiss.conditioning.exact import Exact
from unhiss.conditioning.mel import Mel
from unhiss.conditioning.request import ASKING_KEYS, Place, Request
from unhiss.configs.schema import Config
from unhiss.data.loader import Batch
from unhiss.errors import InputError
from unhiss.registry import find_part

States = dict[str, dict[str, Any]]


class Conditioning:
    def __init__(self, config: Config, states: States) -> None:
        settings, self._can_guide = config.settings(), config.train.label_dropout > 0
        self._is_distilled = config.model.distilled  # Its guidance is folded in.
        self._all: dict[str, Conditioner] = {
            name: find_part("conditioner", name)(settings, copy.deepcopy(states.get(name, {})))
            for name in config.conditioners
        }
        self.paired = next((x for x in self._all.values() if isinstance(x, Mel)), None)
        self.exact = next((x for x in self._all.values() if isinstance(x, Exact)), None)
        self.damage = next((x for x in self._all.values() if isinstance(x, Damage)), None)

    @property
    def _told(self) -> dict[str, Conditioner]:
        return {name: part for name, part in self._all.items() if part.width}

    @property
    def guided(self) -> list[str]:
        return [name for name, part in self._told.items() if part.is_guided]

    def width(self, along_frames: bool) -> int:
        return sum(x.width for x in self._all.values() if x.along_frames == along_frames)

    def vector_names(self) -> list[tuple[str, object]]:
        parts = ((name, part) for name, part in self._told.items() if not part.along_frames)
        return [(name, row) for name, part in parts for row in part.names()]

    def read(self, files: Files) -> None:
        for name, part in self._all.items():
            part.read(files)
            plain = {key: x for key, x in part.state.items() if not isinstance(x, Tensor)}
            # Hours of training should not end in a checkpoint or an export that differs.
            if json.loads(json.dumps(plain, skipkeys=True, default=repr)) != plain:
                raise InputError(
                    f"The state of the conditioner {name} cannot be stored. Keep to tensors, and "
                    "to numbers, text, and lists and dicts of those, with text as keys."
                )

    def states(self) -> States:
        return {name: part.state for name, part in self._all.items()}

    def of_batch(self, batch: Batch, frames: int, kept: Tensor) -> Condition:
        """`kept` [len(guided), B] is zero where one of `guided` is hidden."""
        values, masks = {}, dict(zip(self.guided, kept, strict=True))
        for name, part in self._told.items():
            shape = (len(batch.numbers), part.width, frames)[: 2 + part.along_frames]
            value = _checked(part.of_batch(batch), shape, f"{name}'s of_batch", batch.data.device)
            if name in masks:
                value = value * masks[name].view(-1, *[1] * (value.ndim - 1))
            values[name] = value
        return self._joined(values)

    def of_request(
        self, request: Request, places: Sequence[Place], device: torch.device
    ) -> tuple[Condition, Condition | None]:
        """The condition for these sounds, and the one to guide away from if there is any."""
        values, hidden = {}, {}
        for name, part in self._told.items():
            shape = (part.width, places[0].frames)[: 1 + part.along_frames]
            asked = [part.of_request(request, place) for place in places]
            against = [part._against(request, place) for place in places]
            values[name] = _stacked(asked, shape, name, device)
            if part.is_guided and any(row is not None for row in asked + against):
                hidden[name] = _stacked(against, shape, name, device)
        is_guided = hidden and not self._is_distilled
        return self._joined(values), self._joined(values | hidden) if is_guided else None

    def check(self, request: Request) -> None:
        answered = {key for part in self._all.values() for key in part._keys}
        for key, experiment in ASKING_KEYS.items():
            if request[key] is not None and key not in answered:
                offers = "; and ".join(filter(None, (x._offer() for x in self._all.values())))
                can = f"It takes {offers}" if offers else "It makes any sound like its data"
                raise InputError(
                    f"This model cannot be asked for generate.{key}. {can}. "
                    f"experiment={experiment} trains one that can."
                )
        if self._is_distilled and request.negative_prompt is not None:
            raise InputError(
                "A distilled model has its guidance folded in, and cannot steer away from "
                "generate.negative_prompt. Drop it, or use the model that taught this one."
            )
        for part in self._all.values():
            part.check(request)
        if self.guided and request.guidance != 1 and not self._can_guide:
            raise InputError(
                "With train.label_dropout=0 the model never learns what to guide away from. "
                "Set generate.guidance=1."
            )

    def needs_paired(self, asked_by: str) -> Mel:
        if self.paired is None:
            raise InputError(
                f"This model takes no mel, so drop {asked_by}. experiment=vocoder trains one "
                "that does."
            )
        return self.paired

    def label(self, request: Request, number: int) -> str | None:
        return next(filter(None, (x._label(request, number) for x in self._all.values())), None)

    def title(self, request: Request, number: int) -> str:
        return ", ".join(filter(None, (x._title(request, number) for x in self._all.values())))

    def tags(self, request: Request, number: int) -> dict[str, Any]:
        """What a sound's `Take` says of it. A note or a tempo names it, whatever else was asked."""
        parts = [self.exact] if self.exact else self._all.values()
        tags = {key: tag for x in parts for key, tag in x._tags(request, number).items()}
        return tags | {"label": self.label(request, number), "title": self.title(request, number)}

    def met(self, request: Request, count: int, generate: Generate) -> dict[str, Sequence[float]]:
        figures = (part._met(request, count, generate) for part in self._all.values())
        return {name: results for found in figures for name, results in found.items()}

    def labels_in_turn(self, request: Request) -> tuple[str, ...]:
        """Each that the request goes through, once."""
        count = 1 if request.is_morph else len(request.labels_in_turn) or self.usual_count()
        labels = (self.label(request, number) for number in range(count))
        return tuple(dict.fromkeys(filter(None, labels)))

    def usual_count(self) -> int:
        return max(part._usual_count() for part in self._all.values())

    def _joined(self, values: Mapping[str, Tensor]) -> Condition:
        def join(along_frames: bool) -> Tensor | None:
            parts = [values[x] for x in values if self._all[x].along_frames == along_frames]
            # Networks cache what they make of a sequence by its identity.
            return torch.cat(parts, 1) if len(parts) > 1 else next(iter(parts), None)

        return Condition(join(False), join(True))


def _stacked(rows: list[Any], shape: tuple[int, ...], name: str, device: torch.device) -> Tensor:
    rows = [torch.zeros(shape) if row is None else row for row in rows]
    return torch.stack([_checked(row, shape, f"{name}'s of_request", device) for row in rows])


def _checked(value: Any, shape: tuple[int, ...], source: str, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(value, dtype=torch.float32, device=device)
    if tensor.shape != shape:
        raise InputError(
            f"The conditioner {source} gave shape {list(tensor.shape)}, where {list(shape)} is "
            "needed. Correct it, or its `width` and `along_frames`."
        )
    return tensor
