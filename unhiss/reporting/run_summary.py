"""What a run folder says of itself. No model is built, so no plugin is needed."""

from dataclasses import dataclass, field
from typing import Any

from unhiss.configs.schema import Config, dotted
from unhiss.errors import InputError
from unhiss.reporting.gallery import Card, Gallery
from unhiss.reporting.page import newest_result
from unhiss.storage.history import History
from unhiss.storage.migrations import Settings
from unhiss.storage.run_folder import RunFolder


@dataclass
class RunSummary:
    name: str
    run: RunFolder
    history: History
    settings: Settings = field(default_factory=dict)
    parameters: int | None = None
    files: tuple[int, ...] | None = None  # The fingerprints of its recordings.
    scored_step: int | None = None
    scores: dict[str, Any] = field(default_factory=dict)  # As `evaluate.py` stored them.
    preview_step: int = 0
    previews: list[Card] = field(default_factory=list)
    real: list[Card] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, name: str, run: RunFolder) -> "RunSummary":
        """Raises an `InputError` only if too little is left to go by."""
        summary, stored = cls(name, run, History(run.path)), run.settings()
        try:
            if run.steps():
                checkpoint, _, damaged = run.read("max", "")
                summary.problems += [f"{path} cannot be read." for path in damaged]
                summary.parameters = sum(x.numel() for x in checkpoint.model_state_dict.values())
                if checkpoint.training:
                    summary.files = tuple(sorted(checkpoint.training["files"].tolist()))
                stored = stored or dotted(checkpoint.config.to_dict())
        except (InputError, OSError) as error:
            summary.problems.append(str(error))
        if not stored:
            raise InputError(f"Neither {run.config_file} nor a checkpoint can be read.")
        # A key that an earlier release lacked has its default, as when the run is opened.
        summary.settings = dotted(Config().to_dict()) | stored
        try:
            summary.scored_step, summary.scores = newest_result(run, "scores") or (None, {})
        except InputError as error:
            summary.problems.append(str(error))
        if (gallery := Gallery(run.path)).steps:
            summary.preview_step = max(gallery.steps)
            summary.previews, summary.real = gallery.steps[summary.preview_step], gallery.real
        return summary

    def last(self, key: str) -> Any:
        series = self.history.series(key)
        return series[max(series)] if series else None
