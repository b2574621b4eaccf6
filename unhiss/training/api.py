"""Training from Python."""

import signal

from unhiss.errors import InputError
from unhiss.inference.model import Model, load
from unhiss.runtime.dtype import float32_by_default
from unhiss.training.command import run_training


@float32_by_default()
def train(*overrides: str) -> Model:
    """Train or resume as `train.py` does with the same arguments, and return the model.

    It trains on one device. An interrupt saves the run, and then raises `KeyboardInterrupt`.
    """
    for override in overrides:
        if not isinstance(override, str) or override in ("-m", "--multirun"):
            raise InputError(
                f"train takes the keys of one run as texts, and not {override!r}. Call it like "
                'train("experiment=folder", "dataset.data_path=sounds"), once for each run.'
            )
    try:
        results = run_training(overrides)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    if len(results) != 1:
        raise InputError(f"These arguments train {len(results)} runs. Ask for exactly one.")
    settings = results[0].config.generate
    return load(results[0].run.path, device=settings.device, precision=settings.precision)
