import dataclasses

import numpy as np
import pytest
import torch

import unhiss
from unhiss.assembly.recordings import Recordings
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Place, Request
from unhiss.conditioning.traits import measure
from unhiss.configs.command_line import parse_jobs
from unhiss.data.loader import load_batches
from unhiss.errors import InputError

RATE = 8000
KINDS = {"Kicks": 200, "Bells": 1500}


def tone(hertz, decay):
    time = np.arange(RATE // 4) / RATE
    return 0.5 * np.sin(2 * np.pi * hertz * time) * np.exp(-decay * time)


@pytest.fixture(scope="module")
def pack(tmp_path_factory, write_audio, new_project):
    root = tmp_path_factory.mktemp("pack")
    for kind, hertz in KINDS.items():
        for take, decay in enumerate([10, 14, 20, 28, 40, 56, 80]):
            name = f"{'Soft' if take % 2 else 'Hard'}_{take}.wav"
            write_audio(root / "data" / kind / name, tone(hertz + 5 * take, decay))
    project = new_project(root, root / "data")
    project.overrides = ["experiment=text", *project.overrides[1:], "dataset.validation_fraction=0"]
    return project


@pytest.fixture(scope="module")
def model(pack):
    pack.train(
        "train.n_iters=200",
        "train.iters_per_ckpt=200",
        "train.learning_rate=0.01",
        "train.batch_size_per_gpu=8",
        "generate.n_samples=2",
    )
    return unhiss.load(pack.run(), device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def job(pack):
    return parse_jobs("", [*pack.overrides, "augment.decay=1", "augment.tilt_db=0"])[0]


def read(config, states=None):
    data = Recordings(config, lambda _: None).open(config)
    conditioning = Conditioning(data.config, states or {})
    conditioning.read(data)
    return conditioning._all["prompt"], data


def test_the_preset_is_the_folder_s_but_varies_only_short_sounds(pack):
    folder, text = (
        parse_jobs("", [f"experiment={x}", f"dataset.data_path={pack.data}"])[0]
        for x in ("folder", "text")
    )
    assert text.config.model == dataclasses.replace(folder.config.model, conditioners=["prompt"])
    assert text.config.augment.decay > 1
    assert text.with_model("bands_small").conditioners == ["shift", "prompt"]


def test_a_trait_is_relative_to_the_sounds_that_share_the_words_told(job):
    prompt, data = read(job.config)
    plans = [[range(400)], [range(390, 400)]]
    batch, last = (next(load_batches(data.training, x, torch.device("cpu"))) for x in plans)
    values = prompt.of_batch(batch)
    torch.testing.assert_close(prompt.of_batch(last), values[390:], atol=1e-3, rtol=0)
    told = dict(zip(prompt.names(), values.T, strict=True))
    is_kick = torch.tensor(["Kicks" in data.paths[x].parts for x in batch.clips[:, 0]])
    assert not told["kick"][~is_kick].any()
    has_words, height = values[:, :-4] != 0, told["low or high"]
    assert set(has_words.sum(1).tolist()) == {0, 1, 2}
    # Every kick is low for the folder, and yet some are high for a kick.
    assert (
        height[is_kick & ~has_words.any(1)].max() <= 0 > height[is_kick & ~has_words.any(1)].min()
    )
    alone = (told["kick"] > 0) & (has_words.sum(1) == 1) & (height != 0)
    pitches = np.log(200 + 5 * np.arange(7))
    own = pitches[[int(data.paths[x].stem[-1]) for x in batch.clips[alone, 0]]]
    expected = 0.7 * (own - pitches.mean()) / np.sqrt(pitches.var() + 0.05**2)
    np.testing.assert_allclose(height[alone], expected, atol=0.08)


def test_a_resumed_run_keeps_its_words_and_a_label_table_gives_captions(job, tmp_path, capsys):
    first, _ = read(job.config)
    (table := tmp_path / "table.csv").write_text("Kicks/Hard_0.wav,dark round kick\n")
    config = job.config.replace({"dataset.labels": str(table)})
    assert {"round", "kick", "bell"} <= set(read(config)[0].names())
    assert read(config, {"prompt": first.state})[0].names() == first.names()
    assert "cannot learn dark, round" in capsys.readouterr().out


def test_takes_are_named_after_their_prompt(pack, model, tmp_path):
    pack.generate(
        "generate.prompt=long  kick", "generate.n_samples=1", f"generate.output_dir={tmp_path}"
    )
    assert [x.name for x in tmp_path.rglob("*.wav")] == ["long kick.wav"]


def test_prompts_give_their_kind_and_their_length(model):
    for name, hertz in ("bass drum", 215), ("bell", 1515):
        short, long = (
            measure(model.generate(8, prompt=f"{x} {name}", steps=8), RATE).exp()
            for x in ("short", "long")
        )
        np.testing.assert_allclose(torch.cat([short, long])[:, 3], hertz, rtol=0.4)
        assert long[:, 1].median() > 1.5 * short[:, 1].median()


def test_one_request_in_other_forms_gives_one_sound(model, tmp_path, undecoded):
    sound = model.generate(prompt="dark short kick")
    model.export(tmp_path / "model.safetensors")
    exported = unhiss.load(tmp_path / "model.safetensors", device="cpu", precision="fp32")
    assert sound.equal(exported.generate(prompt="Kicks, short and dark", steps=3))
    assert sound.equal(model.generate(label="Kicks", prompt="short dark"))
    assert not sound.allclose(model.generate(prompt="dark short kick", negative_prompt="soft"))
    morph = model.generate(3, label="Bells", morph_label="Kicks")
    for end, prompt in (0, "bell"), (2, "kick"):
        torch.testing.assert_close(morph[end], model.generate(prompt=prompt)[0], atol=1e-3, rtol=0)


def test_a_prompt_steers_a_variation(model):
    source = torch.tensor(tone(200, 20), dtype=torch.float32)[None]
    kick, bell = (
        measure(model.generate(input=source, strength=0.95, prompt=x, steps=8), RATE)[0, 3].exp()
        for x in ("kick", "bell")
    )
    assert kick < 400 < 1000 < bell


def test_kinds_come_in_turn_and_a_negative_trait_keeps_the_kind(model):
    told, place = model._pipeline.conditioning, Place(0, 0.0, 0, 1)
    assert [told.title(Request(), x) for x in range(3)] == ["Bells", "Kicks", "Bells"]
    request = Request(prompt="kick drum", negative_prompt="long")
    assert (told.label(request, 0), told.title(request, 0)) == ("Kicks", "kick drum, not long")
    avoided = told.of_request(request, [place], torch.device("cpu"))[1]
    long_kick = told.of_request(Request(prompt="long kick"), [place], torch.device("cpu"))[0]
    assert avoided.vector.equal(long_kick.vector)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"negative_prompt": "long", "guidance": 1}, "Set generate.guidance=2"),
        ({"prompt": "kicks", "negative_prompt": "bass drum"}, "they cancel"),
        ({"label": "Toms"}, "Choose from: Bells, Kicks"),
        ({"note": "C3"}, "It takes generate.prompt, with dark or bright.*bell, kick"),
        ({"prompt": "kick " * 500}, "Keep it to 2,000"),
    ],
)
def test_what_cannot_be_met_is_refused(model, asked, message):
    with pytest.raises(InputError, match=message):
        model.generate(**asked)


