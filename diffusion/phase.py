"""Phase retrieval: audio for a spectrogram of magnitudes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft
from unhiss.diffusion.filter_banks import FilterBank

_MOMENTUM = 0.99
_PULL = 0.05  # Towards a first guess, from which momentum alone would let the phase drift.
# Each stage is (d, iterations), and works on the lowest 1 / d of the bins at 1 / d of the cost.
Stages = Sequence[tuple[int, int]]
WHOLE_BAND: Stages = ((1, 64),)
# A voice's low harmonics take longest to settle. This is as good, for half of the work.
LOW_BANDS_FIRST: Stages = ((8, 64), (4, 32), (2, 16), (1, 8))
# (the lowest bins' magnitudes [..., frames, bins], the share of iterations done) -> those to impose
Steering = Callable[[Tensor, float], Tensor]


class Given(NamedTuple):
    """Audio that a result must keep to, from its start, and how firmly."""

    audio: Tensor  # [..., samples]
    weight: Tensor  # [samples]: 1 keeps a sample as it is, and 0 leaves it free.
    first_guess: Tensor | None = None  # Audio whose phase starts the search, wherever it sounds.


def retrieve_phase(
    stft: Stft,
    magnitudes: Tensor,
    length: int,
    stages: Stages = WHOLE_BAND,
    steer: Steering | None = None,
    given: Given | None = None,
    tie: Tensor | None = None,
    start: Tensor | None = None,
) -> Tensor:
    """[..., bins, frames] -> [..., length], by fast Griffin-Lim (Perraudin et al. 2013).

    Every clip and channel starts from one fixed phase, so the result depends neither on the
    batch nor on global random state, and channels that are alike stay in phase. What is free
    grows out of what is `given`. `tie` [channels, channels] makes some channels mixes of others.
    The search goes on from the spectrum `start`, if there is any.
    """
    guess = None if given is None or given.first_guess is None else stft(given.first_guess).mT
    wanted = magnitudes.mT.contiguous()
    if start is None:
        angles = _fixed_angles(magnitudes)
        phase = torch.polar(torch.ones_like(angles), angles).to(magnitudes.device)
        if tie is not None:
            phase = phase * _stereo_turns(magnitudes).mT
        whole = wanted * (phase if guess is None else (guess + 1e-7 * phase).sgn())
    else:
        whole = start.mT.clone(memory_format=torch.contiguous_format)
    stages = _possible(stages, stft)
    done, total = 0, sum(iterations for _, iterations in stages)
    for divisor, iterations in stages:
        frames = _Frames(stft, divisor, magnitudes.shape[-1], length, given, tie)
        spectrum, previous = whole[..., : frames.bins], None
        for _ in range(iterations):
            consistent = torch.view_as_real(frames.analyse(frames.overlap(spectrum)))
            ahead = consistent if previous is None else previous.lerp_(consistent, 1 + _MOMENTUM)
            if guess is not None:
                ahead = ahead.add(torch.view_as_real(guess[..., : frames.bins]), alpha=_PULL)
            real, imaginary = ahead.unbind(-1)
            size = (real * real).addcmul_(imaginary, imaginary).clamp_(min=1e-24).sqrt_()
            target = steer(size, done / total) if steer else wanted[..., : frames.bins]
            spectrum, previous = torch.view_as_complex(ahead) * (target / size), consistent
            done += 1
        whole[..., : frames.bins] = spectrum
    return frames.overlap(whole)[..., frames.start : frames.start + length]


def _fixed_angles(magnitudes: Tensor) -> Tensor:
    """[frames, bins], on the CPU."""
    turns = torch.rand(magnitudes.shape[-2:], generator=torch.Generator().manual_seed(0)).T
    return 2 * torch.pi * turns


def steady_partials(stft: Stft, magnitudes: Tensor, given: Given | None = None) -> Tensor:
    """A spectrum to start from, in which each peak turns at its own frequency, frame after frame.

    The bins beside a peak turn with it (Beauregard et al. 2015, single pass spectrogram
    inversion), and the rest are random. Partials that are `given` go on from their true phase.
    """
    logs = (magnitudes.mT + 1e-12).log().contiguous()  # [..., frames, bins]
    bins = torch.arange(stft.bins, device=logs.device)
    peaks = F.max_pool1d(logs.flatten(0, -3), 5, 1, 2, return_indices=True)[1].view(logs.shape)
    is_partial = (peaks == bins).gather(-1, peaks)
    padded = F.pad(logs, (1, 1))
    below, above = padded[..., :-2], padded[..., 2:]
    offsets = (below - above) / (2 * (below + above - 2 * logs)).clamp(max=-1e-6)  # A parabola's.
    advances = (
        (bins + offsets.clamp(-0.5, 0.5)) * 2 * torch.pi * stft.hop_length / stft.filter_length
    )
    # From a frame's centre, where a peak's bins agree, to its start.
    centring = torch.pi * (bins % 2)
    angles = _fixed_angles(magnitudes).to(logs.device).expand_as(logs).clone()
    if given:
        half = stft.filter_length // 2
        grips = F.pad(given.weight, (half, stft.filter_length), value=1)
        is_known = (
            grips.unfold(0, stft.filter_length, stft.hop_length).amin(1)[: logs.shape[-2], None]
            == 1
        )
        angles = torch.where(is_known, stft(given.audio).angle().mT - centring, angles)
        is_partial &= ~is_known
    for frame in range(1, logs.shape[-2]):
        turned = (angles[..., frame - 1, :] + advances[..., frame, :]) % (2 * torch.pi)
        turned = turned.gather(-1, peaks[..., frame, :])
        angles[..., frame, :] = turned.where(is_partial[..., frame, :], angles[..., frame, :])
    return torch.polar(magnitudes, (angles + centring).mT)


def _stereo_turns(magnitudes: Tensor) -> Tensor:
    """Phases under which the magnitudes of left, right and their difference form a triangle."""
    left, right, side = magnitudes.unbind(-3)
    cosine = (left**2 + right**2 - side**2) / (2 * left * right).clamp(min=1e-24)
    turn = torch.polar(torch.ones_like(left), cosine.clamp(-1, 1).acos())
    return torch.stack([torch.ones_like(turn), turn, (left - right * turn + 1e-12).sgn()], dim=-3)


def _possible(stages: Stages, stft: Stft) -> Stages:
    """A divisor must go into the hop and the size. A wider band gets fewer iterations."""
    half = 1 if stft.filter_length % 2 else stft.filter_length // 2
    fitted = (math.gcd(divisor, stft.hop_length, half) for divisor, _ in stages)
    return [
        (new, n if new == old else n // 2) for new, (old, n) in zip(fitted, stages, strict=True)
    ]


def mel_projection(bank: LogMel | FilterBank, estimate: Tensor, levels: Tensor | None) -> Steering:
    """Start from the magnitudes `estimate`, then let go of all but each band's level.

    No signal has exactly the estimated magnitudes, and insisting on them leaves the bands wrong
    too. Overlapping frames constrain the detail instead (compare Masuyama et al. 2023,
    arXiv:2307.12232). `levels` [..., bands, frames] default to the estimate's own.
    """
    filters, estimate = bank.filters.T, estimate.mT.contiguous() + 1e-12
    is_covered = filters.any(1)
    shares = bank.shares.T * is_covered

    def fit(magnitudes: Tensor, bands: Tensor, filters: Tensor, shares: Tensor) -> Tensor:
        ratios = bands / (magnitudes @ filters).clamp_(min=1e-12)
        return magnitudes.addcmul_(magnitudes, (ratios - 1) @ shares)

    bands = estimate @ filters if levels is None else levels.mT
    for _ in range(2):
        estimate = fit(estimate, bands, filters, shares)

    @functools.lru_cache(1)
    def below(bins: int) -> tuple[Tensor, ...]:
        if bins == len(filters):
            return estimate, bands, filters, shares
        low, used = estimate[..., :bins].contiguous(), filters[:bins].any(0)
        # The last bands reach beyond these bins, so all levels are the fitted estimate's.
        return low, low @ filters[:bins, used], filters[:bins, used], shares[used, :bins]

    def steer(current: Tensor, done: float) -> Tensor:
        start, *low = below(bins := current.shape[-1])
        return fit(start.lerp(current, done * is_covered[:bins]), *low)

    return steer


class _Frames:
    """`stft` and its inverse on padded audio at 1 / `divisor` of the rate, set up once."""

    def __init__(
        self,
        stft: Stft,
        divisor: int,
        count: int,
        length: int,
        given: Given | None,
        tie: Tensor | None,
    ) -> None:
        self._size, self._hop = stft.filter_length // divisor, stft.hop_length // divisor
        self.start, self.bins, self._count = self._size // 2, self._size // 2 + 1, count
        spare = stft.filter_length - len(stft.window)
        self._window = F.pad(stft.window, (spare // 2, spare - spare // 2))[::divisor].contiguous()
        weights = self._add(self._window.square().expand(count, -1))
        inside = slice(self.start, self.start + length // divisor)
        self._gain = torch.zeros_like(weights)
        self._gain[inside] = 1 / weights[inside].clamp(min=1e-3)
        self._tie, self._given = tie, None
        if given:
            audio, kept = given.audio[..., :length], min(length, len(given.weight)) // divisor
            if divisor > 1:  # Mirrored, so that its end does not ring.
                mirrored = torch.cat([audio, audio.flip(-1)], dim=-1)
                audio = torch.fft.irfft(torch.fft.rfft(mirrored), 2 * kept)[..., :kept]
            self._given = audio, given.weight[::divisor][:kept]

    def analyse(self, padded: Tensor) -> Tensor:
        frames = padded.unfold(-1, self._size, self._hop)[..., : self._count, :]
        return torch.fft.rfft(frames * self._window)

    def overlap(self, spectrum: Tensor) -> Tensor:
        padded = self._add(torch.fft.irfft(spectrum, self._size).mul_(self._window))
        padded *= self._gain
        if self._tie is not None:
            padded = self._tie @ padded
        if self._given:
            audio, weight = self._given
            padded[..., self.start :][..., : len(weight)].lerp_(audio, weight)
        return padded

    def _add(self, frames: Tensor) -> Tensor:
        parts = frames.split(self._hop, dim=-1)
        total = frames.new_zeros(*frames.shape[:-2], self._count + len(parts), self._hop)
        for delay, part in enumerate(parts):
            total[..., delay : delay + self._count, : part.shape[-1]] += part
        return total.flatten(-2)
