"""Bringing what earlier releases stored up to the present format, in memory.

Checkpoints, exports and a run's `config.yaml` share one version, as each holds settings. To change
what they hold, add a step here, and record the new files in `tests/storage/test_format.py`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from unhiss.versions import check_version

Settings = dict[str, Any]  # By dotted key.


def _to_version_2(settings: Settings) -> Settings:
    """Version 1 had one default model, so a command that names none must find its runs."""
    return settings | {"model.auto": True, "augment.transpose": 0}


def _to_version_3(settings: Settings) -> Settings:
    """Bands were always given frames in training, and the network for short sounds never was.

    Phase retrieval was always thorough, and a seed must go on giving the sound that it gave.
    """
    makes_short_sounds = (
        settings.get("model.backbone") == "frame"
        and settings.get("model.unconditional")
        and settings.get("model.representation") in ("magnitudes", "complex", "waveform")
    )
    return settings | {"model.inpainting": not makes_short_sounds, "generate.phase": "thorough"}


# By the version that they read.
_STEPS: dict[int, Callable[[Settings], Settings]] = {1: _to_version_2, 2: _to_version_3}
FORMAT_VERSION = max(_STEPS) + 1


def migrate(settings: Settings, version: object, path: Path) -> Settings:
    """The `settings` of the file `path`, as this release would have stored them."""
    for step in range(check_version(version, FORMAT_VERSION, path), FORMAT_VERSION):
        settings = _STEPS[step](settings)
    return settings


def conditioners_of_version_1(labels: Any, mel_range: Any, example: Any) -> dict[str, Settings]:
    """It had a place of its own for each of these."""
    states = {"label": {"labels": list(map(str, labels))}}
    return states | ({} if example is None else {"mel": {"example": example, "range": mel_range}})
