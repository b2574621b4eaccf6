import math

import numpy as np
import pytest
import soxr
import torch
from scipy import signal
from scipy.interpolate import CubicSpline

from unhiss.audio.holes import bounds_of, fill_holes
from unhiss.data.variety import respeeded, with_formants_moved
from unhiss.editing.overlapping import in_windows
from unhiss.editing.recording import Recording
from unhiss.editing.sources import Source
from unhiss.evaluation.fidelity import si_sdr

RATE = 22_050
TIME = np.arange(RATE // 2) / RATE
CHORD = sum(np.sin(2 * np.pi * hertz * TIME + hertz) / 8 for hertz in (220, 277, 330, 554, 880))
PINK = signal.lfilter([0.02], [1, -0.9], np.random.default_rng(0).standard_normal(2 * RATE))


def surveyed(audio, rate=RATE):
    return Recording.of(Source.of(np.atleast_2d(audio), rate))


def sdr(clean, result):
    return 10 * np.log10(np.square(clean).sum() / np.square(clean - np.asarray(result)).sum())


@pytest.mark.parametrize("cutoff", [2500, 4000, 7000])
def test_a_cutoff_is_found_whatever_the_filter(cutoff):
    filters = [
        signal.butter(10, cutoff, fs=RATE, output="sos"),
        signal.ellip(8, 0.5, 70, cutoff, fs=RATE, output="sos"),
    ]
    versions = [signal.sosfilt(x, PINK) for x in filters]
    versions.append(soxr.resample(soxr.resample(PINK, RATE, 2 * cutoff), 2 * cutoff, RATE))
    for audio in versions:
        assert 0.92 * cutoff < surveyed(audio).cutoff < 1.15 * cutoff
    assert surveyed(PINK).cutoff == RATE / 2


def test_clipping_is_found_on_each_side_of_each_channel():
    found = surveyed(np.stack([PINK, PINK.clip(-0.05, 0.08), PINK.clip(max=0.06)])).clips_at
    expected = [[-math.inf, math.inf], [-0.05, 0.08], [-math.inf, 0.06]]
    torch.testing.assert_close(found, torch.tensor(expected))


def test_declipping_beats_a_spline_and_keeps_the_other_samples():
    top = float(np.float32(np.abs(CHORD).max() / 4))
    clipped, is_whole = torch.tensor(CHORD.clip(-top, top)).float(), np.abs(CHORD) < 0.999 * top
    mended = fill_holes(clipped, *bounds_of(clipped, RATE, (-top, top), False), RATE, 60)
    spline = CubicSpline(TIME[is_whole], CHORD[is_whole])(TIME)
    assert sdr(CHORD, mended) > sdr(CHORD, spline) + 3
    assert torch.equal(mended[is_whole], clipped[is_whole])


def test_a_dropout_is_filled_and_silence_is_not():
    broken = torch.tensor(np.pad(CHORD, 300)).float()
    broken[5000:5300] = 0
    mended = fill_holes(broken, *bounds_of(broken, RATE, (-math.inf, math.inf), True), RATE, 60)
    assert sdr(CHORD[4700:5000], mended[5000:5300]) > 10
    assert not mended[:300].any()


@pytest.mark.parametrize("seed", range(20))
def test_windows_give_each_sample_once_however_it_arrives(seed):
    random = np.random.default_rng(seed)
    size, length, sizes = int(random.integers(4, 40)), int(random.integers(1, 200)), []
    audio = torch.randn(2, length, generator=torch.Generator().manual_seed(seed))

    def doubled(window):
        sizes.append(window.shape[1])
        return 2 * window

    blocks = audio.split(int(random.integers(1, 90)), 1)
    chunks = in_windows(blocks, size, int(random.integers(1, size // 2 + 1)), doubled)
    assert torch.equal(torch.cat(list(chunks), 1), 2 * audio)
    assert set(sizes) == {min(size, length)}


def test_si_sdr_is_the_ratio_to_orthogonal_noise_at_any_gain():
    clean, noise = (torch.tensor(np.sin(2 * np.pi * hertz * TIME)) for hertz in (200, 400))
    assert si_sdr(clean, 3 * (clean + 0.1 * noise), RATE) == pytest.approx(20, abs=0.01)


def test_pitch_and_formants_move_apart():
    buzz = signal.lfilter(*signal.iirpeak(2000, 3, fs=RATE), np.arange(24_000) % 105 == 0)
    moved = with_formants_moved(respeeded(buzz.astype(np.float32), 0.75, 24_000), 1.5, RATE)
    power, bins = np.abs(np.fft.rfft(moved)) ** 2, np.fft.rfftfreq(24_000, 1 / RATE)
    assert bins[power.argmax()] == pytest.approx(2000 * 0.75 * 1.5, rel=0.15)
    assert power[np.abs((bins / (0.75 * 210) + 0.5) % 1 - 0.5) < 0.1].sum() > 0.9 * power.sum()
