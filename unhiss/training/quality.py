"""A cheap score and a verdict for each preview, and real clips to set beside it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from unhiss.audio.mono import mono
from unhiss.conditioning.base import first_batches
from unhiss.conditioning.mel import Mel
from unhiss.conditioning.request import Request
from unhiss.editing.timeline import at_least
from unhiss.editing.tracks import Track
from unhiss.evaluation.centring import Centred
from unhiss.evaluation.clips import Clips
from unhiss.evaluation.copies import OF_PASSAGES
from unhiss.evaluation.distances import kernel_distance, median_bandwidth
from unhiss.evaluation.embedding import SpectralStatistics
from unhiss.evaluation.fidelity import stft_distance
from unhiss.evaluation.real_audio import RealAudio
from unhiss.evaluation.verdict import Verdict, flaw
from unhiss.inference.pipeline import Sample
from unhiss.reporting.gallery import MOST_SOUNDS
from unhiss.reporting.keys import PREVIEW_KAD, PREVIEW_STFT_DISTANCE
from unhiss.training.trainer import Trainer

_MOST_CLIPS, _FEWEST_HELD_OUT = 256, 10
_RECORDINGS = 8
# Looking for copies reads all of the data. It waits until that could have been learnt by heart,
# and then takes about a hundredth of the time.
_EPOCHS_TO_MEMORISE, _TRAINING_PER_SEARCHED_SECOND = 10, 0.3


class Findings(NamedTuple):
    scores: dict[str, float]
    flaw: Verdict | None = None


class Quality:
    def __init__(self, trainer: Trainer, previews: Request) -> None:
        self._trainer, self._previews = trainer, previews
        self._paired, labels = trainer.conditioning.paired, trainer.data.labels
        held_out, fewest = trainer.data.validation, 1 if self._paired else _FEWEST_HELD_OUT
        self._training = RealAudio(trainer.data.training.plain(), labels, "training")
        self.reference = self._training
        self._embed = Centred(SpectralStatistics(), self._training.rate, self._training)
        self.needs_bands = self._training.copy_test is OF_PASSAGES and not trainer.config.is_compact
        self._copied, self._searched_at = 0.0, 0.0
        if held_out and held_out.epoch_size >= fewest:
            self.reference = RealAudio(held_out, labels, "held-out")

    def measure(self, previews: Sequence[Sample]) -> Findings:
        if self._paired:
            return Findings({PREVIEW_STFT_DISTANCE: self._stft_distance(self._paired)})
        if not previews:
            return Findings({})
        training, size = self._training, self._training.segments.length
        cut = (
            x._replace(audio=part)
            for x in previews
            for part in at_least(x.audio, size).unfold(1, size, size).unbind(1)
        )
        clips = Clips.of(cut, training.rate, SpectralStatistics(), training.copy_test)
        scores = {}
        if min(len(clips), len(self._real)) >= 2:
            ours, bandwidth = self._embed.centre(clips).embeddings, median_bandwidth(self._real)
            scores[PREVIEW_KAD] = kernel_distance(self._real, ours, bandwidth).value
        real = torch.cat([self._embed.known(label) for label in dict.fromkeys(clips.labels)])
        copied = self._copied_share(clips)
        return Findings(scores, flaw(clips.embeddings, real, self._noise, copied))

    def _copied_share(self, clips: Clips) -> float:
        """Of these clips, or of the last that were looked for."""
        trainer, training = self._trainer, self._training
        segments = training.segments
        seconds = segments.epoch_size * segments.length / training.rate
        due_at = self._searched_at + _TRAINING_PER_SEARCHED_SECOND * seconds
        is_due = trainer.used >= 1 or trainer.seconds >= due_at
        is_due &= not trainer.config.is_exact  # Notes and a kit's hits should be as recorded.
        if is_due and trainer.examples >= _EPOCHS_TO_MEMORISE * segments.epoch_size:
            least = {label: training.least_for_a_copy(label) for label in set(clips.labels)}
            bounds = torch.tensor([least[label] for label in clips.labels])
            is_copy = training.likeness(clips.templates) >= bounds
            self._copied, self._searched_at = float(is_copy.float().mean()), trainer.seconds
        return self._copied

    @cached_property
    def _noise(self) -> Tensor:
        noise = self._training.noise([None] * 4)
        return Clips.of(noise, self._training.rate, SpectralStatistics()).embeddings

    @cached_property
    def real_sounds(self) -> list[Sample]:
        """One for each preview that the page shows, with its label or its mel."""
        request, trainer = self._previews, self._trainer
        if self._paired:
            (batch,) = first_batches(self.reference.segments, 1, torch.device("cpu"))
            return [] if request.mel_name else [Sample(0, None, batch.audio[0])]
        plan = trainer.pipeline.plan(request)
        numbers = range(min(plan.count, MOST_SOUNDS))
        wanted = Counter(trainer.conditioning.label(plan.request, number) for number in numbers)
        sounds: list[Sample] = []
        for label, count in wanted.items():
            sounds += self._training.with_label(label).lasting(plan.length).clips(count)
        return sounds

    @cached_property
    def _real(self) -> Tensor:
        return self._embed(self.reference.clips(_MOST_CLIPS)).embeddings

    def _stft_distance(self, paired: Mel) -> float:
        trainer, scores = self._trainer, []
        # The networks that work on samples are too slow for more than one.
        count = _RECORDINGS if trainer.config.model.backbone == "frame" else 1
        (batch,) = first_batches(self.reference.segments, count, torch.device("cpu"))
        for clip, frames in zip(batch.audio, paired.of_batch(batch), strict=True):
            output = trainer.pipeline.sound(self._previews, track=Track(frames, clip.shape[1]))
            scores.append(stft_distance(mono(clip), mono(output), self.reference.rate))
        return statistics.fmean(scores)
