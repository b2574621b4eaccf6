"""A set of sounds, reduced to what the figures need."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unhiss.audio.mono import mono
from unhiss.errors import InputError
from unhiss.evaluation.copies import CopyTest
from unhiss.evaluation.embedding import Embedding
from unhiss.inference.pipeline import Sample

_BATCH = 16


@dataclass
class Clips:
    embeddings: Tensor  # [clips, dimensions]
    labels: list[str | None]
    groups: list[int]  # Clips that were cut from one passage share a number.
    templates: list[Tensor]  # For finding copies. Empty unless they were asked for.

    @classmethod
    def of(
        cls,
        sounds: Iterable[Sample],
        rate: int,
        embedding: Embedding,
        copies: CopyTest | None = None,
    ) -> "Clips":
        """`sounds` are equally long, and only a few are in memory at once."""
        parts, labels, groups, templates, sounds = [], [], [], [], iter(sounds)
        while batch := list(itertools.islice(sounds, _BATCH)):
            audio = torch.stack([sound.audio for sound in batch])
            if not audio.isfinite().all():
                raise NotFinite(
                    "The model's audio is not finite, so it has no score. Lower "
                    "generate.guidance, or choose an earlier generate.ckpt_iter."
                )
            parts.append(embedding(audio if embedding.hears_stereo else mono(audio), rate))
            labels += [sound.label for sound in batch]
            groups += [sound.number for sound in batch]
            templates += [copies.template(clip, rate) for clip in mono(audio)] if copies else []
        return cls(torch.cat(parts) if parts else torch.zeros(0, 0), labels, groups, templates)

    def __len__(self) -> int:
        return len(self.labels)

    def pick(self, places: Sequence[int]) -> "Clips":
        return Clips(
            self.embeddings[list(places)],
            [self.labels[place] for place in places],
            [self.groups[place] for place in places],
            [self.templates[place] for place in places if self.templates],
        )

    def __add__(self, other: "Clips") -> "Clips":
        return Clips(
            torch.cat([self.embeddings, other.embeddings]),
            self.labels + other.labels,
            self.groups + other.groups,
            self.templates + other.templates,
        )

    def places(self) -> dict[str | None, list[int]]:
        places = defaultdict(list)
        for place, label in enumerate(self.labels):
            places[label].append(place)
        return places

    def like(self, labels: Iterable[str | None]) -> "Clips":
        """A clip for each of `labels`, for as long as there are any left."""
        left = self.places()
        return self.pick([left[label].pop(0) for label in labels if left[label]])


class NotFinite(InputError):
    """Generated audio that holds NaN or infinity."""


def halves(groups: Sequence[int], labels: Sequence[str | None] = ()) -> tuple[list[int], list[int]]:
    """The places of two halves that share no group, and have each of `labels` about as often."""
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[(labels[place] or "") if labels else "", group].append(place)
    sides: tuple[list[int], list[int]] = [], []
    for _, places in sorted(members.items(), key=lambda item: item[0][0]):
        min(sides, key=len).extend(places)
    return sorted(sides[0]), sorted(sides[1])
