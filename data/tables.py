"""Reading a table of files and their labels or captions as spreadsheets save it."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import chardet

from unhiss.data.files import FileFinder
from unhiss.errors import InputError, abridge

# Among all code pages, a table's few accents are too little to go by.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t|"
_LABEL_HEADERS = ("label", "labels", "class", "category", "tag")
FILE_HEADERS = ("file", "files", "filename", "file_name", "file name", "fname", "path")
_Rows = list[list[str]]
# Hugging Face's `text`, Clotho's `caption_1` and AudioCaps' `caption`, the likeliest first.
CAPTION_HEADERS = tuple(
    "caption captions caption_1 description prompt text sentence transcription transcript tags "
    "keywords".split()
)


class Column(NamedTuple):
    """What is wanted from a table."""

    noun: str
    headers: tuple[str, ...]
    way_out: str
    is_prose: bool  # A file may then have several rows, and a cell may have spilled into the next.

    @property
    def fill_in(self) -> str:
        return f"Type a {self.noun} in each file's row, or {self.way_out}."


LABELS = Column("label", _LABEL_HEADERS, "set dataset.labels=none", False)
CAPTIONS = Column("caption", CAPTION_HEADERS + _LABEL_HEADERS, "set dataset.captions=names", True)


def labels_from_table(
    table: Path,
    root: Path,
    paths: Sequence[str],
    report: Callable[[str], None],
    mends_quotes: bool = True,
    wanted: Column = LABELS,
) -> list[str | None]:
    """A label, or None, for each of `paths`.

    The separator and the file column are the ones that name the most files, so neither a header
    nor a title above it is needed or in the way.
    """
    files = FileFinder(paths)
    text = re.sub(r"\Asep=.|\0", "", read_text(table))  # `sep=` is Excel's hint of the separator.
    lines, guarded = re.split(r"\r\n?|\n", text), files if mends_quotes else None
    try:
        readings = [_split(lines, separator, guarded) for separator in _SEPARATORS]
    except csv.Error as error:
        raise InputError(f"{table} is not a readable table ({error}). Save it as CSV.") from None
    rows, file_column = max(
        ((rows, column) for rows in readings for column in range(len(rows[0]))),
        key=lambda choice: _fitness(choice[0], choice[1], files),
    )
    named = [number for number, row in enumerate(rows) if files.find(row[file_column])]
    if not named:
        raise InputError(
            f"No row of {table} names an audio file in {root}. A {wanted.noun} table is a text "
            f"file with a column of files and a column of {wanted.noun}s, such as: {paths[0]},kick"
        )
    label_columns, header = _label_columns(table, rows, named, file_column, wanted)

    labels: dict[str, str] = {}
    strays = []
    for number, row in enumerate(rows[header + 1 :], start=header + 2):
        name, label = row[file_column], ", ".join(filter(None, (row[x] for x in label_columns)))
        matches = files.find(name)
        if len(matches) > 1:
            raise InputError(
                f"Row {number} of {table} names {name}, which could be {abridge(matches)}. "
                "Give its path inside the data folder."
            )
        if not matches:
            strays += [name] if name else []
        elif label and wanted.is_prose and matches[0] in labels:
            labels[matches[0]] += f", {label}"
        elif label and labels.setdefault(matches[0], label) != label:
            raise InputError(
                f"{table} labels {name} both {labels[matches[0]]!r} and, in row {number}, "
                f"{label!r}. Keep one label for each file."
            )
    if strays:
        report(f"{len(strays)} rows of {table} name no usable file: {abridge(strays)}")
    return [labels.get(path) for path in paths]


def _fitness(rows: _Rows, column: int, files: FileFinder) -> tuple[int, ...]:
    """How much a column looks like the files'. Row numbers and labels can match names too."""
    cells = [row[column] for row in rows]
    found = [cell for cell in cells if files.find(cell)]
    return (
        bool(found) and any(cell.casefold() in FILE_HEADERS for cell in cells[:20]),
        len({cell for cell in found if "." in cell}),
        len(set(found)),
        len(rows[0]),
    )


