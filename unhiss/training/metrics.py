"""Metrics go to a file in the run folder, and to W&B if it is on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unhiss.configs.schema import Config
from unhiss.inference.outputs import Written
from unhiss.reporting.wandb_run import WandbRun
from unhiss.storage.history import History


class Metrics:
    def __init__(self, config: Config, folder: Path, history: History, run_id: str) -> None:
        self.history = history
        self._wandb = WandbRun(config.wandb, folder, run_id, config.to_dict())

    def log(
        self, step: int, values: Mapping[str, float], notes: Mapping[str, Any] | None = None
    ) -> None:
        """`notes` go to the file alone."""
        self.history.append(step, {**values, **(notes or {})})
        self._wandb.log(step, values)

    def log_previews(self, step: int, previews: Written, rate: int) -> None:
        def media(wandb: Any) -> dict[str, Any]:
            audio = [
                wandb.Audio(sample.audio.T.numpy(), rate, sample.label or str(sample.number))
                for sample in previews.shown
            ]
            sheet = wandb.Image(str(previews.sheet))
            return {"inference/audio": audio, "inference/spectrograms": sheet}

        if previews.shown:
            self._wandb.log_media(step, media)

    def close(self, failed: bool) -> None:
        self._wandb.close(failed)
