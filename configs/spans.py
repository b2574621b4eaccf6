"""Spans of time, as `generate.inpaint` takes them."""

import re
from collections.abc import Iterable

from unhiss.errors import InputError

_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"


def parse_spans(text: str) -> list[tuple[float, float]]:
    """`0.5-0.6,2-2.25` as (start, end) pairs, in seconds and in order."""
    spans = []
    for part in text.split(","):
        match = re.fullmatch(f"{_NUMBER}-{_NUMBER}", part)
        if not match or not float(match[1]) < float(match[2]) < 1e9:
            raise InputError(
                f"generate.inpaint has {part!r}, which is not START-END in seconds with the start "
                "first. Write it like generate.inpaint=0.5-0.6,2-2.25."
            )
        spans.append((float(match[1]), float(match[2])))
    return sorted(spans)


def spell_spans(spans: Iterable[tuple[float, float]]) -> str:
    try:
        return ",".join(f"{float(start)}-{float(end)}" for start, end in spans)
    except (TypeError, ValueError):
        raise InputError(
            "inpaint takes (start, end) pairs of seconds, as in [(0.5, 0.6)]."
        ) from None
