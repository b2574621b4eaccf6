import json
import re

import numpy as np
import pytest
import soundfile
import soxr
import torch

import unhiss
from unhiss.data.corpus import Corpus
from unhiss.data.files import find_files
from unhiss.data.pairs import Pairs
from unhiss.data.survey import survey
from unhiss.evaluation.command import main as evaluate
from unhiss.evaluation.fidelity import si_sdr

RATE = 8000


def syllables(seed, seconds=1.0):
    """Buzzes with pauses between them, whose harmonics fill the whole band."""
    random, time = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    hertz = random.uniform(180, 260)
    buzz = sum(
        np.sin(2 * np.pi * k * hertz * time + k * k) / k for k in range(1, int(3900 / hertz))
    )
    return (0.2 * buzz * np.maximum(np.sin(2 * np.pi * 4 * time + seed), 0) ** 2).astype(np.float32)


def hissing(audio, level=0.05):
    return audio + np.random.default_rng(1).normal(0, level, audio.shape).astype(np.float32)


def ratio(clean, result):
    return si_sdr(torch.as_tensor(clean), torch.as_tensor(result), RATE)


def streamed(model, audio, size=333, rate=RATE):
    """The joined stream, which must trail its input by `latency` at most."""
    read, chunks, delays = [0], [], []

    def parts():
        for part in torch.as_tensor(audio).split(size, -1):
            read[0] += part.shape[-1]
            yield part

    result_rate = model.generate(input=np.zeros(rate // 100), input_rate=rate).shape[-1] * 100
    for chunk in model.stream(input=parts(), input_rate=rate):
        delays.append(read[0] / rate - sum(x.shape[-1] for x in chunks) / result_rate)
        chunks.append(chunk[0])
    assert max(delays) <= model.latency + (size - 1) / rate + 1e-9
    assert max(delays) >= min(0.99 * model.latency, read[0] / rate)
    return torch.cat(chunks, -1)


@pytest.fixture(scope="module")
def studio(tmp_path_factory, write_audio, new_project):
    root = tmp_path_factory.mktemp("studio")
    for seed in range(6):
        write_audio(root / "clean" / f"{seed}.wav", syllables(seed))
    write_audio(root / "noise/hiss.wav", hissing(np.zeros(RATE)))

    def project_for(experiment):
        project = new_project(tmp_path_factory.mktemp(experiment), root / "clean")
        project.overrides[0], project.overrides[-3] = f"experiment={experiment}", "generate.steps=1"
        project.overrides += ["dataset.segment_length=3072"]
        return project

    return project_for


@pytest.fixture(scope="module")
def denoiser(studio):
    project = studio("denoise")
    noise = f"dataset.noise_path={project.data.parent / 'noise'}"
    project.train("train.n_iters=100", "generate.n_samples=1", noise)
    return project


@pytest.fixture(scope="module")
def model(denoiser):
    return unhiss.load(denoiser.run())


def test_noise_goes_at_any_gain_and_clean_audio_stays(model):
    clean = syllables(9, 2)
    result = model.generate(input=hissing(clean))[0, 0]
    assert ratio(clean, result) > ratio(clean, hissing(clean)) + 5
    assert result.std() == pytest.approx(clean.std(), rel=0.25)
    torch.testing.assert_close(
        100 * model.generate(input=hissing(clean) / 100)[0, 0], result, atol=1e-4, rtol=0
    )
    assert ratio(clean, model.generate(input=clean)[0, 0]) > 18
    assert (
        ratio(clean, model.generate(input=hissing(clean), steps=3)[0, 0])
        > ratio(clean, hissing(clean)) + 4
    )


def test_strength_mixes_from_the_input_to_the_result(model):
    noisy = torch.tensor(hissing(syllables(9)))
    none, half, full = (model.generate(input=noisy, strength=x)[0, 0] for x in (0, 0.5, None))
    assert torch.equal(none, noisy)
    torch.testing.assert_close(half, (noisy + full) / 2)


@pytest.mark.parametrize(
    ("rate", "length"), [(5000, 7001), (11_025, 1), (11_025, 130), (44_100, 50_001)]
)
def test_any_rate_and_length_lines_up(model, rate, length):
    clean = soxr.resample(syllables(9, 2), RATE, rate)[:length]
    result = model.generate(input=np.stack([hissing(clean), 0 * clean]), input_rate=rate)[0]
    assert result.shape == (2, length)
    assert result.isfinite().all()
    assert result[1].abs().max() < 1e-6
    if length > 1000:
        assert ratio(clean, result[0]) > ratio(clean, hissing(clean)) + 4


def test_a_stream_is_nearly_as_clean_however_it_is_cut(model):
    clean = syllables(9)
    result, whole = streamed(model, hissing(clean), 1), model.generate(input=hissing(clean))[0, 0]
    assert model.latency == 0.1 and result.shape == (1, RATE)
    assert ratio(clean, result[0]) > ratio(clean, whole) - 1.5
    assert torch.equal(result, streamed(model, hissing(clean), 5000))


@pytest.mark.parametrize(("rate", "length"), [(5000, 1500), (11_000, 1), (44_100, 9001)])
def test_a_stream_at_any_rate_and_length_lines_up(model, rate, length):
    noisy = torch.tensor(np.stack([hissing(syllables(x, 2))[:length] for x in (8, 9)]))
    assert streamed(model, noisy, rate=rate).shape == (2, length)
    untouched = model.stream(input=noisy.split(777, 1), input_rate=rate, strength=0)
    torch.testing.assert_close(torch.cat(list(untouched), -1)[0], noisy)


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (np.zeros((2, 9)), "Chunk 2 of input has 2 channels, and those before it had 1"),
        (np.full(9, np.nan), "Chunk 2 of input holds NaN"),
        (np.zeros(0), "Chunk 2 of input is empty"),
        (np.zeros((99, 1)), r"Chunk 2 of input has shape \(99, 1\).* Add \.T"),
        (np.zeros(9, np.int16), "Chunk 2 of input must be .* floats"),
        (np.full(9, 32_000.0), "Chunk 2 of input reaches 3.2e.04"),
    ],
)
def test_bad_chunks_are_named(model, second, said):
    with pytest.raises(unhiss.InputError, match=said):
        list(model.stream(input=[np.zeros(9), second]))


