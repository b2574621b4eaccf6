"""Refusing bad arguments, in one wording."""

import math
from numbers import Integral, Real

from unhiss.errors import InputError


def check_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r} is not valid. Give a whole number, {least} or more.")
    return int(value)


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, above: bool = False
) -> float:
    """`value` as a finite float from `low` (excluded if `above`) to `high`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
        lower = f"above {low:g}" if above else f"of at least {low:g}"
        upper = f" and at most {high:g}" if math.isfinite(high) else ""
        raise InputError(f"{name}={value!r} is not valid. Give a number {lower}{upper}.")
    return number
