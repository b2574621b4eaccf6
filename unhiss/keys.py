"""Declaring a config key, and checking a value against its declaration."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from unhiss.errors import InputError, suggest

_HUGE = 10**18
_USUAL_NAMES = {
    "lr": "learning_rate",
    "sample_rate": "sampling_rate",
    "n_fft": "filter_length",
    "path": "data_path",
    "num_samples": "n_samples",
}


@dataclass(frozen=True)
class Rule:
    doc: str
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: tuple[str, ...] = ()
    only: tuple[str, ...] = ()  # The backbones or processes that take the key; empty for all.
    part: str | None = None  # The kind of part that it names. Plugins add to its `choices`.
    takes_infinity: bool = False

    def allowed(self) -> str:
        if self.high is None:
            return ", ".join([*self.choices, *["a plugin's"] * bool(self.part)])
        start = f"{self.low:,}" if self.above is None else f"above {self.above:g}, up"
        return " or ".join(
            [*self.choices, f"{start} to {self.high:,}", *["inf"] * self.takes_infinity]
        )


def key(default: Any, doc: str, low: Any = None, high: Any = None, **limits: Any) -> Any:
    """A dataclass field with its documentation and its limits."""
    metadata = {"rule": Rule(doc, low, high, **limits)}
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Key:
    name: str  # Dotted, as typed on the command line.
    kinds: tuple[Any, ...]
    rule: Rule
    default: Any = None  # For a plugin's key. The schema's fields hold their own.

    @property
    def is_text(self) -> bool:
        return set(self.kinds) - {types.NoneType} == {str}

    def check(self, value: Any) -> Any:
        """Return `value` as its declared type, or say why it cannot be."""
        if value is None and types.NoneType in self.kinds:
            return None
        for kind in self.kinds:
            if typing.get_origin(kind) is list and isinstance(value, list):
                return [self._check_scalar(item, typing.get_args(kind)) for item in value]
        return self._check_scalar(value, self.kinds)

    def _check_scalar(self, value: Any, kinds: tuple[Any, ...]) -> Any:
        if isinstance(value, numbers.Real) and not isinstance(value, bool):  # NumPy's too.
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        if type(value) is float and int in kinds and value.is_integer():
            value = int(value)  # So that 1e6 is a step count.
        if type(value) is int and float in kinds:
            value = float(value) if abs(value) < 1e300 else math.inf
        if type(value) not in kinds:
            wanted = " or ".join(_describe(kind) for kind in kinds)
            raise InputError(f"{self.name} must be {wanted}, not {value!r}. {self.rule.doc}")
        rule = self.rule
        if isinstance(value, str):
            if rule.choices and not rule.part and value not in rule.choices:
                hint = suggest(value, rule.choices)
                hint += "" if rule.high is None else f" {rule.doc}"
                raise InputError(f"{self.name} cannot be {value!r}. {hint}")
        elif rule.high is not None and not (rule.takes_infinity and value == math.inf):
            low = rule.low if rule.low is not None else math.nextafter(rule.above or 0, math.inf)
            if not low <= value <= rule.high:
                raise InputError(
                    f"{self.name}={value} is out of range ({rule.allowed()}). {rule.doc}"
                )
        return value


@dataclass(frozen=True)
class Option:
    """A key that a plugin adds. With a default of None, `kind` says what else it may be."""

    name: str
    default: bool | int | float | str | None
    doc: str = ""
    kind: type | None = None
    low: float | None = None
    high: float | None = None

    def declared(self) -> Key:
        kind, is_dotted = self.kind or type(self.default), self.name.count(".") == 1
        if kind not in (bool, int, float, str) or not is_dotted:
            raise InputError(
                f"The option {self.name} needs a name like generate.colour, and a default or a "
                "`kind` that is bool, int, float or str."
            )
        limits: tuple[float | None, float | None] = None, None
        if kind in (int, float):
            low = -_HUGE if self.low is None else self.low
            limits = low, _HUGE if self.high is None else self.high
        kinds = (kind, types.NoneType) if self.default is None else (kind,)
        declared = Key(self.name, kinds, Rule(self.doc, *limits))
        return dataclasses.replace(declared, default=declared.check(self.default))


def _describe(kind: Any) -> str:
    if typing.get_origin(kind) is list:
        return "a list in brackets, such as [a,b]"
    names = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    return names.get(kind, "null")


def keys_of(section: str, schema: Any) -> Iterator[Key]:
    for field in dataclasses.fields(schema):
        union = isinstance(field.type, types.UnionType)
        kinds = typing.get_args(field.type) if union else (field.type,)
        yield Key(f"{section}.{field.name}", kinds, field.metadata["rule"])


def keys_in(section: str, leaves: str) -> tuple[str, ...]:
    """The dotted names of `leaves`, which spaces separate."""
    return tuple(f"{section}.{leaf}" for leaf in leaves.split())


def find_key(name: str, keys: Mapping[str, Key]) -> Key:
    """The key called `name`, or an error that offers the nearest one."""
    if name in keys:
        return keys[name]
    section, _, leaf = name.rpartition(".")
    leaf = _USUAL_NAMES.get(leaf, leaf)
    longer = [known for known in keys if known.startswith(f"{section}.{leaf}")]
    if likely := longer or [known for known in keys if known.endswith(f".{leaf}")]:
        hint = f"Did you mean {' or '.join(likely)}?"
    else:
        siblings = [known for known in keys if known.startswith(f"{section}.")]
        hint = suggest(name, siblings or keys, most=8)
    raise InputError(
        f"There is no key {name}. {hint} --help lists every key, and plugins= adds more."
    )
