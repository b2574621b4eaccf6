"""`python play.py`."""

import importlib.util
import ipaddress
import os
import socket
from collections.abc import Sequence

from unhiss.configs.command_line import parse_command
from unhiss.configs.job import Job
from unhiss.errors import InputError, exit_on_user_error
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
    _check_address(settings.host, settings.port)
    return settings


def is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _check_keys(job: Job) -> None:
    job.refuse("evaluate.", "evaluate.py")
    for name in job.overrides:
        is_about_sounds = name.startswith("generate.") and name not in _ABOUT_MODELS
        if is_about_sounds or name in _CHOSEN_ON_THE_PAGE:
            raise InputError(
                f"The playground sets {name} from its page, so drop it here. To open one model, "
                "pass generate.checkpoint=RUN."
            )


def _check_address(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(
            f"Cannot listen on port {port} of {host}: {cause}. If a playground is there already, "
            f"open http://{host}:{port}. Otherwise set another play.port or play.host."
        ) from None
