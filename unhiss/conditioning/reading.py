"""Reading a prompt as the words and traits that a model has learnt."""

import difflib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from unhiss.conditioning.sentences import load_encoder
from unhiss.conditioning.synonyms import DEGREES, GENERAL_WORDS, MEANINGS, SYNONYMS, TRAIT_SYNONYMS
from unhiss.conditioning.traits import TRAITS
from unhiss.data.words import NEGATION, words_of
from unhiss.errors import InputError, abridge, printable
from unhiss.log import log

Words = tuple[str, ...]
_Spelt = list[tuple[str, Words]]  # Each part of a prompt, with the known words that it stands for.

_LONGEST_PROMPT = 2000  # Letters.
_LONGEST_NAME = 3  # Words.
_MOST_KINDS = 200
# The encoder's cosines. Unrelated instruments reach about 0.5, and inflections lie above 0.7.
_FAR, _NEAR, _SAME = 0.5, 0.6, 0.7
_POLES = {
    word: (trait, sign)
    for trait, pair in enumerate(TRAITS)
    for name, sign in zip(pair, (-1.0, 1.0), strict=True)
    for word in (name, *TRAIT_SYNONYMS[name].split())
}
_PLAIN_ENGLISH = {
    " ".join(words_of(x)): name for name, row in MEANINGS.items() for x in row.split(", ")
}


class Reading(NamedTuple):
    words: Words
    traits: dict[int, float]  # By place in `TRAITS`. 1 is plainly the second word of the pair.

    def __str__(self) -> str:
        degrees = {1.0: "", 1.5: "very ", 0.5: "slightly "}
        traits = (degrees[abs(x)] + TRAITS[trait][x > 0] for trait, x in self.traits.items())
        return " ".join([*traits, *self.words])


