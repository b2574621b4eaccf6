"""What the name in `name=value` stands for. Telling needs no Hydra."""


def name_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def is_hydras(name: str) -> bool:
    return name.startswith(("hydra.", "hydra/"))


def is_key(name: str) -> bool:
    """Whether it claims to be one of our keys, and not a group, `plugins` or Hydra's own."""
    return "." in name and not is_hydras(name)


def is_label(name: str) -> bool:
    return name.endswith(("label", "prompt"))