@pytest.mark.parametrize("obeys", [True, False])
def test_scores_tell_a_model_that_obeys_from_one_that_does_the_opposite(model, obeys):
    def generate(request):
        hertz = 215 if ("kick" in request.prompt) == obeys else 1515
        hertz *= 1.1 if ("bright" in request.prompt) == obeys else 1
        decay = 15 if ("long" in request.prompt) == obeys else 40
        return [torch.tensor(tone(hertz, decay), dtype=torch.float32)[None]] * request.n_samples

    figures = model._pipeline.conditioning.met(Request(), 16, generate)
    assert figures == {"as_named": [obeys] * 8, "as_described": [obeys] * 4}


def test_a_run_knows_its_labels_and_so_resumes(pack, model, capsys):
    assert model.labels == ("Bells", "Kicks")
    pack.train("train.n_iters=200")
    assert "spent its budget" in capsys.readouterr().out


def test_a_rare_kind_comes_up_more_often_in_training_alone(job):
    _, data = read(job.config.replace({"dataset.holdout": ["Bells/*_[1-6].wav"]}))
    for segments, bells in (data.training, 4), (data.training.plain(), 1):
        clips = segments[range(segments.epoch_size)][1].clips[:, 0]
        assert np.bincount(segments.labels[clips.numpy()]).tolist() == [bells, 7]
