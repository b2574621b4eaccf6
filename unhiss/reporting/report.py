"""A table of figures, for the terminal, the page and a JSON file alike."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Protocol

# A figure's title, with the direction that is better, and the format of its values.
FIGURES = {
    "kad": ("KAD, lower is better", ".2f"),
    "frechet": ("Fréchet distance, lower is better", ".2f"),
    "variety": ("Variety, 1 is real audio's", ".2f"),
    "agreement": ("Agreement with the label", ".1%"),
    "in_tune": ("Notes within 25 cents", ".1%"),
    "on_grid": ("Onsets on the tempo's grid", ".1%"),
    "as_named": ("Prompts that give the sound they name", ".1%"),
    "as_described": ("Pairs like dark and bright in order", ".1%"),
    "copies": ("Near-copies", ".1%"),
    "si_sdr": ("SI-SDR in dB, higher is better", ".1f"),
    "pesq": ("Wide-band PESQ, up to 4.64", ".2f"),
    "stoi": ("STOI, up to 1", ".3f"),
    "stft_distance": ("STFT distance, lower is better", ".3f"),
    "loss_to_choice": ("Behind the choice by", ".3f"),
}


class Measured(Protocol):
    @property
    def value(self) -> float: ...
    @property
    def error(self) -> float | None: ...


@dataclass
class Report:
    about: str
    embedding: str | None = None
    # figure -> column -> {"value": ..., "error": ...}, or None where there is no value
    figures: dict[str, dict[str, dict[str, Any] | None]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    verdict: str = ""

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Report":
        return cls(**{x.name: record[x.name] for x in dataclasses.fields(cls) if x.name in record})

    def add(self, figure: str, column: str, estimate: Measured | None) -> None:
        cell = None
        if estimate is not None and math.isfinite(estimate.value):
            cell = {"value": estimate.value, "error": estimate.error}
        self.figures.setdefault(figure, {})[column] = cell

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def rows(self) -> list[list[str]]:
        """The header, then a row for each figure."""
        columns = list(next(iter(self.figures.values())))
        rows = [["", *(column[0].upper() + column[1:] for column in columns)]]
        for figure, cells in self.figures.items():
            title, form = FIGURES[figure]
            rows.append([title, *(show(cells.get(column), form) for column in columns)])
        return rows

    def text(self) -> str:
        lines = aligned(self.rows())
        return "\n".join([self.about, "", *lines, "", *self.notes, "", self.verdict]).strip()

    def values(self, prefix: str) -> dict[str, float]:
        """The first column's values and errors, under flat names."""
        flat = {}
        for figure, cells in self.figures.items():
            cell = next(iter(cells.values())) or {}
            flat[f"{prefix}/{figure}"] = cell.get("value")
            flat[f"{prefix}/{figure}_error"] = cell.get("error")
        return {name: value for name, value in flat.items() if value is not None}


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def show(cell: dict[str, Any] | None, form: str) -> str:
    if cell is None:
        return "none"
    return format(cell["value"], form) + (f" ± {cell['error']:{form}}" if cell["error"] else "")
