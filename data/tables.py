"""Reading a table of files and labels as spreadsheets save it."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import chardet

from unhiss.data.files import FileFinder
from unhiss.errors import InputError, abridge

# Among all code pages, a table's few accents are too little to go by.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t|"
_LABEL_HEADERS = ("label", "labels", "class", "category", "tag")
_FILE_HEADERS = ("file", "files", "filename", "file_name", "file name", "fname", "path")
_FILL_IN = "Type a label in each file's row, or set dataset.labels=none."
_Rows = list[list[str]]


def labels_from_table(
    table: Path,
    root: Path,
    paths: Sequence[str],
    report: Callable[[str], None],
    mends_quotes: bool = True,
) -> list[str | None]:
    """A label, or None, for each of `paths`.

    The separator and the file column are the ones that name the most files, so neither a header
    nor a title above it is needed or in the way.
    """
    files = FileFinder(paths)
    text = re.sub(r"\Asep=.|\0", "", _read_text(table))  # `sep=` is Excel's hint of the separator.
    lines = re.split(r"\r\n?|\n", text)
    try:
        readings = [
            _split(lines, separator, files if mends_quotes else None) for separator in _SEPARATORS
        ]
    except csv.Error as error:
        raise InputError(f"{table} is not a readable table ({error}). Save it as CSV.") from None
    rows, file_column = max(
        ((rows, column) for rows in readings for column in range(len(rows[0]))),
        key=lambda choice: _fitness(choice[0], choice[1], files),
    )
    named = [number for number, row in enumerate(rows) if files.find(row[file_column])]
    if not named:
        raise InputError(
            f"No row of {table} names an audio file in {root}. A label table is a text file "
            f"with a column of files and a column of labels, such as: {paths[0]},kick"
        )
    label_column, header = _label_column(table, rows, named, file_column)

    labels: dict[str, str] = {}
    strays = []
    for number, row in enumerate(rows[header + 1 :], start=header + 2):
        name, label = row[file_column], row[label_column]
        matches = files.find(name)
        if len(matches) > 1:
            raise InputError(
                f"Row {number} of {table} names {name}, which could be {abridge(matches)}. "
                "Give its path inside the data folder."
            )
        if not matches:
            strays += [name] if name else []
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
        bool(found) and any(cell.casefold() in _FILE_HEADERS for cell in cells[:20]),
        len({cell for cell in found if "." in cell}),
        len(set(found)),
        len(rows[0]),
    )


def _label_column(table: Path, rows: _Rows, named: list[int], file_column: int) -> tuple[int, int]:
    """The column of labels, and the header's row (-1 if there is none)."""
    filled = [
        column
        for column in range(len(rows[0]))
        if column != file_column and any(rows[number][column] for number in named)
    ]
    for title in _LABEL_HEADERS:
        for number, row in enumerate(rows[: named[0]]):
            for column, cell in enumerate(row):
                # A title has nothing above the file names.
                is_header = row[file_column] or not any(x[file_column] for x in rows[: named[0]])
                if column != file_column and cell.casefold() == title and is_header:
                    if column not in filled:
                        raise InputError(f"The column `{cell}` of {table} is empty. {_FILL_IN}")
                    return column, number
    if not filled:
        raise InputError(f"{table} has no labels beside its file names. {_FILL_IN}")
    if len(filled) != 1:
        raise InputError(
            f"{table} has {len(filled)} filled columns beside its file names, and none is headed "
            "`label`. Put the labels in a column with that header."
        )
    above = [number for number in range(named[0]) if rows[number][filled[0]]]
    # A row above the first file is a header unless it names a file that is missing.
    headers = [number for number in above if "." not in rows[number][file_column]]
    return filled[0], max(headers, default=-1)


def _read_text(table: Path) -> str:
    raw = table.read_bytes()
    found = chardet.detect(raw.rstrip(b"\0"), include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)
    if not (encoding := found["encoding"]):
        raise InputError(f"{table} is not text. If it is a workbook, save the sheet as CSV.")
    text = raw.decode(encoding, errors="replace")
    if encoding == "Windows-1252" and not text.isascii():
        warnings.warn(
            f"{table} is not UTF-8, and is read as Windows-1252. If its labels look wrong, save it "
            "as CSV UTF-8.",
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

    rows: _Rows = []
    number = 0
    opened: dict[int, int] = {}  # The column of each row's lone quote.
    while number < len(lines):
        reader = csv.reader(record(number), delimiter=separator, skipinitialspace=True)
        try:
            row, number = next(reader), number + reader.line_num
        except _LoneQuote:
            *row, rest = next(
                csv.reader([lines[number]], delimiter=separator, skipinitialspace=True)
            )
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
