"""What is measured in a sound, so that it can be called dark, long, noisy or low."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The words for less and for more of each measure.
TRAITS = (("dark", "bright"), ("short", "long"), ("tonal", "noisy"), ("low", "high"))

_WINDOW_SECONDS = 0.08
_LOWEST_HERTZ = 25.0
_NEIGHBOURS = 15  # Bins that a partial must stand out from.
_BANDS, _MOMENTS = 24, 5


def measure(audio: Tensor, rate: int) -> Tensor:
    """[B, channels, samples] -> [B, len(TRAITS)], as logarithms that ignore the level.

    They are the spectral centroid in Hz, the seconds from 2% to 95% of the energy, the flatness
    of the spectrum around its loud parts, and the frequency at which most of the power lies.
    """
    frames, hertz = _power(audio, rate)
    frames = frames / frames.sum((1, 2), keepdim=True).clamp(min=1e-30)
    power = frames.sum(2) + 1e-12
    # Loud frames weigh most, or the hiss of a long silence would count as brightness.
    loud = ((frames * frames.sum(1, keepdim=True)).sum(2) + 1e-14).sqrt()
    centroid = loud @ hertz / loud.sum(1)
    energy = audio.square().sum(1).cumsum(1)
    samples = ((energy > 0.02 * energy[:, -1:]) & (energy < 0.95 * energy[:, -1:])).sum(1)
    floor = F.avg_pool1d(power.log()[:, None], _NEIGHBOURS, 1, _NEIGHBOURS // 2, False, False)
    flatness = floor[:, 0].exp().sum(1) / power.sum(1)
    pitch = power.square() @ hertz.log() / power.square().sum(1)
    return torch.stack([centroid.log(), (samples / rate + 1e-3).log(), flatness.log(), pitch], 1)


def outline(audio: Tensor, rate: int) -> Tensor:
    """[B, channels, samples] -> unit vectors of coarse spectrograms, to tell kinds apart by."""
    frames, hertz = _power(audio, rate)

    def pooling(places: Tensor, count: int) -> Tensor:
        """Triangles [len(places), count], evenly spaced in the logarithm."""
        steps = (count - 1) * (places / places[0]).log() / (places[-1] / places[0]).log()
        return (1 - (steps[:, None] - torch.arange(count)).abs()).clamp(min=0)

    times = torch.arange(frames.shape[2]) + 2.0
    coarse = pooling(hertz, _BANDS).T @ frames @ pooling(times, _MOMENTS)
    return F.normalize(coarse.flatten(1) ** 0.25)


def _power(audio: Tensor, rate: int) -> tuple[Tensor, Tensor]:
    """The audible bins [B, bins, frames], summed over the channels, and their frequencies."""
    size = 2 ** round(_WINDOW_SECONDS * rate).bit_length()
    padded = F.pad(audio.float(), (size // 2, size))
    window = torch.hann_window(size, device=audio.device)
    spectra = torch.fft.rfft(padded.unfold(2, size, size // 2) * window)
    first = int(_LOWEST_HERTZ * size / rate) + 1
    power = (spectra.real.square() + spectra.imag.square()).sum(1).mT
    return power[:, first:], torch.arange(first, size // 2 + 1, device=audio.device) * rate / size
