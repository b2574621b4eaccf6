"""`metrics.jsonl`: what was measured during a run, a row at a time."""

import json
import math
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from unhiss.atomic import write_file
from unhiss.versions import check_version

FORMAT_VERSION = 2
FILE_NAME = "metrics.jsonl"
# Lower is better. The first one that was measured ranks.
SCORES = ("val/kad", "val/kad_log_mel", "val/stft_distance", "val/loss")
VERDICT = "verdict"
REVIEWED = "reviewed"  # In the row that ends a checkpoint's validation and previews.
Row = dict[str, Any]


def _migrated(row: Row) -> Row:
    """Version 1 took its KAD in another embedding, so the two cannot be ranked together."""
    if row.get("format_version", 1) > 1:
        return row
    renamed = {"val/kad_log_mel" if name == "val/kad" else name: x for name, x in row.items()}
    return renamed | {"format_version": 2}


class History:
    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE_NAME
        self._rows: list[Row] = []
        lines = self._file.read_bytes().splitlines(keepends=True) if self._file.exists() else []
        for line in lines:
            try:
                row = json.loads(line)
            except ValueError:
                continue  # A kill can leave half a row.
            if line.endswith(b"\n") and isinstance(row, dict) and "step" in row:
                check_version(row.get("format_version", 1), FORMAT_VERSION, self._file)
                self._rows.append(_migrated(row))
        self._is_clean = len(self._rows) == len(lines)

    def append(self, step: int, values: Mapping[str, Any]) -> None:
        if not self._is_clean:
            self.rewind(sys.maxsize, None)
        finite = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }
        self._rows.append({"step": step, **finite, "format_version": FORMAT_VERSION})
        with self._file.open("a") as file:
            file.write(json.dumps(self._rows[-1]) + "\n")

    def rewind(self, step: int, aside: Path | None) -> None:
        """Drop the rows after `step`, which will be trained again. `aside` gets the whole file."""
        kept = [row for row in self._rows if row["step"] <= step]
        if len(kept) < len(self._rows) or not self._is_clean:
            if aside:
                shutil.copy(self._file, aside)
            write_file(self._file, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self._rows, self._is_clean = kept, True

    def series(self, name: str) -> dict[int, Any]:
        """The value of `name` at each step that has one."""
        return {row["step"]: row[name] for row in self._rows if row.get(name) is not None}

    def verdict(self, step: int) -> str | None:
        return self.series(VERDICT).get(step)

    def best_step(self, among: Collection[int]) -> int | None:
        return next(iter(self.best_steps(among).values()), None)

    def best_steps(self, among: Collection[int]) -> dict[str, int]:
        """The step with the lowest value of each of `SCORES` that was measured, in that order."""
        best = {}
        for name in SCORES:
            if scores := {step: x for step, x in self.series(name).items() if step in among}:
                best[name] = min(reversed(scores), key=scores.__getitem__)
        return best
