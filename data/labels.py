"""Each file's label, from folder names, file-name prefixes or a table."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from unhiss.data.tables import labels_from_table
from unhiss.errors import InputError, abridge, suggest
from unhiss.paths import user_path

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
_MODES = ("auto", "none", "folder", "prefix")
# Phonemes, keys, chords and degrees: CM7b5 and Cm7b5, IV and iv.
_CASE_COUNTS = re.compile(r"\w|([A-Ga-g][#b♯♭]?[Mm]?|[#b♯♭]?[IViv]+)([\d(/°+].*|sus.*|add.*)?")


def assign_labels(
    root: Path,
    paths: Sequence[str],
    source: str,
    report: Callable[[str], None],
    copies: Mapping[str, str] | None = None,
    raw: bool = False,
) -> list[str | None]:
    """A label, or None, for each of `paths`. `source` is a mode or the path of a table.

    A table may name one of `copies` in place of its original. `raw` labels as release 0.1 did.
    """
    if source == "none":
        return [None] * len(paths)
    if source not in _MODES:
        named = [*paths, *(copies or ())]
        found = labels_from_table(_find_table(root, source), root, named, report, not raw)
        listed = dict(zip(named, found, strict=True))
        for copy, original in (copies or {}).items():
            listed[original] = listed[original] or listed[copy]
        labels = [listed[path] for path in paths]
    elif source == "prefix":
        labels = _prefixes(paths)
    elif source == "folder":
        labels = _folders(paths)
    else:
        labels = _likely_labels(paths)
        if copies and not any(labels):  # Or else a run that counted them would change its folder.
            labels = _likely_labels([*paths, *copies])[: len(paths)]
    if not any(labels) and source != "auto":
        remedy = "Start each file's name with its label"
        if source == "folder":
            remedy = "Put each kind of sound in a subfolder of its own"
        raise InputError(
            f"dataset.labels={source} gives no file in {root} a label. {remedy}, or set "
            "dataset.labels=none."
        )
    unlabelled = [path for path, label in zip(paths, labels, strict=True) if not label]
    if unlabelled and any(labels):
        report(f"Training without a label on {len(unlabelled)} files: {abridge(unlabelled)}")
    # macOS stores accents decomposed, and keyboards type them composed.
    labels = [unicodedata.normalize("NFC", label) if label else None for label in labels]
    return labels if raw else _merge_spellings(labels, report)


def _merge_spellings(labels: list[str | None], report: Callable[[str], None]) -> list[str | None]:
    """Give each label its commonest spelling, or else its plainest."""
    counts, groups = Counter(filter(None, labels)), defaultdict(list)
    for label in sorted(counts, key=lambda x: (-counts[x], x != plain_spelling(x), len(x), x)):
        groups[plain_spelling(label)].append(label)
    if merged := [f"{' and '.join(rest)} as {first}" for first, *rest in groups.values() if rest]:
        report(f"Reading the labels {abridge(merged)}")
    return [label and groups[plain_spelling(label)][0] for label in labels]


def plain_spelling(label: str) -> str:
    """What is left without width, case, invisible marks, a full stop and the joints of words."""
    text = unicodedata.normalize("NFKC", label)
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    text = " ".join(text.split()).rstrip(".,;:\u3002 ").strip('"')
    if _CASE_COUNTS.fullmatch(text):
        return text
    return re.sub(r"(?<=[^\W\d_])[-_ ](?=[^\W\d_])", "", text.casefold()) or label


def _find_table(root: Path, source: str) -> Path:
    for table in (user_path(source), root / source):
        if table.is_file():
            return table
    raise InputError(
        f"dataset.labels={source} is neither a table that exists nor a mode. "
        + suggest(source, _MODES)
    )


def _likely_labels(paths: Sequence[str]) -> list[str | None]:
    labels = _folders(paths)
    return labels if len(set(labels) - {None}) > 1 else _convincing_prefixes(paths)


def _folders(paths: Sequence[str]) -> list[str | None]:
    """The first folder at which the files part ways, not counting `train/` and the like."""
    folders = (path.split("/")[:-1] for path in paths)
    trails = [[part for part in parts if part.lower() not in _SPLIT_NAMES] for parts in folders]
    while True:
        # Loose files beside a single folder, such as a pack's demo, do not stop the descent.
        firsts = {trail[0] for trail in trails if trail}
        if len(firsts) != 1 or not any(len(trail) > 1 for trail in trails):
            return [trail[0] if trail else None for trail in trails]
        trails = [trail[1:] for trail in trails]


def _prefixes(paths: Sequence[str]) -> list[str | None]:
    """Each file's prefix, in the letter case that is commonest for it."""
    prefixes = [_prefix(path.rpartition("/")[2].rpartition(".")[0]) for path in paths]
    spellings = {prefix.casefold(): prefix for prefix, _ in Counter(prefixes).most_common()[::-1]}
    return [spellings[prefix.casefold()] or None for prefix in prefixes]


def _prefix(stem: str) -> str:
    """`kick_01`, `kick-soft`, `kick 01` and `kick01` give `kick`; `hi-hat 1` gives `hi-hat`."""
    for separator in r"[_\s]|-(?=\d)", "-":
        first, *rest = re.split(separator, stem)
        if rest:
            return first
    return stem.rstrip("0123456789") or stem


def _convincing_prefixes(paths: Sequence[str]) -> list[str | None]:
    """Prefixes, if they are words or short numbers that most files share with others."""
    labels = _prefixes(paths)
    counts = Counter(label for label in labels if label)
    plausible = (x for x in counts if x.replace("-", "").isalpha() or (x.isdigit() and len(x) < 3))
    shared = sum(counts[label] for label in plausible if counts[label] > 1)
    return labels if len(counts) > 1 and shared >= 0.8 * len(paths) else [None] * len(paths)
