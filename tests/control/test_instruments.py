import shlex

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.diffusion.harmonics import BEND_ROW, PARTIALS, Harmonics, blend, hertz_of
from unhiss.evaluation.command import main as evaluate
from unhiss.inference.command import main as generate

RATE = 8000
TIME = np.arange(RATE // 2) / RATE
LEVELS = {"reed": [0.4, 0.04, 0.2, 0.02], "string": [0.2, 0.4, 0.02, 0.1]}


def tone(note, levels, stiffness=0.0, vibrato=0.0):
    turns = np.cumsum(hertz_of(note) * 2 ** (vibrato * np.sin(2 * np.pi * 6 * TIME) / 12)) / RATE
    ratios = [
        k * ((1 + stiffness * k * k) / (1 + stiffness)) ** 0.5 for k in range(1, len(levels) + 1)
    ]
    return sum(x * np.sin(2 * np.pi * r * turns) for x, r in zip(levels, ratios, strict=True))


def peak_hertz(audio, near):
    spectrum, bins = (
        np.abs(np.fft.rfft(audio * np.hanning(len(audio)), 2**17)),
        np.fft.rfftfreq(2**17, 1 / RATE),
    )
    return bins[np.argmax(spectrum * (np.abs(bins / near - 1) < 0.04))]


def level_at(audio, hertz):
    window = np.hanning(len(audio))
    return (
        2
        * abs((audio * window) @ np.exp(-2j * np.pi * hertz * np.arange(len(audio)) / RATE))
        / window.sum()
    )


@pytest.mark.parametrize("seed", range(4))
def test_analysis_finds_partials_noise_and_vibrato(seed):
    random, space = np.random.default_rng(seed), Harmonics(RATE, 1.0)
    note, levels = random.uniform(40, 68), random.uniform(0.05, 0.3, 6)
    audio = tone(note, levels, vibrato=0.2) + 0.003 * random.standard_normal(len(TIME))
    frames = space.analyse(torch.tensor(audio).float(), note)[:, 10:-4].numpy()
    np.testing.assert_allclose(frames[:6].mean(1), levels, rtol=0.05)
    assert np.sqrt(np.square(frames[PARTIALS + 26 : BEND_ROW]).sum(0).mean()) < 0.004
    assert frames[BEND_ROW].std() == pytest.approx(0.2 / 2**0.5, rel=0.3)
    assert not frames[-1].any()


def test_noise_keeps_its_level():
    space, noise = (
        Harmonics(RATE, 1.0),
        0.05 * torch.randn(RATE, generator=torch.Generator().manual_seed(0)),
    )
    frames = space.analyse(noise, 60)
    frames[:PARTIALS] = 0
    assert space.render(frames, RATE, 60).std() == pytest.approx(0.05, rel=0.15)


def test_a_stiff_string_keeps_its_stretch_at_another_pitch():
    space, levels = Harmonics(RATE, 0.3), [0.3 / k for k in range(1, 13)]
    frames = space.analyse(torch.tensor(tone(48, levels, 1e-3)).float(), 48)
    audio = space.render(frames, len(TIME), 53)[0].numpy()
    for k in 1, 5, 10:
        wanted = k * hertz_of(53) * ((1 + 1e-3 * k * k) / 1.001) ** 0.5
        assert peak_hertz(audio, wanted) == pytest.approx(wanted, rel=0.003)


def test_a_high_string_keeps_its_stretch_and_its_beating_is_no_bend():
    space, hiss = Harmonics(RATE, 0.3), np.random.default_rng(0).normal(0, 1e-4, len(TIME))
    # The sharper of two strings dies first, as at the top of a piano.
    strings = tone(84.2, [0.5, 5e-4], 8e-3) * np.exp(-20 * TIME) + tone(84, [0.1, 1e-4], 8e-3)
    frames = space.analyse(torch.tensor(strings + hiss).float(), 84.1)
    audio = space.render(frames, len(TIME), 84)[0].numpy()
    second = 2 * hertz_of(84) * (1.032 / 1.008) ** 0.5
    assert peak_hertz(audio, second) == pytest.approx(second, rel=0.004)
    for part in audio[:800], audio[-2000:]:
        assert peak_hertz(part, hertz_of(84)) == pytest.approx(hertz_of(84), rel=0.001)


def test_a_blend_ends_once_and_keeps_a_resonance_in_its_place():
    low, high = np.zeros((2, BEND_ROW + 2, 100), np.float32)
    low[15, :50], high[7, :90], low[BEND_ROW] = 1, 1, 0.1  # One frequency, an octave apart.
    between = blend(low, high, 12, 0.5)
    assert between[:PARTIALS].max(0)[:69].min() > 0.2
    assert not between[:PARTIALS, 71:].any()
    assert between[:PARTIALS, 0].argmax() + 1 == round(16 / 2**0.5)
    np.testing.assert_array_equal(between[BEND_ROW], low[BEND_ROW])


@pytest.fixture(scope="module")
def band(tmp_path_factory, write_audio, new_project):
    root = tmp_path_factory.mktemp("band")
    for label, notes in ("reed", "C4 E4 Ab4"), ("string", "C3 E3 Gs3 C4"):
        for name, note in zip(
            notes.split(), range(60 if label == "reed" else 48, 99, 4), strict=False
        ):
            write_audio(root / "notes" / label / f"{name}.wav", tone(note, LEVELS[label]))
    write_audio(root / "notes/reed/breath.wav", np.random.default_rng(0).normal(0, 0.1, 4000))
    project = new_project(root, root / "notes")
    project.overrides[0] = "experiment=instrument"
    project.train("train.n_iters=120", "train.learning_rate=0.02")
    return project


@pytest.fixture(scope="module")
def model(band):
    return unhiss.load(band.run())


def test_notes_may_be_listed_and_a_long_input_is_said_to_be_cut(model, capsys):
    wanted = model.generate(note="C4-C#4", label="reed", steps=1)
    for notes in ["C4", "C#4"], range(60, 62), "[C4,C#4]":
        assert torch.equal(model.generate(note=notes, label="reed", steps=1), wanted)
    held = np.sin(2 * np.pi * 262 * np.arange(40_000) / 8000)
    model.generate(input=held, input_rate=8000, label="reed", steps=1)
    assert "is cut to" in capsys.readouterr().out


def test_unrecorded_notes_are_in_tune_and_of_their_instrument(model):
    for label, text, notes in ("string", "C#3-D#3", [49, 50, 51]), ("reed", "F#4", [66]):
        for audio, note in zip(
            model.generate(label=label, note=text)[:, 0].numpy(), notes, strict=True
        ):
            assert peak_hertz(audio, hertz_of(note)) == pytest.approx(hertz_of(note), rel=0.004)
            levels = [level_at(audio, peak_hertz(audio, k * hertz_of(note))) for k in (1, 2, 3, 4)]
            assert np.corrcoef(levels, LEVELS[label])[0, 1] > 0.9


def test_files_are_named_by_note_and_their_comments_make_them_again(band, tmp_path):
    band.generate("generate.note=B3-C#4", f"generate.output_dir={tmp_path / 'a'}")
    names = sorted(x.relative_to(tmp_path / "a").as_posix() for x in tmp_path.rglob("*.wav"))
    assert names == ["reed/C#4.wav", "reed/C4.wav", "string/B3.wav", "string/C4.wav"]
    with soundfile.SoundFile(tmp_path / "a/string/C4.wav") as file:
        keys, first = shlex.split(file.comment), file.read()
    generate([f"generate.checkpoint={band.run()}", f"generate.output_dir={tmp_path / 'b'}", *keys])
    (again,) = (tmp_path / "b").rglob("*.wav")
    np.testing.assert_allclose(soundfile.read(again)[0], first, atol=2e-3)


def test_a_morph_moves_from_one_instrument_to_the_other(model):
    series = model.generate(3, label="reed", morph_label="string", note="C4")[:, 0].numpy()
    seconds = [level_at(x, peak_hertz(x, 2 * hertz_of(60))) for x in series]
    assert seconds == sorted(seconds)
    assert seconds[-1] > 3 * seconds[0]


def test_a_variation_keeps_or_changes_the_pitch_at_the_rate_of_its_input(model):
    given = np.repeat(0.1 * tone(51, LEVELS["string"]), 2)[None].repeat(2, 0)
    for note, wanted in (None, 51), ("G3", 55):
        (audio,) = model.generate(input=given, input_rate=2 * RATE, strength=0.2, note=note).numpy()
        assert audio.shape == given.shape
        assert audio.std() == pytest.approx(given.std(), rel=0.02)
        assert peak_hertz(audio[0, ::2], hertz_of(wanted)) == pytest.approx(
            hertz_of(wanted), rel=0.004
        )


def test_exports_play_the_same_and_an_sfz_has_the_whole_range(band, model, tmp_path):
    model.export(tmp_path / "band.safetensors")
    again = unhiss.load(tmp_path / "band.safetensors").generate(note="D3")
    assert torch.equal(again, model.generate(note="D3"))
    band.generate(f"generate.export={tmp_path / 'reed.sfz'}")
    assert (tmp_path / "reed.sfz").read_text().count("<region>") == 9
    with pytest.raises(unhiss.InputError, match="one of: reed, string"):
        model.export(tmp_path / "both.sfz")


def test_evaluating_says_whether_notes_are_in_tune(band, capsys):
    evaluate([*band.overrides, "generate.n_samples=4"])
    (row,) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("Notes within"))
    assert "100.0%" in row


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"note": "C7", "label": "string"}, r"cannot play C7.*C2 to C5 \(string\)"),
        ({"note": "H9"}, "F#3"),
        ({"bpm": 120}, "generate.label: reed, string; and generate.note: C3 to G#5"),
        ({"seconds": 9}, "last up to 0.5"),
        ({"loop": True}, "sfz"),
        ({"input": np.random.default_rng(0).normal(0, 0.1, 4000)}, "no clear pitch"),
    ],
)
def test_what_cannot_be_played_is_refused_with_what_can(model, asked, said):
    with pytest.raises(unhiss.InputError, match=said):
        model.generate(**asked)


def test_notes_are_no_labels_and_a_plain_folder_run_points_here(
    tmp_path, write_audio, new_project, capsys
):
    for name, note in ("C3", 48), ("C4", 60), ("E3", 52), ("E4", 64):
        write_audio(tmp_path / "notes" / f"{name}.wav", tone(note, LEVELS["reed"]))
    write_audio(tmp_path / "notes/breath.wav", np.random.default_rng(0).normal(0, 0.1, 4000))
    project = new_project(tmp_path, tmp_path / "notes")
    project.train("train.n_iters=1")
    assert "experiment=instrument" in capsys.readouterr().out
    project.overrides[0] = "experiment=instrument"
    project.train("train.n_iters=1")
    said = capsys.readouterr().out
    assert "Labels: none" in said
    assert "Notes: C3 to E4" in said
    assert "1 files with no clear pitch: breath.wav" in said
