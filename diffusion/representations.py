"""The spaces where noise is added: audio [B, channels, samples] <-> [B, features, frames]."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft, power_of
from unhiss.condition import Condition
from unhiss.diffusion.phase import (
    LOW_BANDS_FIRST,
    LOW_BANDS_THOROUGHLY,
    WHOLE_BAND,
    Given,
    Steering,
    mel_projection,
    quick_stages,
    retrieve_phase,
    steady_partials,
)

_SIDE_TIE = [[2, 1, 1], [1, 2, -1], [1, -1, 2]]
_HELD = 0.4  # With few iterations, it pays to let go of a vocoder's estimate early.
_REVISION = ((1, 8),)  # On a few frames, narrower stages would save nothing.
_DIED_AWAY = 1e-8  # Of the power of a sound's loudest frame.


class Representation(nn.Module):
    """Subclasses give a transform and its inverse; this class standardises the result.

    `mel` is the clips' condition, if they have one. `given` is audio that a clip must keep to,
    for spaces that leave the waveform open.
    """

    mean: Tensor
    std: Tensor
    centred = False  # Signed spaces already have zero mean, and keep silence at zero.

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.log_mel: LogMel | None = None
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("std", torch.tensor(1.0))

    def shape(self, length: int) -> tuple[int, int]:
        """The (features, frames) of one encoded clip of `length` samples."""
        raise NotImplementedError

    def _analyse(self, audio: Tensor, mel: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _synthesise(
        self, features: Tensor, length: int, mel: Tensor | None, given: Given | None
    ) -> Tensor:
        raise NotImplementedError

    def mel_in(self, condition: Condition) -> Tensor | None:
        """The mel that this space is relative to, which leads the condition's sequence."""
        if self.log_mel is None or condition.sequence is None:
            return None
        return condition.sequence[:, : len(self.log_mel.filters)]

    def encode(self, audio: Tensor, mel: Tensor | None = None) -> Tensor:
        return (self._analyse(audio, mel) - self.mean) / self.std

    def of_batch(self, data: Tensor, mel: Tensor | None) -> Tensor:
        """Encode what the loader gives for this space, which is audio unless a subclass says."""
        return self.encode(data, mel)

    def decode(
        self, x: Tensor, length: int, mel: Tensor | None = None, given: Given | None = None
    ) -> Tensor:
        return self._synthesise(x * self.std + self.mean, length, mel, given)

    def emphasis(self, mel: Tensor | None) -> Tensor | float:
        """Each encoded value's weight in the loss. A clip's weights have a mean of one."""
        return 1.0

    def ceiling(self) -> Tensor | None:
        """The highest encoded value of audio within full scale, where values are levels."""
        return None

    def fit(self, batches: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        """Set the statistics that give these (audio, mel) pairs unit variance once encoded."""
        count, total, squares = 0, 0.0, 0.0
        for audio, mel in batches:
            features = self._analyse(audio, mel)
            count += features.numel()
            total += float(features.sum())
            squares += float(features.square().sum())
        mean = total / count if self.centred else 0.0
        self.mean.fill_(mean)
        self.std.fill_(math.sqrt(max(squares / count - mean**2, 1e-12)))


class Compact(Representation):
    """Frames that are computed once for each file, and standardised row by row."""

    VERSION = 1  # Of the analyses, whose results are cached.

    def __init__(self, channels: int, features: int) -> None:
        super().__init__(channels)
        self.mean, self.std = torch.zeros(features, 1), torch.ones(features, 1)

    def of_batch(self, data: Tensor, mel: Tensor | None) -> Tensor:
        """The loader gives frames that are not yet standardised."""
        return (data - self.mean) / self.std

    def fit(self, batches: Iterable[tuple[Tensor, Tensor | None]]) -> None:
        """Divide each row by the root of its deviation: quiet bands count, and loud ones more."""
        count, sums = 0, torch.zeros(2, *self.mean.shape, dtype=torch.float64)
        for frames, _ in batches:
            frames = frames.cpu().double()
            count += frames[:, 0].numel()
            sums += torch.stack([frames, frames.square()]).sum((1, 3))[..., None]
        mean, square = sums / count
        deviation = (square - mean**2).clamp(min=1e-8).sqrt()
        self.mean.copy_(mean)
        self.std.copy_((deviation * deviation.mean()).sqrt())


class Waveform(Representation):
    def shape(self, length: int) -> tuple[int, int]:
        return self.channels, length

    def _analyse(self, audio: Tensor, mel: Tensor | None) -> Tensor:
        return audio

    def _synthesise(
        self, features: Tensor, length: int, mel: Tensor | None, given: Given | None
    ) -> Tensor:
        return features


class _Spectral(Representation):
    """An STFT with its magnitudes raised to `exponent`.

    With `log_mel`, it is first divided by the mel's envelope. The noise is then shaped like the
    sound (SpecGrad, arXiv:2203.16749), and the result does not depend on the gain.
    """

    def __init__(
        self, channels: int, stft: Stft, exponent: float = 0.5, log_mel: LogMel | None = None
    ) -> None:
        super().__init__(channels)
        self.stft, self.exponent, self.log_mel = stft, exponent, log_mel

    def emphasis(self, mel: Tensor | None) -> Tensor | float:
        if self.log_mel is None or mel is None:
            return 1.0
        # Loudness grows about as the root of the magnitude.
        weights = self.log_mel.envelope(mel).sqrt()
        copies = self.shape(0)[0] // self.stft.bins
        return (weights / weights.mean((1, 2), keepdim=True)).repeat(1, copies, 1)

    def _envelope(self, mel: Tensor | None) -> Tensor | float:
        if self.log_mel is None or mel is None:
            return 1.0
        return self.log_mel.envelope(mel)[:, None]


class ComplexSpectrum(_Spectral):
    """Real parts first, then imaginary ones."""

    def shape(self, length: int) -> tuple[int, int]:
        return 2 * self.channels * self.stft.bins, self.stft.frames(length)

    def _analyse(self, audio: Tensor, mel: Tensor | None) -> Tensor:
        spectrum = self.stft(audio) / self._envelope(mel)
        compressed = spectrum.sgn() * spectrum.abs() ** self.exponent
        return rearrange(torch.view_as_real(compressed), "b c f t part -> b (part c f) t")

    def _synthesise(
        self, features: Tensor, length: int, mel: Tensor | None, given: Given | None
    ) -> Tensor:
        parts = rearrange(features, "b (part c f) t -> part b c f t", part=2, c=self.channels)
        compressed = torch.complex(parts[0], parts[1])
        magnitudes = compressed.abs() ** (1 / self.exponent) * self._envelope(mel)
        return self.stft.inverse(compressed.sgn() * magnitudes, length)


class Magnitudes(_Spectral):
    """Magnitudes alone. Decoding has to find a phase for them.

    The audio must fit the mel, unless that is a predicted one that the network corrects. Stereo
    has those of left minus right too: left and right say where a sound is, but not how wide.
    """

    centred = True

    def __init__(
        self,
        channels: int,
        stft: Stft,
        exponent: float = 0.4,
        log_mel: LogMel | None = None,
        mel_is_exact: bool = True,
        is_thorough: bool = False,
    ) -> None:
        super().__init__(channels, stft, exponent, log_mel)
        self.is_thorough = is_thorough  # As `generate.phase` says.
        self._must_fit_mel = mel_is_exact and channels == 1  # A mel is of the mono mix.

    def shape(self, length: int) -> tuple[int, int]:
        return (2 * self.channels - 1) * self.stft.bins, self.stft.frames(length)

    def ceiling(self) -> Tensor | None:
        square_wave = 2 / math.pi * self.stft.window.sum()
        return None if self.log_mel else (square_wave**self.exponent - self.mean) / self.std

    def _analyse(self, audio: Tensor, mel: Tensor | None) -> Tensor:
        power = power_of(self.stft(_with_side(audio))) / self._envelope(mel) ** 2
        return rearrange(power ** (self.exponent / 2), "b c f t -> b (c f) t")

    def _synthesise(
        self, features: Tensor, length: int, mel: Tensor | None, given: Given | None
    ) -> Tensor:
        magnitudes, steer, tie = self._wanted(features, mel, 1.0 if self.is_thorough else _HELD)
        stages = quick_stages(self.stft) if steer is None else LOW_BANDS_FIRST
        if given:
            guess = None if given.first_guess is None else _with_side(given.first_guess)
            given = Given(_with_side(given.audio), given.weight, guess)
        if self.is_thorough or (given and steer is None):
            stages = WHOLE_BAND if steer is None else LOW_BANDS_THOROUGHLY
        elif tie is not None:  # Three signals take longer to agree.
            stages = [(divisor, 3 * iterations) for divisor, iterations in stages]
        sounding: Any = length
        if not (steer or given or self.is_thorough):
            magnitudes = self._until_silence(magnitudes)
            sounding = torch.sym_min(length, magnitudes.shape[-1] * self.stft.hop_length)
        audio = retrieve_phase(
            self.stft, magnitudes, sounding, stages, steer, given, tie, from_chance=self.is_thorough
        )
        return F.pad(audio[:, : self.channels], (0, length - sounding))

    def _until_silence(self, magnitudes: Tensor) -> Tensor:
        """Most one-shots die away long before their segment ends, and silence needs no phase."""
        power = (magnitudes * magnitudes).sum((1, 2))
        numbers = torch.arange(1, power.shape[-1] + 1, device=power.device)
        is_heard = ~(power <= _DIED_AWAY * power.amax(-1, keepdim=True))  # A NaN must show.
        ends = (numbers * is_heard).amax(-1, keepdim=True)
        # With a window of silence after it, a sound does not depend on the rest of its batch.
        count = ends.amax() + -(-self.stft.filter_length // self.stft.hop_length)
        magnitudes = magnitudes[..., :count]
        return magnitudes * (numbers[: magnitudes.shape[-1]] <= ends)[:, None, None]

    def revise(self, x: Tensor, mel: Tensor, draft: Given | None) -> Tensor:
        """Audio up to the end of the last frame's window, going on from a `draft` of its start."""
        magnitudes, steer, tie = self._wanted(x * self.std + self.mean, mel, _HELD)
        length = (x.shape[-1] - 1) * self.stft.hop_length + -(-self.stft.filter_length // 2)
        start = None
        if draft:
            draft = Given(_with_side(draft.audio), draft.weight)
            whole = Given(draft.audio, torch.ones_like(draft.weight))
            start = steady_partials(self.stft, magnitudes, whole)
        audio = retrieve_phase(self.stft, magnitudes, length, _REVISION, steer, draft, tie, start)
        return audio[:, : self.channels]

    def _wanted(
        self, features: Tensor, mel: Tensor | None, held: float
    ) -> tuple[Tensor, Steering | None, Tensor | None]:
        """The magnitudes, and how `retrieve_phase` is to steer and tie them."""
        magnitudes = features.clamp(min=0) ** (1 / self.exponent)
        magnitudes = rearrange(magnitudes, "b (c f) t -> b c f t", f=self.stft.bins)
        # The nearest three signals of which the last is the difference of the others.
        tie = features.new_tensor(_SIDE_TIE) / 3 if self.channels == 2 else None
        if self.log_mel is None or mel is None:
            return magnitudes, None, tie
        magnitudes = magnitudes * self._envelope(mel)
        bands = self.log_mel.bands(mel[:, None]) if self._must_fit_mel else None
        return magnitudes, mel_projection(self.log_mel, magnitudes, bands, held), tie


def _with_side(audio: Tensor) -> Tensor:
    """[B, 2, samples] gains left minus right as a third channel. Mono stays as it is."""
    return torch.cat([audio, audio[:, :-1] - audio[:, 1:]], dim=1)
