"""Where a sampling setting comes from, when several places have one."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from unhiss.configs.identity import GUIDANCE_KEYS, KEPT_FROM_TRAINING, SAMPLING_KEYS, STEP_KEYS
from unhiss.configs.schema import KEYS, Config
from unhiss.errors import InputError

Layer = Mapping[str, Any]
_NONE: Layer = MappingProxyType({})
# Two ways to say one thing. Either replaces both.
_RIVALS = STEP_KEYS, {"generate.sigma_rel", "generate.ckpt_smooth"}


def is_sampling_key(name: str) -> bool:
    return name.startswith(("generate.", "evaluate.")) or name in SAMPLING_KEYS


def with_rivals(names: set[str]) -> set[str]:
    return names.union(*(pair for pair in _RIVALS if pair & names))


def settle(
    stored: Config,
    typed: Layer,
    from_files: Layer = _NONE,
    from_sweep: Layer = _NONE,
    defaults: Config | None = None,
) -> Config:
    """`stored`, with each sampling key from the first place that sets it.

    The order is what was typed, the user's YAML, a sweep, the checkpoint, and `defaults`.
    """
    names = (name for name in KEYS if is_sampling_key(name) and stored.uses(name))
    values = {name: defaults.get(name) for name in names} if defaults else {}
    values |= {name: stored.get(name) for name in KEPT_FROM_TRAINING}
    for layer in from_sweep, from_files, typed:
        own = {name: value for name, value in layer.items() if is_sampling_key(name)}
        values |= dict.fromkeys(with_rivals(set(own))) | own
    values["diffusion.sigma_max"] = values["diffusion.sigma_max"] or stored.diffusion.sigma_max
    config = stored.replace(values)
    config.check_together()
    for name in GUIDANCE_KEYS if stored.model.distilled else ():
        if config.get(name) != stored.get(name):
            raise InputError(
                f"This model was distilled with {name}={stored.get(name)} folded in. Drop the key, "
                f"or distil again with {name}={config.get(name)} and another train.name."
            )
    return config
