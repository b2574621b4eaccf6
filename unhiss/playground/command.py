"""`python play.py`."""

import importlib.util
from collections.abc import Sequence

from unhiss.configs.command_line import parse_command
from unhiss.configs.job import Job
from unhiss.errors import InputError, exit_on_user_error
from unhiss.playground.addresses import is_this_machine, listen
from unhiss.playground.settings import PASSWORD, Settings

_CHOSEN_ON_THE_PAGE = "experiment dataset.data_path train.name train.max_minutes".split()
_ABOUT_MODELS = "generate.checkpoint generate.device generate.precision".split()


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error():
        if settings := read_settings(argv):
            # This imports Gradio and torch, which a mistake should not wait for.
            from unhiss.playground.server import serve

            serve(settings)


def read_settings(argv: Sequence[str] | None) -> Settings | None:
    command = parse_command("play", "Train, play and restore in the browser.", argv)
    if command.multirun:
        raise InputError("There is one playground for all runs, so drop --multirun.")
    if not command.jobs:
        return None
    settings = Settings.of(job := command.jobs[0])
    _check_keys(job)
    if importlib.util.find_spec("gradio") is None:
        raise InputError(
            'The playground needs Gradio. Run `pip install ".[playground]"`, or `make play`.'
        )
    if not (is_this_machine(settings.host) or settings.password):
        raise InputError(
            f"play.host={settings.host} would let other machines read your folders and train. Set "
            f"a password in the environment variable {PASSWORD}, or drop play.host."
        )
    listen(settings).close()
    return settings


def _check_keys(job: Job) -> None:
    job.refuse("evaluate.", "evaluate.py")
    for name in job.overrides:
        is_about_sounds = name.startswith("generate.") and name not in _ABOUT_MODELS
        if is_about_sounds or name in _CHOSEN_ON_THE_PAGE:
            raise InputError(
                f"The playground sets {name} from its page, so drop it here. To open one model, "
                "pass generate.checkpoint=RUN."
            )
