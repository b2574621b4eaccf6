"""Errors that a user can fix, and how a command reports them."""

import difflib
import io
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file or key, the cause and the remedy."""


def suggest(name: str, known: Iterable[str], most: int = 30) -> str:
    """A sentence or two that offer the nearest of `known` to `name`, and list the rest."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    hint = f"Did you mean {folded[nearest[0]]}? " if nearest else ""
    return f"{hint}Choose from: {abridge(choices, most)}."


def abridge(names: Iterable[str], most: int = 5) -> str:
    """The first few of `names`, and a count of the others."""
    listed = list(names)
    others = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + others


def warn_of_this_machine(message: str) -> None:
    """Under torchrun, only its first process says it."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        warnings.warn(message, stacklevel=2)


def _show_plainly(message: Warning | str, *where: object, **more: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turn bad input and file-system refusals into one message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Any file name or label must print.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_plainly
            yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except OSError as error:
        remedy = "Check the path, its permissions and the free disk space."
        print(f"error: {error}. {remedy}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
