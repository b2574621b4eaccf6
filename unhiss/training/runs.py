"""Finding runs, and how far each has come, without opening a checkpoint."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

from unhiss.configs.schema import Config
from unhiss.data.files import find_files
from unhiss.errors import InputError
from unhiss.inference.controls import kind_of
from unhiss.paths import user_path
from unhiss.storage.history import REVIEWED, History
from unhiss.storage.run_folder import RunFolder
from unhiss.training.optimization import budget_used


class Run(NamedTuple):
    """A run as it stood when it was found."""

    path: Path
    name: str  # Its `train.name`, or else its data folder's.
    kind: str  # As `Model.kind`.
    step: int | None  # Of its last checkpoint.
    minutes: float  # Trained so far.
    progress: float  # The share of its budget that is spent.
    previews: tuple[Path, ...]  # The audio of the last checkpoint that has any.
    verdict: str | None


def find_runs(root: str | os.PathLike[str] = "exp", pattern: str = "*") -> list[Run]:
    """The runs in `root` whose folders match a shell pattern. The last to be started is first."""
    found = []
    for folder in map(RunFolder, user_path(root).glob(f"{pattern}/")):
        try:
            if settings := folder.settings():
                config = Config().replace(settings, lacks_plugins=True)
                found.append((folder.config_file.stat().st_mtime_ns, _describe(folder, config)))
        except InputError as error:
            warnings.warn(f"Leaving out {folder.path}: {error}", stacklevel=2)
        except FileNotFoundError:  # It is being deleted.
            continue
    return [run for _, run in sorted(found, key=lambda pair: pair[0], reverse=True)]


def _describe(folder: RunFolder, config: Config) -> Run:
    history = History(folder.path)
    step, minutes = max(history.series("train/minutes").items(), default=(0, 0.0))
    reviewed = max(history.series(REVIEWED), default=0)
    heard = folder.waveforms(reviewed)
    return Run(
        folder.path,
        config.train.name or Path(config.dataset.data_path or "").name or folder.path.name,
        kind_of(config),
        max(folder.steps(), default=None),
        minutes,
        min(1.0, budget_used(config.train, step, 60 * minutes)),
        tuple(heard / path for path in find_files(heard)) if heard.is_dir() else (),
        history.verdict(reviewed),
    )
