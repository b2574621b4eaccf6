"""Errors that a user can fix, and how a command reports them."""

import difflib
import io
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# What a terminal obeys, and the marks that reverse the text after them.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """Bad input. The message names the file or key, the cause and the remedy."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


def printable(name: str) -> str:
    """One line that shows any escape code or line break, so that a terminal does not obey it."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], name)


def printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def suggest(name: str, known: Iterable[str], most: int = 30) -> str:
    """A sentence or two that offer the nearest of `known` to `name`, and list the rest."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    hint = f"Did you mean {printable(folded[nearest[0]])}? " if nearest else ""
    return f"{hint}Choose from: {abridge(choices, most)}."


def abridge(names: Iterable[str], most: int = 5) -> str:
    """The first few of `names`, and a count of the others."""
    listed = list(names)
    others = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(map(printable, listed[:most])) + others


def warn_of_this_machine(message: str) -> None:
    """Under torchrun, only its first process says it."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        warnings.warn(message, stacklevel=2)


def _show_plainly(message: Warning | str, *where: object, **more: object) -> None:
    print(f"warning: {printable_lines(str(message))}", file=sys.stderr)


@contextmanager
def explain_broken_pytorch() -> Iterator[None]:
    """Builds that do not match fail on import, with an error whose kind depends on the pair."""
    try:
        yield
    except (OSError, ImportError, RuntimeError, AttributeError) as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            package = frame.f_globals.get("__name__")
            if package in ("torch", "torchaudio") and frame.f_code.co_name == "<module>":
                raise InputError(
                    f"{package} cannot be imported ({error}). torch and torchaudio must be builds "
                    "that match: run `pip install --force-reinstall torch torchaudio`, with the "
                    "same --index-url for both if you use one."
                ) from error
        raise


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turn bad input and file-system refusals into one message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Any file name or label must print.
    try:
        with warnings.catch_warnings(), explain_broken_pytorch():
            warnings.showwarning = _show_plainly
            yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except OSError as error:
        remedy = "Check the path, its permissions and the free disk space."
        print(f"error: {printable_lines(str(error))}. {remedy}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
