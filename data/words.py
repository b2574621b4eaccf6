"""A caption, a file's name or a prompt, as the words that count in it."""

import re
import unicodedata
from itertools import groupby

NEGATION = "no "  # It starts a word that was denied: `without reverb` is the one word `no reverb`.
_NEGATORS = frozenset("no non not without".split())
_FILLERS = frozenset(
    "a an and any are as at audio be but by for from give has have i in is it its kind like make "
    "me of on or please sample some something sound sounding that the this to too want was "
    "which with".split()
)
# A pack's `HiHat`, `hi_hat` and `hihat` are one word, and none of them is high.
_COMPOUNDS = {
    r"hi(gh)? ?hat": "hat",
    r"rim shot": "rimshot",
    r"gun shot": "gunshot",
    r"one ?shot": "",
    r"l(o|ow) fi": "lofi",
}
_DRUM_MACHINES = frozenset("303 505 606 707 808 909".split())


def words_of(text: str) -> list[str]:
    """In order, in lower case and the singular. Fillers go, unless there is nothing else."""
    spelled = " ".join(map(_singular, _pieces(text)))
    for pattern, word in _COMPOUNDS.items():
        spelled = re.sub(rf"\b{pattern}\b", word, spelled)
    words, is_denied = [], False
    for word in spelled.split():
        if word in _NEGATORS:
            is_denied = True
        elif word not in _FILLERS:
            words.append(NEGATION * is_denied + word)
            is_denied = False
    return words or spelled.split() or text.casefold().split()


def words_of_path(path: str) -> list[str]:
    """Those of its folders and its name. A number in the name is taken to count takes."""
    *folders, name = path.split("/")
    named = words_of(name.rpartition(".")[0])
    named = [x for x in named if not x.removeprefix(NEGATION).isdigit() or x in _DRUM_MACHINES]
    return [word for folder in folders for word in words_of(folder)] + named


def _pieces(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    text = "".join(x for x in text if unicodedata.category(x) != "Cf")
    text = re.sub(r"n['\u2019]t\b", " not", re.sub(r"(?<=\w)['\u2019]s\b", "", text))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    text = re.sub(r"#(?<!\b[A-Ga-g]#)", " ", text)

    def kind(letter: str) -> str:
        category = unicodedata.category(letter)[0]
        return "L" if category == "M" or letter == "#" else category

    return ["".join(run) for key, run in groupby(text.casefold(), kind) if key in "LN"]


def _singular(word: str) -> str:
    if len(word) < 4 or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith(("sses", "shes", "ches", "xes")):
        return word[:-2]
    return word[:-3] + "y" if word.endswith("ies") and len(word) > 4 else word.removesuffix("s")