def test_a_folder_keeps_its_names_and_an_export_sounds_the_same(
    denoiser, model, tmp_path, write_audio
):
    noisy = hissing(syllables(9))
    write_audio(tmp_path / "in/tape/side a.flac", noisy, subtype="PCM_24")
    denoiser.generate(
        f"generate.input={tmp_path / 'in'}", f"generate.output_dir={tmp_path / 'out'}"
    )
    model.export(tmp_path / "model.safetensors")
    exported = unhiss.load(tmp_path / "model.safetensors", device="cpu", precision="fp32")
    expected = exported.generate(input=noisy)[0, 0]
    np.testing.assert_allclose(
        soundfile.read(tmp_path / "out/tape/side a.wav")[0], expected, atol=1e-4
    )


def test_the_page_and_the_scores_set_the_input_beside_the_model(denoiser):
    evaluate(denoiser.overrides)
    page, folder = (denoiser.run() / "index.html").read_text(), denoiser.run() / "evaluation/100"
    for text in "<figcaption>Before", "<figcaption>Clean", "<figcaption>Step 100", "<th>Input":
        assert text in page
    scores = json.loads((folder / "scores_1.json").read_text())["figures"]["si_sdr"]
    for column, name in ("model", "after"), ("input", "before"):
        pair = (soundfile.read(folder / f"0 {x}.wav")[0] for x in ("clean", name))
        assert scores[column]["value"] == pytest.approx(ratio(*pair), abs=0.01)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({}, "Set generate.input"),
        ({"input": syllables(0), "loop": True}, "drop generate.loop"),
        ({"input": syllables(0), "n_samples": 2}, "one result"),
        ({"input": syllables(0), "bpm": 90}, "generate.input, to mend its noise"),
    ],
)
def test_a_restorer_says_what_it_takes(model, asked, said):
    with pytest.raises(unhiss.InputError, match=said):
        model.generate(**asked)


