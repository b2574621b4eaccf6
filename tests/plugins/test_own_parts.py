"""Users' own backbones, weightings, samplers and conditioners."""

import logging
import threading

import pytest
import torch

import unhiss
from unhiss import plugins, registry
from unhiss.evaluation.command import main as evaluate
from unhiss.inference.command import main as generate

HEIGHT = """
import torch
import unhiss

ASKED = unhiss.Option("generate.height", None, "From low to high.", kind=float, low=-1, high=1)


@unhiss.register("conditioner", "height", keys=[ASKED])
class Height(unhiss.Conditioner):
    width = 2

    def read(self, files):
        peaks = [torch.fft.rfft(files.audio(n)[0]).abs().argmax() for n in range(len(files.paths))]
        self.state.setdefault("middle", torch.stack(peaks).float().mean())
        heights = (torch.stack(peaks) - self.state["middle"]).sign()
        self.table = torch.stack([torch.ones_like(heights), heights], 1)

    def of_batch(self, batch):
        return batch.of_files(self.table)

    def of_request(self, request, place):
        return None if request["generate.height"] is None else [1, request["generate.height"]]
"""
RAMP = """
import torch
import unhiss

PLACES = []


@unhiss.register("conditioner", "level")
class Level(unhiss.Conditioner):
    width, along_frames = 1, True

    def of_batch(self, batch):
        hop = self.settings["dataset.hop_length"]
        return torch.nn.functional.max_pool1d(batch.audio.abs()[:, :1], 2 * hop, hop, hop)

    def of_request(self, request, place):
        PLACES.append(place.start)
        return torch.ones(1, place.frames)
"""


@pytest.fixture(autouse=True)
def forget():
    def forget_plugins():
        for parts in registry.PARTS.values():
            for name in [name for name, part in parts.items() if part.plugin]:
                del parts[name]
        registry.OPTIONS.clear()
        plugins._load_file.cache_clear()
        plugins._load_installed.cache_clear()

    yield forget_plugins
    forget_plugins()


@pytest.fixture
def plugin(tmp_path):
    def write(text, name="mine.py"):
        (tmp_path / name).write_text(text)
        return f"plugins={tmp_path / name}"

    return write


def hertz(audio):
    return torch.fft.rfft(audio[:, 0]).abs().argmax(1) * 8000 / audio.shape[-1]


def test_the_example_trains_resumes_generates_exports_and_is_scored(
    project, repo, forget, refusal, capsys, write_audio
):
    example = repo / "examples" / "own_backbone.py"
    assert len(example.read_text().splitlines()) < 60
    project.overrides.remove("model.width=32")
    own = f"plugins={example}", "model.backbone=tiny_conv", "model.channels=8"
    for steps in 2, 4:
        project.train(*own, "train.weighting=min_snr", f"train.n_iters={steps}")
    said = capsys.readouterr().out
    assert "resuming from step 2" in said and "own_backbone.py" in said.splitlines()[-1]
    assert project.run().name == "tones_tiny_conv_channels8_depth1_magnitudes_flow_class"
    assert "train.weighting was min_snr" in refusal(project.train, *own, "train.n_iters=5")
    project.generate(*own, f"generate.export={project.root}/a.safetensors")
    exported = unhiss.load(project.root / "a.safetensors")
    assert torch.equal(exported.generate(2), unhiss.load(project.run()).generate(2))
    for take in range(3):
        write_audio(project.root / "other" / f"{take}.wav", hertz=500 + take)
    source = [f"generate.checkpoint={project.run()}", "generate.n_samples=4"]
    evaluate([*source, own[0], f"evaluate.reference={project.root}/other"])
    assert "Variety" in capsys.readouterr().out

    forget()
    assert "backbone tiny_conv, from the plugin own_backbone.py" in refusal(generate, source)
    with pytest.raises(unhiss.InputError, match=r"own_backbone\.py"):
        unhiss.load(project.root / "a.safetensors")
    assert "tiny_conv" not in registry.PARTS["backbone"]  # Naming it imported nothing.
    assert "plugins=FILE" in refusal(project.train, own[1])


