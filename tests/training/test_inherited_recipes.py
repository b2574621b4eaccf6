import contextlib

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.inference.command import main as generate
from unhiss.models.s4d import S4D
from unhiss.models.wavenet import WaveNet
from unhiss.training.command import main as train

FAST = "diffusion.beta=[0.0001,0.001,0.01,0.05,0.2,0.5]"
SMALL = {
    "wavenet": "model=wavenet model.res_channels=4 model.skip_channels=4 model.num_res_layers=2",
    "sashimi": "model=sashimi model.d_model=4 model.n_layers=1",
}


@pytest.fixture
def recipe(tmp_path, write_audio, monkeypatch):
    """Both datasets in their published layouts, at the paths where the recipes look."""
    monkeypatch.chdir(tmp_path)
    for word in "one", "two", "bed":
        for take in range(4):
            write_audio(
                tmp_path / "data/sc09" / word / f"{take}_nohash_0.wav",
                rate=16_000,
                hertz=sum(word.encode()) + 1000 * take,
            )
    (tmp_path / "data/sc09/validation_list.txt").write_text(
        "one/0_nohash_0.wav\nbed/0_nohash_0.wav\n"
    )
    (tmp_path / "data/sc09/testing_list.txt").write_text("two/0_nohash_0.wav\ntwo/1_nohash_0.wav\n")
    for take in range(3):
        write_audio(
            tmp_path / f"data/LJSpeech-1.1/wavs/LJ001-000{take}.wav", rate=22_050, hertz=440 + take
        )

    def overrides(experiment, backbone):
        short = "dataset.segment_length=1100 train.validation_size=2 generate.n_samples=1"
        return f"experiment={experiment} {SMALL[backbone]} {short}".split()

    return overrides


@pytest.mark.parametrize("backbone", SMALL)
@pytest.mark.parametrize(
    ("experiment", "extra", "ending", "length"),
    [
        ("sc09", FAST, "T200_betaT0.02_uncond", 1100),
        ("sc09", "dataset.labels=folder diffusion=flow generate.steps=6", "flow_class", 1100),
        ("ljspeech", FAST, "L1100_hop256_cond", 5 * 256),
        ("ljspeech_harder", "diffusion=v generate.steps=6 augment.erase=0.5", "hop2048_cond", 2048),
    ],
)
def test_step_save_resume_and_sample(
    recipe, tmp_path, capsys, backbone, experiment, extra, ending, length
):
    overrides = recipe(experiment, backbone) + extra.split()
    for steps in 1, 2:
        train([*overrides, f"train.n_iters={steps}"])
    generate([*overrides, "generate.output_dir=out"])
    output, (run,) = capsys.readouterr().out, (tmp_path / "exp").iterdir()
    assert run.name.endswith(ending) and "resuming from step 1" in output and ": 6 steps" in output
    assert experiment != "sc09" or "5 for training, 1 for validation" in output
    assert soundfile.info(next((tmp_path / "out").rglob("*.wav"))).frames == length


def test_fast_betas_reach_the_network_as_aligned_steps_and_never_touch_training(
    recipe, monkeypatch, refusal
):
    overrides = recipe("ljspeech", "wavenet")
    train([*overrides, "train.n_iters=1", "generate.n_samples=0"])
    train([*overrides, "train.n_iters=2", "generate.n_samples=0", FAST])
    times, forward = [], WaveNet.forward
    monkeypatch.setattr(
        WaveNet, "forward", lambda net, x, t, c: times.append(t.item()) or forward(net, x, t, c)
    )
    generate(overrides)  # The fast betas were stored for the previews.
    assert times == pytest.approx([42.919, 22.992, 10.452, 4.087, 0.894, 0], abs=2e-3)
    generate([*overrides, "diffusion.beta=null"])
    assert times[6:] == pytest.approx(list(range(49, -1, -1)), abs=1e-3)
    assert "beyond the 1.6 " in refusal(generate, [*overrides, "diffusion.beta=[0.5,0.9]"])


def test_sashimis_kernels_are_built_once_in_a_sampling_call(recipe, tmp_path, monkeypatch):
    train([*recipe("sc09", "sashimi"), "train.n_iters=2", "generate.n_samples=0"])
    (run,) = tmp_path.glob("exp/*")
    model, built, kernels = unhiss.load(run), [], S4D.kernels
    monkeypatch.setattr(S4D, "kernels", lambda self, n: built.append(self) or kernels(self, n))
    held = model.generate(steps=3)
    layers = len(built)
    assert layers == len(set(built))
    monkeypatch.setattr("unhiss.inference.rendering.sampling_cache", contextlib.nullcontext)
    assert torch.equal(model.generate(steps=3), held) and len(built) == 4 * layers


def test_a_named_mel_comes_from_a_recording_or_a_file(recipe, tmp_path, refusal):
    overrides = [*recipe("ljspeech", "wavenet"), FAST]
    train([*overrides, "train.n_iters=1"])
    generate([*overrides, "generate.mel_name=LJ001-0001", "generate.output_dir=a"])
    assert soundfile.info(tmp_path / "a" / "0k_0.wav").frames == 5512  # As the recording.
    torch.save(torch.full((80, 3), -5.0), tmp_path / "x.wav.pt")
    np.save(tmp_path / "y.npy", np.zeros((64, 3)))
    generate([*overrides, "generate.mel_path=.", "generate.mel_name=x", "generate.output_dir=b"])
    assert soundfile.info(tmp_path / "b" / "0k_0.wav").frames == 3 * 256
    for name, message in ("y", "takes 80 mel bins"), ("z", "no mel called z"):
        assert message in refusal(
            generate, [*overrides, "generate.mel_path=.", f"generate.mel_name={name}"]
        )


def test_a_diffwave_checkpoint_generates_and_fine_tunes(recipe, tmp_path, refusal):
    package = pytest.importorskip("diffwave.model")
    from diffwave.params import AttrDict, params

    small = AttrDict(params).override({"residual_layers": 2, "residual_channels": 4})
    theirs = package.DiffWave(small)
    torch.nn.init.normal_(theirs.output_projection.weight)
    saved = {"step": 5000, "model": theirs.state_dict(), "optimizer": {}, "params": dict(small)}
    torch.save(saved, tmp_path / "weights.pt")

    assert "given none" in refusal(generate, ["generate.checkpoint=weights.pt"])
    from_audio = ["dataset.data_path=data/LJSpeech-1.1", "generate.mel_name=LJ001-0000"]
    generate(["generate.checkpoint=weights.pt", FAST, *from_audio])
    assert (tmp_path / "waveforms" / "5000" / "5k_0.wav").is_file()

    tune = ["experiment=ljspeech", "train.init_from=weights.pt", "train.learning_rate=1e-7"]
    for steps in 1, 2:
        train([*tune, f"train.n_iters={steps}", "generate.n_samples=0", "train.validation_size=0"])
    (run,) = (tmp_path / "exp").iterdir()
    generate([*tune, FAST])
    assert (run / "waveforms" / "2" / "0k_0.wav").is_file()
    mel = torch.rand(80, 4, generator=torch.Generator().manual_seed(0))
    before, after = (unhiss.load(path).generate(mel=mel) for path in ("weights.pt", run))
    assert 0 < (after - before).norm() < 1e-2 * before.norm()
