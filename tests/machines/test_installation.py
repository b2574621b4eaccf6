import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from unhiss.errors import InputError, exit_on_user_error
from unhiss.runtime.devices import choose_device
from unhiss.storage.hub import download_export, is_repository
from unhiss.training.distributed import join_world


@pytest.mark.parametrize(
    "failure",
    [
        "OSError('Could not load this library: torchaudio/lib/_torchaudio.so')",
        "RuntimeError('PyTorch and TorchAudio were compiled with different CUDA major versions')",
    ],
)
def test_a_torchaudio_that_does_not_match_is_named(tmp_path, monkeypatch, refusal, failure):
    (tmp_path / "torchaudio.py").write_text(f"raise {failure}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchaudio", raising=False)
    message = refusal(exit_on_user_error()(importlib.import_module), "torchaudio")
    assert "--force-reinstall torch torchaudio" in message and "disk" not in message


@pytest.fixture
def gpus(monkeypatch):
    def install(build, *capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", build.split)

    return install


@pytest.mark.parametrize(
    ("build", "capability"),
    [("sm_75 sm_80 compute_120", (6, 1)), ("sm_75", (7, 0)), ("sm_80 sm_90a", (12, 0))],
)
def test_a_gpu_that_the_build_lacks_is_passed_over(gpus, build, capability):
    gpus(build, capability)
    with pytest.warns(UserWarning, match="no kernels.*the CPU is used"):
        assert choose_device().type == "cpu"
    with pytest.raises(InputError, match=r"capability {}\.{}".format(*capability)):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("build", "capability"), [("sm_86", (8, 9)), ("sm_90 compute_90", (12, 0)), ("gfx90a", (9, 0))]
)
def test_a_gpu_that_can_run_the_build_is_chosen(gpus, build, capability):
    gpus(build, capability)
    assert choose_device().type == choose_device(None).type == "cuda"
    for wrong in "cuda:1", 1.5, ["cpu"]:
        with pytest.raises(InputError, match="device"):
            choose_device(wrong)


def test_a_rank_on_an_old_second_gpu_says_so(gpus, monkeypatch):
    gpus("sm_80", (8, 0), (6, 1))
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(InputError, match=r"GPU 1 .*CUDA_VISIBLE_DEVICES"), join_world("auto"):
        pass


@pytest.mark.parametrize(
    ("typed", "revision"),
    [
        ("refs/pr/1", "refs/pr/1"),
        ("refs/pr/1/a.safetensors", "refs/pr/1"),
        ("refs/convert/x/a.safetensors", "refs/convert/x"),
        ("my%2Fbranch", "my/branch"),
    ],
)
def test_a_hub_revision_may_have_slashes(tmp_path, monkeypatch, typed, revision):
    hub = pytest.importorskip("huggingface_hub")
    cached, download = tmp_path / "models--me--tones", hub.snapshot_download
    export, reference = cached / "snapshots" / ("a" * 40) / "a.safetensors", cached / "refs"
    for file in export, reference / revision:
        file.parent.mkdir(parents=True)
        file.write_text("a" * 40)
    offline = {"cache_dir": tmp_path, "local_files_only": True}
    monkeypatch.setattr(hub, "snapshot_download", lambda *a, **k: download(*a, **k, **offline))
    name = Path(f"me/tones@{typed}")
    assert is_repository(name) and download_export(name) == export


# It answers the Makefile's questions with this Python in disguise, and installs nothing.
INTERPRETER = """#!/bin/sh
case "$1 $2" in
    "-m venv") echo "venv by {name}"; rm -rf .venv; mkdir -p .venv/bin
        cp "$0" .venv/bin/python;;
    "-m pip") echo "pip by {name}";;
    -c*) exec "{python}" -c "import platform, sys; sys.base_prefix = '{name}'; {disguise}
$2";;
esac
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_reuses_only_an_environment_that_suits(repo, tmp_path):
    disguises = {
        "python3": "",
        "other": "",
        "old": "sys.version_info = 3, 9",
        "mac": "platform.system, platform.machine = lambda: 'Darwin', lambda: 'x86_64'",
    }
    for name, disguise in disguises.items():
        script = INTERPRETER.format(name=name, python=sys.executable, disguise=disguise)
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "pyproject.toml").touch()

    def make(*options):
        command = ["make", "-s", "-f", repo / "Makefile", ".venv/installed", *options]
        path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(command, cwd=tmp_path, env=path, capture_output=True, text=True)
        return done.stderr if done.returncode else done.stdout

    assert make() == "venv by python3\npip by python3\n"
    assert make("PYTHON=other") == "venv by other\npip by other\n"
    assert "3.11 or later" in make("PYTHON=old")
    assert "Intel Mac" in make("PYTHON=mac")
    assert make() == make("PYTHON=other") == ""
    shutil.copy(tmp_path / "old", tmp_path / ".venv/bin/python")
    assert make() == "venv by python3\npip by python3\n"
