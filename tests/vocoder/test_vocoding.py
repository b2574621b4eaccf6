import json

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.audio.format import AudioFormat, build_mel
from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft
from unhiss.conditioning.mel_reader import MelReader
from unhiss.diffusion.phase import LOW_BANDS_FIRST, mel_projection, retrieve_phase
from unhiss.editing import tracks
from unhiss.editing.tracks import Track, render_track

LOG_MEL = LogMel(Stft(256, 64, 256, "reflect"), 8000, 24, 0, 4000, "tacotron2")


def mel_of(audio):
    return LOG_MEL(torch.as_tensor(audio).float().reshape(1, 1, -1))[0]


def mel_error(audio, mel):
    return (mel_of(audio)[:, : mel.shape[1]] - mel).abs().mean(0)


def validation_losses(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["val/loss"] for row in rows if "val/loss" in row]


def test_it_learns_and_its_audio_has_the_mel_at_any_gain(vocoder, voice):
    assert vocoder.run().name == "speech_frame_w32_d1_magnitudes_flow_L1024_hop64_cond"
    losses = validation_losses(vocoder.run())
    assert losses[-1] < 0.8 * losses[0]
    model, mel = unhiss.load(vocoder.run()), mel_of(voice(seed=9))
    for shift in 0, -2, 1:
        audio = model.generate(mel=mel + shift)
        assert audio.shape == (1, 1, 126 * 64)
        assert mel_error(audio, mel + shift).mean() < 0.05


def test_keeping_the_bands_fits_the_mel_better_than_keeping_the_magnitudes(voice):
    mel = mel_of(voice())
    guess = LOG_MEL.envelope(mel)
    plain = retrieve_phase(LOG_MEL.stft, guess, 8000)
    held = retrieve_phase(
        LOG_MEL.stft,
        guess,
        8000,
        LOW_BANDS_FIRST,
        mel_projection(LOG_MEL, guess, LOG_MEL.bands(mel)),
    )
    assert mel_error(held, mel).mean() < 0.5 * mel_error(plain, mel).mean()


def test_a_folder_is_mirrored_with_each_inputs_length_and_loudness(
    vocoder, voice, write_audio, tmp_path, refusal, capsys
):
    inputs, out, mel = tmp_path / "in", tmp_path / "in" / "out", mel_of(voice()).numpy()
    write_audio(inputs / "a" / "b.FLAC", 0.05 * voice(0.7777))
    write_audio(inputs / "wide, [1].wav", np.stack([voice(rate=16_000)] * 2, 1), 16_000)
    write_audio(inputs / "blip.wav", voice()[:10])
    write_audio(inputs / "same.wav", voice())
    np.save(inputs / "same.npy", mel.T)
    np.save(inputs / "square.npy", mel[:, :24].T)  # Its neighbours show which axis is which.
    np.save(inputs / "x.wav.spec.npy", mel.T[None])
    torch.save(torch.tensor(np.stack([mel.T, mel.T - 1])), inputs / "batch.pt")
    command = f"generate.input={inputs}", f"generate.output_dir={out}"
    for _ in range(2):
        vocoder.generate(*command)
    made = {
        path.relative_to(out).as_posix(): soundfile.read(path)[0] for path in out.rglob("*.wav")
    }
    assert {name: len(audio) for name, audio in made.items()} == {
        "a/b.wav": 6222,
        "wide, [1].wav": 8000,
        "blip.wav": 10,
        "same.wav.wav": 8000,
        "square.wav": 24 * 64,
        **dict.fromkeys(["same.npy.wav", "x.wav", "batch_0.wav", "batch_1.wav"], 126 * 64),
    }
    assert made["a/b.wav"].std() == pytest.approx(0.05 * voice(0.7777).std(), rel=0.01)
    assert np.array_equal(made["x.wav"], made["batch_0.wav"])
    assert made["batch_1.wav"].std() == pytest.approx(made["x.wav"].std() / np.e, rel=0.02)
    assert mel_error(made["square.wav"], torch.tensor(mel[:, :24])).mean() < 0.1
    assert "warning" not in capsys.readouterr().err

    np.save(inputs / "0.npy", np.zeros((80, 9)))
    (inputs / "1.wav").write_text("not audio")
    message = refusal(vocoder.generate, *command, "generate.seed=1")
    assert "0.npy has shape (80, 9)" in message and "2 of 10 files gave no audio" in message
    assert np.array_equal(soundfile.read(out / "x.wav")[0], made["x.wav"])
    assert (out / "x (2).wav").is_file()


