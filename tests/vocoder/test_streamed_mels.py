"""Vocoders that are fed in chunks."""

import itertools

import numpy as np
import pytest
import torch

import unhiss
from unhiss.audio.format import AudioFormat, build_mel
from unhiss.editing.tracks import LiveTrack
from unhiss.errors import InputError
from unhiss.inference.live_vocoding import _Pace

RATE, HOP, WINDOW = 8000, 64, 256
TINY_WAVENET = (
    "model.res_channels=4 model.skip_channels=4 model.num_res_layers=2 model.mel_upsample=[8,8]"
)


@pytest.fixture(scope="module")
def model(vocoder):
    return unhiss.load(vocoder.run())


@pytest.fixture(scope="module")
def mel(model, voice):
    return mel_of(model, torch.tensor(voice(0.4, seed=9)))


def mel_of(model, audio):
    return build_mel(model._config.settings())(audio.reshape(1, 1, -1))[0]


def streamed(model, chunks, **options):
    return torch.cat(list(model.stream(mel=chunks, **options)), -1)


def worst_delay(model, mel, hop, window):
    """In samples: from the end of the newest frame's window, back to the first one given for it."""
    read, made, delays = [], 0, []
    for chunk in model.stream(mel=(read.append(x) or x for x in mel.split(1, 1))):
        delays.append((len(read) - 1) * hop + window // 2 - made)
        made += chunk.shape[-1]
    return max(delays)


def test_the_stream_has_its_mel_however_that_is_cut(model, mel):
    audio = streamed(model, [mel])
    assert audio.shape == (1, 1, 51 * HOP) and audio.dtype == torch.float32
    assert (mel_of(model, audio)[:, 2:49] - mel[:, 2:49]).abs().mean() < 0.06

    def refilled():
        frame = np.zeros(24, np.float32)
        for values in mel.T:
            frame[:] = values
            yield frame

    turned = [x.T[None].double() for x in mel.split([3, 24, 24], 1)]  # The first shows the axes.
    for chunks in refilled(), mel.split([24, 27], 1), turned:
        assert torch.equal(streamed(model, chunks), audio)


def test_it_trails_by_its_stated_latency_and_no_more(model, mel):
    assert worst_delay(model, mel, HOP, WINDOW) == round(model.latency * RATE) == 512


@pytest.mark.parametrize(
    ("rate", "hop", "window"), [(22_050, 256, 1024), (16_000, 256, 1024), (24_000, 300, 1200)]
)
def test_usual_mels_wait_for_at_most_a_tenth_of_a_second(rate, hop, window):
    pace = _Pace.of(AudioFormat(rate, 1, 8192, window, hop, window))
    assert (pace.step + pace.ahead - 1) * hop + window <= rate / 10


def test_bursts_land_where_they_do_without_a_stream(model, voice):
    mel = mel_of(model, torch.tensor(voice(0.4) * (np.arange(3200) % 800 // 200 == 2)))

    def centre(audio):
        energy = audio[0, 0, :3200].square().view(4, 800).sum(0)
        return float(torch.arange(800.0) @ energy / energy.sum())

    whole = centre(model.generate(mel=mel))
    assert centre(streamed(model, [mel])) == pytest.approx(whole, abs=8)
    assert centre(streamed(model, [mel], mel_style="hifigan")) == pytest.approx(whole + 32, abs=8)


@pytest.mark.parametrize(
    ("overrides", "hop", "window"),
    [
        ("experiment=vocoder_phase", 64, 256),
        (f"model=wavenet_small {TINY_WAVENET}", 64, 256),
        ("dataset.channels=2 dataset.filter_length=375 dataset.win_length=300", 110, 300),
    ],
)
def test_other_vocoders_stream_too(untrained, voice, overrides, hop, window):
    if "wavenet" in overrides:
        untrained.overrides = [x for x in untrained.overrides if not x.startswith("model.")]
    untrained.train(f"dataset.hop_length={hop}", "train.n_iters=2", *overrides.split())
    model, is_stereo = unhiss.load(untrained.run(), precision="fp32"), "channels=2" in overrides
    mel = mel_of(model, torch.tensor(voice(0.15 if is_stereo else 5.2)))
    assert worst_delay(model, mel, hop, window) == round(model.latency * RATE)
    for part in mel[:, :1], mel:
        audio, whole = streamed(model, part.split(7, 1)), model.generate(mel=part)
        assert audio.shape == whole.shape and audio.isfinite().all()
        if not is_stereo:  # They share their noise, and so agree.
            assert (audio - whole).abs().max() < 1e-3 * whole.abs().max()


def test_a_live_track_forgets_its_past_and_keeps_its_places():
    numbers, audio = itertools.count(), AudioFormat(8000, 1, 1024, 1024, 256, 1024)
    track = LiveTrack(lambda n: torch.tensor([[next(numbers) for _ in range(n)]]), audio, 0)
    for end in range(100, 5000, 50):
        assert track.reach(end) == end and track.values.shape[1] <= 128
        assert track.frames(end - 96, 98)[0].tolist() == [*range(end - 96, end), end - 1, end - 1]


def test_the_caller_keeps_its_modes_inside_its_chunks_and_between_ours(model, mel):
    def modes():
        return torch.is_grad_enabled(), torch.get_default_dtype(), torch.is_autocast_enabled("cpu")

    seen, parts = set(), mel[:, :12].clone().requires_grad_().split(3, 1)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            stream = model.stream(mel=(seen.add(modes()) or x for x in parts))
            assert not seen
            chunks = [seen.add(modes()) or x for x in stream]
    finally:
        torch.set_default_dtype(torch.float32)
    assert seen == {(True, torch.float64, True)}
    assert torch.equal(torch.cat(chunks, -1), streamed(model, [mel[:, :12]]))


def test_bad_chunks_are_named(model, mel, trained):
    good = mel[:, :2]
    for chunks, message in [
        ([good, mel[:20, :24]], r"Chunk 2 of mel has shape \(20, 24\).* 24 mel bins"),
        ([good, good * torch.nan], "Chunk 2 of mel holds NaN"),
        ([good, mel[:, :0]], "Chunk 2 of mel is empty"),
        ([good, good + 60], "Chunk 2 of mel is far too loud"),
        ([torch.stack([good, good])], "batch of 2"),
        ([[0.0]], "Chunk 1 of mel is a list"),
        ([], "no chunks"),
    ]:
        with pytest.raises(InputError, match=message):
            streamed(model, chunks)
    for options, message in [
        ({"mel": [good], "n_samples": 2}, "one sound"),
        ({"mel": [good], "seconds": 2}, "drop generate.seconds"),
        ({"input": [good]}, "as `mel`"),
    ]:
        with pytest.raises(InputError, match=message):
            model.stream(**options)
    with pytest.warns(match="decibels"):
        streamed(model, (8.686 * mel[:, :12]).split(1, 1))
    with pytest.warns(match="frames of zeros"):
        assert streamed(model, [0 * good]).abs().max() < 1e-3
    other = unhiss.load(trained.run())
    assert other.latency is None
    with pytest.raises(InputError, match="Only vocoders and restorers"):
        other.stream(input=[good])
