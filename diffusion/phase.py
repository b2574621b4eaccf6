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
from unhiss.diffusion.filter_banks import FilterBank, banded
from unhiss.runtime.recurrence import recur

_MOMENTUM = 0.99
_PULL = 0.05  # Towards a first guess, from which momentum alone would let the phase drift.
# Each stage is (d, iterations), and works on the lowest 1 / d of the bins at 1 / d of the cost.
Stages = Sequence[tuple[int, int]]
WHOLE_BAND: Stages = ((1, 64),)
# A voice's low harmonics take longest to settle.
LOW_BANDS_FIRST: Stages = ((8, 20), (4, 12), (2, 4), (1, 2))
LOW_BANDS_THOROUGHLY: Stages = ((8, 64), (4, 32), (2, 16), (1, 8))
# A Hann window of n samples slopes about as exp(-pi t^2 / (spread n^2)) does.
_SPREAD_OVER_BINS, _SPREAD_OVER_FRAMES = 0.256, 0.22
_STEEPEST = 3.0  # Beside silence, the step of a log says nothing of where a sound lies.
_ATTACK, _ATTACK_BINS = 0.7, 9  # The mean rise of so many logs in one frame.
_DOUBLINGS = 11  # Partials start afresh every 2 ** this frames.
# (the lowest bins' magnitudes [..., frames, bins], the share of iterations done) -> those to impose
Steering = Callable[[Tensor, float], Tensor]


class Given(NamedTuple):
    """Audio that a result must keep to, from its start, and how firmly."""

    audio: Tensor  # [..., samples]
    weight: Tensor  # [samples]: 1 keeps a sample as it is, and 0 leaves it free.
    first_guess: Tensor | None = None  # Audio whose phase starts the search, wherever it sounds.


