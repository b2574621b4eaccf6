"""Between what users type, where text needs no quotes, and lines in Hydra's grammar."""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import grammar_parser
from omegaconf.errors import GrammarParseError

from unhiss.configs.names import is_hydras, is_key, is_label, name_of
from unhiss.configs.schema import KEYS
from unhiss.errors import InputError
from unhiss.keys import find_key

_PLAIN = re.compile(r"(?!(true|false|null|inf|nan)\Z)[a-z_/][\w./-]*", re.ASCII | re.IGNORECASE)
_QUOTED = re.compile(r"(['\"]).*\1", re.DOTALL)
_ITEM = re.compile(r",(\s*(['\"]).*?\2\s*(?=,|\Z)|(?:\$\{[^}]*\}|[^,])*)", re.DOTALL)
_SWEEP = re.compile(r"(range|glob|sort|shuffle|tag)\(.*\)")
_parser = functools.cache(OverridesParser.create)


@functools.lru_cache(1024)
def parse_line(line: str) -> Override:
    """Hydra's parser is slow, and each line is needed several times. Copy it to change it."""
    try:
        return _parser().parse_override(line)
    except HydraException:
        raise InputError(
            f"Cannot read {line}. Write numbers plainly and lists as [a,b], "
            "with quotes around any item that has brackets or commas."
        ) from None


def to_line(argument: str, multirun: bool) -> str:
    """Text is taken as typed: Hydra's grammar would refuse `a&b`, and read `007` as 7."""
    start, equals, text = argument.partition("=")
    name = name_of(start)
    if is_key(name) or name == "plugins":
        start = start.lstrip("+")  # Every key exists already, so Hydra's "add" is plain "set".
    if (is_key(name) and not find_key(name, KEYS).is_text) or not equals:
        return start + equals + text
    if is_hydras(name):
        return argument if _parses(argument) else f"{start}={_text(name, text)}"
    if os.path.lexists(text):
        return f"{start}={_text(name, text)}"
    if name == "plugins" and text.startswith("[") and text.endswith("]"):
        files = filter(None, map(str.strip, _split(text[1:-1])))
        return f"{start}=[{','.join(_text(name, file) for file in files)}]"
    if not multirun or name in ("plugins", "generate.inpaint"):  # The commas of spans join them.
        return f"{start}={_text(name, text)}"
    if _SWEEP.fullmatch(text) and _parses(argument):
        return f"{start}={text}"
    items = _split(text)
    if text.startswith("choice(") and text.endswith(")"):
        items = [item.strip() for item in _split(text.removeprefix("choice(")[:-1])]
    return f"{start}={','.join(_text(name, item) for item in items)}"


def as_typed(name: str, value: Any) -> str:
    """The argument, `name=...`, that gives a single run just this value. A shell must quote it."""
    if not KEYS[name].is_text:
        return line_for(name, value)
    if value is None:
        return f"~{name}" if _is_null_text(name) else f"{name}=null"
    if _QUOTED.fullmatch(value) or "${" in value or (value == "null" and not is_label(name)):
        return f'{name}="{escape(value)}"'
    return f"{name}={value}"


def line_for(name: str, value: Any) -> str:
    return f"{name}={_encode(value)}"


def escape(text: str) -> str:
    """Keep OmegaConf from reading `${...}` in a user's text as an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _parses(line: str) -> bool:
    try:
        parse_line(line)
    except InputError:
        return False
    return True


def _split(text: str) -> list[str]:
    return [match[1] for match in _ITEM.finditer(f",{text}")]


def _text(name: str, typed: str) -> str:
    if typed == "null" and not _is_null_text(name):
        return typed
    is_quoted = _QUOTED.fullmatch(typed) and not os.path.lexists(typed)
    text = typed[1:-1] if is_quoted else typed
    # Outside Hydra's quotes, a backslash is only itself.
    may_refer = "${" in text if is_quoted else re.search(r"(?<!\\)\$\{", text)
    if may_refer and not os.path.lexists(text):
        try:
            grammar_parser.parse(text)
            return _quote(text)
        except GrammarParseError:
            pass
    return _quote(escape(text))


def _is_null_text(name: str) -> bool:
    """Whether a typed `null` is just a word."""
    takes_null = name == "plugins" or (name in KEYS and type(None) in KEYS[name].kinds)
    return not takes_null or is_label(name) or os.path.lexists("null")


def _quote(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else QuotedString(text, Quote.single).with_quotes()


def _encode(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return _quote(escape(os.fspath(value)))
    if isinstance(value, Iterable):
        return f"[{','.join(map(_encode, value))}]"
    return "null" if value is None else str(value).lower()
