"""The list of keys, written from the schema. `make docs` prints it into docs/config.md."""

import json
import textwrap
from itertools import groupby

from unhiss.configs.compose import GROUPS, group_options
from unhiss.configs.schema import KEYS, Config

_INTRODUCTION = """\
# Keys

<!-- Written by `make docs`. -->

Pass `key=value` to any command. Defaults are shown, and [experiments](../configs/experiment)
change some. `--help` adds the groups, and each number's range. A key that cannot apply gets a
warning or an error.\
"""


def help_text() -> str:
    lines = ["groups:", *(f"  {name}={'|'.join(group_options(name))}" for name in GROUPS)]
    lines += ["", "keys:", f"  {'plugins':<30} A Python file that adds parts, or a list of them."]
    for name, declared in KEYS.items():
        allowed = f" [{declared.rule.allowed()}]" if declared.rule.allowed() else ""
        text = f"{name:<30} {declared.rule.doc}{allowed}"
        lines += textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent=" " * 33)
    return "\n".join(lines).replace("%", "%%")


def markdown() -> str:
    lines, defaults = [_INTRODUCTION], Config()
    for section, names in groupby(KEYS, lambda name: name.split(".")[0]):
        lines += ["", f"## {section}"]
        for only, group in groupby(names, lambda name: KEYS[name].rule.only):
            title = f"For {', '.join(only)}" if only else "Key"
            lines += ["", f"|{title}| Meaning|", "|---|---|"]
            for name in group:
                rule, default = KEYS[name].rule, defaults.get(name)
                shown = default if isinstance(default, str) else json.dumps(default)
                others = ", ".join(f"`{x}`" for x in rule.choices if x != default)
                is_said = all(f"`{x}`" in rule.doc for x in rule.choices if x != default)
                meaning = rule.doc if is_said else f"{rule.doc} Also {others}."
                lines.append(f"|`{name}={shown.replace(', ', ',')}`| {meaning}|")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
