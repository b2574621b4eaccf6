"""Short names for the parts that users may add to: built in, or from a plugin alike."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from unhiss.errors import InputError, suggest
from unhiss.keys import Key, Option

_Built = TypeVar("_Built", bound=Callable[..., Any])
# The sections in which each kind of part may have keys of its own.
_SECTIONS = {
    "backbone": ("model",),
    "weighting": (),
    "sampler": (),
    "conditioner": ("model", "generate"),
}


class Part(NamedTuple):
    build: Callable[..., Any]
    keys: tuple[str, ...]
    plugin: str | None  # A file's or a package's name. None for what is built in.


PARTS: dict[str, dict[str, Part]] = {kind: {} for kind in _SECTIONS}
OPTIONS: dict[str, Key] = {}  # The keys that plugins added.


def register(kind: str, name: str, keys: Sequence[str | Option] = ()) -> Callable[[_Built], _Built]:
    """A decorator that offers a `backbone`, `weighting`, `sampler` or `conditioner` as `name`.

    `keys` are those that it reads: an `Option` for each new one, or the name of one that exists.
    """
    if kind not in PARTS:
        raise InputError(f"There is no kind of part {kind!r}. {suggest(str(kind), PARTS)}")
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise InputError(f"{name!r} cannot name a {kind}. Use letters, digits and underscores.")
    options = [key.declared() for key in keys if isinstance(key, Option)]
    for option in options:
        if option.name.partition(".")[0] not in _SECTIONS[kind]:
            allowed = " or ".join(f"{section}.NAME" for section in _SECTIONS[kind]) or "no key"
            raise InputError(f"The {kind} {name} cannot add {option.name}. It may add {allowed}.")

    def add(build: _Built) -> _Built:
        part = Part(build, tuple(getattr(key, "name", key) for key in keys), _plugin_of(build))
        # The same plugin may do so again, as when a notebook's cell is run twice.
        if (other := PARTS[kind].get(name, part)).plugin != part.plugin:
            owners = " and ".join(x.plugin or "Unhiss itself" for x in (other, part))
            raise InputError(f"{owners} both register a {kind} called {name}. Rename one.")
        PARTS[kind][name] = part
        read = {key for parts in PARTS.values() for each in parts.values() for key in each.keys}
        for dropped in OPTIONS.keys() - read:
            del OPTIONS[dropped]
        OPTIONS.update({option.name: option for option in options})
        return build

    return add


def find_part(kind: str, name: str, plugin: str | None = None) -> Callable[..., Any]:
    """`plugin` is where a checkpoint says that the part came from."""
    if name in PARTS[kind]:
        return PARTS[kind][name].build
    source = f"the plugin {plugin}" if plugin else "a plugin"
    raise InputError(
        f"This model needs the {kind} {name}, from {source}, which is not loaded. Pass its file "
        "as plugins=FILE, or install its package. From Python, import it first."
    )


def _plugin_of(build: Callable[..., Any]) -> str | None:
    module = getattr(build, "__module__", None) or "__main__"
    package = module.partition(".")[0]
    if package == "unhiss":
        return None
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_lone_file = package == module and file.name not in ("", "__init__.py")
    return file.name if is_lone_file else package
