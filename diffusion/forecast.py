"""What the known frames of music say of the levels in the unknown ones."""

import torch
from torch import Tensor

from unhiss.diffusion.bands import Bands
from unhiss.diffusion.inpainting import predict_gaps
from unhiss.diffusion.samplers import Denoiser

# Levels are averaged at these powers. At the bands' own, faint partials would count like the
# notes, and a mean over seconds would be too quiet.
GAP_EXPONENT, FORECAST_EXPONENT = 0.5, 1.0
_LOUDNESS_SECONDS, _BLUR_SECONDS, _HELD_SECONDS = 0.5, 1.0, 5.0
_FLOOR, _MOST_GAIN = 1e-4, 1e3  # So what follows silence fades in.


def predict_levels(
    space: Bands, source: Tensor, is_known: Tensor, frame_seconds: float, exponent: float
) -> Tensor:
    """The rows of levels of `source`, with those of unknown frames predicted.

    All known frames say what is played, but only the nearest say how loudly.
    """
    levels = _raised(space, source, exponent)
    times = frame_seconds * torch.arange(len(is_known), device=source.device)
    nearness = (-(times[is_known, None] - times).abs() / _LOUDNESS_SECONDS).softmax(0)
    loudness = levels[..., is_known].mean(1, keepdim=True) @ nearness
    return _standard(space, loudness * predict_gaps(levels / loudness, is_known), exponent)


def follow(denoise: Denoiser, space: Bands, forecast: Tensor, ahead: Tensor) -> Denoiser:
    """Give each band the forecast's level over a second or two, and leave its rhythm free.

    This is ILVR (arXiv:2108.02938) along time. Starting nearer to the forecast would keep the
    harmony too, but a forecast is a wash. `ahead` [frames] is the seconds since the recording
    ended, with which the hold weakens, or 0 within it.
    """
    is_new, exponent = ahead > 0, FORECAST_EXPONENT
    blur = torch.exp(-(((ahead[:, None] - ahead) / _BLUR_SECONDS) ** 2) / 2) * is_new[:, None]
    share = is_new * 2 ** -((ahead / _HELD_SECONDS) ** 2)
    wanted = _raised(space, forecast, exponent) @ blur

    def following(x: Tensor, sigma: Tensor) -> Tensor:
        estimate = denoise(x, sigma).float()
        with torch.autocast(x.device.type, enabled=False):
            levels = _raised(space, estimate, exponent)
            gains = (wanted / (levels @ blur)).clamp(1 / _MOST_GAIN, _MOST_GAIN)
            levels = _standard(space, levels * gains**share, exponent)
        return torch.cat([levels, estimate[:, len(space.bank) :]], 1).where(is_new, estimate)

    return following


def _raised(space: Bands, frames: Tensor, exponent: float) -> Tensor:
    """Standardised frames -> the magnitudes of their bands, to this power."""
    levels = (frames * space.std + space.mean)[:, : len(space.bank)]
    return levels.clamp(min=_FLOOR) ** (exponent / space.exponent)


def _standard(space: Bands, levels: Tensor, exponent: float) -> Tensor:
    rows = slice(len(space.bank))
    return (levels.clamp(min=0) ** (space.exponent / exponent) - space.mean[rows]) / space.std[rows]