def quick_stages(stft: Stft) -> Stages:
    """For a free sound. With a usual window, an FFT of 256 holds about the lowest 5 kHz."""
    return [(max(1, stft.filter_length // size), n) for size, n in ((256, 18), (512, 4))] + [(1, 4)]


def retrieve_phase(
    stft: Stft,
    magnitudes: Tensor,
    length: int,
    stages: Stages = WHOLE_BAND,
    steer: Steering | None = None,
    given: Given | None = None,
    tie: Tensor | None = None,
    start: Tensor | None = None,
    from_chance: bool = False,
) -> Tensor:
    """[..., bins, frames] -> [..., length], by fast Griffin-Lim (Perraudin et al. 2013).

    The first phase follows from the magnitudes alone, so the result depends neither on the
    batch nor on global random state, and channels that are alike stay in phase. What is free
    grows out of what is `given`. `tie` [channels, channels] makes some channels mixes of others.
    The search goes on from the spectrum `start`, if there is any, or `from_chance`: one fixed
    random phase, which needs several times the iterations.
    """
    guess = None if given is None or given.first_guess is None else stft(given.first_guess).mT
    wanted = magnitudes.mT.contiguous()
    if start is None:
        if from_chance:
            fixed = torch.Generator().manual_seed(0)
            turns = torch.rand(magnitudes.shape[-2:], generator=fixed).T.to(wanted.device)
        elif tie is None:
            turns = _turns(stft, wanted, given)
        else:  # The left leads, wherever it is given.
            lead = Given(given.audio[..., :1, :], given.weight) if given else None
            turns = _turns(stft, wanted[..., :2, :, :].sum(-3, keepdim=True), lead)
        whole = _polar(wanted, turns)
        if tie is not None:
            whole = whole * _stereo_turns(magnitudes).mT
        if guess is not None:
            whole = wanted * (guess + 1e-7 * whole.sgn()).sgn()
    else:
        whole = start.mT.clone(memory_format=torch.contiguous_format)
    stages = _possible(stages, stft)
    done, total = 0, sum(iterations for _, iterations in stages)

    def iterate(number: int, state: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, Tensor], None]:
        spectrum, previous = state
        consistent = frames.analyse(frames.overlap(spectrum))
        momentum = _MOMENTUM * (number > 0)
        ahead = torch.view_as_real(previous).lerp_(torch.view_as_real(consistent), 1 + momentum)
        if guess is not None:
            ahead = ahead.add(torch.view_as_real(guess[..., : frames.bins]), alpha=_PULL)
        size = torch.add(*(ahead * ahead).unbind(-1)).clamp_(min=1e-24).sqrt_()
        target = steer(size, (done + number) / total) if steer else wanted[..., : frames.bins]
        return (torch.view_as_complex(ahead) * (target / size), consistent), None

    for divisor, iterations in stages:
        frames = _Frames(stft, divisor, magnitudes.shape[-1], length, given, tie)
        low = whole[..., : frames.bins]
        (spectrum, _), _ = recur(iterations, iterate, (low, low.contiguous()))
        whole[..., : frames.bins], done = spectrum, done + iterations
    return frames.overlap(whole)[..., frames.start : frames.start + length]


def steady_partials(stft: Stft, magnitudes: Tensor, given: Given | None = None) -> Tensor:
    """A spectrum to start from. Partials that are `given` go on from their true phase."""
    turns = _turns(stft, magnitudes.mT, given)
    return _polar(magnitudes.mT, turns).mT


def _turns(stft: Stft, magnitudes: Tensor, given: Given | None) -> Tensor:
    """[..., frames, bins] -> their phases, in turns, by integrating the phase's gradient.

    The slopes of the log magnitudes give that gradient (Prusa, Balazs and Sondergaard 2017). In
    place of their heap, each bin follows the peak beside it, and each peak its own bin in the
    frame before. An attack starts afresh, with its bins in step, and noise gets a random phase.
    """
    logs = (magnitudes + 1e-12).log().contiguous()
    bins, hop_share = logs.shape[-1], stft.hop_length / stft.filter_length
    area = len(stft.window) ** 2 / (stft.hop_length * stft.filter_length)
    beside = torch.cat([logs[..., 1:2], logs, logs[..., -2:-1]], -1)
    below, above = beside[..., :-2], beside[..., 2:]
    around = torch.cat([logs[..., :1, :], logs, logs[..., -1:, :]], -2)
    rise, tilt = logs - around[..., :-2, :], above - below

    own = hop_share * torch.arange(bins, device=logs.device)
    per_frame = own.add(tilt, alpha=1 / (4 * torch.pi * _SPREAD_OVER_BINS * area))
    per_frame = torch.cat([per_frame[..., :1, :], per_frame[..., :-1, :]], -2).lerp(per_frame, 0.5)
    # Half a turn from bin to bin is a click at the frame's centre.
    slope = rise.clamp(max=_STEEPEST) + (around[..., 2:, :] - logs).clamp(min=-_STEEPEST)
    per_bin = 0.5 - slope * (_SPREAD_OVER_FRAMES * area / (4 * torch.pi))
    in_frame = per_bin.cumsum(-1).sub(per_bin, alpha=0.5)

    places = torch.arange(logs.numel(), dtype=torch.int32, device=logs.device).view_as(logs)
    uphill = tilt.sign() * (below.maximum(above) - logs).sign().clamp(min=0)
    peaks = places + uphill.int()
    peaks = _at(peaks, peaks)
    rise = F.pad(rise, (_ATTACK_BINS // 2,) * 2)
    rise = functools.reduce(torch.add, (rise[..., k : k + bins] for k in range(_ATTACK_BINS)))
    is_attack = rise > _ATTACK * _ATTACK_BINS
    frames = torch.arange(logs.shape[-2], device=logs.device)
    goes_on = ~_at(is_attack, peaks) & (frames % 2**_DOUBLINGS > 0)[:, None]
    to_peak = _at(per_frame - in_frame, peaks) + _at(uphill, peaks).abs() * _chance(frames, bins)
    steps = in_frame.addcmul(to_peak, goes_on)
    if given:
        size, hop = stft.filter_length, stft.hop_length
        grips = F.pad(given.weight, (0, frames.shape[0] * hop + size - len(given.weight)))
        grips = F.pad(grips, (size // 2, 0), value=1).unfold(0, size, hop)[: frames.shape[0]]
        is_known = grips.amin(1, keepdim=True) == 1
        known = stft(given.audio).angle().mT / (2 * torch.pi)
        known = F.pad(known, (0, 0, 0, frames.shape[0] - known.shape[-2]))
        steps, goes_on = known.where(is_known, steps), goes_on & ~is_known
    return _summed_back(steps.frac(), (peaks - bins + 1) * goes_on)


def _summed_back(steps: Tensor, parents: Tensor) -> Tensor:
    """Each step plus all of its ancestors. `parents` are flat places from 1, or 0 for none.

    Each round doubles the reach of every sum (Wyllie's pointer jumping).
    """
    sums, parents = F.pad(steps.flatten(), (1, 0)), F.pad(parents.flatten(), (1, 0))
    for _ in range(_DOUBLINGS):
        sums, parents = sums + _at(sums, parents), _at(parents, parents)
    return sums[1:].view_as(steps)


def _at(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten().index_select(0, places.flatten()).view_as(places)


def _chance(frames: Tensor, bins: int) -> Tensor:
    """[frames, bins] of random turns that are always the same. Two tables make a long period."""
    table = torch.rand(61 + 67, bins, generator=torch.Generator().manual_seed(0)).to(frames.device)
    return table[frames % 61] + table[61 + frames % 67]


def _polar(magnitudes: Tensor, turns: Tensor) -> Tensor:
    """Three times as fast as `torch.polar`."""
    angles = 2 * torch.pi * turns.frac()
    return torch.complex(magnitudes * angles.cos(), magnitudes * angles.sin())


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


def mel_projection(
    bank: LogMel | FilterBank, estimate: Tensor, levels: Tensor | None, held: float = 1.0
) -> Steering:
    """Start from the magnitudes `estimate`, then let go of all but each band's level.

    No signal has exactly the estimated magnitudes, and insisting on them leaves the bands wrong
    too. Overlapping frames constrain the detail instead (compare Masuyama et al. 2023,
    arXiv:2307.12232). `levels` [..., bands, frames] default to the estimate's own. `held` is
    the estimate's share in the first iteration.
    """
    filters, estimate = bank.filters.T, estimate.mT.contiguous() + 1e-12
    is_covered = filters.any(1)
    shares = bank.shares.T * is_covered

    def fitting(filters: Tensor, shares: Tensor, bands: Tensor) -> Callable[[Tensor], Tensor]:
        pool, spread = banded(filters), banded(shares)

        def fit(magnitudes: Tensor) -> Tensor:
            ratios = bands / pool(magnitudes).clamp_(min=1e-12)
            return magnitudes.addcmul_(magnitudes, spread(ratios - 1))

        return fit

    fit_all = fitting(filters, shares, banded(filters)(estimate) if levels is None else levels.mT)
    estimate = fit_all(fit_all(estimate))

    @functools.lru_cache(1)
    def below(bins: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        if bins == len(filters):
            return estimate, fit_all
        low, used = estimate[..., :bins].contiguous(), filters[:bins].any(0)
        # The last bands reach beyond these bins, so all levels are the fitted estimate's.
        return low, fitting(filters[:bins, used], shares[used, :bins], low @ filters[:bins, used])

    def steer(current: Tensor, done: float) -> Tensor:
        start, fit = below(bins := current.shape[-1])
        return fit(start.lerp(current, (1 - held + held * done) * is_covered[:bins]))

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
        self._parts = self._window.split(self._hop)
        weights = self._add(self._window.expand(count, -1))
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
        padded = self._add(torch.fft.irfft(spectrum, self._size))
        padded *= self._gain
        if self._tie is not None:
            padded = self._tie @ padded
        if self._given:
            audio, weight = self._given
            padded[..., self.start :][..., : len(weight)].lerp_(audio, weight)
        return padded

    def _add(self, frames: Tensor) -> Tensor:
        """Window and overlap them."""
        total = frames.new_zeros(*frames.shape[:-2], self._count + len(self._parts), self._hop)
        for delay, window in enumerate(self._parts):
            part = frames.narrow(-1, delay * self._hop, width := window.shape[0])
            total[..., delay : delay + self._count, :width].addcmul_(part, window)
        return total.flatten(-2)