def test_names_stay_apart_and_a_folder_can_be_its_own_output(vocoder, voice, tmp_path, capsys):
    mel = mel_of(voice(0.3))
    torch.save(torch.stack([mel, mel]), tmp_path / "c.pt")
    for name, values in {"c_0": mel[:, :30], "square": mel[:, :24], "d": mel, "odd": mel.T}.items():
        np.save(tmp_path / f"{name}.npy", values)
    for _ in range(2):
        vocoder.generate(f"generate.input={tmp_path}", f"generate.output_dir={tmp_path}")
    names = {path.stem for path in tmp_path.glob("*.wav")}
    assert names == {"c.pt_0", "c.pt_1", "c_0", "square", "d", "odd"}
    assert soundfile.info(tmp_path / "c_0.wav").frames == 30 * 64
    assert "odd.npy has its axes the other way" in capsys.readouterr().err


def test_mel_path_renders_one_or_all_and_bad_requests_are_refused(
    vocoder, voice, tmp_path, refusal
):
    np.save(tmp_path / "one.npy", mel_of(voice(0.2)))
    np.save(tmp_path / "loud.npy", 60 + mel_of(voice(0.2)))
    out, folder = f"generate.output_dir={tmp_path}/out", f"generate.mel_path={tmp_path}"
    vocoder.generate(out, folder, "generate.mel_name=one")
    assert "loud.npy is far too loud" in refusal(vocoder.generate, out, folder)
    np.testing.assert_equal(*(soundfile.read(tmp_path / f"out/{x}.wav") for x in ("one", "0k_0")))
    for overrides, message in {
        (f"generate.input={tmp_path}/none",): "does not exist",
        (f"generate.input={tmp_path}", folder): "Drop one",
        (folder, "generate.mel_style=vocos"): "dataset.mel_style=vocos",
        (
            folder,
            "mel=hifigan",
        ): "not hifigan. For mels in another convention, set generate.mel_style",
    }.items():
        assert message in refusal(vocoder.generate, out, *overrides)


def test_odd_ranges_and_zero_padding_are_pointed_out(vocoder, voice):
    model, mel = unhiss.load(vocoder.run()), mel_of(voice())
    with pytest.warns(match="decibels"):
        model.generate(mel=mel * 8.686)
    with pytest.warns(match="frames of zeros"):
        audio = model.generate(mel=torch.nn.functional.pad(mel, (0, 20)))
    assert audio.shape[-1] == 146 * 64 and audio[..., -16 * 64 :].abs().max() < 1e-3


def test_hifigans_frames_land_where_its_audio_was(vocoder, voice):
    audio = torch.tensor(voice() * (np.arange(8000) % 1000 < 300))
    padded = torch.nn.functional.pad(audio[None], (96, 96), "reflect")[0]
    spectrum = torch.stft(
        padded, 256, 64, window=LOG_MEL.stft.window, center=False, return_complex=True
    )
    theirs, model = LOG_MEL.compress(LOG_MEL.filters @ spectrum.abs()), unhiss.load(vocoder.run())
    for style, delay in ("hifigan", 0), ("tacotron2", -32):
        made = model.generate(mel=theirs, mel_style=style)[0, 0]
        assert len(made) == 8000
        found, wanted = (x[650:7650].square().view(7, 1000).sum(0) for x in (made, audio))
        moved = (torch.arange(1000) * (found / found.sum() - wanted / wanted.sum())).sum()
        assert moved == pytest.approx(delay, abs=8)


