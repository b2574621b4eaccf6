"""Each file's words: from a table, from a text file beside it, or else from its path."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unhiss.data.files import FileFinder, find_files
from unhiss.data.tables import CAPTION_HEADERS, CAPTIONS, FILE_HEADERS, labels_from_table, read_text
from unhiss.data.words import words_of, words_of_path
from unhiss.errors import InputError, abridge
from unhiss.paths import user_path

_JSON = (".json", ".jsonl")
_TABLE_NAMES = ("captions", "metadata")
_TABLE_SUFFIXES = frozenset([".csv", ".tsv", ".txt", *_JSON])
_SIDECAR_SUFFIXES = (".txt", ".json")
_Report = Callable[[str], None]


def read_captions(
    root: Path, paths: Sequence[str], source: str, report: _Report
) -> list[list[str]]:
    """The words of each of `paths`. `source` is `auto`, `names` or the path of a table."""
    captions: dict[str, str] = {}
    origins = []

    def add(origin: str, found: dict[str, str]) -> None:
        if new := {path: text for path, text in found.items() if text and path not in captions}:
            captions.update(new)
            origins.append(f"{len(new)} from {origin}")

    if source not in ("auto", "names"):
        table = _find_table(root, source)
        add(table.name, _from_table(table, root, paths, report))
    texts = [] if source == "names" else find_files(root, _TABLE_SUFFIXES)
    sidecars = _sidecars(paths, texts)
    for name in texts if source == "auto" else ():
        if Path(name).stem.casefold() in _TABLE_NAMES and name not in sidecars.values():
            # Hugging Face's folders have a table for each split, whose names are relative to it.
            start = name[: name.rfind("/") + 1]
            inside = [path.removeprefix(start) for path in paths if path.startswith(start)]
            try:
                found = _from_table(root / name, root / start, inside or paths, report)
            except InputError as error:  # Nobody asked for it, so it may be about something else.
                report(f"Taking no captions from {name}. {error}")
            else:
                add(name, {start * bool(inside) + path: text for path, text in found.items()})
    beside = {path: _from_sidecar(root / x) for path, x in sidecars.items() if path not in captions}
    if blank := [sidecars[path] for path, text in beside.items() if not text]:
        report(f"{len(blank)} sidecar files have no caption, text or tags: {abridge(blank)}")
    add("sidecar files", beside)
    if rest := [path for path in paths if path not in captions]:
        which = f": {abridge(rest)}" * bool(captions)
        origins.append(f"{len(rest)} from folder and file names{which}")
    report(f"Captions: {'; '.join(origins)}")
    return [words_of(captions[x]) if x in captions else words_of_path(x) for x in paths]


def _find_table(root: Path, source: str) -> Path:
    for table in user_path(source), root / source:
        if table.is_file():
            return table
    raise InputError(
        f"dataset.captions={source} is not a table that exists. Give its path, `auto` or `names`."
    )


def _sidecars(paths: Sequence[str], texts: Sequence[str]) -> dict[str, str]:
    """`kick.txt` or `kick.wav.txt` for `kick.wav`, with a suffix in any case."""
    known = {(x.rpartition(".")[0], Path(x).suffix.lower()): x for x in texts}
    found = {}
    for path in paths:
        names = ((stem, x) for x in _SIDECAR_SUFFIXES for stem in (path, path.rpartition(".")[0]))
        if name := next(filter(known.get, names), None):
            found[path] = known[name]
    return found


def _from_sidecar(file: Path) -> str:
    if file.suffix.lower() == ".json":
        return _caption_in(_records(file))
    return read_text(file).strip() if file.stat().st_size else ""


def _from_table(table: Path, root: Path, paths: Sequence[str], report: _Report) -> dict[str, str]:
    if table.suffix.lower() not in _JSON:
        captions = labels_from_table(table, root, paths, report, wanted=CAPTIONS)
        return {path: text for path, text in zip(paths, captions, strict=True) if text}
    files, found, strays = FileFinder(paths), dict[str, str](), []
    for name, text in _named_captions(_records(table)):
        if len(matches := files.find(name)) > 1:
            raise InputError(
                f"{table} names {name}, which could be {abridge(matches)}. Give its path inside "
                "the data folder."
            )
        if not matches:
            strays.append(name)
        elif text:
            found[matches[0]] = ", ".join(filter(None, [found.get(matches[0]), text]))
    if not found:
        example = json.dumps({"file_name": paths[0], "caption": "a deep kick"}, ensure_ascii=False)
        raise InputError(f"{table} describes no audio file in {root}. Write lines like {example}")
    if strays:
        report(f"{len(strays)} entries of {table} name no usable file: {abridge(strays)}")
    return found


def _records(file: Path) -> list[Any]:
    text = read_text(file) if file.stat().st_size else ""
    parts = text.split("\n") if file.suffix.lower() == ".jsonl" else [text]
    records = []
    for number, part in enumerate(parts):
        try:
            value = json.loads(part) if part.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(
                f"Line {number + error.lineno} of {file} is not JSON ({error.msg}). Correct it, or "
                f"{CAPTIONS.way_out}."
            ) from None
        records += value if isinstance(value, list) else [value]
    return records


def _named_captions(records: list[Any]) -> list[tuple[str, str]]:
    """From records with a field for the file, or from a mapping of files to their captions."""
    pairs = []
    for record in filter(lambda x: isinstance(x, dict), records):
        fields = {key.casefold(): value for key, value in record.items()}
        names = (fields.get(key) for key in (*FILE_HEADERS, "audio_filepath", "audio", "location"))
        if name := next((x for x in names if isinstance(x, str)), None):
            pairs.append((name, _caption_in(record)))
        else:
            pairs += [(name, _caption_in(value)) for name, value in record.items()]
    return pairs


def _caption_in(value: Any) -> str:
    """Text, a list of it, or those fields of a record that describe a sound."""
    if isinstance(value, dict):
        value = [x for key, x in value.items() if key.casefold() in CAPTION_HEADERS]
    if isinstance(value, list):
        return ", ".join(filter(None, map(_caption_in, value)))
    return value.strip() if isinstance(value, str) else ""
