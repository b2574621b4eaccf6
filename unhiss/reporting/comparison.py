"""Several runs side by side, as text, as a page and as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from unhiss.errors import printable
from unhiss.reporting.charts import curves
from unhiss.reporting.markup import chart_grid, document, paragraph, sound_rows, table
from unhiss.reporting.report import aligned, show
from unhiss.reporting.run_summary import RunSummary

FORMAT_VERSION = 1
_MOST_PREVIEWS = 8  # Of each run.
_FORMULA_STARTS = "=", "+", "-", "@"


@dataclass
class Column:
    """Each list has an item for each run."""

    key: str  # In the CSV.
    title: str
    values: list[Any]  # None where a run has none.
    form: str = ""  # Of a number.
    errors: list[float | None] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)  # Letters, if not all can be compared.

    def text(self, row: int) -> str:
        if (value := self.values[row]) is None:
            return "-"
        error = self.errors[row] if self.errors else None
        shown = printable(show({"value": value, "error": error}, self.form))
        return shown + (f" ({self.groups[row]})" if self.groups else "")


@dataclass
class Curve:
    key: str  # In the runs' histories.
    title: str
    groups: list[str]
    is_log: bool


@dataclass
class Comparison:
    title: str
    runs: Sequence[RunSummary]
    columns: list[Column]
    curves: list[Curve]
    notes: list[str]

    def text(self) -> str:
        return "\n".join([self.title, "", *aligned(self._rows()), "", *self._key(), *self.notes])

    def csv(self) -> bytes:
        fields: dict[str, list[Any]] = {"run": [run.name for run in self.runs]}
        for column in self.columns:
            fields[column.key] = column.values
            for ending, more in ("error", column.errors), ("group", column.groups):
                fields |= {f"{column.key}_{ending}": more} if any(more) else {}
        fields["format_version"] = [FORMAT_VERSION] * len(self.runs)
        rows = [fields, *zip(*fields.values(), strict=True)]
        csv.writer(file := io.StringIO()).writerows(map(_inert, row) for row in rows)
        return file.getvalue().encode(errors="backslashreplace")

    def page(self) -> bytes:
        names = self._names
        notes = "".join(paragraph(note, "note") for note in [*self._key(), *self.notes])
        charts = chart_grid(chart for curve in self.curves for chart in self._charts(curve, names))
        return document(self.title, table(self._rows()) + notes + charts + self._sounds(names))

    def _rows(self) -> list[list[str]]:
        """A row or a column for each run, whichever is narrower."""
        by_run = [["Run", *(printable(column.title) for column in self.columns)]]
        for row, name in enumerate(self._names):
            by_run.append([printable(name), *(column.text(row) for column in self.columns)])
        by_figure = [list(row) for row in zip(*by_run, strict=True)]
        return min(by_run, by_figure, key=lambda rows: max(map(len, aligned(rows))))

    def _key(self) -> list[str]:
        return [
            printable(f"{name}: {run.run.path}")
            + (f", scored on {run.scores['about']}" if "about" in run.scores else "")
            for name, run in zip(self._names, self.runs, strict=True)
        ]

    @property
    def _names(self) -> list[str]:
        """Each up to the first word that tells it from the others. The rest names the model."""
        starts = [list(accumulate(run.name.split("_"), "{}_{}".format)) for run in self.runs]
        counts = Counter(start for each in starts for start in each)
        return [next((start for start in each if counts[start] == 1), each[-1]) for each in starts]

    def _charts(self, curve: Curve, names: list[str]) -> list[str]:
        """One for each group. A run has the same look on all of them."""
        groups = curve.groups or [""] * len(names)
        return [
            curves(
                curve.title + f" ({group})" * bool(group),
                {
                    name: run.history.series(curve.key) if own == group else {}
                    for name, run, own in zip(names, self.runs, groups, strict=True)
                },
                curve.is_log,
            )
            for group in dict.fromkeys(groups)
        ]

    def _sounds(self, names: list[str]) -> str:
        made = {
            f"{name}, step {run.preview_step:,}": run.previews[:_MOST_PREVIEWS]
            for name, run in zip(names, self.runs, strict=True)
            if run.previews
        }
        heard = [run for run in self.runs if run.previews]
        real = heard[0].real if len({run.files for run in heard}) == 1 else []
        return f"<h2>Previews</h2>{sound_rows(real, made)}" if made else ""


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
