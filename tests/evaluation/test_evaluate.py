import json
import shutil

import numpy as np
import pytest
import torch

import unhiss
from unhiss.evaluation.command import main as evaluate
from unhiss.evaluation.pretrained import Pretrained
from unhiss.inference.command import main as generate

SMALL_SWEEP = [
    "evaluate.task=sweep",
    "evaluate.sigma_rels=[0,0.1]",
    "evaluate.guidances=[0,1]",
    "evaluate.autoguidances=[1]",
    "evaluate.steps=[2]",
    "generate.n_samples=12",
]


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.run(), tmp_path / "run")


@pytest.fixture(scope="module")
def more_tones(tmp_path_factory, write_audio):
    folder = tmp_path_factory.mktemp("more")
    for label, hertz in ("low", 300), ("high", 2000):
        for take in range(12):
            write_audio(folder / label / f"{take}.wav", hertz=hertz + 0.7 + 2 * take)
    return folder


def figures(file):
    cells = json.loads(file.read_text())["figures"]
    return {name: {k: v and v["value"] for k, v in row.items()} for name, row in cells.items()}


def test_a_model_scores_between_real_audio_and_noise(run, more_tones, capsys):
    for _ in range(2):
        source = f"generate.checkpoint={run}", f"evaluate.reference={more_tones}"
        evaluate([*source, "generate.n_samples=48"])
    first, second = (figures(run / "evaluation" / "300" / f"scores_{n}.json") for n in (1, 2))
    assert first == second
    assert first["kad"]["real"] < first["kad"]["model"] < first["kad"]["noise"]
    assert first["agreement"]["real"] == 1 and first["agreement"]["model"] > 0.9
    assert first["agreement"]["noise"] == pytest.approx(0.5, abs=0.05)
    assert first["copies"]["noise"] == 0 and first["frechet"]["model"] is None
    for text in capsys.readouterr().out, (run / "index.html").read_text():
        assert "Embedding: spectral" in text and "the Fréchet distance needs 79" in text


def test_too_few_held_out_clips_are_said_and_not_hidden(run, capsys, refusal):
    evaluate([f"generate.checkpoint={run}", "generate.n_samples=4"])
    output = capsys.readouterr().out
    assert "Too few clips: KAD needs 3" in output and "lacks 1 of the model's labels" in output
    assert figures(run / "evaluation" / "300" / "scores_1.json")["kad"]["model"] is None
    assert "evaluate.reference" in refusal(evaluate, [f"generate.checkpoint={run}", *SMALL_SWEEP])


def test_two_folders_are_compared_and_copies_counted(tmp_path, write_audio):
    random = np.random.default_rng(0)
    sounds = random.uniform(-0.5, 0.5, (12, 3000)) * np.linspace(1, 0, 3000)
    for number, sound in enumerate(sounds[:8]):
        write_audio(tmp_path / "real" / f"{number}.wav", sound)
    for number, sound in enumerate(sounds[6:]):
        write_audio(tmp_path / "new" / f"{number}.flac", 0.3 * np.pad(sound, (101, 0)))
    folders = [f"evaluate.samples={tmp_path}/new", f"evaluate.reference={tmp_path}/real"]
    evaluate([*folders, f"generate.output_dir={tmp_path}/out"])
    found = figures(tmp_path / "out" / "scores_1.json")
    assert found["copies"] == {"samples": pytest.approx(2 / 6), "real": 0, "noise": 0}
    assert "agreement" not in found


def test_a_sweeps_choice_is_used_for_its_step_unless_overridden(run, more_tones, capsys):
    source = f"generate.checkpoint={run}"
    enough = "generate.n_samples=48"  # With 12, luck hides what the labels add.
    evaluate([source, f"evaluate.reference={more_tones}", *SMALL_SWEEP[:-1], enough])
    record = json.loads((run / "evaluation" / "300" / "sweep_1.json").read_text())
    for trials in record["curves"].values():
        assert min(trials, key=lambda trial: trial["value"]).get("chosen")
    widths = [trial["setting"] for trial in record["curves"]["generate.sigma_rel"]]
    assert widths == ["last", "default", "0.1"]
    assert record["settings"]["generate.guidance"] > 0  # Which would ignore the labels.
    assert list(record["figures"]["kad"]) == ["choice", "last weights", "default average"]
    assert (run / "evaluation" / "300" / "sweep_1.svg").read_text().count('id="chosen"') == 4

    record["settings"] |= {"generate.steps": 5, "generate.guidance": 4, "generate.sigma_rel": 0}
    (run / "evaluation" / "300" / "sweep_2.json").write_text(json.dumps(record))
    expected = {
        "": ["from the sweep", "raw weights of step 300: 5 steps", "guidance 4"],
        "generate.steps=2 generate.ckpt_smooth=0": ["of 3 checkpoints", "2 steps", "guidance 4"],
        "generate.use_sweep=false": ["averaged weights of step 300: 3 steps", "guidance 1.5"],
        "generate.ckpt_iter=200": ["does not apply", "averaged weights of step 200: 3 steps"],
    }
    for overrides, phrases in expected.items():
        capsys.readouterr()
        generate([source, "generate.n_samples=1", *overrides.split()])
        output = capsys.readouterr().out
        assert all(phrase in output for phrase in phrases), output
    by_hand = unhiss.load(run, sigma_rel=0, use_sweep=False).generate(steps=5, guidance=4)
    assert torch.equal(unhiss.load(run).generate(), by_hand)


