"""The list of keys, written from the schema. `make docs` prints it into docs/config.md."""

import json
import textwrap
from itertools import groupby

from unhiss.configs.compose import GROUPS, group_options
from unhiss.configs.schema import KEYS, Config

_INTRODUCTION = """\
# Config reference

<!-- Written from configs/schema.py by `make docs`. A test fails when the two differ. -->

Set any key as `key=value` after `train.py`, `generate.py` or `evaluate.py`. The defaults below come
first, then the groups, then the experiment, then the command line. The files of the groups are in
[`configs/`](../configs); [Training](training.md) shows how to add your own.
"""


def help_text() -> str:
    lines = ["groups:", *(f"  {name}={'|'.join(group_options(name))}" for name in GROUPS)]
    lines += ["", "keys:", f"  {'plugins':<30} A Python file that adds parts, or a list of them."]
    for name, declared in KEYS.items():
        lines += textwrap.wrap(
            f"{name:<30} {declared.rule.doc}", 100, initial_indent="  ", subsequent_indent=" " * 33
        )
    return "\n".join(lines).replace("%", "%%")


def markdown() -> str:
    lines = [_INTRODUCTION, "| Group | Options |", "|---|---|"]
    for group in GROUPS:
        lines.append(f"| `{group}=` | {', '.join(f'`{name}`' for name in group_options(group))} |")
    defaults = Config()
    for section, names in groupby(KEYS, lambda name: name.split(".")[0]):
        lines += [
            "",
            f"## {section}",
            "",
            "| Key | Default | Allowed | Meaning |",
            "|---|---|---|---|",
        ]
        for name in names:
            rule, default = KEYS[name].rule, defaults.get(name)
            shown = default if isinstance(default, str) else json.dumps(default)
            scope = f" For {', '.join(rule.only)}." if rule.only else ""
            lines.append(f"| `{name}` | `{shown}` | {rule.allowed()} | {rule.doc}{scope} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
