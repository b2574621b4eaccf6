"""Each kind of graph beside the model that it came from. Random weights make every layer count."""

import dataclasses
import json
import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch

import unhiss
from unhiss.diffusion import samplers
from unhiss.inference.graphs.sampling import Steps
from unhiss.inference.graphs.vocoder import noise_from
from unhiss.inference.rendering import Renderer
from unhiss.registry import find_part

RATE = 8000
SMALL = [f"dataset.sampling_rate={RATE}", "dataset.filter_length=128", "dataset.hop_length=32"]
VOCODER = "experiment=vocoder dataset.n_mels=16 dataset.segment_length=1024 dataset.hop_length=64"


class Graph:
    def __init__(self, path, session):
        self.path, self.session = path, session
        self.facts = json.loads(session.get_modelmeta().custom_metadata_map["unhiss"])

    def __call__(self, **inputs):
        feed = {name: torch.as_tensor(x).numpy() for name, x in inputs.items()}
        return torch.from_numpy(self.session.run(None, feed)[0])

    def noise(self, batch=1, frames=None):
        shape = batch, *self.session.get_inputs()[0].shape[1:3], frames or self.facts["frames"]
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def error_db(actual, expected):
    assert actual.shape == expected.shape
    return float(20 * ((actual - expected).norm() / expected.norm()).log10())


def spectral_error_db(actual, expected):
    """Phase retrieval magnifies rounding, but only in the phase."""
    both = torch.cat([actual, expected]).flatten(0, 1)
    spectra = torch.stft(
        both, 128, window=torch.hann_window(128), return_complex=True, pad_mode="constant"
    )
    return error_db(*spectra.abs().chunk(2))


@pytest.fixture(scope="module")
def tones(tmp_path_factory, make_tones):
    return make_tones(tmp_path_factory.mktemp("tones"))


@pytest.fixture
def new_model(tmp_path, tones, new_project):
    def make(overrides, data=tones):
        project, keys = new_project(tmp_path, data), overrides.split()
        names = {key.partition("=")[0] for key in keys}
        names |= {"model.width", "model.depth"} if "model" in names else set()
        project.overrides = [
            x for x in project.overrides + SMALL if x.partition("=")[0] not in names
        ]
        project.train(*keys, "train.n_iters=1", "dataset.validation_fraction=0")
        model, random = (
            unhiss.load(project.run(), device="cpu", precision="fp32"),
            torch.Generator(),
        )
        early = {name: x.clone() for name, x in model._diffusion.backbone.state_dict().items()}
        for weight in model._diffusion.backbone.parameters():
            weight += 0.04 * torch.randn(weight.shape, generator=random)
        model._pipeline = dataclasses.replace(model._pipeline, early_weights=early)
        return model

    return make


@pytest.fixture
def export(tmp_path, open_graph):
    def write(model, **options):
        model.export(path := tmp_path / "graph.onnx", **options)
        return Graph(path, open_graph(path))

    return write


