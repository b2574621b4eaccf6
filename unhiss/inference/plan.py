"""What a config asks of a model, checked before any of it is done."""

import copy
import dataclasses
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from unhiss.assembly.build import AudioFormat
from unhiss.configs.identity import SHAPING_KEYS
from unhiss.configs.schema import Config
from unhiss.diffusion.process import Process
from unhiss.diffusion.schedules import Schedule
from unhiss.editing.following import MelInput
from unhiss.editing.sources import Source
from unhiss.editing.timeline import Timeline
from unhiss.errors import InputError, suggest

_USUAL_MORPH = 8
_USUAL_SECONDS = 12  # For bands, whose segments may be longer.


@dataclass
class Plan:
    """What `config.generate` asks of a model. Making one checks the request."""

    config: Config
    known_labels: Sequence[str]
    process: Process
    mel: MelInput | None = None
    source: Source | None = None

    def __post_init__(self) -> None:
        settings, audio = self.config.generate, AudioFormat.of(self.config.dataset)
        shaping = [key for key in SHAPING_KEYS if self.config.get(key) != Config().get(key)]
        if not self.config.model.unconditional and (shaping or self.source):
            raise InputError(
                f"A vocoder renders its mel as it is, so drop {next(iter(shaping), 'input')}."
            )
        self.is_morph = settings.morph_seed is not None or settings.morph_label is not None
        self.timeline, usual = None, audio.segment_length
        if self.config.has_bands:
            usual = min(usual, _USUAL_SECONDS * audio.sampling_rate)
        if self.source or any("morph" not in key for key in shaping):
            self.timeline = Timeline.of(settings, audio._replace(segment_length=usual), self.source)
        self.rate = self.timeline.rate if self.timeline else audio.sampling_rate
        shaped = self.mel or self.timeline
        self.length = shaped.length if shaped else usual
        is_plain = self.source is None and not settings.loop
        if self.config.has_bands and is_plain and self.length <= audio.segment_length:
            self.timeline = None  # Their network makes any length up to a segment in one go.
        self.count = self._usual_count() if settings.n_samples is None else settings.n_samples
        self.cycle = self._labels_in_turn(settings.label)
        self.last_label = self._label_to_morph_to(settings.morph_label)
        if self.known_labels and settings.guidance != 1 and not self.config.train.label_dropout:
            raise InputError(
                "With train.label_dropout=0 the model never learns what to guide away from. "
                "Set generate.guidance=1."
            )
        self.sigmas = self._sigmas()

    def lasting(self, length: int) -> "Plan":
        """As many sounds, cut down to `length` samples."""
        if length >= self.length:
            return self
        config = copy.deepcopy(self.config)
        config.generate.seconds, config.generate.n_samples = length / self.rate, self.count
        return dataclasses.replace(self, config=config)

    def label_of(self, number: int) -> str | None:
        """For a morph, the label that it starts from."""
        return self.cycle[0 if self.is_morph else number % len(self.cycle)] if self.cycle else None

    def progress(self, number: int) -> float:
        """How far along a morph this sound is."""
        return number / (self.count - 1) if self.is_morph else 0.0

    def label_weights(self, number: int) -> list[float]:
        first, share = self.label_of(number), self.progress(number)
        last = self.last_label or first
        return [(1 - share) * (x == first) + share * (x == last) for x in self.known_labels]

    def _usual_count(self) -> int:
        if self.is_morph:
            return _USUAL_MORPH
        if self.source or self.config.generate.seconds or not self.config.model.unconditional:
            return 1
        return min(32, max(8, len(self.known_labels)))

    def _labels_in_turn(self, label: str | None) -> Sequence[str]:
        if label is not None:
            return [self._known(label, "generate.label")]
        # An input is not of just any label.
        return self.known_labels if self.config.model.unconditional and not self.source else []

    def _label_to_morph_to(self, label: str | None) -> str | None:
        if self.is_morph and self.count == 1:
            raise InputError("A morph has two ends, so set generate.n_samples to 2 or more.")
        known = None if label is None else self._known(label, "generate.morph_label")
        if known and self.config.generate.label is None:
            raise InputError(
                "generate.morph_label needs a label to start from. Set generate.label."
            )
        return known

    def _known(self, label: str, key: str) -> str:
        label = unicodedata.normalize("NFC", label)
        if label in self.known_labels:
            return label
        if not self.known_labels:
            raise InputError(f"This model was trained without labels, so drop {key}={label}.")
        raise InputError(
            f"This model has no label {label!r}. {suggest(label, self.known_labels, 200)}"
        )

    def _sigmas(self) -> list[float]:
        fast, steps = self.config.diffusion.beta, self.config.generate.steps
        if not fast or not self.config.uses("diffusion.beta"):
            return self.process.sampling_sigmas(steps).tolist()
        if steps not in (None, len(fast)):
            raise InputError("diffusion.beta and generate.steps both set the steps. Drop one.")
        levels, trained = Schedule(fast).noise_levels(), float(self.process.levels(1)[0])
        if levels[-1] > trained * 1.001:
            raise InputError(
                f"diffusion.beta reaches a noise level of {levels[-1]:.3g}, beyond the "
                f"{trained:.3g} that the model was trained on. Lower the last betas."
            )
        return [*levels.flip(0).tolist(), 0.0]
