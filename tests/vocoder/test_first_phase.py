import pytest
import torch

from unhiss.audio.stft import Stft
from unhiss.diffusion.phase import (
    Given,
    _summed_back,
    quick_stages,
    retrieve_phase,
    steady_partials,
)

STFT, LENGTH = Stft(1024, 256, 1024), 16_384
TIME = torch.arange(LENGTH) / 22_050


def misfit(audio, magnitudes):
    return float(20 * ((STFT(audio).abs() - magnitudes).norm() / magnitudes.norm()).log10())


def without_iterations(magnitudes, given=None):
    return STFT.inverse(steady_partials(STFT, magnitudes, given), LENGTH)


@pytest.mark.parametrize("frames", [1, 8, 9, 2045])
def test_blocks_and_doubling_sum_the_same_as_walking_back(frames):
    torch.manual_seed(0)
    steps, peaks = torch.rand(2, frames, 5, dtype=torch.float64), torch.randint(5, (2, frames, 5))
    goes_on = torch.rand(2, frames, 5) > torch.tensor([0.1, 0])[:, None, None]
    goes_on[:, 0], walked = False, steps.clone()
    for k in range(1, frames):
        walked[:, k] += walked[:, k - 1].gather(1, peaks[:, k]) * goes_on[:, k]
    places = peaks + 5 * torch.arange(2 * frames).view(2, frames, 1)
    torch.testing.assert_close(_summed_back(steps, places.int(), goes_on), walked)


def test_a_gliding_voice_is_all_but_consistent_before_any_iteration():
    turns = 200 * TIME + 60 * TIME**2
    voice = sum(torch.sin(2 * torch.pi * k * turns) / k for k in range(1, 9))
    magnitudes = STFT(voice * torch.hann_window(LENGTH)).abs()
    assert misfit(without_iterations(magnitudes), magnitudes) < -18  # A random phase gives -4.


@pytest.mark.parametrize("place", [5000, 5120, 5200])
def test_a_click_stays_a_click_in_its_place(place):
    magnitudes = STFT((torch.arange(LENGTH) == place).float()).abs()
    energy = retrieve_phase(STFT, magnitudes, LENGTH, quick_stages(STFT)).square()
    assert energy[place - 44 : place + 44].sum() > 0.8 * energy.sum()  # Within 2 ms.


def test_smooth_magnitudes_become_noise_and_not_a_buzz():
    magnitudes = torch.linspace(2, 1, STFT.bins)[:, None].expand(-1, 65)
    within_hop = without_iterations(magnitudes).square().view(64, 8, 32).mean((0, 2))
    assert within_hop.max() < 1.5 * within_hop.min()


@pytest.mark.parametrize("frames", range(14, 19))
def test_rows_that_are_given_whole_start_as_each_does_alone(frames):
    audio = torch.randn(2, 1, 256 * (frames - 1), generator=torch.Generator().manual_seed(0))
    weight = (torch.arange(audio.shape[-1]) < 2000).float()
    both, *each = (steady_partials(STFT, STFT(x).abs(), Given(x, weight)) for x in (audio, *audio))
    torch.testing.assert_close(both, torch.stack(each), atol=0.01, rtol=0)


def test_a_short_given_head_sets_the_phase_of_what_follows():
    tone = torch.sin(2 * torch.pi * 441 * TIME + 1)
    made = without_iterations(STFT(tone).abs(), Given(tone[:3000], torch.ones(3000)))
    assert (made - tone)[3000:4000].norm() < 0.2 * tone[3000:4000].norm()
