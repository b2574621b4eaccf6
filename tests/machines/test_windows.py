"""What Windows is documented to do, played on any system."""

import os
import shlex
import stat
import sys
from pathlib import Path

import pytest
from wandb.errors import term

from unhiss import atomic
from unhiss.reporting.wandb_run import no_prompts
from unhiss.shell import shell_command


def test_commands_are_quoted_for_the_systems_shell(monkeypatch):
    quoted = {
        "python": "python",
        r"generate.checkpoint=C:\exp\é_1.5": r"generate.checkpoint=C:\exp\é_1.5",
        r"a=exp\My Samples": r'"a=exp\My Samples"',
        "a=R&B(1),2;it's": '"a=R&B(1),2;it\'s"',
        "a=my run\\": r'"a=my run\\"',
        'a=12"': '"a=12"""',
        "": '""',
    }
    monkeypatch.setattr(sys, "platform", "linux")
    assert shlex.split(shell_command(quoted)) == list(quoted)
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_command(quoted) == " ".join(quoted.values())


def test_wandb_finds_no_terminal_though_nul_counts_as_one(monkeypatch):
    def is_terminal(stream):  # On Windows, any character device.
        try:
            return stream is sys.stderr or stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)
        except OSError:
            return False

    monkeypatch.setattr(term, "_isatty", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Path(os.devnull).open() as nul:
        monkeypatch.setattr(sys, "stdin", nul)
        with no_prompts():
            assert not term.can_use_terminput()
        assert term._sys_stdin_isatty()


@pytest.fixture
def held(monkeypatch):
    """By file name, how many more times it refuses to be replaced or deleted."""
    refusals = {}

    def refusing(change):
        def attempt(*paths, **options):
            if refusals.get(name := Path(paths[-1]).name):
                refusals[name] -= 1
                raise PermissionError(13, "It is being used by another process", name)
            return change(*paths, **options)

        return attempt

    for change in "replace", "unlink":
        monkeypatch.setattr(os, change, refusing(getattr(os, change)))
    monkeypatch.setattr(atomic, "_PAUSES", [0] * len(atomic._PAUSES))
    return refusals


def test_training_outlasts_a_scanner_and_a_viewer(project, held, capsys):
    held.update({"2.pkl": 3, "index.html": 1000, "gallery.json": 1000})
    project.train("train.n_iters=2", "train.iters_per_ckpt=1", "generate.n_samples=1")
    assert project.checkpoint(2)["step"] == 2 and not held["2.pkl"]
    assert "index.html stays as it was" in capsys.readouterr().err
    assert not list(project.run().rglob("*.partial"))


def test_a_held_file_is_deleted_once_released_or_else_named(held, tmp_path):
    held.update(scanned=2, playing=1000)
    for name in held:
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="playing stays as it was"):
        for name in held:
            atomic.remove_file(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["playing"]
    with pytest.raises(PermissionError), atomic.write_atomically(tmp_path / "playing") as file:
        file.write(b"A checkpoint that cannot be saved must not pass in silence.")
