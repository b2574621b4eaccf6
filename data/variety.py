"""Making many voices and noises from few."""

import numpy as np
import torch

from unhiss.audio.stft import Stft, usual_window

_SPEED_STEPS = 24  # Few lengths, whose FFTs are quick.
_ENVELOPE_HZ, _MOST_GAIN = 450, 3.0


def respeeded(audio: np.ndarray, speed: float, length: int) -> np.ndarray:
    """`length` samples of [samples], which repeats as needed, at a speed above a half.

    Slowing would empty the top of the spectrum, so its mirror image is left there.
    """
    count = max(length // 2 + 1, round(speed * _SPEED_STEPS) * length // _SPEED_STEPS)
    if count == length:
        return np.resize(audio, length)
    half = np.fft.rfft(np.resize(audio, count))
    whole = np.concatenate([half, half[-2 + count % 2 : 0 : -1].conj()])
    return np.fft.irfft(whole[: length // 2 + 1] * (length / count), length).astype(np.float32)


def with_formants_moved(audio: np.ndarray, ratio: float, rate: int) -> np.ndarray:
    """The same pitch under a spectral envelope that is stretched by `ratio`."""
    stft = Stft(size := usual_window(rate), size // 2, size)
    spectrum = stft(torch.from_numpy(audio))
    bins = torch.arange(stft.bins)
    power = spectrum.real.square() + spectrum.imag.square()
    blurs = (
        (x[:, None] - bins) * rate / size / _ENVELOPE_HZ
        for x in (bins, (bins / ratio).clamp(max=size // 2))
    )
    own, moved = (torch.softmax(-2 * x.square().clamp(max=12), 1) @ power + 1e-12 for x in blurs)
    gains = (moved / own).sqrt().clamp(0.03, 10 * _MOST_GAIN)
    return stft.inverse(spectrum * gains, len(audio)).numpy()


def equaliser(
    random: np.random.Generator, hertz: np.ndarray, depth_db: float, tilt_db: float = 0
) -> np.ndarray:
    """Gains for these frequencies: a random curve through a point in each octave, and a slope."""
    octaves = np.arange(11.0) + random.uniform(-0.5, 0.5, 11)
    decibels = random.normal(0, depth_db, 11) + tilt_db * (octaves - 5)
    return np.interp(hertz, 30 * 2**octaves, 10 ** (decibels / 20)).astype(np.float32)
