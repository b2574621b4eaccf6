"""A note without its pitch: the levels of its partials, the noise between them, and its vibrato.

This is spectral modelling synthesis (Serra and Smith 1990). The decoder plays it at any pitch.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.stft import Stft, power_of, usual_window
from unhiss.diffusion.filter_banks import FilterBank, between_frames
from unhiss.diffusion.representations import Compact
from unhiss.runtime.recurrence import recur

PARTIALS, _NOISE_BANDS, _LOWEST_NOISE_HZ = 96, 32, 50
BEND_ROW = PARTIALS + _NOISE_BANDS  # In semitones. The stiffness of a string follows it.
# Frames are this far apart at the attack, and ease out to what a vibrato needs.
_FIRST_STEP, _LAST_STEP, _EASING_FRAMES = 0.003, 0.024, 12
# A Blackman window of eight periods leaves a gap between two partials, which shows the noise.
_PERIODS, _SHORTEST_WINDOW, _SHORTEST_BEND_WINDOW = 8, 0.018, 0.04
_BLOCK = 32  # Samples over which a partial's level runs straight.
_STIFFNESS_SCALE, _LEAST_STIFFNESS = 5, 1e-5
# Only a piano's treble and struck bars are this stiff. Nobody bends those: what wavers is the
# beating of strings in unison.
_UNBENDABLE = 2e-3
_FADED = 0.4  # Of the highest compressed level: about 27 dB down.
_FADE_IN, _FADE_OUT = 0.001, 0.08


def hertz_of(note: float) -> float:
    return float(440 * 2 ** ((note - 69) / 12))


class Harmonics(Compact):
    VERSION = 2

    def __init__(self, rate: int, exponent: float) -> None:
        super().__init__(1, BEND_ROW + 2)
        self.rate, self.exponent = rate, exponent

    def shape(self, length: int) -> tuple[int, int]:
        return len(self.mean), len(self._times(length))

    def analyse(self, audio: Tensor, note: float) -> Tensor:
        """[samples] from the attack on, at this MIDI pitch -> [features, frames]."""
        times, (hertz, stiffness) = self._times(len(audio)), self._fit(audio, hertz_of(note))
        bend = self._bend(audio, times, hertz * _ratios(stiffness)) * (stiffness < _UNBENDABLE)
        window = max(_PERIODS / hertz, _SHORTEST_WINDOW)
        power, bins = self._power(audio, times, window)
        # Each bin's place among the partials, and whether it lies on one.
        place = _numbers(bins / (hertz * 2 ** (bend[:, None] / 12)), stiffness)
        number = place.round()
        reach = (3.2 / (window * hertz) + 0.012 * number).clamp(max=0.42)
        is_partial = ((place - number).abs() < reach) & (number >= 1) & (number <= PARTIALS)

        bank = self._noise_bank(len(bins))
        # A narrow band may lie wholly on a partial, and then takes after its neighbours.
        blur = 1e-4 ** (torch.arange(_NOISE_BANDS)[:, None] - torch.arange(_NOISE_BANDS)).abs()
        filters = bank.filters.T @ blur.where(blur > 1e-20, 0)
        between = (~is_partial).float()
        density = (power * between) @ filters / (between @ filters).clamp(min=1e-30)
        own = (power - density @ bank.shares.T) * is_partial
        energies = torch.zeros(len(times), PARTIALS + 1)
        energies.scatter_add_(1, number.long().clamp(0, PARTIALS), own)
        levels = torch.cat([2 * energies[:, 1:].clamp(min=0), density * bank.shares.sum(0)], 1)
        stiff = torch.full_like(bend, _STIFFNESS_SCALE * math.sqrt(stiffness))
        return torch.cat([levels.T ** (self.exponent / 2), bend[None], stiff[None]])

    def render(self, x: Tensor, length: int, note: float) -> Tensor:
        """[features, frames] -> [1, length], tuned so that the middle of its vibrato is `note`."""
        # Each note has noise of its own, or a chord's would add up like an echo.
        white = torch.randn(length, generator=torch.Generator().manual_seed(round(note)))
        return self.play(x, hertz_of(note), white)

    def play(self, x: Tensor, hertz: float | Tensor, white: Tensor) -> Tensor:
        """For as long as the noise `white` [samples] lasts, which it shapes."""
        features, length = (x * self.std + self.mean).float().cpu(), len(white)
        levels = features[:BEND_ROW].clamp(min=0) ** (1 / self.exponent)
        amplitudes, noise = levels.split([PARTIALS, _NOISE_BANDS])
        weights = amplitudes.square().sum(0).sqrt() + 1e-12
        bend = features[BEND_ROW] - (features[BEND_ROW] * weights).sum() / weights.sum()
        stiffness = (features[-1].median().clamp(min=0) / _STIFFNESS_SCALE) ** 2
        ratios = _ratios(stiffness * (stiffness >= _LEAST_STIFFNESS))

        times = self._times(length)
        places = _places_among(times, torch.arange(0, length + _BLOCK, _BLOCK) / self.rate)
        amplitudes, ramp = (
            between_frames(amplitudes, places)[..., None],
            torch.arange(_BLOCK) / _BLOCK,
        )
        speeds = hertz / self.rate * 2 ** (between_frames(bend, places[:-1]).double() / 12)
        starts, within = (
            _BLOCK * (speeds.cumsum(0) - speeds),
            (_BLOCK * speeds[:, None] * ramp).float(),
        )

        def with_partial(k: int, audio: Tensor) -> tuple[Tensor, None]:
            ratio = ratios[k]
            # Schroeder's phases keep the peaks low.
            turns = (starts * ratio + k * (k + 1) / 32).frac().float()[:, None] + ratio * within
            level = amplitudes[k, :-1].lerp(amplitudes[k, 1:], ramp)
            return audio.addcmul_(turns.mul_(2 * math.pi).sin_(), level), None

        count = (ratios < 0.49 / speeds.max()).sum()
        audio, _ = recur(count, with_partial, torch.zeros_like(within))
        return (audio.flatten()[:length] + self._noise(noise, times, white))[None]

    def _times(self, length: int) -> Tensor:
        seconds = length / self.rate
        frames = torch.arange(math.ceil(seconds / _LAST_STEP) + _EASING_FRAMES + 1)
        saved = (_LAST_STEP - _FIRST_STEP) * _EASING_FRAMES
        times = _LAST_STEP * frames + saved * torch.expm1(-frames / _EASING_FRAMES)
        return times[: int((times < seconds).sum()) + 1]

    def _power(self, audio: Tensor, times: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
        """[frames, bins], whose rows sum to the audio's mean square, and the bins in Hz."""
        half = round(seconds * self.rate / 2)
        places = (times[:, None] * self.rate).long() + torch.arange(-half, half + 1)
        # Windows stay within the sound, whose ends would otherwise count as noise.
        places -= places[:, :1].clamp(max=0) + (places[:, -1:] - len(audio) + 1).clamp(min=0)
        window = torch.blackman_window(2 * half + 1, periodic=False)
        size = 2 ** math.ceil(math.log2(5 * half))
        power = power_of(torch.fft.rfft(audio[places.clamp(0, len(audio) - 1)] * window, size))
        return 2 * power / (size * window.square().sum()), torch.fft.rfftfreq(size, 1 / self.rate)

    def _fit(self, audio: Tensor, hertz: float) -> tuple[float, float]:
        """The first partial and the stiffness whose series best meets the peaks of the start."""
        seconds = min(len(audio) / self.rate, max(0.2, 24 / hertz))
        power, bins = self._power(audio, seconds * torch.tensor([0.6, 1, 1.5]), seconds)
        spectrum = power.mean(0) ** 0.25
        firsts = hertz * 2 ** (torch.linspace(-0.4, 0.4, 33) / 12)
        stiffnesses = F.pad(torch.logspace(math.log10(2 * _LEAST_STIFFNESS), -1.7, 100), (1, 0))
        series = torch.stack([_ratios(float(x))[:24] for x in stiffnesses])
        places = firsts[:, None, None] * series / bins[1]
        levels = between_frames(spectrum, places) * (places < len(bins))
        scores = levels.sum(-1)
        first, stiffness = divmod(int(scores.argmax()), len(stiffnesses))
        stretched, plain = levels[first, stiffness], levels[plain_first := scores[:, 0].argmax(), 0]
        # Bowed and blown notes gain nothing by a stretch. A high string's first partial hides
        # what its few others gain.
        if stretched.sum() < 1.05 * plain.sum() and stretched[1:].sum() <= 1.15 * plain[1:].sum():
            return float(firsts[plain_first]), 0.0
        return float(firsts[first]), float(stiffnesses[stiffness])

    def _bend(self, audio: Tensor, times: Tensor, partials: Tensor) -> Tensor:
        """Semitones [frames] from the usual pitch. Zero where the note is too faint to tell."""
        window = max(5 / float(partials[0]), _SHORTEST_BEND_WINDOW)
        power, bins = self._power(audio, times, window)
        bends = torch.linspace(-1, 1, 81)
        places = 2 ** (bends[:, None] / 12) * partials[partials < 0.45 * self.rate][:12] / bins[1]
        scores = between_frames(power.sqrt(), places).sum(-1)
        best = scores.amax(1, keepdim=True)
        near = (scores - 0.99 * best).clamp(min=0)
        bend = near @ bends / near.sum(1).clamp(min=1e-20)
        bend = F.pad(bend[None], (1, 1), "replicate")[0].unfold(0, 3, 1).median(1).values
        return bend * (best[:, 0] / (0.03 * best.max() + 1e-20)).clamp(max=1) ** 2

    def _noise_bank(self, bins: int) -> FilterBank:
        low, high = (math.log10(x * (bins - 1)) for x in (2 * _LOWEST_NOISE_HZ / self.rate, 0.9))
        return FilterBank(torch.logspace(low, high, _NOISE_BANDS).tolist(), bins)

    def _noise(self, levels: Tensor, times: Tensor, white: Tensor) -> Tensor:
        size, length = usual_window(self.rate), len(white)
        stft = Stft(2 * size, size // 8, size // 2)
        white = stft(white)
        bank, at = self._noise_bank(stft.bins), torch.arange(white.shape[1]) * stft.hop_length
        power = between_frames(levels, _places_among(times, at / self.rate)).square()
        return stft.inverse(white * (stft.bins * bank.filters.T @ power).sqrt(), length)


def blend(near: np.ndarray, far: np.ndarray, semitones: float, share: float) -> np.ndarray:
    """The frames of a note `share` of the way to one that is `semitones` higher.

    Half of a partial's level goes by its number, as the string or reed sets it, and half by its
    frequency, as the body does. Both notes end together. Two vibratos would cancel, so one stays.
    """
    notes = [torch.from_numpy(x[:BEND_ROW]) for x in (near, far)]
    ends = [float((x.amax(0) >= _FADED * x.max()).nonzero().max()) for x in notes]
    end, frames, moved = ends[0] + share * (ends[1] - ends[0]), torch.arange(near.shape[1]), []
    for note, own, shift in zip(notes, ends, (share, share - 1), strict=True):
        stretched = (frames - 2 * _EASING_FRAMES) / max(1, end - 2 * _EASING_FRAMES)
        note = between_frames(note, frames + (own - end) * stretched.clamp(0, 1))
        places = torch.arange(1, PARTIALS + 1) * 2 ** (shift * semitones / 12) - 1
        note[:PARTIALS] = (note[:PARTIALS] + between_frames(note[:PARTIALS].T, places).T) / 2
        moved.append(note)
    return np.concatenate([moved[0].lerp(moved[1], share).numpy(), near[BEND_ROW:]])


def faded(audio: Tensor, rate: int) -> Tensor:
    """[..., samples], with no click at either end."""
    times = torch.arange(audio.shape[-1]) / rate
    return audio * (times / _FADE_IN).clamp(max=1) * (times.flip(0) / _FADE_OUT).clamp(max=1)


def _ratios(stiffness: float | Tensor) -> Tensor:
    """Each partial over the first, for a stiff string (Fletcher 1964)."""
    numbers = torch.arange(1.0, PARTIALS + 1)
    return numbers * ((1 + stiffness * numbers**2) / (1 + stiffness)).sqrt()


def _numbers(ratios: Tensor, stiffness: float) -> Tensor:
    """The inverse of `_ratios`."""
    squares = ratios**2 * (1 + stiffness)
    return (2 * squares / (1 + (1 + 4 * stiffness * squares).sqrt())).sqrt()


def _places_among(times: Tensor, wanted: Tensor) -> Tensor:
    before = (torch.searchsorted(times, wanted, right=True) - 1).clamp(0, len(times) - 2)
    return before + ((wanted - times[before]) / times.diff()[before]).clamp(0, 1)