def test_a_weighting_scales_the_training_loss_and_not_the_validation_loss(project):
    unhiss.register("weighting", "thrice")(lambda sigma, c_out: 3 / c_out**2)
    still = "train.n_iters=1", "train.learning_rate=1e-12"
    losses = {}
    for name in "process", "thrice":
        project.train(*still, f"train.name={name}", f"train.weighting={name}")
        history = unhiss.storage.history.History(project.run(name))
        losses[name] = [history.series(key)[1] for key in ("train/loss", "val/loss")]
    assert losses["thrice"] == pytest.approx([3 * losses["process"][0], losses["process"][1]])


def test_a_conditioner_from_outside_is_learnt_stored_guided_and_asked_for(project, plugin, forget):
    own = plugin(HEIGHT), "model.conditioners=[height]", "dataset.labels=none"
    model = unhiss.train(
        *project.overrides,
        *own,
        "train.n_iters=200",
        "train.learning_rate=0.01",
        "generate.n_samples=0",
    )
    assert project.run().name.endswith("_uncond_height")
    assert hertz(model.generate(4, height=-1)).max() < 400
    assert hertz(model.generate(4, height=1)).min() > 1800
    assert not torch.equal(model.generate(height=1, guidance=1), model.generate(height=1))
    assert torch.equal(model.generate(guidance=1), model.generate(guidance=5))
    for wrong, message in ({"height": 2}, "out of range"), ({"hieght": 1}, "takes no `hieght`"):
        with pytest.raises(unhiss.InputError, match=message):
            model.generate(**wrong)

    model.export(project.root / "a.safetensors")
    forget()
    source = f"generate.checkpoint={project.root}/a.safetensors", "generate.n_samples=1"
    generate([*source, own[0], "generate.height=1", f"generate.output_dir={project.root}/out"])
    (file,) = project.root.glob("out/*.wav")
    assert b"generate.height=1.0" in file.read_bytes()
    again = unhiss.load(project.root / "a.safetensors", device="cpu", precision="fp32")
    assert again._checkpoint.conditioners["height"]["middle"] > 0
    assert torch.equal(again.generate(height=1), model.generate(height=1))


@pytest.mark.parametrize(
    "network",
    [
        "experiment=folder",
        "experiment=vocoder dataset.sampling_rate=8000 dataset.segment_length=2048",
        "model.representation=waveform",
    ],
)
def test_a_sequence_reaches_the_network_in_every_window(project, plugin, network):
    project.train(plugin(RAMP), "model.conditioners=[level]", "train.n_iters=3", *network.split())
    model = unhiss.load(project.run())
    assert not torch.equal(model.generate(guidance=1), model.generate(guidance=3))
    if "vocoder" not in network:
        places = registry.PARTS["conditioner"]["level"].build.of_request.__globals__["PLACES"]
        places.clear()
        model.generate(seconds=1)
        assert places[0] == 0 and places == sorted(set(places)) and len(places) > 3