def test_highs_come_back_over_an_untouched_low_band(studio):
    (project := studio("upsample")).train("train.n_iters=80")
    clean = syllables(9, 2)
    low = soxr.resample(clean, RATE, RATE // 2)
    model, bins = unhiss.load(project.run()), np.fft.rfftfreq(len(clean), 1 / RATE)
    for result in (
        model.generate(input=low, input_rate=RATE // 2)[0, 0],
        streamed(model, low, rate=RATE // 2)[0],
        streamed(model, soxr.resample(low, RATE // 2, RATE))[0],  # It has to find the cutoff.
    ):
        real, ours = np.fft.rfft([clean, result.numpy()])
        assert np.linalg.norm((real - ours)[bins < 1750]) < 0.01 * np.linalg.norm(real)
        assert 0.4 < np.linalg.norm(ours[bins > 2200]) / np.linalg.norm(real[bins > 2200]) < 2.5


def test_mended_peaks_may_pass_full_scale_and_keep_the_level(studio, tmp_path, write_audio, capsys):
    (project := studio("restore")).train("train.n_iters=40")
    assert capsys.readouterr().out.endswith(" generate.input=FILE\n")
    given = write_audio(tmp_path / "hot.wav", (8 * syllables(9)).clip(-1, 1))
    project.generate(f"generate.input={given}", f"generate.output_dir={tmp_path / 'out'}")
    assert soundfile.info(tmp_path / "out/hot.wav").subtype == "FLOAT"
    assert np.abs(soundfile.read(tmp_path / "out/hot.wav")[0]).max() > 1.2
    assert "hot.wav: no cutoff found" in capsys.readouterr().out
    low = write_audio(tmp_path / "low.wav", soxr.resample(syllables(9), RATE, 4000), 4000)
    project.generate(f"generate.input={low}", f"generate.output_dir={tmp_path / 'out'}")
    assert re.search(r"low.wav: adding highs above 1.[89] kHz", capsys.readouterr().out)

    model, hot = unhiss.load(project.run()), (8 * syllables(9)).clip(-1, 1)
    assert streamed(model, hot).abs().max() > 1.2
    (broken := syllables(9))[3600:3660] = 0
    assert ratio(syllables(9)[3600:3660], streamed(model, broken)[0, 3600:3660]) > 5


@pytest.fixture
def pairs(tmp_path, write_audio):
    def pair_with(*damaged):
        for number, audio in enumerate(damaged):
            write_audio(tmp_path / "clean" / f"{number}.wav", hissing(syllables(number), 0.01))
            if audio is not None:
                write_audio(tmp_path / "noisy" / f"{number}.flac", audio)
        root, said = tmp_path / "clean", []
        return Pairs(
            tmp_path / "noisy", Corpus(root, survey(root, find_files(root)), RATE, 1), said.append
        ), said

    return pair_with


def test_pairs_are_lined_up_and_levelled(pairs):
    late = -0.5 * np.pad(hissing(syllables(1), 0.01), (80, 0))
    found, said = pairs(hissing(syllables(0)), late)
    assert said == ["Moving 1 files of dataset.input_path that are out of line: 1.wav (+10.0 ms)"]
    np.testing.assert_allclose(*found.read(1, 100, 4000), atol=2e-3)


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (None, "none or several for 1.wav"),
        (syllables(1, 2), r"1.wav \(1.00 s\)"),
        (np.random.default_rng(5).normal(0, 0.1, RATE), "1.flac does not hold the same sound"),
    ],
)
def test_files_that_are_no_pair_are_named(pairs, second, said):
    with pytest.raises(unhiss.InputError, match=said):
        pairs(syllables(0), second)


def test_training_on_pairs(studio, write_audio, capsys):
    project = studio("denoise")
    for seed in range(6):
        write_audio(project.root / "noisy" / f"{seed}.wav", hissing(syllables(seed), 0.01))
    project.train(
        "train.n_iters=1", "generate.n_samples=1", f"dataset.input_path={project.root / 'noisy'}"
    )
    before = float(capsys.readouterr().out.split("from the input's ")[1].split()[0])
    assert before == pytest.approx(ratio(syllables(0), hissing(syllables(0), 0.01)), abs=0.5)


def test_noise_for_a_model_that_has_no_use_for_it_is_warned_of(studio, capsys):
    project = studio("upsample")
    project.train("train.n_iters=1", f"dataset.noise_path={project.data.parent / 'noise'}")
    assert "dataset.noise_path has no effect" in capsys.readouterr().err


def test_a_run_that_had_noise_is_scored_on_pairs(denoiser, tmp_path, write_audio):
    for kind, audio in ("clean", syllables(8)), ("noisy", hissing(syllables(8))):
        write_audio(tmp_path / kind / "a.wav", audio)
    folders = f"evaluate.reference={tmp_path}/clean", f"dataset.input_path={tmp_path}/noisy"
    evaluate(
        [f"generate.checkpoint={denoiser.run()}", *folders, f"generate.output_dir={tmp_path}/o"]
    )
    (file,) = (tmp_path / "o").glob("*.json")
    found = json.loads(file.read_text())["figures"]["si_sdr"]["input"]["value"]
    assert found == pytest.approx(ratio(syllables(8), hissing(syllables(8))), abs=0.3)
