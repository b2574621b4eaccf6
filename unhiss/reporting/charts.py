"""Line charts as SVG text, which needs no script and scales to any screen."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

_WIDTH, _HEIGHT = 360, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 346, 46, 192
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7"  # Okabe and Ito's, for any colour vision.
_MOST_POINTS = 200
_Scale = Callable[[float], float]


def curves(title: str, lines: Mapping[str, Mapping[int, float]], is_log: bool = True) -> str:
    """Each named line's values over steps. Nothing, if there are none."""
    points = {name: _thinned(line) for name, line in lines.items() if line}
    if not points:
        return ""
    steps, values = np.concatenate(list(points.values())).T
    y, parts = _y_axis(values.tolist(), is_log and values.min() > 0)
    x = _scale(0, steps.max(), _LEFT, _RIGHT)
    for tick in _round_numbers(0, steps.max()):
        parts += [_text(x(tick), _BOTTOM + 15, _short(tick))] if tick.is_integer() else []
    left = float(_LEFT)
    for (name, line), colour in zip(points.items(), _COLOURS, strict=False):
        places = [(x(step), y(value)) for step, value in line]
        parts.append(_line(places, colour, with_dots=len(places) <= 30))
        parts.append(_text(left, 35, name, "start", colour))
        left += 6.5 * len(name) + 12
    return _frame(title, "step", parts)


def sweep_charts(record: Mapping[str, Any]) -> list[str]:
    """One for each key that a sweep varied, with standard errors and a ring around the choice."""
    measure = {"kad": "KAD", "stft_distance": "STFT distance"}[record["figure"]]
    charts = []
    for key, trials in record["curves"].items():
        scored = [(n, t, t["error"] or 0) for n, t in enumerate(trials) if t["value"] is not None]
        y, parts = _y_axis([t["value"] + s * e for _, t, e in scored for s in (-1, 1)], False)
        x = _scale(-0.5, len(trials) - 0.5, _LEFT, _RIGHT)
        parts += [_text(x(n), _BOTTOM + 15, trial["setting"]) for n, trial in enumerate(trials)]
        for n, trial, error in scored:
            value = trial["value"]
            parts.append(_line([(x(n), y(value - error)), (x(n), y(value + error))], "#8886"))
            if trial.get("chosen"):
                ring = f'r="7" fill="none" stroke="{_COLOURS[1]}" stroke-width="2"'
                parts.append(f'<circle cx="{x(n):.1f}" cy="{y(value):.1f}" {ring}/>')
        parts.append(_line([(x(n), y(t["value"])) for n, t, _ in scored], _COLOURS[0], True))
        charts.append(_frame(f"{measure} by {key.partition('.')[2]}", key, parts))
    return charts


def sheet(charts: Sequence[str]) -> str:
    """Charts two abreast, as a picture that stands alone."""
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


def _y_axis(values: Sequence[float], is_log: bool) -> tuple[_Scale, list[str]]:
    low, high = min(values, default=0.0), max(values, default=1.0)
    is_log = is_log and high > 8 * low
    warp: _Scale = math.log if is_log else float
    if is_log:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        ticks = [m * 10.0**p for p in powers for m in ((1, 2, 5) if len(powers) < 4 else (1,))]
        ticks = ticks[:: 1 + len(ticks) // 10]
    else:
        margin = 0.06 * (high - low) or 0.1 * abs(high) or 1.0
        low, high = low - margin, high + margin
        ticks = _round_numbers(low, high)
    place = _scale(warp(low), warp(high), _BOTTOM, _TOP)
    parts = []
    for tick in (tick for tick in ticks if low <= tick <= high):
        height = place(warp(tick))
        parts.append(_line([(_LEFT, height), (_RIGHT, height)], "#8883"))
        parts.append(_text(_LEFT - 5, height + 4, _short(tick), "end"))
    return lambda value: place(warp(value)), parts


def _scale(low: float, high: float, start: float, end: float) -> _Scale:
    return lambda value: start + (end - start) * (value - low) / (high - low)


def _round_numbers(low: float, high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(m * power for m in (1, 2, 5, 10) if m * power >= (high - low) / 5)
    return [n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _short(number: float) -> str:
    for size, suffix in (1e6, "M"), (1e4, "k"):
        if abs(number) >= size:
            return f"{number / (1e3 if suffix == 'k' else size):.4g}{suffix}"
    return f"{number:.4g}"


def _line(places: Sequence[tuple[float, float]], colour: str, with_dots: bool = False) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    dots = (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in places)
    line = f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
    return line + ("".join(dots) if with_dots else "")


def _text(
    x: float, y: float, text: str, anchor: str = "middle", colour: str = "currentColor"
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(text)}</text>'


def _frame(title: str, x_name: str, parts: Sequence[str]) -> str:
    heading = f'<g font-size="14" font-weight="600">{_text(_LEFT, 18, title, "start")}</g>'
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}" '
        f'font-family="sans-serif" font-size="12">{heading}{"".join(parts)}'
        f"{_text((_LEFT + _RIGHT) / 2, _HEIGHT - 7, x_name)}</svg>"
    )
