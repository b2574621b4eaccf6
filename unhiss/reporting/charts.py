"""Line charts as SVG text, which needs no script and takes the page's light or dark ink."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from html import escape
from typing import Any

import numpy as np

from unhiss.errors import printable

_WIDTH, _HEIGHT, _LEGEND_ROW = 360, 220, 17  # In pixels, to which a point is made equal.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 28, 38
_MOST_POINTS, _MOST_DOTS, _LEGEND_LETTERS = 200, 30, 44
# Each has a contrast of 3 or more with a white page and with a dark one.
_COLOURS = "#2a7fdb", "#e0600a", "#009e73", "#c45bb8", "#a88b00", "#858585"
_INK = "#010203"  # Stands for `currentColor`, which Matplotlib does not know.
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _INK),
    "font.size": 12,
    "axes.titlesize": 14,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "unhiss",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#888888",
    "grid.alpha": 0.25,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.labelspacing": 0.35,
}


def curves(title: str, lines: Mapping[str, Mapping[int, float]], is_log: bool = True) -> str:
    """Each named line's values over steps. Its look goes by its place, empty ones counted."""
    points = {name: _thinned(line) for name, line in lines.items() if line}
    if not points:
        return ""
    labels = [_shortened(name) for name in points]
    columns = max(1, _LEGEND_LETTERS // (max(map(len, labels)) + 4))
    legend = _LEGEND_ROW * -(-len(labels) // columns)
    with _axes(title, "step", legend) as axes:
        from matplotlib import ticker

        drawn = []
        for place, name in enumerate(lines):
            if name in points:
                marker = "o" if len(points[name]) <= _MOST_DOTS else None
                drawn += axes.plot(*points[name].T, marker=marker, **_look(place))
        values = np.concatenate(list(points.values()))[:, 1]
        if is_log and 0 < 8 * values.min() < values.max():
            axes.set_yscale("log")
            axes.minorticks_off()
            steps = (1, 2, 5) if values.max() < 300 * values.min() else (1,)
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=8))
            axes.yaxis.set_major_formatter("{x:.4g}")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        spacing = {"handlelength": 1.6, "handletextpad": 0.4, "columnspacing": 1, "borderpad": 0}
        axes.figure.legend(drawn, labels, loc="lower center", ncols=columns, **spacing)
        return _svg(axes, title)


def sweep_charts(record: Mapping[str, Any]) -> list[str]:
    """One for each key that a sweep varied, with standard errors and a ring around the choice."""
    measure = {"kad": "KAD", "stft_distance": "STFT distance"}[record["figure"]]
    charts = []
    for key, trials in record["curves"].items():
        title = f"{measure} by {key.partition('.')[2]}"
        values, errors = np.array([(x["value"], x["error"] or 0) for x in trials], float).T
        with _axes(title, key) as axes:
            places = range(len(trials))
            axes.errorbar(places, values, errors, marker="o", color=_COLOURS[0], ecolor="#88888899")
            for place in (place for place in places if trials[place].get("chosen")):
                ring = {"markersize": 14, "markeredgewidth": 2, "fillstyle": "none"}
                axes.plot(place, values[place], "o", color=_COLOURS[1], gid="chosen", **ring)
            axes.set_xticks(places, [trial["setting"] for trial in trials])
            axes.set_xlim(-0.5, len(trials) - 0.5)
            charts.append(_svg(axes, title))
    return charts


def sheet(charts: Sequence[str]) -> str:
    """A sweep's charts two abreast, as a picture that stands alone."""
    size = _WIDTH * min(2, len(charts)), _HEIGHT * -(-len(charts) // 2)
    placed = (
        f'<svg x="{n % 2 * _WIDTH}" y="{n // 2 * _HEIGHT}" width="{_WIDTH}" height="{_HEIGHT}">'
        f"{chart}</svg>"
        for n, chart in enumerate(charts)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{size[0]}" height="{size[1]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" color="#222">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(placed)}</svg>\n'
    )


def _thinned(line: Mapping[int, float]) -> np.ndarray:
    """Rows of (step, value), averaged in runs if there are many."""
    rows = np.array(sorted(line.items()), dtype=float)
    rows = rows[len(rows) // 25 :]  # The first, steep fall would flatten all that follows.
    return np.stack([run.mean(0) for run in np.array_split(rows, min(len(rows), _MOST_POINTS))])


def _look(place: int) -> dict[str, Any]:
    """Once the colours run out, lines are dashed, with a dot more for each round."""
    rounds, colour = divmod(place, len(_COLOURS))
    dashes = (0, (3, 1.2) + (1, 1.2) * (rounds - 1)) if rounds else "solid"
    return {"color": _COLOURS[colour], "linestyle": dashes}


def _shortened(name: str) -> str:
    name, half = printable(name).encode(errors="replace").decode(), _LEGEND_LETTERS // 2 - 3
    return name if len(name) <= 2 * half else f"{name[:half]}…{name[-half:]}"


@contextmanager
def _axes(title: str, x_name: str, legend: int = 0) -> Iterator[Any]:
    """Apart from pyplot and the user's own style. Fixed margins spare a second drawing."""
    _import_matplotlib()
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser sets the text.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        height = _HEIGHT + legend
        figure = Figure((_WIDTH / 72, height / 72), frameon=False)
        left, bottom = _LEFT / _WIDTH, (_BOTTOM + legend) / height
        box = left, bottom, 1 - left - _RIGHT / _WIDTH, 1 - bottom - _TOP / height
        axes = figure.add_axes(box, frameon=False)
        axes.set_title(title, loc="left", y=1.02, fontweight="bold")
        axes.set_xlabel(x_name)
        axes.xaxis.set_label_coords(0.5, -0.13)
        axes.yaxis.set_label_coords(0, 0)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter("{x:.5g}")
        yield axes


def _import_matplotlib() -> None:
    """It takes half a second, so only a chart pays for it."""
    if "matplotlib" not in sys.modules and (backend := os.environ.pop("MPLBACKEND", None)):
        # A notebook names its backend to `!python train.py`, whose environment may not have it.
        try:
            import matplotlib
        finally:
            os.environ["MPLBACKEND"] = backend
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend


def _svg(axes: Any, title: str) -> str:
    file, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(file, format="svg", metadata=metadata)
    # With no size of its own, it fills its place on the page.
    drawing = re.split(r'<svg[^>]*? height="\S+"', file.getvalue(), maxsplit=1)[1]
    drawing = re.sub(r"font-family: [^;\"]+", "font-family: sans-serif", drawing)
    name = f'xmlns:xlink="http://www.w3.org/1999/xlink" role="img" aria-label="{escape(title)}"'
    return f"<svg {name}{drawing.replace(f': {_INK}', ': currentColor')}"
