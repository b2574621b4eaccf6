import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.audio.stft import Stft
from unhiss.data.loop_examples import LoopExamples
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.beats import Beats
from unhiss.evaluation.command import main as evaluate

RATE = 8000


def beat(bpm, bars=2, steps=(0, 4, 8, 12), decay=0.02, late=0.0):
    """Bursts of noise on these sixteenths of each bar, and a tail after the last."""
    step, random = 15 / bpm * RATE, np.random.default_rng(round(bpm))
    audio, time = np.zeros(round(16 * bars * step + (late + 0.1) * RATE)), np.arange(RATE) / RATE
    for place in (16 * bar + x for bar in range(bars) for x in steps):
        rest = audio[round(place * step + late * RATE) :][:RATE]
        rest += (0.3 * random.standard_normal(RATE) * np.exp(-time / decay))[: len(rest)]
    return audio


def energy_by_step(audio, bars):
    """[steps, quarters of a step]."""
    return np.array(
        [
            np.square(x).sum()
            for x in np.split(audio, np.arange(1, 64 * bars) * len(audio) // (64 * bars))
        ]
    ).reshape(-1, 4)


@pytest.mark.parametrize("bpm", [77.7, 120, 171])
def test_a_loop_comes_back_at_any_tempo_with_its_hits_in_place(bpm):
    space, steps = Beats(Bands(1, Stft(256, 64, 256), RATE, 0.25), RATE), (0, 3, 6, 10, 15)
    frames = space.analyse(torch.tensor(beat(100, 1, steps)[: round(2.4 * RATE)]).float()[None], 1)
    audio = space.render(frames, length := round(240 / bpm * RATE))[0].numpy()
    assert len(audio) == length
    energy = energy_by_step(audio, 1)
    assert energy[list(steps), :2].sum() > 0.85 * energy.sum()


def test_a_tail_rings_over_the_join():
    space, length = Beats(Bands(1, Stft(256, 64, 256), RATE, 0.25), RATE), 2 * RATE
    time = (np.arange(length) + RATE // 8) % length / RATE  # Struck on the last sixteenth.
    ringing = torch.tensor(np.sin(2 * np.pi * 300 * time) * np.exp(-3 * time)).float()
    audio = space.render(space.analyse(ringing[None], 1), round(2.3 * RATE))[0].numpy()
    assert audio[:400].std() == pytest.approx(audio[-600:-200].std(), rel=0.35)
    assert abs(audio[0] - audio[-1]) < 1.2 * np.abs(np.diff(audio[:400])).max()


def test_rearranged_bars_stay_alike_and_keep_their_downbeat():
    class Numbered:
        lengths = (64,)

        def read(self, clip, start, count):
            return (start + np.arange(count, dtype=np.float32))[:, None] % 16

    class Audio:
        seed, labels = 0, np.zeros(1, int)

    examples = LoopExamples(Audio, [0], 40, {0: Numbered()}, 16, np.array([10.0]))
    frames = examples[range(40)][1].samples[:, 0, 0].round().view(40, 2, 16)
    assert torch.equal(frames[:, 0], frames[:, 1])
    assert not frames[:, :, 0].any()
    assert torch.equal(frames % 4, torch.arange(16.0).expand_as(frames) % 4)
    assert len(frames[:, 0].unique(dim=0)) > 10


@pytest.fixture(scope="module")
def crate(tmp_path_factory, write_audio, new_project):
    root = tmp_path_factory.mktemp("crate")
    for bpm in 100, 110, 120, 130:
        write_audio(root / "loops" / f"{bpm}bpm_beat.wav", beat(bpm, late=0.025))
    project = new_project(root, root / "loops")
    project.overrides[0] = "experiment=loops"
    project.overrides.append("dataset.validation_fraction=0")
    project.train(
        "train.n_iters=50",
        "train.learning_rate=0.02",
        "augment.transpose=0",
        "generate.autoguidance=1",
    )
    return project


@pytest.fixture(scope="module")
def model(crate):
    return unhiss.load(crate.run())


@pytest.mark.parametrize(("bpm", "bars"), [(90, 1), (124, 2), (140.5, 8)])
def test_loops_have_the_exact_length_and_start_on_the_beat(model, bpm, bars):
    audio = model.generate(bpm=bpm, bars=bars)[0, 0].numpy()
    assert len(audio) == round(bars * 240 / bpm * RATE)
    energy = energy_by_step(audio, bars)
    assert energy[:, 0].sum() > 0.8 * energy.sum()
    assert energy[0].argmax() == 0


def test_files_carry_their_tempo(crate, tmp_path):
    crate.generate("generate.bpm=124", "generate.n_samples=2", f"generate.output_dir={tmp_path}")
    assert sorted(x.name for x in tmp_path.glob("*.wav")) == ["124bpm_0.wav", "124bpm_1.wav"]
    assert "124.00" in soundfile.info(tmp_path / "124bpm_1.wav").extra_info
    assert "124bpm_1.wav" in (tmp_path / "takes.html").read_text()


def test_a_users_loop_is_varied_at_its_own_tempo_or_at_another(crate, tmp_path, write_audio):
    steps = (0, 6, 10)
    given = write_audio(tmp_path / "mine 96 bpm.wav", beat(96, 1, steps, late=0.05))
    keys = (
        f"generate.input={given}",
        "generate.strength=0.1",
        f"generate.output_dir={tmp_path / 'out'}",
    )
    crate.generate(*keys)
    crate.generate(*keys, "generate.bpm=120")
    for name, seconds in ("mine 96 bpm.wav", 2.5), ("mine 96 bpm 120bpm_0.wav", 2):
        audio = soundfile.read(tmp_path / "out" / name)[0]
        assert len(audio) == seconds * RATE
        assert energy_by_step(audio, 1)[list(steps)].sum() > 0.8 * np.square(audio).sum()


def test_an_asked_tempo_settles_which_octave_a_loop_is_in(model, capsys):
    loop = beat(174, 4)
    assert model.generate(input=loop, bpm=174).shape[-1] == round(16 * 60 / 174 * RATE)
    assert model.generate(input=loop, bpm=87).shape[-1] == round(16 * 60 / 174 * RATE)
    assert capsys.readouterr().out.count(" bars at ") == 2


def test_evaluating_says_whether_loops_are_on_the_grid(crate, capsys):
    evaluate([*crate.overrides, "generate.n_samples=3"])
    (row,) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("Onsets on"))
    assert float(row.split("%")[0].split()[-1]) > 70


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"bpm": 40}, "generate.bpm from 62 to 208"),
        ({"note": "C4"}, "generate.bpm from 62 to 208.*experiment=instrument"),
        ({"seconds": 3}, "generate.bars"),
        ({"strength": 0.5}, "Set generate.input"),
        ({"input": np.random.default_rng(0).normal(0, 0.1, 30_000)}, "no steady tempo"),
    ],
)
def test_what_cannot_be_played_is_refused_with_what_can(model, asked, said):
    with pytest.raises(unhiss.InputError, match=said):
        model.generate(**asked)


def test_other_models_say_what_they_take(project):
    project.train("train.n_iters=1")
    with pytest.raises(unhiss.InputError, match=r"generate.label: high, low.*experiment=loops"):
        unhiss.load(project.run()).generate(bpm=120)
