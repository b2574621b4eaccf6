import numpy as np
import pytest

RATE = 8000
# Markup, templates, an interpolation and a shell's quotes, all of which must stay text.
LABEL = "<b>${x}{{y}}`'\"&#%"


def _note(midi):
    time, hertz = np.arange(RATE // 2) / RATE, 440 * 2 ** ((midi - 69) / 12)
    return sum(0.2 / k * np.sin(2 * np.pi * k * hertz * time) for k in (1, 2, 3))


def _beat(bpm):
    random, time = np.random.default_rng(bpm), np.arange(round(480 / bpm * RATE)) / RATE
    return 0.25 * random.standard_normal(len(time)) * np.exp(-50 * (time % (60 / bpm)))


@pytest.fixture(scope="session")
def odd_label():
    return LABEL


@pytest.fixture(scope="session")
def folders(tmp_path_factory, make_tones, write_audio):
    root = tmp_path_factory.mktemp("folders")
    (make_tones(root / "tones") / "low").rename(root / "tones" / LABEL)
    make_tones(root / "plain")
    for name, midi in {"C4": 60, "E4": 64, "Ab4": 68}.items():
        write_audio(root / "notes" / f"{name}.wav", _note(midi))
    write_audio(root / "notes/breath.wav", np.random.default_rng(0).normal(0, 0.1, 4000))
    for bpm in 100, 120:
        write_audio(root / "loops" / f"{bpm}bpm.wav", _beat(bpm))
    return root


@pytest.fixture(scope="session")
def runs(tmp_path_factory, folders, new_project):
    """A barely trained run of each kind, by its name, all in one folder."""
    root, found = tmp_path_factory.mktemp("runs"), {}
    mel = "dataset.sampling_rate=8000 dataset.filter_length=256 dataset.hop_length=64"
    for name, data, keys in [
        ("hits", "tones", ""),
        ("words", "plain", "experiment=text"),
        ("reed", "notes", "experiment=instrument"),
        ("beats", "loops", "experiment=loops augment.transpose=0"),
        ("mender", "plain", "experiment=denoise dataset.segment_length=2048"),
        ("voice", "plain", f"experiment=vocoder {mel} dataset.segment_length=1024"),
    ]:
        project = new_project(root, folders / data)
        project.train(*keys.split(), f"train.name={name}", "train.n_iters=4")
        found[name] = project.run(name)
    return found
