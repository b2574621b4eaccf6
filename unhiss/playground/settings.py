"""What the playground takes from its command line."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from unhiss.configs.job import Job
from unhiss.configs.names import is_key
from unhiss.configs.overrides import as_typed, line_for
from unhiss.paths import user_path
from unhiss.shell import shell_command

PASSWORD = "UNHISS_PASSWORD"
UPLOAD_MEGABYTES = 1000


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    opens_browser: bool
    root: Path
    checkpoint: str | None
    device: str
    precision: str
    plugins: tuple[str, ...]  # An argument, if there are any.
    training: dict[str, str]  # The arguments that each training gets, by their keys.
    password: str = field(repr=False)

    @classmethod
    def of(cls, job: Job) -> "Settings":
        play, generate = job.config.play, job.config.generate
        files = [user_path(file).absolute() for file in job.plugins]
        training = {
            name: as_typed(name, value) if is_key(name) else f"{name}={value}"
            for name, value in job.overrides.items()
            if not name.startswith(("play.", "generate.checkpoint"))
        }
        return cls(
            play.host,
            play.port,
            play.open,
            user_path(job.config.train.root).absolute(),
            generate.checkpoint,
            generate.device,
            generate.precision,
            (line_for("plugins", files),) if files else (),
            training,
            os.environ.get(PASSWORD, ""),
        )

    @property
    def address(self) -> str:
        """For a browser on this machine."""
        host = "localhost" if self.host in ("", "0.0.0.0", "::") else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def folder(self) -> Path:
        """For all that the playground stores."""
        return self.root / "playground"

    def command(self, name: str, arguments: Iterable[str]) -> str:
        """`train` or `generate`, spelled as the playground's own command was."""
        is_script = Path(sys.argv[0]).name == "play.py"
        program = ["python", os.path.relpath(Path(sys.argv[0]).with_name(f"{name}.py"))]
        start = program if is_script else [f"unhiss-{name}"]
        return shell_command([*start, *arguments, *self.plugins])
