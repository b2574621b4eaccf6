"""A sound that a user brings to be varied, repaired, continued or looped."""

import warnings
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.mono import mono
from unhiss.audio.repairs import LOUDEST, RESCALED, integer_bits
from unhiss.editing.reading import read_audio
from unhiss.errors import InputError

MOST_CHANNELS = 64
EXACT_FORMATS = ("wav16", "wav24", "float")  # Each holds all that the one before does.


class Source(NamedTuple):
    audio: Tensor  # [channels, samples], float32 on the CPU
    rate: int
    name: str

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls(*read_audio(path), str(path))._within_scale()

    @staticmethod
    def checked(values: Tensor | np.ndarray, name: str) -> Tensor:
        """Float32 [channels, samples] on the CPU."""
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            values = torch.from_numpy(values.astype(np.float32))
        if not isinstance(values, Tensor) or not values.is_floating_point():
            raise InputError(
                f"{name} must be a tensor or an array of floats, with full scale at 1."
            )
        audio = torch.atleast_2d(values.detach().to("cpu", torch.float32))
        if audio.ndim != 2 or len(audio) > MOST_CHANNELS or not audio.numel():
            is_turned = audio.ndim == 2 and 0 < audio.shape[1] <= MOST_CHANNELS < len(audio)
            raise InputError(
                f"{name} has shape {tuple(values.shape)}. Pass [samples] or [channels, samples]."
                + " Add .T, as soundfile and sounddevice put the samples first." * is_turned
            )
        if not audio.isfinite().all():
            raise InputError(f"{name} holds NaN or infinite samples. Set them to zero.")
        return audio

    @classmethod
    def of(cls, values: Tensor | np.ndarray, rate: float) -> "Source":
        audio = cls.checked(values, "input")
        if not isinstance(rate, Real) or not 1000 <= rate <= 3_000_000 or rate % 1:
            raise InputError(
                f"input_rate={rate!r} is not a sampling rate. Give a whole number, in Hz."
            )
        return cls(audio, int(rate), "input")._within_scale()

    def _within_scale(self) -> "Source":
        peak = max(abs(float(end)) for end in self.audio.aminmax())
        if peak > LOUDEST:
            raise InputError(f"{self.name} reaches {peak:.3g}. Scale it so that full scale is 1.")
        if not (bits := integer_bits(peak)):
            return self
        warnings.warn(f"{self.name} {RESCALED.format(bits)}", stacklevel=2)
        return self._replace(audio=self.audio / 2 ** (bits - 1))

    def resembled_by(self, sound: Tensor, length: int) -> Tensor:
        """A note or a loop [channels, samples], with these channels and this level.

        It is resampled to `length` by its spectrum, which leaves a loop's join whole.
        """
        sound = sound if len(sound) == len(self.audio) else mono(sound).expand(len(self.audio), -1)
        if sound.shape[1] != length:
            sound = torch.fft.irfft(torch.fft.rfft(sound), length)
        level = self.audio[:, :length].square().mean().sqrt()
        return sound * level / sound.square().mean().sqrt().clamp(min=1e-12)

    def exact_format(self) -> str:
        """The smallest `generate.format` that holds these samples as they are."""
        for name, scale in ("wav16", 2**15), ("wav24", 2**23):
            blocks = (block * scale for block in self.audio.split(1 << 20, dim=1))
            if all(torch.equal(x, x.round().clamp(-scale, scale - 1)) for x in blocks):
                return name
        return "float"
