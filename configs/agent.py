"""Being the program that a W&B sweep agent starts."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator

from unhiss.configs.names import is_key, is_label
from unhiss.errors import InputError


def agents_run() -> str | None:
    """The id of the W&B run that an agent has started this process for."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def logging_keys() -> list[str]:
    """Arguments that log into the agent's run, where it looks for the result."""
    if not (run_id := agents_run()):
        return []
    modes = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
    mode = modes.get(os.environ.get("WANDB_MODE", ""), "online")
    return [f"wandb.mode={mode}", f"wandb.id={run_id}"]


def from_flags(argv: Iterable[str], options: Collection[str]) -> Iterator[str]:
    """Each `--key=value`, in Python's spelling, as `key=value`. `options` are not keys."""
    for argument in argv:
        match = re.fullmatch(r"(--)?([\w.+/]+)=(.*)", argument, re.DOTALL)
        if match and f"--{match[2]}" not in options and (match[1] or agents_run()):
            yield from _arguments(match[2], match[3])
        else:
            yield argument


def _arguments(name: str, text: str) -> Iterator[str]:
    if text == "None":
        yield f"{name}=null" if is_key(name) and not is_label(name) else f"~{name}"
    elif "." not in name and text.startswith("{"):  # The sweep's parameters are nested.
        try:
            values = dict(ast.literal_eval(text))
        except (SyntaxError, TypeError, ValueError):
            raise InputError(f"Cannot read {name}={text}. Write {name}.KEY=VALUE.") from None
        for leaf, value in values.items():
            yield from _arguments(f"{name}.{leaf}", str(value))
    else:
        yield f"{name}={text}"
