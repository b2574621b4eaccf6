import numpy as np
import pytest
import torch

from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft
from unhiss.diffusion.guidance import guide
from unhiss.diffusion.representations import ComplexSpectrum, Magnitudes, Waveform


def chirps(length, channels=1):
    time = torch.arange(length) / 8000
    pitch = 300 + 200 * torch.arange(2 * channels).reshape(2, channels, 1)
    return 0.5 * torch.sin(2 * torch.pi * pitch * time * (1 + time)) * torch.exp(-6 * time)


@pytest.mark.parametrize("sizes", [(256, 64, 256), (255, 50, 200), (128, 33, 128)])
@pytest.mark.parametrize(("length", "channels"), [(2000, 1), (1999, 2), (64, 1)])
def test_encodings_have_their_stated_shape_and_unit_variance(sizes, length, channels):
    audio, stft = chirps(length, channels), Stft(*sizes)
    for space in Waveform(channels), ComplexSpectrum(channels, stft), Magnitudes(channels, stft):
        space.fit([(audio[:1], None), (audio[1:], None)])
        encoded = space.encode(audio)
        assert encoded.shape == (2, *space.shape(length))
        assert encoded.square().mean() == pytest.approx(1, rel=1e-3)
        if not isinstance(space, Magnitudes):
            torch.testing.assert_close(space.decode(encoded, length), audio, atol=1e-5, rtol=0)


def test_phase_retrieval_restores_each_channels_magnitudes():
    audio, stft = chirps(4000, channels=2), Stft(256, 64, 256)
    space = Magnitudes(2, stft)
    space.fit([(audio, None)])
    wanted, found = stft(audio).abs(), stft(space.decode(space.encode(audio), 4000)).abs()
    assert (found - wanted).norm() / wanted.norm() < 0.1  # A random phase gives 0.6.


def test_log_mel_matches_a_direct_computation():
    audio = torch.randn(1, 1, 4000, generator=torch.Generator().manual_seed(0)) * 0.1
    padded = np.pad(audio[0, 0].double().numpy(), 512, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 1024)[::256] * np.hanning(1025)[:-1]
    # Slaney's scale: 3 mels for 200 Hz up to 1 kHz, then 27 mels for each factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(1024, 1 / 22050)
    filters = [
        np.interp(hertz, edges[i : i + 3], [0, 2, 0]) / (edges[i + 2] - edges[i]) for i in range(80)
    ]
    expected = np.log(np.stack(filters) @ np.abs(np.fft.rfft(frames)).T)

    mel = LogMel(Stft(1024, 256, 1024, "reflect"), 22050, 80, 0, 8000, "tacotron2")
    np.testing.assert_allclose(mel(audio)[0], expected, atol=1e-3)
    assert mel(0 * audio).unique().item() == pytest.approx(np.log(1e-5))


@pytest.mark.parametrize("channels", [1, 2])
def test_spectra_relative_to_a_mel_ignore_the_gain_and_invert(channels):
    log_mel = LogMel(Stft(256, 64, 256, "reflect"), 8000, 20, 100, 3000, "tacotron2")
    noise = torch.randn(2, channels, 2000, generator=torch.Generator().manual_seed(0))
    audio, space = (
        chirps(2000, channels) + noise / 20,
        ComplexSpectrum(channels, log_mel.stft, 0.5, log_mel),
    )
    encoded = space.encode(audio, log_mel(audio))
    torch.testing.assert_close(
        space.encode(audio / 4, log_mel(audio / 4)), encoded, atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        space.decode(encoded, 2000, log_mel(audio)), audio, atol=1e-5, rtol=0
    )
    emphasis = space.emphasis(log_mel(audio))
    assert emphasis.shape == encoded.shape
    torch.testing.assert_close(emphasis.mean((1, 2)), torch.ones(2))


@pytest.mark.parametrize("channels", [1, 2])
def test_a_sound_ends_once_it_has_died_away_whatever_shares_its_batch(channels):
    stft, time = Stft(256, 64, 256), torch.arange(8000) / 8000
    short = chirps(8000, channels)[:1] * torch.exp(-30 * time)  # 80 dB down at 0.26 s.
    space = Magnitudes(channels, stft)
    both = space.encode(torch.cat([short, chirps(8000, channels)[1:]]))
    alone, together = space.decode(both[:1], 8000), space.decode(both, 8000)
    assert alone.shape == short.shape and together[1, :, -64:].any()
    assert alone[..., 1900:2000].all() and not alone[..., 2500:].any()
    torch.testing.assert_close(alone, together[:1], atol=1e-4, rtol=0)
    assert (stft(alone).abs() - stft(short).abs()).norm() < 0.2 * stft(short).norm()


def test_silence_decodes_to_silence_and_a_late_nan_is_not_cut_off():
    space, frames = Magnitudes(1, Stft(256, 64, 256)), torch.zeros(1, 129, 63)
    assert not space.decode(frames, 4000).any()
    frames[..., -1] = torch.nan
    assert space.decode(frames, 4000).isnan().any()


def test_the_ceiling_of_magnitudes_is_a_square_wave_and_guidance_stops_at_it():
    space = Magnitudes(1, Stft(512, 128, 512), exponent=0.25)
    square = (torch.arange(4096) // 32 % 2 * 2.0 - 1)[None, None]
    space.fit([(0.1 * square, None)])
    ceiling = space.ceiling()
    torch.testing.assert_close(space.encode(square).max(), ceiling, rtol=1e-3, atol=0)

    x = ceiling * torch.tensor([[[-1, 0.3, 0.8, 1.5]]])
    guided = guide(lambda x, _: x, lambda x, _: 0 * x, 2, ceiling=ceiling)(x, torch.ones(1))
    torch.testing.assert_close(guided / ceiling, torch.tensor([[[-2, 0.6, 1, 1.5]]]))
