"""What Unhiss says as it works. `logging.getLogger("unhiss").setLevel("WARNING")` silences it."""

import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from unhiss.errors import printable, printable_lines

log = logging.getLogger("unhiss")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        text = printable_lines(self.format(record)).encode(encoding, "backslashreplace")
        try:
            tqdm.write(text.decode(encoding), sys.stdout)
            sys.stdout.flush()
        except OSError:  # The reader has gone: Ctrl-C ends a `| tee` before the run has saved.
            for stream in sys.stdout, sys.stderr:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


log.addHandler(_Console())
log.setLevel(log.level or logging.INFO)
log.propagate = False  # Hydra's launchers add a handler to the root, which would repeat each line.


def progress(items: Iterable[Any] | None = None, title: str | None = None, **options: Any) -> tqdm:
    """A bar that shows on a terminal, unless the log is silenced."""
    is_quiet = not log.isEnabledFor(logging.INFO)
    title = title and printable(title)
    return tqdm(items, title, **{"leave": False, "disable": is_quiet or None} | options)