@pytest.mark.parametrize(("size", "hop"), [(256, 64), (551, 275), (1024, 2048)])
def test_chunks_cover_the_output_once_and_in_order(size, hop, monkeypatch):
    monkeypatch.setattr(tracks, "BLOCKS_IN_A_CHUNK", 2)
    audio = AudioFormat(8000, 1, 1024, size, hop, size)
    stride = 2 * tracks.block_frames(audio)

    def render(window, blocks, head):  # Each sample holds its place, which a ramp gives away.
        length = len(window.newness)
        assert audio.frames(length) == Stft(size, hop, size).frames(length) <= 2 * stride
        (ramp,) = mel.frames(window.start // hop, audio.frames(length))
        rising = int((ramp.diff() > 0).int().argmax())
        return ((ramp[rising] - rising) * hop + torch.arange(length).double())[None, None]

    for frames in [2, *range(stride - 6, stride + 3), 3 * stride + 1]:
        for offset in 0, hop // 2:
            mel = Track.whole(torch.arange(frames).double()[None], audio, offset)
            joined = torch.cat(list(render_track(mel, audio, 1, render)), -1).flatten()
            torch.testing.assert_close(joined, torch.arange(frames * hop).double() - offset)


@pytest.mark.parametrize("experiment", ["vocoder", "vocoder_phase"])
def test_joins_are_as_clean_as_the_rest(untrained, voice, monkeypatch, experiment):
    untrained.train(f"experiment={experiment}", "train.n_iters=20")
    model, mel = unhiss.load(untrained.run()), mel_of(voice(6))
    whole = model.generate(mel=mel, steps=3)
    monkeypatch.setattr(tracks, "BLOCKS_IN_A_CHUNK", 1)
    joined = model.generate(mel=mel, steps=3)
    if experiment == "vocoder_phase":  # The chunks share their noise, and so agree.
        assert (joined - whole).abs().max() < 1e-3 * whole.abs().max()
    else:
        at_joins = [frame + 128 * join - 3 for join in range(1, 6) for frame in range(-2, 4)]
        errors, usual = mel_error(joined, mel)[at_joins], mel_error(whole, mel)[at_joins]
        assert errors.mean() < 1.3 * usual.mean() and errors.max() < 1.6 * usual.max()


def test_a_recordings_mel_is_the_same_in_blocks(vocoder, voice, write_audio, tmp_path, monkeypatch):
    monkeypatch.setattr("unhiss.data.decode._BLOCK", 700)
    path = write_audio(tmp_path / "a.wav", voice(), subtype="FLOAT")
    reader = MelReader(unhiss.load(vocoder.run())._config, [])
    torch.testing.assert_close(
        reader.from_recording(path).values, mel_of(voice()), atol=1e-4, rtol=0
    )


def test_the_phase_recipe_learns_without_phase_retrieval(untrained, voice, monkeypatch):
    monkeypatch.setattr("unhiss.diffusion.representations.retrieve_phase", None)
    untrained.train(
        "experiment=vocoder_phase",
        "train.n_iters=150",
        "train.iters_per_ckpt=5",
        "train.keep_checkpoints=null",
        "train.validation_size=0",
    )
    mel = mel_of(voice(seed=9))
    early, late = (
        mel_error(
            unhiss.load(untrained.run(), ckpt_iter=step).generate(mel=mel, steps=8), mel
        ).mean()
        for step in (5, 150)
    )
    assert late < 0.6 * early


@pytest.mark.parametrize(
    ("overrides", "hop"),
    [
        ("dataset.filter_length=800 dataset.sampling_rate=16000 diffusion=edm", 200),
        ("dataset.filter_length=1024 dataset.n_mels=128 experiment=vocoder_phase", 257),
        ("dataset.filter_length=1101 dataset.segment_length=1375 diffusion=ddpm mel=hifigan", 275),
        ("dataset.filter_length=2048 dataset.win_length=1200 dataset.segment_length=1111", 300),
        ("dataset.filter_length=512 dataset.channels=2 experiment=vocoder_phase", 300),
        ("dataset.channels=2 train.precision=bf16 dataset.labels=prefix mel=diffwave", 64),
    ],
)
def test_any_format_trains_and_gives_a_hop_for_each_frame(untrained, voice, overrides, hop):
    untrained.train(f"dataset.hop_length={hop}", "train.n_iters=2", *overrides.split())
    model = unhiss.load(untrained.run())
    mel = build_mel(model._config.settings())(torch.tensor(voice())[None, None])
    for frames in 1, 7:
        audio = model.generate(2, mel=mel[..., :frames], steps=2, sampler="ancestral")
        assert audio.shape == (2, 1 + ("channels" in overrides), frames * hop)
        assert audio.isfinite().all()