def _label_columns(
    table: Path, rows: _Rows, named: list[int], file_column: int, wanted: Column
) -> tuple[list[int], int]:
    """The columns to read, and the header's row (-1 if there is none)."""
    others = (column for column in range(len(rows[0])) if column != file_column)
    filled = [column for column in others if any(rows[number][column] for number in named)]
    for title in wanted.headers:
        for number, row in enumerate(rows[: named[0]]):
            for column, cell in enumerate(row):
                # A title has nothing above the file names.
                is_header = row[file_column] or not any(x[file_column] for x in rows[: named[0]])
                if column != file_column and cell.casefold() == title and is_header:
                    if column not in filled:
                        raise InputError(
                            f"The column `{cell}` of {table} is empty. {wanted.fill_in}"
                        )
                    has_spill = wanted.is_prose and not any(row[column + 1 :])
                    return [x for x in filled if x == column or (has_spill and x > column)], number
    if not filled:
        raise InputError(f"{table} has no {wanted.noun}s beside its file names. {wanted.fill_in}")
    above = [number for number in range(named[0]) if rows[number][filled[0]]]
    # A row above the first file is a header unless it names a file that is missing.
    header = max((number for number in above if "." not in rows[number][file_column]), default=-1)
    # Prose with no header is all caption, as is LJSpeech's `id|text|text spelled out`.
    if len(filled) != 1 and not (wanted.is_prose and header < 0):
        raise InputError(
            f"{table} has {len(filled)} filled columns beside its file names, and none is headed "
            f"`{wanted.noun}`. Put the {wanted.noun}s in a column with that header."
        )
    return filled, header


def read_text(table: Path) -> str:
    raw = table.read_bytes()
    found = chardet.detect(raw.rstrip(b"\0"), include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)
    if not (encoding := found["encoding"]):
        raise InputError(f"{table} is not text. If it is a workbook, save the sheet as CSV.")
    text = raw.decode(encoding, errors="replace")
    if encoding == "Windows-1252" and not text.isascii():
        warnings.warn(
            f"{table} is not UTF-8, and is read as Windows-1252. If its words look wrong, save it "
            "as UTF-8.",
            stacklevel=1,
        )
    return text


def _split(lines: list[str], separator: str, files: FileFinder | None) -> _Rows:
    """Rows of trimmed cells, all of one width.

    A quoted cell may hold line breaks. But a quote is just text if it is never closed, or if it
    would swallow the row of one of `files`.
    """

    def file_columns(line: str) -> set[int]:
        cells = [cell.strip(' "') for cell in line.split(separator)]
        return {n for n, cell in enumerate(cells) if len(cells) > 1 and files and files.find(cell)}

    def record(first: int) -> Iterator[str]:
        yield lines[first] + "\n"
        own = file_columns(lines[first])
        for number in range(first + 1, len(lines)):
            if (columns := file_columns(lines[number])) & (own or columns):
                raise _LoneQuote
            yield lines[number] + "\n"
        if files:
            raise _LoneQuote

    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    rows: _Rows = []
    number = 0
    opened: dict[int, int] = {}  # The column of each row's lone quote.
    while number < len(lines):
        reader = read(record(number))
        try:
            row, number = next(reader), number + reader.line_num
        except _LoneQuote:
            *row, rest = next(read([lines[number]]))
            opened[len(rows)] = len(row)
            row, number = [*row, *(cell.strip(' "') for cell in rest.split(separator))], number + 1
        rows.append([cell.strip().strip("\x1a") for cell in row])
    usual = max((len(row) for place, row in enumerate(rows) if place not in opened), default=0)
    for place, column in opened.items():  # The cells that are too many belong to the quoted one.
        end = column + 1 + max(0, len(rows[place]) - usual) * (usual > 1)
        rows[place][column:end] = [f"{separator} ".join(rows[place][column:end])]
    width = max(1, *map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


class _LoneQuote(Exception):
    pass
