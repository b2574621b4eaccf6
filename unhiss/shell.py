"""Commands that are printed for the user to paste."""

import re
import shlex
import sys
from collections.abc import Iterable


def shell_command(arguments: Iterable[str]) -> str:
    """One line, quoted for this system's shell."""
    if sys.platform == "win32":
        return " ".join(map(_quoted_for_windows, arguments))
    return shlex.join(arguments)


def _quoted_for_windows(argument: str) -> str:
    """cmd and PowerShell share double quotes. `list2cmdline` would leave `&` and `(` bare."""
    if re.fullmatch(r"[\w.:=/\\+-]+", argument):
        return argument
    # Backslashes are literal, except before a quote.
    doubled = re.sub(r'\\+(?="|\Z)', r"\g<0>\g<0>", argument)
    return '"' + doubled.replace('"', '""') + '"'
