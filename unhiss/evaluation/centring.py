"""Embeddings less their label's mean. The gaps between labels would drown all else."""

import dataclasses
from collections.abc import Iterable

import torch
from torch import Tensor

from unhiss.evaluation.clips import Clips
from unhiss.evaluation.embedding import Embedding
from unhiss.evaluation.real_audio import RealAudio
from unhiss.inference.pipeline import Sample

_CLIPS_FOR_A_MEAN = 24


class Centred:
    """Embeds sounds, with the means of `training` taken off if there is any."""

    def __init__(self, embedding: Embedding, rate: int, training: RealAudio | None) -> None:
        self._embedding, self._rate, self._training = embedding, rate, training
        self._known: dict[str | None, Tensor] = {}

    def __call__(self, sounds: Iterable[Sample]) -> Clips:
        return self.centre(Clips.of(sounds, self._rate, self._embedding))

    def centre(self, clips: Clips) -> Clips:
        if self._training is None:
            return clips
        means = torch.stack([self.known(label).mean(0) for label in clips.labels])
        return dataclasses.replace(clips, embeddings=clips.embeddings - means)

    def known(self, label: str | None) -> Tensor:
        """The embeddings of a few training clips of this label, as they are."""
        if label not in self._known:
            assert self._training is not None
            clips = self._training.with_label(label).clips(_CLIPS_FOR_A_MEAN)
            self._known[label] = Clips.of(clips, self._rate, self._embedding).embeddings
        return self._known[label]
