"""What is asked of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unhiss.configs.schema import BUILT_IN_KEYS, Config, GenerateConfig
from unhiss.editing.recording import Recording
from unhiss.editing.sources import Source
from unhiss.editing.tracks import Track

# The keys that only some models take, and the experiment that trains one.
ASKING_KEYS = {
    "note": "instrument",
    "bpm": "loops",
    "bars": "loops",
    "prompt": "text",
    "negative_prompt": "text",
}


class Cue(NamedTuple):
    """One note to play."""

    label: str | None
    note: int  # MIDI
    take: int  # How many like it come before.


@dataclass(frozen=True)
class Request(GenerateConfig):
    """The `generate.` keys, once settled, with the sounds and frames that they name."""

    betas: list[float] | None = None  # A fast schedule, in place of `steps`.
    added: Mapping[str, Any] = field(default_factory=dict)  # Plugins' keys.
    source: Source | None = None
    recording: Recording | None = None  # For a restorer, in place of `source`.
    track: Track | None = None
    labels_in_turn: tuple[str, ...] = ()  # In place of all of the model's.
    cues: tuple[Cue, ...] = ()  # For an instrument, one for each sound.
    heard: Any = None  # The pitch or the tempo of `source`, once it has been found.

    @classmethod
    def of(cls, config: Config, **more: Any) -> "Request":
        betas = config.diffusion.beta if config.uses("diffusion.beta") else None
        added = {name: x for name, x in config.settings().items() if name not in BUILT_IN_KEYS}
        added = {name: x for name, x in added.items() if name.startswith("generate.")}
        return cls(**vars(config.generate), betas=betas, added=added, **more)

    def __getitem__(self, name: str) -> Any:
        if name in self.added:
            return self.added[name]
        return getattr(self, name.removeprefix("generate."))

    def take(self, number: int) -> int:
        """What decides a sound's noise. An instrument's notes share theirs, so that they match."""
        return self.cues[number].take if self.cues else number

    @property
    def is_morph(self) -> bool:
        return self.morph_seed is not None or self.morph_label is not None


class Place(NamedTuple):
    """The part of a request's output that is about to be made."""

    number: int  # Which of its sounds, from 0.
    progress: float  # How far along a morph that is, from 0 to 1.
    start: int  # The first sample. It is negative in the lead-in to a vocoder's sound.
    frames: int  # The STFT frames from there on.
