import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hydra.core.utils import JobRuntime

from unhiss.configs.compose import GROUPS
from unhiss.configs.files import Loader
from unhiss.configs.names import name_of
from unhiss.diffusion.representations import Representation
from unhiss.inference.command import main as generate_main
from unhiss.plugins import load_plugins
from unhiss.training.command import main as train_main

REPO = Path(__file__).parent.parent
TINY = [
    "experiment=folder",
    "model.width=32",
    "model.depth=1",
    "train.batch_size_per_gpu=4",
    "train.validation_size=4",
    "train.warmup_iters=2",
    "train.device=cpu",
    "train.precision=fp32",
    "train.compile=false",
    "generate.device=cpu",
    "generate.precision=fp32",
    "generate.steps=3",
]


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Each command would compile anew.
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="module", autouse=True)
def no_curves_unless_pages_are_tested(request):
    """Drawing them takes longer than most of these tiny runs do."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "evaluation":
            patch.setattr("unhiss.reporting.page._curves", lambda history: "")
        yield


@pytest.fixture(scope="session")
def compositions():
    return {}


@pytest.fixture(scope="module", autouse=True)
def our_files_are_composed_once_unless_hydra_is_tested(request, compositions):
    """Hydra would merge the same YAML files for each command. Typed keys are still set anew."""
    read = Loader._read

    def remembered(loader, name, lines, mode):
        providers = {place.provider for place in loader.get_search_path().get_path()}
        only_groups = all(name_of(line) in GROUPS or line == "plugins=[]" for line in lines)
        if "command-line" in providers or loader.hydra_settings or not only_groups:
            return read(loader, name, lines, mode)
        if (key := (JobRuntime.instance().get("name"), name, mode, *lines)) not in compositions:
            compositions[key] = pickle.dumps(
                (read(loader, name, lines, mode), loader.hydra_settings)
            )
        composed, loader.hydra_settings = pickle.loads(compositions[key])
        composed.hydra.runtime.cwd = str(Path.cwd())
        load_plugins()
        return composed

    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in ("test_hydra_habits.py", "test_launchers.py"):
            patch.setattr(Loader, "_read", remembered)
        yield


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that torch and the rest have imported.


@pytest.fixture(scope="session")
def repo():
    return REPO


@pytest.fixture
def shared_data():
    folder = REPO.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the folder of real recordings is absent")
    return folder


@pytest.fixture(scope="session")
def write_audio():
    def write(path, audio=None, rate=8000, hertz=440, seconds=0.25, **options):
        """Write `audio` [samples] or [samples, channels], or else a decaying tone."""
        if audio is None:
            time = np.arange(round(seconds * rate)) / rate
            audio = 0.5 * np.sin(2 * np.pi * hertz * time) * np.exp(-4 * time / seconds)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, audio, rate, **options)
        return path

    return write


@pytest.fixture(scope="session")
def make_tones(write_audio):
    def make(folder):
        for label, hertz in (("low", 300), ("high", 2000)):
            for take in range(6):
                write_audio(folder / label / f"{take}.wav", hertz=hertz + 5 * take)
        return folder

    return make


class Project:
    """A user's working folder, with tones to train on and the two commands."""

    TWO_PROCESSES = (
        "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d "
        "--rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 --"
    ).split()

    def __init__(self, root, data):
        self.root, self.data = root, data
        self.overrides = [*TINY, f"dataset.data_path={data}", f"train.root={root / 'exp'}"]

    def train(self, *overrides):
        train_main([*self.overrides, "generate.n_samples=0", *overrides])

    def generate(self, *overrides):
        generate_main([*self.overrides, *overrides])

    def start(self, *overrides, launcher=(), **options):
        command = [sys.executable, *launcher, str(REPO / "train.py"), *self.overrides, *overrides]
        streams = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
        }
        return subprocess.Popen(command, text=True, cwd=self.root, **streams | options)

    def run(self, name=""):
        (folder,) = (self.root / "exp").glob(f"{name}*")
        return folder

    def checkpoint(self, step, name=""):
        return torch.load(self.run(name) / "checkpoint" / f"{step}.pkl", weights_only=True)


@pytest.fixture(scope="session")
def new_project():
    return Project


@pytest.fixture
def project(tmp_path, make_tones):
    return Project(tmp_path, make_tones(tmp_path / "tones"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, make_tones):
    """A project whose model has learnt its two tones. Tests leave its checkpoints as they are."""
    root = tmp_path_factory.mktemp("trained")
    project = Project(root, make_tones(root / "tones"))
    project.train(
        "train.n_iters=300",
        "train.iters_per_ckpt=100",
        "train.learning_rate=0.01",
        "generate.guidance=1.5",
    )
    return project


@pytest.fixture
def undecoded(monkeypatch):
    """Models return their spectra, flat. Phase retrieval would magnify any rounding in them."""
    monkeypatch.setattr(Representation, "decode", lambda self, x, *_, **__: x.flatten(1)[:, None])


@pytest.fixture
def refusal(capsys):
    def refuse(command, *arguments):
        """The message with which `command` exits."""
        with pytest.raises(SystemExit) as stopped:
            command(*arguments)
        assert stopped.value.code not in (0, None)
        return capsys.readouterr().err

    return refuse


@pytest.fixture(scope="session")
def melody():
    def play(seed, seconds, rate=8000):
        """[samples, 2]: plucked notes of a pentatonic scale, each in a place of its own."""
        random, time = np.random.default_rng(seed), np.arange(rate) / rate
        audio, start = np.zeros((round((seconds + 1) * rate), 2)), 0
        while start < seconds * rate:
            hertz = 220 * 2 ** (random.choice([0, 3, 5, 7, 10, 12, 15, 17, 19]) / 12)
            note = sum(np.sin(2 * np.pi * k * hertz * time) / k for k in (1, 2, 3, 4))
            note *= np.exp(-5 * time) * np.minimum(1, 200 * time) * random.uniform(0.1, 0.2)
            angle = random.uniform(0, np.pi / 2)
            audio[start : start + rate] += note[:, None] * [np.cos(angle), np.sin(angle)]
            start += round(rate * random.choice([0.2, 0.4, 0.6]))
        audio = audio[: round(seconds * rate)]
        return audio + 1e-3 * random.standard_normal(audio.shape)

    return play
