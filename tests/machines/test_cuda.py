"""Each kind of model on a GPU, as it runs by default."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
import torch

import unhiss
from unhiss.configs.command_line import parse_jobs
from unhiss.training.distributed import World
from unhiss.training.job import prepare_trainer
from unhiss.training.saving import save

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA, RATE = torch.device("cuda"), 8000
KINDS = {  # The experiment and its folder.
    "bands": ("folder model=bands_small", "tunes"),
    "instrument": ("instrument", "notes"),
    "loops": ("loops", "beats"),
    "text": ("text", "tones"),
    "restore": ("restore", "tunes"),
    "vocoder": ("vocoder dataset.sampling_rate=8000 dataset.mel_fmax=4000", "tunes"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory, write_audio, make_tones, melody):
    root, random = tmp_path_factory.mktemp("kinds"), np.random.default_rng(0)
    make_tones(root / "tones")
    for seed in range(3):
        write_audio(root / "tunes" / f"{seed}.wav", melody(seed, 40))
    for name, hertz in ("A3", 220), ("E4", 329.63), ("A4", 440):
        write_audio(root / "notes" / f"{name}.wav", hertz=hertz, seconds=0.5)
    for bpm in 100, 120:
        time = np.arange(8 * 60 * RATE // bpm) / RATE
        bursts = 0.2 * random.standard_normal(len(time)) * np.exp(-50 * (time % (60 / bpm)))
        write_audio(root / "beats" / f"{bpm}bpm.wav", bursts)
    return root


@pytest.fixture
def new_trainer(folders, tmp_path):
    def make(kind, *overrides):
        experiment, folder = KINDS[kind]
        common = (
            f"experiment={experiment} model.width=32 model.depth=1 train.n_iters=99 "
            "train.batch_size_per_gpu=4 train.precision=fp32 train.num_workers=0"
        )
        paths = f"dataset.data_path={folders / folder}", f"train.root={tmp_path / 'exp'}"
        (job,) = parse_jobs("", [*common.split(), *paths, *overrides])
        with ExitStack() as lock:
            return prepare_trainer(job, World(CUDA), lock)

    return make


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_waits_for_the_gpu(new_trainer, kind):
    trainer = new_trainer(kind)
    running = trainer.steps()
    for step in range(24):
        torch.cuda.set_sync_debug_mode("error" if step > 16 else "default")
        try:
            next(running)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(trainer.take_steps()) == 24 and trainer.skipped == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_makes_the_sound_that_a_cpu_does(new_trainer, melody, kind):
    trainer = new_trainer(kind)
    with closing(trainer.steps()) as running:
        for _ in range(20):
            next(running)
    save(trainer, is_extra=False)
    asked = {"input": melody(9, 1).T, "input_rate": RATE} if kind == "restore" else {}
    models = (unhiss.load(trainer.run.path, device=x, precision="fp32") for x in ("cpu", "cuda"))
    sounds = (model.generate(**asked).flatten() for model in models)
    # Phase retrieval magnifies rounding in the waveform, but hardly in its spectrum.
    window = torch.hann_window(256)
    cpu, gpu = (torch.stft(x, 256, window=window, return_complex=True).abs() for x in sounds)
    assert (cpu - gpu).norm() < 0.1 * cpu.norm()
