"""The note that an instrument plays."""

import dataclasses
import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.mono import mono
from unhiss.audio.notes import note_name, parse_notes
from unhiss.audio.pitch import find_notes, hear_pitch
from unhiss.conditioning.base import Files, Generate
from unhiss.conditioning.exact import Exact
from unhiss.conditioning.request import Cue, Place, Request
from unhiss.data.cache import digest
from unhiss.data.examples import analysed
from unhiss.data.levels import Levels
from unhiss.data.loader import Batch
from unhiss.data.note_examples import NoteExamples
from unhiss.data.segments import PEAK, Segments
from unhiss.diffusion.harmonics import Harmonics, blend, faded
from unhiss.editing.sources import Source
from unhiss.editing.timeline import excerpt
from unhiss.errors import InputError, abridge
from unhiss.log import log
from unhiss.registry import register

_SPACING = 3  # Semitones between the values' peaks.
_REACH = 12  # Semitones beyond the recorded notes, which get the timbre of the nearest.
_HEARD_SECONDS, _MOST_SCORED = 10, 48
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@register("conditioner", "pitch")
class Pitch(Exact):
    """Its state has the lowest and highest recorded note of each label, in `ranges`."""

    width, _keys, _what = 129 // _SPACING + 1, ("note",), "clear pitch"

    def read(self, files: Files) -> None:
        rate, labels = files.training.corpus.rate, files.training.labels
        self._found = self._find(
            files,
            lambda sound, report: find_notes(files.names, sound, rate, report),
            _HEARD_SECONDS,
        )
        self._pitches = np.array([x or 0.0 for x in self._found], np.float32)
        notes: dict[str, list[int]] = {}
        for clip in self.usable(files.training):
            label = files.labels[labels[clip]] if labels[clip] >= 0 else ""
            notes.setdefault(label, []).append(round(self._found[clip]))
        if silent := sorted({*files.labels} - {*notes}):
            raise InputError(
                f"No training file of {abridge(silent)} has a clear pitch. Move those out of "
                f"{files.root}, or set dataset.labels=none."
            )
        self.state["ranges"] = {label: [min(x), max(x)] for label, x in sorted(notes.items())}
        log.info(f"Notes: {self._spelled(0)}")

    def examples(
        self, audio: Segments, space: Harmonics, clips: list[int], in_a_step: int | None
    ) -> NoteExamples:
        corpus, length = audio.corpus, self.audio.segment_length

        def analyse(clip: int) -> np.ndarray:
            sound = corpus.read(clip, corpus.onsets[clip], length)[0] * audio.gains[clip]
            return space.analyse(torch.from_numpy(sound).float(), self._found[clip]).numpy()

        kind = f"harmonics{digest(space.VERSION, space.rate, space.exponent, length)}"
        frames = analysed(audio, kind, len(space.mean), self._found, analyse)
        return NoteExamples(audio, clips, in_a_step, frames, self._pitches, blend)

    def of_batch(self, batch: Batch) -> Tensor:
        return self._peaks(batch.of_files(torch.from_numpy(self._pitches)[:, None]))

    def of_request(self, request: Request, place: Place) -> Tensor:
        cue = request.cues[place.number]
        labels = cue.label, request.morph_label or cue.label
        first, last = (float(np.clip(cue.note, *self._range(label))) for label in labels)
        return self._peaks(torch.tensor(first + place.progress * (last - first)))

    def settle(self, request: Request, count: int) -> Request:
        self._refuse(
            request,
            {
                "inpaint": "It makes whole notes. Vary one with generate.strength.",
                "loop": "For notes that hold, set generate.export=NAME.sfz.",
            },
        )
        longest = self.audio.segment_length / self.audio.sampling_rate
        if (request.seconds or 0) > longest + 0.01:
            raise InputError(
                f"This model's notes last up to {longest:.2f} s. Lower generate.seconds, set "
                "generate.export=NAME.sfz for notes that hold, or train with a longer "
                "dataset.segment_length."
            )
        labels: list[str | None] = [*request.labels_in_turn] or [None]
        if given := request.source:
            request = self._listen_to(request, given)
            if request.seconds is None and given.audio.shape[1] / given.rate > longest + 0.01:
                log.info(f"{given.name} is cut to {longest:.2f} s, this model's longest note.")
        if request.note is not None or request.heard:
            notes = parse_notes(request.note) if request.note else [round(request.heard or 0)]
            pairs = self._playable(labels, notes)
            if request.is_morph and len(pairs) > 1:
                raise InputError("A morph plays one note. Name one, and one generate.label.")
            takes = count if request.is_morph or request.n_samples is not None else 1
            pairs *= takes
        else:  # A spread over each instrument.
            pairs = []
            for number in range(count):
                turn, place = divmod(0 if request.is_morph else number, len(labels))
                low, high = self._range(labels[place])
                share = (0.5 + turn * _GOLDEN_RATIO) % 1
                pairs.append((labels[place], low + int(share * (high - low + 1))))
        cues, made = [], Counter[tuple[str | None, int]]()
        for pair in pairs:
            cues.append(Cue(*pair, made[pair]))
            made[pair] += 1
        turns = tuple(cue.label for cue in cues if cue.label)
        return dataclasses.replace(
            request, cues=tuple(cues), labels_in_turn=turns, n_samples=len(cues)
        )

    def length(self, request: Request, rate: int) -> int:
        longest = self.audio.segment_length / self.audio.sampling_rate
        given = request.source and request.source.audio.shape[1] / request.source.rate
        return round(min(longest, request.seconds or given or longest) * rate)

    def frames(self, request: Request, space: Harmonics) -> int:
        return space.shape(self.audio.segment_length)[1]

    def analyse(self, request: Request, space: Harmonics) -> Tensor:
        assert request.source and request.heard
        sound, levels = self._conformed(request.source), Levels(space.rate)
        levels.add(sound.numpy())
        gain = PEAK / levels.peak if self.settings["dataset.normalize"] else 1
        note = excerpt(sound[0], levels.span()[0], self.audio.segment_length)
        return space.analyse(gain * note, request.heard)

    def render(self, request: Request, number: int, space: Harmonics, x: Tensor) -> Tensor:
        note = space.render(x, self.audio.segment_length, request.cues[number].note)
        return faded(note[:, : self.length(request, space.rate)], space.rate)

    def _tags(self, request: Request, number: int) -> dict[str, Any]:
        _, note, take = request.cues[number]
        is_numbered = take or request.is_morph
        return {"name": note_name(note) + f"_{take}" * bool(is_numbered), "note": note}

    def recorded(self, label: str | None) -> str:
        """As `generate.note` spells it."""
        return "-".join(map(note_name, self._range(label)))

    def playable_notes(self) -> tuple[str, ...]:
        low, high = self._range(None)
        notes = range(max(0, low - _REACH), min(self._highest(), high + _REACH) + 1)
        return tuple(map(note_name, notes))

    def _title(self, request: Request, number: int) -> str:
        return note_name(request.cues[number].note)

    def _offer(self) -> str:
        return f"generate.note: {self._spelled(_REACH)}"

    def _met(self, request: Request, count: int, generate: Generate) -> dict[str, list[bool]]:
        count = min(count, _MOST_SCORED)
        labels = tuple(filter(None, self.state["ranges"]))
        request = dataclasses.replace(request, n_samples=count, labels_in_turn=labels)
        request, rate = self.settle(request, count), self.audio.sampling_rate
        heard = (hear_pitch(sound[0].numpy(), rate) or 0 for sound in generate(request))
        return {
            "in_tune": [abs(x - c.note) <= 0.25 for x, c in zip(heard, request.cues, strict=True)]
        }

    def _listen_to(self, request: Request, source: Source) -> Request:
        sound = mono(source.audio[:, : _HEARD_SECONDS * source.rate]).numpy()
        (heard,) = find_notes([source.name], lambda _: sound, source.rate, log.info)
        if heard is None:
            raise InputError(
                f"{source.name} has no clear pitch, and an instrument varies notes. Pass one note."
            )
        return dataclasses.replace(request, heard=heard)

    def _playable(self, labels: list[Any], notes: list[int]) -> list[tuple[str | None, int]]:
        """One instrument reaches past its recordings. Of several, each plays what it recorded."""

        def plays(label: str | None, note: int, reach: int) -> bool:
            low, high = self._range(label)
            return low - reach <= note <= min(high + reach, self._highest())

        players = {
            note: [x for x in labels if plays(x, note, 0)]
            or [x for x in labels if plays(x, note, _REACH)]
            for note in notes
        }
        if beyond := [note_name(note) for note in notes if not players[note]]:
            raise InputError(
                f"This model cannot play {abridge(beyond)}. It takes generate.note: "
                f"{self._spelled(_REACH, labels if labels[0] else None)}."
            )
        return [(label, note) for label in labels for note in notes if label in players[note]]

    def _range(self, label: str | None) -> tuple[int, int]:
        ranges = self.state["ranges"]
        lows, highs = zip(*([ranges[label]] if label in ranges else ranges.values()), strict=True)
        return min(lows), max(highs)

    def _highest(self) -> int:
        return min(127, int(69 + 12 * math.log2(0.45 * self.audio.sampling_rate / 440)))

    def _spelled(self, reach: int, labels: list[str] | None = None) -> str:
        def spell(label: str) -> str:
            low, high = self._range(label)
            ends = max(0, low - reach), min(self._highest(), high + reach)
            return " to ".join(map(note_name, ends)) + f" ({label})" * bool(label)

        return abridge(map(spell, labels or self.state["ranges"]), 20)

    def _peaks(self, pitch: Tensor) -> Tensor:
        """Triangles, so that near notes are told nearly the same."""
        return (1 - (pitch / _SPACING - torch.arange(self.width).to(pitch)).abs()).clamp(min=0)
