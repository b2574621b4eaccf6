"""Descriptions, as a bag of known words and a value for each trait.

A hundred sounds cannot teach a sentence encoder's space, so the network learns only their own
words, and `Reader` finds those in a prompt. A trait is relative to the sounds that have the same
words: a bright kick is bright for a kick, and `bright` alone is bright for the folder.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unhiss.conditioning.base import Conditioner, Files, Generate
from unhiss.conditioning.label import Label
from unhiss.conditioning.reading import Reader, Reading
from unhiss.conditioning.request import Place, Request
from unhiss.conditioning.traits import TRAITS, measure, outline
from unhiss.data.captions import read_captions
from unhiss.data.loader import Batch
from unhiss.data.words import words_of
from unhiss.errors import InputError, abridge
from unhiss.log import log
from unhiss.registry import register

_MOST_WORDS = 1024
_MOST_EXAMPLES = 1024  # Files that stand for the folder, in traits' averages and in scores.
_LONGEST_MEASURED = 6  # Seconds.
# Words must stand out among the traits' values, or a rare one is learnt late.
_WORD_WEIGHT, _TRAIT_WEIGHT = 2.0, 0.7
_DEVIATIONS_ASKED, _MOST_DEVIATIONS, _LEAST_SPREAD = 1.2, 3.0, 0.05
_KIND_KEPT, _TRAIT_KEPT, _WORDLESS = 0.9, 0.7, 0.05


@register("conditioner", "prompt")
class Prompt(Conditioner):
    _keys = ("prompt", "negative_prompt")

    def __init__(self, settings: Mapping[str, Any], state: dict[str, Any]) -> None:
        super().__init__(settings, state)
        self._kinds = Label(settings, state)
        self._rate = settings["dataset.sampling_rate"]

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.names())

    def names(self) -> list[str]:
        return [*self.state.get("words", []), *(" or ".join(pair) for pair in TRAITS)]

    def vocabulary(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain(*TRAITS, self.state["words"])))

    def read(self, files: Files) -> None:
        segments, paths = files.training, files.names
        kinds = [words_of(files.labels[x]) if x >= 0 else [] for x in segments.labels]
        captions = read_captions(files.root, paths, self._source(), log.info)
        captions = [list(dict.fromkeys(a + b)) for a, b in zip(kinds, captions, strict=True)]
        trained = np.unique(segments.ranges[:, 0]).tolist()
        self._learn_words([captions[x] for x in trained], [kinds[x] for x in trained])
        self._has, self._is_kind = self._bags(captions), self._bags(kinds)

        examples = _of_each_kind_in_turn(trained, segments.labels)[:_MOST_EXAMPLES]
        has_audio = self.settings["model.representation"] != "bands"
        ranges = [segments.ranges, *([files.validation.ranges] if files.validation else [])]
        starts = {clip: start for clip, start, _ in np.concatenate(ranges[::-1])[::-1].tolist()}
        length = min(self.settings["dataset.segment_length"], _LONGEST_MEASURED * self._rate)
        self._measures, outlines = torch.zeros(len(paths), len(TRAITS)), {}
        for clip in examples if has_audio else starts:
            audio = segments.corpus.read(clip, starts[clip], length) * segments.gains[clip]
            sound = torch.tensor(audio, dtype=torch.float32)[None]
            self._measures[clip] = measure(sound, self._rate)[0]
            outlines[clip] = outline(sound, self._rate)[0]
        self._examples = self._has[examples].float(), self._measures[examples]
        self._own_variances = torch.full((len(examples), len(TRAITS)), _LEAST_SPREAD**2)
        for row, clip in enumerate(examples if has_audio else []):
            draws = segments.augmentation.deviations()
            ends = [segments.read(clip, starts[clip], x) for x in draws]
            one, other = measure(torch.tensor(np.stack(ends)[..., :length]).float(), self._rate)
            self._own_variances[row] += ((one - other) / 2).square()

        known = set(self.state["words"])
        self.state["labels"] = list(files.labels)
        self.state["captions"] = [[x for x in captions[clip] if x in known] for clip in examples]
        self.state["outlines"] = torch.stack([outlines[clip] for clip in examples]).half()
        log.info(f"Prompts: {self._reader.offer()}")

    def of_batch(self, batch: Batch) -> Tensor:
        device, count = batch.clips.device, len(self.state["words"])
        self._has, self._is_kind, self._measures, self._own_variances = (
            x.to(device) for x in (self._has, self._is_kind, self._measures, self._own_variances)
        )
        has, measures = self._examples = self._examples[0].to(device), self._examples[1].to(device)
        seed = self.settings["train.seed"]
        draws = [np.random.default_rng([seed, 4, x]).random(self.width + 2) for x in batch.numbers]
        drawn = torch.tensor(np.stack(draws), dtype=torch.float32).to(device, non_blocking=True)
        of_word, of_trait, share, any_word = drawn.split([count, len(TRAITS), 1, 1], 1)
        # From none of the words to all, since a prompt may be any part of a caption.
        chance = torch.where(self._is_kind[batch.clips[:, 0]], _KIND_KEPT, 1.6 * share - 0.3)
        is_kept = (of_word < chance) & (any_word > _WORDLESS)

        told = (self._has[batch.clips[:, 0]] & is_kept).float()
        # With no example that has all of these words, the whole folder stands in.
        alike = (told @ has.T == told.sum(1, keepdim=True)) + 1e-9
        alike /= alike.sum(1, keepdim=True)
        mean = alike @ measures
        variance = (alike[..., None] * (measures - mean[:, None]).square()).sum(1)
        is_audio = batch.semitones is None
        own = measure(batch.audio, self._rate) if is_audio else batch.of_files(self._measures)
        traits = (own - mean) / (variance + alike @ self._own_variances).sqrt()
        return _values(batch.of_files(self._has) * is_kept, traits * (of_trait < _TRAIT_KEPT))

    def of_request(self, request: Request, place: Place) -> Tensor | None:
        if not any(asked := self._asked(request, place.number)):
            return None
        if (last := self._kinds._known(request, "morph_label")) is None:
            return self._row(asked)
        end = self._asked(dataclasses.replace(request, label=last), place.number)
        return self._row(asked).lerp(self._row(end), place.progress)

    def check(self, request: Request) -> None:
        self._kinds.check(request)
        asked, avoided = self._read(request, "prompt"), self._read(request, "negative_prompt")
        if any(avoided) and request.guidance <= 1:
            raise InputError(
                f"generate.negative_prompt works through guidance, and generate.guidance is "
                f"{request.guidance:g}. Set generate.guidance=2, or drop the negative prompt."
            )
        if any(avoided) and avoided == asked:
            raise InputError(
                f"generate.prompt and generate.negative_prompt both read as `{asked}`, so they "
                "cancel. Change one of them."
            )

    def _against(self, request: Request, place: Place) -> Tensor | None:
        if not any(avoided := self._read(request, "negative_prompt")):
            return None
        if avoided.words:
            return self._row(avoided)
        # Away from a long kick, and not from the folder's long sounds, which may be cymbals.
        asked = self._asked(request, place.number)
        return self._row(Reading(asked.words, asked.traits | avoided.traits))

    def _label(self, request: Request, number: int) -> str | None:
        words = set(self._read(request, "prompt").words)
        if request.label is not None or request.prompt is None or not request.prompt.strip():
            return self._kinds._label(request, number)
        named = [x for x in self._kinds.names() if words >= set(words_of(x))]
        return named[0] if len(named) == 1 else None

    def _usual_count(self) -> int:
        return len(self._reader.kinds)

    def _title(self, request: Request, number: int) -> str | None:
        if request.prompt and request.prompt.strip():
            parts = [request.prompt, request.label and self._kinds._title(request, number)]
        else:
            parts = [self._kinds._title(request, number) or str(self._asked(request, number))]
        parts.append(request.negative_prompt and f"not {request.negative_prompt}")
        return ", ".join(filter(None, parts))

    def _tags(self, request: Request, number: int) -> dict[str, Any]:
        words = (request.prompt or "").split()
        return {"name": " ".join(words)} if words and not request.source else {}

    def _offer(self) -> str:
        return f"generate.prompt, with {self._reader.offer()}"

    def _met(self, request: Request, count: int, generate: Generate) -> dict[str, list[bool]]:
        """The request's own prompt if it has one, and else each kind of sound."""
        asked = self._read(request, "prompt")
        kinds = [asked.words] if any(asked) else self._reader.kinds[: max(1, count // 4)] or [()]
        traits = list(asked.traits) or [0, 1]  # Brightness and length, which any sound can vary in.
        plain = dataclasses.replace(request, label=None, morph_label=None, morph_seed=None)
        length = min(self.settings["dataset.segment_length"], _LONGEST_MEASURED * self._rate)
        named, described = list[bool](), list[bool]()

        def sounds(reading: Reading, number: int, each: int) -> Tensor:
            prompt = str(reading)
            one = dataclasses.replace(
                plain, prompt=prompt, n_samples=each, seed=plain.seed + number
            )
            audio = torch.stack(generate(one))
            return torch.nn.functional.pad(audio, (0, length - audio.shape[-1]))

        for number, words in enumerate(kinds):
            is_named = [set(words) <= set(caption) for caption in self.state["captions"]]
            each = max(1, count // (2 * len(kinds)))
            if any(is_named) and not all(is_named):  # Or the answer is known beforehand.
                made = outline(sounds(Reading(words, asked.traits), number, each), self._rate)
                named += [is_named[x] for x in (made @ self.state["outlines"].float().T).argmax(1)]
            for trait in traits:
                less, more = (
                    sounds(Reading(words, asked.traits | {trait: x}), number, -(-each // 4))
                    for x in (-1.0, 1.0)
                )
                described += (measure(more, self._rate) > measure(less, self._rate))[
                    :, trait
                ].tolist()
        return {"as_named": named, "as_described": described}

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.state["words"], self.state["captions"], self.state["labels"])

    def _source(self) -> str:
        source, labels = self.settings["dataset.captions"], self.settings["dataset.labels"]
        is_table = labels not in ("auto", "none", "folder", "prefix")
        return labels if source == "auto" and is_table else source

    def _learn_words(self, captions: list[list[str]], kinds: list[list[str]]) -> None:
        """The labels' words and then the commonest. A resumed run has no rows for more."""
        counts, first = Counter(chain(*captions)), set(chain(*kinds))
        ranked = sorted(counts, key=lambda x: (x not in first, -counts[x], x))
        is_resumed = "words" in self.state
        known = set(self.state.setdefault("words", ranked[:_MOST_WORDS]))
        if is_resumed and (new := [x for x in ranked[:_MOST_WORDS] if x not in known]):
            log.info(
                f"This run keeps its words, and so cannot learn {abridge(new, 10)}. To add them, "
                "start a run with another train.name and with train.init_from set to this one."
            )
        elif rare := ranked[_MOST_WORDS:]:
            log.info(f"Learning {_MOST_WORDS} words, and leaving out the rarest: {abridge(rare)}")

    def _bags(self, captions: Sequence[Sequence[str]]) -> Tensor:
        places = {word: place for place, word in enumerate(self.state["words"])}
        bags = np.zeros((len(captions), len(places)), bool)
        for row, caption in zip(bags, captions, strict=True):
            row[[places[word] for word in caption if word in places]] = True
        return torch.from_numpy(bags)

    def _read(self, request: Request, key: str) -> Reading:
        return self._reader.read(request[key] or "", f"generate.{key}")

    def _asked(self, request: Request, number: int) -> Reading:
        """The prompt with the label's words. With neither, each kind of sound in turn."""
        asked, kinds = self._read(request, "prompt"), self._reader.kinds
        if any(asked) and request.label is None:
            return asked
        if label := self._kinds._label(request, number):
            return Reading(tuple(dict.fromkeys([*asked.words, *words_of(label)])), asked.traits)
        if request.source or request.track or not kinds:
            return asked
        return Reading(kinds[0 if request.is_morph else number % len(kinds)], {})

    def _row(self, reading: Reading) -> Tensor:
        traits = [_DEVIATIONS_ASKED * reading.traits.get(x, 0.0) for x in range(len(TRAITS))]
        return _values(self._bags([reading.words]).float(), torch.tensor([traits]))[0]


def _values(words: Tensor, traits: Tensor) -> Tensor:
    """A long caption weighs as much as a single word."""
    words = words / words.square().sum(1, keepdim=True).clamp(min=1).sqrt()
    traits = traits.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return torch.cat([_WORD_WEIGHT * words, _TRAIT_WEIGHT * traits], 1)


def _of_each_kind_in_turn(clips: list[int], labels: np.ndarray) -> list[int]:
    """Shuffled, so that the first few stand for the whole folder and for its rare kinds too."""
    kinds = defaultdict(list)
    for clip in np.random.default_rng(0).permutation(clips).tolist():
        kinds[labels[clip]].append(clip)
    return [clip for turn in zip_longest(*kinds.values()) for clip in turn if clip is not None]
