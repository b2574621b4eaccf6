"""What cannot be heard, and what is there twice, changes nothing that is chosen for a folder."""

import shutil

import numpy as np
import pytest
import soundfile
import torch

from unhiss.assembly.recordings import Recordings
from unhiss.configs.schema import Config
from unhiss.data.cache import digest
from unhiss.data.labels import assign_labels
from unhiss.evaluation.real_audio import folder_audio, run_audio
from unhiss.storage.checkpoint import read_checkpoint

CONTAINERS = [("wav", "FLOAT"), ("WAV", "PCM_24"), ("flac", "PCM_24"), ("aiff", "PCM_32")]


def read(folder, report=lambda _: None, **keys):
    """The format, and each sound's label and side of the split."""
    dataset = {"data_path": str(folder), "validation_fraction": 0.3, **keys}
    config = Config.from_dict({"dataset": dataset})
    recordings = Recordings(config, report)
    data = recordings.open(config)
    chosen, labels = data.config.dataset, [*recordings.labels, None]
    sounds = {
        (recordings.clips[clip].path.rpartition(".")[0], labels[side.labels[clip]], name)
        for name, side in (("training", data.training), ("validation", data.validation))
        for clip in side.ranges[:, 0]
    }
    return chosen.sampling_rate, chosen.channels, chosen.segment_length, sorted(sounds)


@pytest.mark.parametrize("seed", range(12))
def test_gain_polarity_offset_silence_and_container_change_no_choice(tmp_path, write_audio, seed):
    random = np.random.default_rng(seed)
    stereo_share, has_folders = random.random(), random.random() < 0.5
    for number in range(10):
        rate, decay = int(random.choice([8000, 11_025, 16_000])), random.uniform(0.02, 0.12)
        time = np.arange(round(1.5 * rate))[:, None] / rate
        hertz = random.uniform(60, 2000, 2 if random.random() < stereo_share else 1)
        sound = 0.4 * np.sin(2 * np.pi * hertz * time) * np.exp(-time / decay)
        sound = np.pad(sound * (time < 8 * decay), [(rate // 100, 0), (0, 0)])
        name = f"{['kick', 'snare', 'hat'][number % 3]}{'/' if has_folders else '_'}{number}"
        write_audio(tmp_path / "plain" / f"{name}.wav", sound, rate, subtype="FLOAT")

        width, silence = sound.shape[1], [(random.integers(2 * rate), 0), (0, 0)]
        sound = sound * 10 ** random.uniform(-1.5, 0.3) * random.choice([-1, 1], width)
        offsets = random.choice([0, 0.01, -0.003, 0.15], width)
        sound = np.pad(sound, silence) + offsets if number % 2 else np.pad(sound + offsets, silence)
        suffix, subtype = CONTAINERS[random.integers(len(CONTAINERS))]
        write_audio(tmp_path / "changed" / f"{name}.{suffix}", sound, rate, subtype=subtype)
    assert read(tmp_path / "changed") == read(tmp_path / "plain")


def test_links_and_copies_count_once_and_are_named(tmp_path, make_tones, write_audio):
    expected, said = read(folder := make_tones(tmp_path / "tones")), []
    (folder / "best").mkdir()
    (folder / "best" / "0.wav").symlink_to("../low/0.wav")
    (folder / "best" / "1.wav").hardlink_to(folder / "high" / "1.wav")
    shutil.copy(folder / "low" / "2.wav", folder / "low" / "2 copy.wav")
    write_audio(folder / "best" / "3.flac", soundfile.read(folder / "low/3.wav", dtype="int16")[0])
    assert read(folder, said.append) == expected
    assert "4 links or copies: best/0.wav (= low/0.wav), best/1.wav (= high/1.wav)" in said[0]
    (tmp_path / "t.csv").write_text("best/0.wav,soft\nlow/1.wav,soft\n")
    sounds = read(folder, labels=str(tmp_path / "t.csv"))[-1]
    assert [name for name, label, _ in sounds if label] == ["low/0", "low/1"]


def test_repaired_files_are_named(tmp_path, make_tones, write_audio):
    tone, said = soundfile.read(make_tones(tmp_path) / "low" / "0.wav")[0], []
    write_audio(tmp_path / "low" / "a.wav", np.pad(tone, 2000) + 0.01)
    write_audio(tmp_path / "low" / "b.wav", tone * 20_000, subtype="FLOAT")
    write_audio(tmp_path / "low" / "c.wav", np.c_[tone, -tone])
    read(tmp_path, said.append)
    for line, word, name in zip(said, ["offset", "integers", "cancel"], "abc", strict=False):
        assert word in line and line.endswith(f"low/{name}.wav")


def test_a_run_keeps_its_file_when_a_copy_joins_it(project, capsys):
    project.train("train.n_iters=1")
    shutil.copy(project.data / "low" / "0.wav", project.data / "high" / "0 (low).wav")
    shutil.copy(project.data / "low" / "1.wav", project.data / "low" / "!.wav")
    project.train("train.n_iters=2")
    assert torch.equal(*(project.checkpoint(step)["training"]["files"] for step in (1, 2)))


def test_a_run_of_the_first_release_keeps_its_files_labels_and_split(project, write_audio, capsys):
    tone = soundfile.read(project.data / "low" / "0.wav")[0]
    shutil.copytree(project.data / "high", project.data / "best")
    write_audio(project.data / "LOW" / "offset.flac", np.pad(tone, 2000) + 0.01)
    write_audio(project.data / "room" / "blank.wav", np.full(2000, 0.01))
    labels, fingerprints = ["LOW", "best", "high", "low", "room"], []
    for path in sorted(x.relative_to(project.data).as_posix() for x in project.data.glob("*/*")):
        audio, rate = soundfile.read(project.data / path)
        traits = path, rate, len(audio), f"{np.sqrt(np.mean(audio**2)):.3g}"
        fingerprints.append(int(digest(*traits)[:15], 16))

    def as_released(self, report, *_, read=Recordings._read):
        read(self, report, raw=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Recordings, "_read", as_released)
        project.train("train.n_iters=1")
    project.train("train.n_iters=2")
    assert "keeps them all so" in capsys.readouterr().out
    checkpoint = read_checkpoint(project.run() / "checkpoint" / "2.pkl")
    assert checkpoint.labels == labels and checkpoint.training["files"].tolist() == fingerprints
    training, held_out = run_audio(checkpoint)
    assert training.labels == labels
    assert len(training.segments.ranges) + len(held_out.segments.ranges) == len(fingerprints)


def test_a_label_that_only_copies_had_is_named_and_samples_keep_their_copies(tmp_path, make_tones):
    shutil.copytree(make_tones(tmp_path) / "low", tmp_path / "lower")
    read(tmp_path, (said := []).append)
    assert "only copies, and so give no label: low" in said[1]
    config = Config.from_dict({"evaluate": {"samples": str(tmp_path)}})
    assert folder_audio("evaluate.samples", config)[0].segments.epoch_size == 18


def test_chords_and_degrees_keep_their_case_and_a_lone_quote_its_commas(tmp_path):
    labels = "Cm7b5 CM7b5 Cm7/G CM7/G Cm(add9) CM(add9) IV iv Csus4".split()
    rows = [f"{number}.wav,,{label}" for number, label in enumerate(labels)]
    (tmp_path / "t.csv").write_text("\n".join(["file,note,label", *rows, '9.wav,"big, loud,kick']))
    paths = [f"{number}.wav" for number in range(10)]
    assert assign_labels(tmp_path, paths, "t.csv", print) == [*labels, "kick"]