class Reader:
    """`captions` are examples of which of `words` go together."""

    def __init__(
        self, words: Sequence[str], captions: Sequence[Sequence[str]], labels: Sequence[str]
    ) -> None:
        self._words, self._known = words, set(words)
        self._captions = {frozenset(caption) for caption in captions}
        named = [tuple(x for x in words_of(label) if x in self._known) for label in labels]
        usual = [caption for caption, _ in Counter(map(tuple, captions)).most_common()]
        # The folder's own kinds of sound.
        self.kinds: list[Words] = list(dict.fromkeys(filter(None, named or usual)))
        self._readings: dict[str, Reading] = {}

    def offer(self) -> str:
        traits = ", ".join(" or ".join(pair) for pair in TRAITS)
        return f"{traits}; and {abridge(self._words, 40)}" if self._words else traits

    def read(self, text: str, key: str) -> Reading:
        """Says once how it read the text. Raises if it can make nothing of it."""
        if not text.strip():
            return Reading((), {})
        if len(text) > _LONGEST_PROMPT:
            raise InputError(f"{key} has {len(text):,} letters. Keep it to {_LONGEST_PROMPT:,}.")
        if text not in self._readings:
            self._readings[text] = self._read(text, f'{key}="{printable(text)}"')
        return self._readings[text]

    def _read(self, text: str, name: str) -> Reading:
        typed = words_of(text)
        parts = list(self._parts(typed))
        words = [word for part, known in parts if not _pole(part) for word in known]
        traits, unknown, degree = dict[int, float](), list[str](), 1.0
        # Words that the captions use, as in `Low Toms`, mean what they mean there.
        literal = [part for part, known in parts if known and _pole(part)]
        is_kind = any(set(kind) == {*words, *literal} for kind in self.kinds)
        for part, known in parts:
            if pole := _pole(part):
                is_heard = known and (is_kind or (words and self._go_together([*words, part])))
                if is_heard and degree == 1:
                    words.append(part)
                elif traits.setdefault(pole[0], pole[1] * degree) * pole[1] * degree < 0:
                    pair = " and ".join(TRAITS[pole[0]])
                    raise InputError(f"{name} asks for both {pair}. Drop one of them.")
            elif not known and part not in DEGREES:
                unknown.append(part)
            degree = DEGREES.get(part, 1.0)

        notes = []
        if self._names and any(map(_is_telling, unknown)):
            try:
                notes += self._guess(words, unknown)
            except InputError as obstacle:
                notes.append(str(obstacle))
        if any(x.startswith(NEGATION) for x in unknown):
            notes.append("To avoid a sound, name it in generate.negative_prompt.")
        unknown = [x for x in unknown if x not in GENERAL_WORDS or not (words or traits)]
        spellings = (difflib.get_close_matches(x, self._words, 1, 0.75) for x in unknown)
        notes += [f"Did you mean {printable(x[0])}?" for x in spellings if x]

        reading = Reading(tuple(dict.fromkeys(words)), traits)
        can = " ".join([*notes, f"It takes {self.offer()}."])
        if not any(reading):
            raise InputError(f"{name} is far from everything that this model has heard. {can}")
        if unknown:
            notes = [f"The model has heard nothing like {abridge(unknown, 10)}.", can]
        if notes:
            warnings.warn(" ".join([f'{name} is read as "{reading}".', *notes]), stacklevel=1)
        elif sorted(words_of(str(reading))) != sorted(typed):
            log.info(f'{name} is read as "{reading}".')
        return reading

    def _parts(self, typed: Sequence[str]) -> Iterator[tuple[str, Words]]:
        """The longest names first, so that `bass drum` is not a bass."""
        place = 0
        while place < len(typed):
            spans = (typed[place : place + size] for size in range(_LONGEST_NAME, 0, -1))
            span = next((x for x in spans if self._look_up(x)), typed[place : place + 1])
            place += len(span)
            if known := self._look_up(span):
                yield " ".join(span), known
            else:
                yield from self._halves(span[0])

    def _look_up(self, span: Sequence[str]) -> Words:
        joined = "".join(span)
        if joined in self._known:
            return (joined,)
        if joined not in self._synonyms:
            return ()
        return tuple(span) if self._go_together(span) else self._synonyms[joined]

    def _halves(self, word: str) -> _Spelt:
        """`kickdrum` or `openhat` as its two words. Any other stays whole."""
        for cut in range(3, len(word) - 2):
            halves = [(x, self._look_up([x])) for x in (word[:cut], word[cut:])]
            if all(known or x in GENERAL_WORDS or x in _POLES for x, known in halves):
                return halves
        return [(word, ())]

    def _guess(self, words: list[str], unknown: list[str]) -> list[str]:
        """Move from `unknown` to `words` what the encoder can place. Returns any doubts."""
        telling = tuple(filter(_is_telling, unknown))
        asked = list(dict.fromkeys([*((x,) for x in telling), telling]))
        encode, meanings, doubts = load_encoder(), list(self._names.values()), []
        cosines = encode([" ".join(x) for x in asked]) @ encode(names := list(self._names)).T
        best = zip(cosines.amax(1).tolist(), cosines.argmax(1).tolist(), asked, strict=True)
        for cosine, place, span in sorted(best, reverse=True):
            # Beside words that are known, a guess must be a surer one, or fit them.
            fits = self._go_together([*words, *meanings[place]])
            least = _NEAR if fits else math.inf if names[place] in _PLAIN_ENGLISH else _SAME
            if cosine >= (least if words else _FAR) and {*span} <= {*unknown}:
                words += meanings[place]
                unknown[:] = [x for x in unknown if x not in span]
                if cosine < _NEAR:
                    doubts.append("It is far from everything that the model has heard.")
        return doubts

    def _go_together(self, words: Sequence[str]) -> bool:
        return any(caption.issuperset(words) for caption in self._captions)

    @cached_property
    def _other_names(self) -> dict[Words, Words]:
        """Each synonym, and the known words that it stands for."""
        names: dict[Words, Words] = {}
        for row in SYNONYMS:
            heard = (x for x in row if self._go_together(x) or "".join(x) in self._known)
            if first := next(heard, None):
                known = ("".join(first),) if "".join(first) in self._known else first
                names |= dict.fromkeys(row, known)
        return names

    @cached_property
    def _synonyms(self) -> dict[str, Words]:
        return {"".join(name): known for name, known in self._other_names.items()}

    @cached_property
    def _names(self) -> dict[str, Words]:
        """What the encoder chooses among. Abbreviations would be near to anything."""
        others = {
            name: known
            for name, known in self._other_names.items()
            if len("".join(name)) > 3 and all(map(_is_telling, name))
        }
        for meaning, name in _PLAIN_ENGLISH.items():
            if known := self._other_names.get((name,)):
                others[(meaning,)] = known
        own = [*self.kinds[:_MOST_KINDS], *((x,) for x in self._words if len(x) > 2)]
        return {" ".join(x): known for x, known in (others | {x: x for x in own}).items()}


def _is_telling(word: str) -> bool:
    """The encoder would take `no reverb` for reverb, and any drum for any other."""
    return not word.startswith(NEGATION) and word not in GENERAL_WORDS


def _pole(word: str) -> tuple[int, float] | None:
    """The trait that a word speaks of, and which way. `darker` is dark, and `not dark` bright."""
    sign, word = (-1, word.removeprefix(NEGATION)) if word.startswith(NEGATION) else (1, word)
    stem = word.removesuffix("er") if word.endswith("er") else word.removesuffix("est")
    forms = (word, stem, stem + "e", stem.removesuffix("i") + "y") if stem != word else (word,)
    pole = next(filter(None, map(_POLES.get, forms)), None)
    return pole and (pole[0], sign * pole[1])
