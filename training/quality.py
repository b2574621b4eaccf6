"""A cheap score for each preview, and real clips to set beside it."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from unhiss.evaluation.centring import Centred
from unhiss.evaluation.distances import kernel_distance, median_bandwidth
from unhiss.evaluation.embedding import LogMelStatistics
from unhiss.evaluation.fidelity import stft_distance
from unhiss.evaluation.gallery import MOST_SOUNDS
from unhiss.evaluation.keys import PREVIEW_KAD, PREVIEW_STFT_DISTANCE
from unhiss.evaluation.real_audio import RealAudio
from unhiss.inference.pieces import MelInput
from unhiss.inference.plan import Plan
from unhiss.inference.sampling import Sample, sample
from unhiss.training.trainer import Trainer

_MOST_CLIPS, _FEWEST_HELD_OUT = 256, 10
_RECORDINGS = 8


class Quality:
    def __init__(self, trainer: Trainer, previews: Plan) -> None:
        self._trainer, self._previews = trainer, previews
        self._is_vocoder = not trainer.config.model.unconditional
        held_out, fewest = trainer.data.validation, 1 if self._is_vocoder else _FEWEST_HELD_OUT
        self._training = RealAudio(trainer.data.training.plain(), trainer.labels, "training")
        self.reference = self._training
        self._embed = Centred(LogMelStatistics(), self._training.rate, self._training)
        if held_out and held_out.epoch_size >= fewest:
            self.reference = RealAudio(held_out, trainer.labels, "held-out")

    def measure(self, previews: Sequence[Sample]) -> dict[str, float]:
        if self._is_vocoder:
            return {PREVIEW_STFT_DISTANCE: self._stft_distance()}
        if min(len(previews), len(self._real)) < 2:
            return {}
        ours = self._embed(previews).embeddings
        return {PREVIEW_KAD: kernel_distance(self._real, ours, median_bandwidth(self._real)).value}

    @cached_property
    def real_sounds(self) -> list[Sample]:
        """One for each preview that the page shows, with its label or its mel."""
        plan = self._previews
        if self._is_vocoder:
            ((audio, _),) = self._trainer.with_mels(self.reference.segments, 1)
            return [] if plan.config.generate.mel_name else [Sample(0, None, audio[0].cpu())]
        wanted = Counter(map(plan.label_of, range(min(plan.count, MOST_SOUNDS))))
        sounds: list[Sample] = []
        for label, count in wanted.items():
            sounds += self._training.with_label(label).clips(count)
        return sounds

    @cached_property
    def _real(self) -> Tensor:
        return self._embed(self.reference.clips(_MOST_CLIPS)).embeddings

    def _stft_distance(self) -> float:
        trainer, scores = self._trainer, []
        # The networks that work on samples are too slow for more than one.
        count = _RECORDINGS if trainer.config.model.backbone == "frame" else 1
        ((clips, mels),) = trainer.with_mels(self.reference.segments, count)
        assert mels is not None
        for clip, mel in zip(clips.cpu(), mels.cpu(), strict=True):
            plan = dataclasses.replace(self._previews, mel=MelInput(mel, clip.shape[1]))
            plan.count = 1
            (output,) = sample(trainer.averaged, trainer.early_weights, plan)
            scores.append(stft_distance(clip.mean(0), output.audio.mean(0), self.reference.rate))
        return statistics.fmean(scores)
