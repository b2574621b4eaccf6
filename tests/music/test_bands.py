import numpy as np
import pytest
import torch

from unhiss.audio.stft import Stft
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.filter_banks import pitch_bank
from unhiss.diffusion.phase import Given, steady_partials

RATE = 44_100
TIME = torch.arange(RATE, dtype=torch.float64) / RATE


def bands(channels=1, rate=RATE, window=4096):
    return Bands(channels, Stft(window, window // 4, window), rate, 0.2)


def round_trip(audio, **options):
    space = bands(len(audio), **options)
    return space.decode(space.encode(audio[None]), audio.shape[1])[0]


def tone(hertz):
    return 0.3 * torch.sin(2 * torch.pi * hertz * TIME).float()


def decibels(audio, against):
    return float(20 * (audio.norm() / against.norm()).log10())


def hiss(*shape):
    return 0.1 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_bands_are_finer_than_a_semitone_where_the_notes_are():
    bank = pitch_bank(RATE, 4096)
    centres = bank.filters @ torch.arange(2049.0) * RATE / 4096
    steps = 12 * (centres[1:] / centres[:-1]).log2()
    assert steps[(centres[:-1] > 190) & (centres[:-1] < 8000)].max() < 1
    assert len(bank) < 220
    torch.testing.assert_close(bank.shares.sum(1), torch.ones(2049))


@pytest.mark.parametrize("hertz", [55, 116.5, 440, 987.8, 2093, 3322.4])
def test_a_note_keeps_its_pitch_and_level(hertz):
    middle = slice(8192, -8192)
    decoded = round_trip(tone(hertz)[None])[0, middle]
    power = torch.fft.rfft(decoded * torch.hann_window(len(decoded)), 1 << 19).abs().square()
    cents = 1200 * (torch.arange(1, len(power)) * RATE / (1 << 19) / hertz).log2()
    assert abs(float(cents @ power[1:] / power.sum())) < 8
    assert abs(decibels(decoded, tone(hertz)[middle])) < 1.5


def test_noise_keeps_its_level_and_stays_noise():
    decoded = round_trip(hiss(1, RATE))
    assert abs(decibels(decoded, hiss(1, RATE))) < 0.5
    magnitudes = Stft(4096, 1024, 4096)(decoded[0]).abs()[400:, 4:-4]
    # Rayleigh magnitudes have a mean of sqrt(pi) / 2 of their RMS.
    assert magnitudes.mean() / magnitudes.square().mean().sqrt() == pytest.approx(0.886, abs=0.04)


def test_an_attack_is_not_smeared_ahead_of_itself():
    onset = 20_300
    hit = hiss(1, RATE) * torch.exp(-30 * (TIME - onset / RATE).clamp(min=0)).float()
    hit[:, :onset] = 0

    def early(audio):  # From 50 to 10 ms before it.
        return decibels(audio[..., onset - 2205 : onset - 441], audio[..., onset:])

    space = bands()
    frames = space.encode(hit[None])
    assert early(space.decode(frames, RATE)) < -35
    frames[:, len(space.bank) :] = 0
    assert early(space.decode(frames, RATE)) > -28


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0.5, 1), (1, -1)])
def test_a_placed_sound_stays_in_its_place(gains):
    audio = torch.tensor(gains)[:, None] * hiss(1, RATE)
    decoded = round_trip(audio)
    torch.testing.assert_close(decoded @ decoded.T, audio @ audio.T, rtol=0.12, atol=2)


def test_unrelated_channels_stay_wide():
    left, right = round_trip(hiss(2, RATE))
    assert abs(np.corrcoef(left, right)[0, 1]) < 0.1 and abs(decibels(left, right)) < 0.7


@pytest.mark.parametrize("seed", range(6))
def test_any_format_round_trips_alone_as_in_a_batch(seed):
    random = np.random.default_rng(seed)
    rate, channels = int(random.choice([1000, 8000, 22_050, 96_000])), 1 + seed % 2
    space, length = bands(channels, rate, 2 ** random.integers(6, 13).item()), 5001 + seed
    audio = torch.cat([hiss(1, channels, length), torch.zeros(1, channels, length)])
    frames = space.encode(audio)
    assert frames.shape[1:] == space.shape(length) and not frames[1].any()
    decoded = space.decode(frames, length)
    assert decoded.shape == audio.shape and decoded[1].abs().max() < 1e-5
    assert abs(decibels(decoded[0], audio[0])) < 1.5
    assert decibels(space.decode(frames[:1], length)[0] - decoded[0], decoded[0]) < -20


def test_fitting_gives_zero_means_and_unit_variance(melody):
    space = bands(2, 8000, 1024)
    audio = torch.tensor(melody(0, 6).T).float()[None]
    space.fit([(space.analyse(audio), None)])
    frames = space.encode(audio)
    assert frames.mean(-1).abs().max() < 1e-4
    assert frames.square().mean() == pytest.approx(1, abs=1e-3)


def test_the_first_phase_of_a_steady_note_is_all_but_consistent():
    stft = Stft(4096, 1024, 4096)
    magnitudes = stft(tone(1234.5)[None, None]).abs()
    heard = stft(stft.inverse(steady_partials(stft, magnitudes), RATE)).abs()
    assert decibels((heard - magnitudes)[..., 5:-5], magnitudes) < -25


def test_a_given_note_goes_on_in_phase():
    space, audio, known = bands(), tone(660)[None, None], torch.arange(RATE) < 20_000
    decoded = space.decode(space.encode(audio), RATE, given=Given(audio * known, known.float()))
    join = slice(19_000, 21_000)
    assert decibels((decoded - audio)[..., join], audio[..., join]) < -12