def test_the_choice_never_sees_the_clips_that_it_is_checked_on(run, more_tones, monkeypatch):
    from unhiss.evaluation import sweep

    seen, measure = [], sweep.kad_by_label

    def spy(reference, samples):
        seen.append({tuple(row.tolist()) for row in reference.embeddings})
        return measure(reference, samples)

    monkeypatch.setattr(sweep, "kad_by_label", spy)
    fixed = [f"generate.{x}" for x in ("guidance=1", "autoguidance=1", "steps=2", "n_samples=12")]
    evaluate(
        [f"generate.checkpoint={run}", f"evaluate.reference={more_tones}", *SMALL_SWEEP[:2], *fixed]
    )
    assert len(seen) == 3 + 3 and len(seen[0]) == len(seen[-1]) == 12
    assert set.union(*seen[:3]).isdisjoint(set.union(*seen[3:]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("evaluate.reference=nowhere", "evaluate.reference=nowhere is not a folder"),
        ("dataset.data_path=nowhere", "needs the model's data"),
        ("dataset.data_path={more}/low", "not what this model was trained on"),
        ("evaluate.reference={data}", "holds 11 files that the model was trained on"),
        ("evaluate.samples={more} generate.steps=2", "would be ignored"),
        ("{sweep} generate.n_samples=2", "too few for KAD"),
        ("{sweep} evaluate.steps=[2] generate.steps=3", "evaluate.steps would be ignored"),
        ("evaluate.steps=[2]", "is for evaluate.task=sweep"),
        ("generate.label=low", "is for generate.py"),
        ("evaluate.task=swep", "Did you mean sweep?"),
        ("evaluate.embedding={more}", "not an audio model"),
        ("generate.sigma_rel=1e-5", "too narrow"),
    ],
)
def test_bad_requests_are_refused(trained, more_tones, refusal, overrides, message):
    sweep = f"evaluate.task=sweep evaluate.reference={more_tones}"
    overrides = overrides.format(more=more_tones, data=trained.data, sweep=sweep)
    arguments = [f"generate.checkpoint={trained.run()}", *overrides.split()]
    assert message in refusal(evaluate, arguments)


def test_other_commands_refuse_its_keys_and_a_damaged_sweep_is_named(project, run, refusal):
    for command in project.train, project.generate:
        assert "is for evaluate.py" in refusal(command, "evaluate.task=sweep")
    (run / "evaluation" / "300").mkdir(parents=True)
    (run / "evaluation" / "300" / "sweep_1.json").write_text("{")
    assert "sweep_1.json is damaged" in refusal(generate, [f"generate.checkpoint={run}"])


@pytest.mark.parametrize("kind", ["wav2vec2", "whisper"])
def test_a_pretrained_embedding_loads_from_a_folder(tmp_path, more_tones, capsys, kind):
    import transformers

    if kind == "whisper":
        sizes = dict.fromkeys(["encoder_layers", "decoder_layers", "encoder_attention_heads"], 1)
        config = transformers.WhisperConfig(d_model=6, encoder_ffn_dim=4, **sizes)
        extractor = transformers.WhisperFeatureExtractor()
    else:
        sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
        config = transformers.Wav2Vec2Config(hidden_size=16, conv_dim=[4] * 7, **sizes)
        extractor = transformers.Wav2Vec2FeatureExtractor()
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    extractor.save_pretrained(tmp_path)
    audio = torch.randn(3, 4000)
    embedding = Pretrained(str(tmp_path), torch.device("cpu"))
    torch.testing.assert_close(embedding(audio, 8000)[1:], embedding(audio[1:] / 4, 8000))
    folders = [f"evaluate.samples={more_tones}/low", f"evaluate.reference={more_tones}/high"]
    evaluate([*folders, f"evaluate.embedding={tmp_path}", "evaluate.max_clips=3"])
    assert f"Embedding: {tmp_path}" in capsys.readouterr().out