@pytest.fixture
def from_noise(monkeypatch):
    def generate(model, noise, hop=1, **asked):
        """What the model makes of one row of a graph's noise [draws, features, frames]."""
        starts, conditions = [0], Renderer._conditions

        def source(self, places, shape):
            frames = (starts[-1] // hop + torch.arange(shape[1])) % noise.shape[-1]
            return iter(noise[:, None, :, frames]).__next__

        with monkeypatch.context() as patch:
            patch.setattr(Renderer, "_conditions", lambda *x: starts.append(x[2]) or conditions(*x))
            patch.setattr(Renderer, "_noise", source)
            patch.setattr("unhiss.inference.rendering._OPENING_SECONDS", 1000)
            return model.generate(**asked)

    return generate


@pytest.fixture
def short_windows(monkeypatch):
    """Of two blocks, or 256 frames. The model's noise comes round again, as a graph's does."""
    noise = Renderer._noise
    monkeypatch.setattr("unhiss.editing.tracks.BLOCKS_IN_A_CHUNK", 2)
    monkeypatch.setattr(
        Renderer,
        "_noise",
        lambda self, places, shape: noise(self, [(0, k % 3) for _, k in places], shape),
    )


@pytest.fixture
def example(repo, tmp_path):
    main = runpy.run_path(str(repo / "examples/run_onnx.py"))["main"]

    def run(graph, *options):
        (out := tmp_path / "out.wav").unlink(missing_ok=True)
        main([str(graph.path), str(out), *map(str, options)])
        return soundfile.read(out, always_2d=True)[0]

    return run


@pytest.mark.parametrize("name", ["ancestral", "ddim", "dpmpp_2m", "heun"])
@pytest.mark.parametrize("sigmas", [[9.0, 0.0], [9.0, 4.0, 1.5, 0.7, 0.1, 0.0]])
def test_a_samplers_weights_retrace_it(name, sigmas):
    noises = torch.randn(6, 1, 2, 5, generator=torch.Generator().manual_seed(1))

    def denoise(x, sigma):
        return (x / (1 + sigma)).sin()

    expected = find_part("sampler", name)(denoise, noises[0], sigmas, iter(noises[1:]).__next__)
    x, earlier = noises[0], (0, 0)
    for sigma, weights, draw in zip(*Steps.of(name, sigmas), strict=True):
        terms = x, denoise(x, sigma), noises[draw], *earlier
        x, earlier = sum(a * b for a, b in zip(weights, terms, strict=False)), terms[1::-1]
    torch.testing.assert_close(x, expected)


def test_a_denoiser_at_another_rate_any_length_and_any_channels(
    new_model, export, example, write_audio, melody
):
    model = new_model("experiment=denoise dataset.segment_length=2048 generate.steps=2")
    graph = export(model, input_rate=6000)
    assert (graph.facts["kind"], graph.facts["sampling_rate"]) == ("restorer", 6000)
    noisy = torch.tensor(melody(0, 2).T).float() + 0.02 * torch.randn(2, 2 * RATE)
    for length in 2, 500, 1536, 1537, 2316, 9000:
        batch = torch.stack([noisy[:, :length], noisy[:, -length:]])
        expected = torch.cat([model.generate(input=x, input_rate=6000) for x in batch])
        assert error_db(graph(audio=batch), expected) < -70 and error_db(batch, expected) > -20
    file = write_audio(graph.path.with_name("noisy.wav"), noisy.T.numpy())
    assert example(graph, "--input", file).shape == (2 * 6000, 2)
    soundfile.write(file, [0.5], 48_000)
    assert example(graph, "--input", file).shape == (1, 1)


def test_the_example_names_what_is_wrong_with_its_input(repo, tmp_path, capsys):
    script, facts = runpy.run_path(str(repo / "examples/run_onnx.py")), {"n_mels": 4}
    (blank := tmp_path / "blank").touch()
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    np.savez(tmp_path / "mel.npz", np.zeros((4, 9)))
    for name, frames, value in ("none", 0, 0), ("one", 1, 0), ("log0", 9, -np.inf):
        np.save(tmp_path / name, np.full((4, frames), value))
    assert script["for_vocoder"](facts, tmp_path / "one.npy")["mel"].shape == (1, 4, 1)
    for kind, name, said in [
        *(("vocoder", x, "is not a .npy") for x in ("blank", "empty.wav", "mel.npz")),
        ("vocoder", "none.npy", "has shape"),
        ("vocoder", "log0.npy", "holds NaN or infinity"),
        ("restorer", "empty.wav", "is empty"),
        ("restorer", "one.npy", "cannot be read as audio"),
    ]:
        with pytest.raises(ValueError, match=f"{name} {said}"):
            script[f"for_{kind}"](facts, tmp_path / name)
    for output, *options, said in [
        ("out.wav", "not a whole ONNX graph"),
        ("out", "names no audio format"),
        ("out.wav", "--seconds=-1", "Give --seconds from"),
        ("out.wav", "--bars=0", "Give --bars from"),
        ("out.wav", "--note=440", "Give --note from"),
    ]:
        with pytest.raises(SystemExit):
            script["main"]([str(blank), str(tmp_path / output), *options])
        assert said in capsys.readouterr().err


def test_a_graph_is_not_taken_for_a_damaged_checkpoint(new_model, tmp_path):
    (tmp_path / "drums.onnx").write_bytes(b"graph")
    with pytest.raises(unhiss.InputError, match="is an ONNX graph"):
        unhiss.load(tmp_path / "drums.onnx")
    with pytest.raises(unhiss.InputError, match=r"or \.onnx for a graph"):
        new_model("dataset.segment_length=2048").export(tmp_path / "drums.onx")


def test_a_restorer_finds_the_cutoff_the_clipping_and_the_dropouts(new_model, export, monkeypatch):
    monkeypatch.setattr("unhiss.inference.restoring._HOLE_ITERATIONS", 4)
    model = new_model("experiment=restore dataset.segment_length=4096 generate.steps=1")
    graph, whole = export(model), 0.1 * torch.randn(1, 5 * RATE, generator=torch.Generator())
    dull = torch.fft.irfft(torch.fft.rfft(whole) * (torch.arange(20_001) < 9000))
    broken = whole.clamp(-0.15, 0.2)
    broken[:, 3000:3200] = 0
    for audio in whole[:, :3000], dull, broken:
        assert error_db(graph(audio=audio[None]), model.generate(input=audio)) < -50


def test_a_vocoder_at_any_length_and_without_torch(
    new_model, export, melody, repo, tmp_path, short_windows
):
    model = new_model(
        f"{VOCODER} mel=hifigan dataset.mel_fmax=null dataset.win_length=128 generate.steps=1"
    )
    graph = export(model)
    mel = model._pipeline.conditioning.paired.analyse(torch.tensor(melody(0, 5).T)[None].float())
    for frames in 1, 70, 254, 600:
        actual, expected = (
            graph(mel=mel[..., :frames]),
            model.generate(mel=mel[..., :frames], mel_axes="bins_first"),
        )
        assert actual.shape == (1, 1, 64 * frames)
        assert spectral_error_db(actual, expected) < (-30 if frames > 254 else -60)
    batch = torch.cat([mel[..., :70], torch.nn.functional.pad(mel[..., 100:140], (0, 30))])
    both = graph(mel=batch)
    assert torch.equal(both[:1], graph(mel=batch[:1])) and both[1, 0, -1000:].abs().max() < 1e-3

    np.save(tmp_path / "mel.npy", mel[0, :, :70].T)
    script = (
        "import runpy, sys; sys.modules.update(torch=None, onnx=None, unhiss=None); "
        f"runpy.run_path({str(repo / 'examples/run_onnx.py')!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", script, graph.path, "out.wav", "--input", "mel.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    written = torch.tensor(soundfile.read(tmp_path / "out.wav")[0])[None, None]
    assert error_db(written, both[:1] / both[0].abs().max().clamp(min=1)) < -40


@pytest.mark.parametrize(
    "overrides",
    [
        "model.representation=complex",
        "model=wavenet model.res_channels=8 model.skip_channels=8 "
        "model.num_res_layers=3 model.mel_upsample=[8,8] diffusion=ddpm model.variant=lmnt",
    ],
)
def test_a_vocoder_that_learns_phase_agrees_across_windows(
    new_model, export, melody, overrides, short_windows
):
    model = new_model(f"{VOCODER} {overrides} generate.steps=2")
    mel = model._pipeline.conditioning.paired.analyse(torch.tensor(melody(0, 3).T)[None].float())
    actual, expected = export(model)(mel=mel), model.generate(mel=mel)
    assert error_db(actual, expected) < -60


def test_a_vocoders_later_draws_are_normal_and_no_copies_of_earlier_ones():
    table = torch.randn(544, 40, generator=torch.Generator().manual_seed(0))
    draws = torch.cat([noise_from(table, torch.arange(544), draw) for draw in range(8)])
    assert torch.equal(draws[0], table.T) and draws.mean((1, 2)).abs().max() < 0.03
    spectra = torch.fft.rfft(draws)
    by_lag = torch.fft.irfft(torch.einsum("afk,bfk->abk", spectra, spectra.conj())) / table.numel()
    by_lag[..., 0] -= torch.eye(8)
    assert by_lag.abs().max() < 0.04


@pytest.mark.parametrize("inpainting", [True, False])
def test_labels_guidance_and_any_length(new_model, export, from_noise, example, capsys, inpainting):
    model = new_model(
        "dataset.segment_length=2048 generate.sampler=heun generate.guidance=2 "
        f"generate.guidance_max_sigma=3 generate.autoguidance=1.5 model.inpainting={inpainting}"
    )
    graph = export(model)
    assert graph.facts["labels"] == ["high", "low"] and graph.facts["frames"] == 65
    for frames in 20, 65:
        noise, seconds = graph.noise(2, frames), (frames - 1) * 32 / RATE
        rows = zip(noise, ["low", "high"], strict=True)
        expected = torch.cat([from_noise(model, x, 32, label=y, seconds=seconds) for x, y in rows])
        assert spectral_error_db(graph(noise=noise, label=[1, 0]), expected) < -50
    assert spectral_error_db(graph(noise=noise, label=[0, 1]), expected) > -20
    noise = graph.noise(1, 130)  # Each window hears the last one's rounding, magnified.
    expected = from_noise(model, noise[0], 32, label="low", seconds=129 * 32 / RATE)
    assert spectral_error_db(graph(noise=noise, label=[1]), expected) < -15
    with pytest.raises(SystemExit):
        example(graph, "--label", "middle")
    assert "from: high, low" in capsys.readouterr().err


def test_stereo_sounds_and_a_quiet_start(new_model, export, from_noise, capfd):
    model = new_model("dataset.segment_length=2048 dataset.channels=2 generate.autoguidance=1")
    graph = export(model)
    noise = graph.noise()
    expected = from_noise(model, noise[0], 32, label="low")
    assert spectral_error_db(graph(noise=noise, label=[1]), expected) < -30
    capfd.readouterr()
    onnxruntime.InferenceSession(graph.path)
    assert not capfd.readouterr().err


def test_stereo_music_within_a_segment_and_beyond(
    new_model, export, from_noise, melody, write_audio, tmp_path
):
    write_audio(tmp_path / "tunes/air.wav", melody(0, 20))
    model = new_model(
        "model=bands_small model.width=32 model.depth=1 dataset.channels=2 "
        "dataset.filter_length=512 "
        "dataset.hop_length=128 dataset.segment_length=24576 "
        "generate.autoguidance=1.5",
        tmp_path / "tunes",
    )
    graph = export(model)
    for frames in 50, 400:
        noise = graph.noise(1, frames)
        expected = from_noise(model, noise[0], 128, seconds=(frames - 1) * 128 / RATE)
        assert spectral_error_db(graph(noise=noise), expected) < -30


def test_notes(new_model, export, from_noise, write_audio, tmp_path, example):
    for label, hertz in ("low", 220), ("low", 262), ("high", 523):
        write_audio(tmp_path / f"notes/{label}/{hertz}.wav", hertz=hertz, seconds=0.6)
    model = new_model("experiment=instrument", tmp_path / "notes")
    graph = export(model)
    assert graph.facts["notes"] == [[72, 72], [57, 60]]
    noise = graph.noise(2)
    expected = [
        from_noise(model, noise[0], label="low", note=58),
        from_noise(model, noise[1], label="high", note=80),
    ]
    actual = graph(noise=noise, label=[1, 0], note=[58.0, 80.0])
    assert error_db(actual, torch.cat(expected)) < -30
    assert len(example(graph, "--label", "low", "--note", 60)) == actual.shape[-1]


def test_loops(new_model, export, from_noise, write_audio, tmp_path):
    for bpm in 100, 120:
        time = np.arange(round(2 * 240 / bpm * RATE)) / RATE
        write_audio(
            tmp_path / f"loops/{bpm}bpm.wav",
            np.sin(900 * time) * np.exp(-40 * (time % (60 / bpm))) / 2,
        )
    model = new_model("experiment=loops generate.autoguidance=1", tmp_path / "loops")
    graph = export(model)
    for bpm, bars in (93.0, 1), (124.5, 2):
        noise = graph.noise(1, bars * graph.facts["frames_per_bar"])
        expected = from_noise(model, noise[0], bpm=bpm, bars=bars)
        assert spectral_error_db(graph(noise=noise, bpm=bpm), expected) < -30


def test_prompts_and_fresh_noise_at_each_step(new_model, export, from_noise, example, repo):
    model = new_model(
        "experiment=text model.representation=complex generate.sampler=ancestral "
        "dataset.segment_length=1024"
    )
    graph = export(model)
    noise = graph.noise(1, 100)
    assert noise.shape[1] == 3
    row = runpy.run_path(str(repo / "examples/run_onnx.py"))["prompt_of"](
        graph.facts, "dark long high"
    )
    expected = from_noise(model, noise[0], 32, prompt="dark long high", seconds=99 * 32 / RATE)
    assert error_db(graph(noise=noise, prompt=row[None]), expected) < -60
    assert example(graph, "--prompt", "short low", "--seconds", 0.4).shape == (3200, 1)


@pytest.mark.parametrize(
    "overrides",
    [
        "model=sashimi model.d_model=8 model.n_layers=1",
        "plugins=PLUGIN model.backbone=tiny_conv model.channels=8 "
        "model.representation=complex model=auto",
    ],
)
def test_other_backbones(new_model, export, from_noise, overrides, repo):
    overrides = overrides.replace("PLUGIN", str(repo / "examples/own_backbone.py"))
    model = new_model(
        f"{overrides} dataset.segment_length=1024 generate.guidance=1 generate.autoguidance=1"
    )
    graph = export(model)
    noise = graph.noise()
    assert error_db(graph(noise=noise, label=[1]), from_noise(model, noise[0], label="low")) < -60


def test_the_command_exports_once_and_overwrites_nothing(project, refusal, write_audio, tmp_path):
    project.overrides[0] = "experiment=denoise"
    project.train("train.n_iters=1", "dataset.segment_length=1024")
    path, example = tmp_path / "new/clean.ONNX", write_audio(tmp_path / "a.flac", rate=12_000)
    keys = f"generate.export={path}", "generate.steps=1", "dataset.segment_length=1024"
    for _ in range(2):
        project.generate(*keys, f"generate.input={example}")
    header = json.loads(onnx.load_from_string(written := path.read_bytes()).metadata_props[0].value)
    assert (header["format_version"], header["sampling_rate"]) == (1, 12_000)
    assert str(tmp_path).encode() not in written
    assert "is not this export" in refusal(project.generate, *keys)
    assert "not a recording" in refusal(project.generate, *keys, f"generate.input={tmp_path}")
    assert "not for generate.export" in refusal(project.generate, *keys, "generate.label=low")
    assert path.read_bytes() == written and len([*path.parent.iterdir()]) == 1


def test_what_a_graph_cannot_hold_is_refused(new_model, tmp_path, monkeypatch):
    model, path = new_model("model.representation=waveform"), tmp_path / "no.onnx"
    with pytest.raises(unhiss.InputError, match="Only a restorer"):
        model.export(path, input_rate=16_000)
    with monkeypatch.context() as patch:
        patch.setattr(model._diffusion.backbone, "forward", lambda x, *_: x * float(x.max()))
        with pytest.raises(unhiss.InputError, match=r"line \d+ of test_graphs.py calls `__float"):
            model.export(path)
    with monkeypatch.context() as patch:
        patch.setattr(model._diffusion.backbone, "forward", lambda x, *_: x * torch.rand(1))
        with pytest.raises(unhiss.InputError, match="gives other values"):
            model.export(path)
    with monkeypatch.context() as patch:
        patch.setattr(samplers, "_estimate", lambda denoise, x, s: denoise(x, torch.ones(1)).tanh())
        with pytest.raises(unhiss.InputError, match=r"cannot hold generate\.sampler"):
            model.export(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(unhiss.InputError, match=r"pip install \.\[onnx\]"):
        model.export(path)
    assert not path.exists()
