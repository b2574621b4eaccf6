"""What a run folder says of itself. No model is built, so no plugin is needed."""

from dataclasses import dataclass, field
from typing import Any

import yaml

from unhiss.configs.schema import Config, dotted
from unhiss.errors import InputError
from unhiss.reporting.gallery import Card, Gallery
from unhiss.reporting.page import newest_result
from unhiss.runtime.archive import DamagedArchive, PickledObjects, load_archive
from unhiss.storage.history import History
from unhiss.storage.migrations import Settings, migrate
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
        summary = cls(name, run, History(run.path))
        summary._read_settings(summary._read_checkpoint())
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

    def _read_checkpoint(self) -> dict[str, Any]:
        """The newest one that is sound."""
        for path in map(self.run.checkpoint, reversed(self.run.steps())):
            try:
                contents = load_archive(path)
                parameters = sum(x.numel() for x in contents["model_state_dict"].values())
                files = tuple(sorted(contents["training"]["files"].tolist()))
            except (DamagedArchive, PickledObjects, OSError, KeyError, TypeError):
                self.problems.append(f"{path} cannot be read.")
            else:
                self.parameters, self.files = parameters, files
                return contents
        return {}

    def _read_settings(self, checkpoint: dict[str, Any]) -> None:
        path = self.run.config_file
        try:
            sections = yaml.safe_load(path.read_bytes())
            version = sections["format_version"]
        except (OSError, yaml.YAMLError, KeyError, TypeError):
            if not checkpoint:
                raise InputError(f"Neither {path} nor a checkpoint can be read.") from None
            sections, version = checkpoint["config"], checkpoint["format_version"]
        stored = dotted({name: x for name, x in sections.items() if isinstance(x, dict)})
        # A key that an earlier release lacked has its default, as when the run is opened.
        self.settings = dotted(Config().to_dict()) | migrate(stored, version, path)
