import socket
import sys

import pytest

from unhiss.playground.command import main


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("play.host=0.0.0.0", "UNHISS_PASSWORD"),
        ("generate.label=kick", "sets generate.label from its page"),
        ("experiment=loops", "generate.checkpoint=RUN"),
        ("evaluate.task=sweep", "is for evaluate.py"),
    ],
)
def test_keys_that_it_would_ignore_or_that_would_expose_it_are_refused(
    refusal, monkeypatch, argument, message
):
    monkeypatch.delenv("UNHISS_PASSWORD", raising=False)
    monkeypatch.setattr(socket, "create_server", None)  # The refusal must come before any socket.
    assert message in refusal(main, [argument])


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        message = refusal(main, [f"play.port={port}"])
    assert f"port {port}" in message and "another play.port" in message


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert '".[playground]"' in refusal(main, [])