def test_a_sampler_from_an_installed_package(trained, tmp_path, monkeypatch, forget):
    (tmp_path / "jump.py").write_text(
        "import unhiss\n"
        "@unhiss.register('sampler', 'jump')\n"
        "def jump(denoise, x, sigmas, noise):\n"
        "    return denoise(x, x.new_full((len(x),), sigmas[0]))\n"
    )
    (info := tmp_path / "jump-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: jump\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[unhiss.plugins]\njump = jump\nbroken = no_such\n")
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    with pytest.warns(match="plugin broken"):
        model = unhiss.load(trained.run())
    assert torch.equal(model.generate(sampler="jump", steps=9), model.generate(steps=1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import unhiss\n\n1 / 0", "mine.py failed in line 3: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        (HEIGHT.replace('"conditioner"', '"conditoner"'), "Did you mean conditioner?"),
        (HEIGHT.replace('"height"', '"label"'), "both register a conditioner called label"),
        (HEIGHT.replace('Option("generate.height', 'Option("generate.seed'), "generate.seed"),
        (HEIGHT.replace("width = 2", "width = 3"), "gave shape [4, 2], where [4, 3]"),
        (HEIGHT.replace("self.table =", "self.state['a'] = {1}; self.table ="), "cannot be stored"),
        (HEIGHT.replace("self.table =", "self.state['a'] = {60: 1}; self.table ="), "as keys"),
        (HEIGHT.replace('Option("generate.', 'Option("dataset.'), "It may add model.NAME or"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_faulty_plugin_is_named_with_its_fault(project, plugin, refusal, text, message):
    assert message in refusal(project.train, plugin(text), "model.conditioners=[height]")


def test_training_from_python_raises_can_be_silenced_and_runs_in_a_thread(project, capsys):
    with pytest.raises(unhiss.InputError, match=r"Did you mean train\.n_iters"):
        unhiss.train(*project.overrides, "train.n_itres=2")
    models, logger = [], logging.getLogger("unhiss")
    keys = *project.overrides, "train.n_iters=2", "generate.n_samples=1"
    thread = threading.Thread(target=lambda: models.append(unhiss.train(*keys)))
    logger.setLevel("WARNING")
    try:
        thread.start()
        thread.join()
    finally:
        logger.setLevel("INFO")
    assert capsys.readouterr() == ("", "")
    loaded = unhiss.load(project.run(), device="cpu", precision="fp32")
    assert torch.equal(models[0].generate(), loaded.generate())


def test_fine_tuning_adds_a_conditioner_with_its_options_and_keeps_labels_by_name(
    project, repo, plugin, refusal, tmp_path
):
    (tmp_path / "beside.py").write_text("UNIT = 1.0")
    text = HEIGHT.replace("[ASKED]", '[ASKED, unhiss.Option("model.unit", beside.UNIT)]')
    plugin(f"import beside\n{text}")
    project.overrides.remove("model.width=32")
    project.overrides += [f"plugins=[{repo}/examples/own_backbone.py,{tmp_path}/mine.py]"]
    project.train("model.backbone=tiny_conv", "model.channels=8", "train.n_iters=1", "train.name=a")
    (project.data / "high").rename(project.data / "top")
    more = "model.conditioners=[height]", "generate.height=1", "train.learning_rate=1e-12"
    tuning = f"train.init_from={project.run('a')}", "train.name=b", "train.n_iters=1", *more
    project.train(*tuning, "model.unit=0.5")
    before, after = (unhiss.load(project.run(name)) for name in "ab")
    rows = before._diffusion.backbone.labels, after._diffusion.backbone.labels
    assert after.labels == ("low", "top") and len(rows[1]) == 4
    torch.testing.assert_close(rows[1][0], rows[0][before.labels.index("low")])
    assert torch.equal(after.generate(), after.generate(height=None))  # Not the previews' height.
    after.export(tmp_path / "b.safetensors")
    assert unhiss.load(tmp_path / "b.safetensors")._config.get("model.unit") == 0.5
    assert "model.unit was 0.5" in refusal(project.train, *tuning, "model.unit=2")


def test_a_corrected_cell_takes_back_its_faulty_option(trained):
    def cell(key):
        unhiss.register("conditioner", "mine", [unhiss.Option(key, 1.0)])(lambda *_: None)

    cell("generate.seconds")
    with pytest.raises(unhiss.InputError, match="Rename its Option"):
        unhiss.load(trained.run())
    cell("generate.duration")
    assert unhiss.load(trained.run()).labels == ("high", "low")


def test_a_sampler_may_take_gradients(trained):
    @unhiss.register("sampler", "downhill")
    def downhill(denoise, x, sigmas, noise):
        with torch.enable_grad():
            clean = denoise(x := x.detach().requires_grad_(), torch.full((len(x),), sigmas[0]))
            (slope,) = torch.autograd.grad(clean.square().sum(), x)
        return clean.detach() - slope

    model = unhiss.load(trained.run(), precision="fp32")
    sound = model.generate(sampler="downhill")
    assert torch.equal(sound, next(model.stream(sampler="downhill")))
    assert not torch.equal(sound, model.generate(steps=1))
