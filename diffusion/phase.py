"""Phase retrieval: audio for a spectrogram of magnitudes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.hops import coverage, hops_of, spectra_of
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
LOW_BANDS_FIRST: Stages = ((8, 12), (4, 12), (1, 2))
LOW_BANDS_THOROUGHLY: Stages = ((8, 64), (4, 32), (2, 16), (1, 8))
# A Hann window of n samples slopes about as exp(-pi t^2 / (spread n^2)) does.
_SPREAD_OVER_BINS, _SPREAD_OVER_FRAMES = 0.256, 0.22
_STEEPEST = 3.0  # Beside silence, the step of a log says nothing of where a sound lies.
_ATTACK, _ATTACK_BINS = 0.7, 9  # The mean rise of so many logs in one frame.
_BLOCK, _DOUBLINGS = 8, 8  # Partials start afresh every _BLOCK * 2 ** _DOUBLINGS frames.
# (the lowest bins' magnitudes [..., frames, bins], the share of iterations done) -> those to impose
Steering = Callable[[Tensor, float], Tensor]


class Given(NamedTuple):
    """Audio that a result must keep to, from its start, and how firmly."""

    audio: Tensor  # [..., samples]
    weight: Tensor  # [samples]: 1 keeps a sample as it is, and 0 leaves it free.
    first_guess: Tensor | None = None  # Audio whose phase starts the search, wherever it sounds.


def quick_stages(stft: Stft) -> Stages:
    """For a free sound. With a usual window, an FFT of 256 holds about the lowest 5 kHz."""
    return [(max(1, stft.filter_length // size), n) for size, n in ((256, 10), (512, 3))] + [(1, 2)]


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
        audio = frames.overlap(spectrum)
        # The STFT is linear, and the audio has a quarter of its values.
        ahead = frames.analyse(previous.lerp(audio, 1 + _MOMENTUM * (number > 0)))
        if guess is not None:
            ahead = ahead.add(guess[..., : frames.bins], alpha=_PULL)
        size = _size_of(ahead)
        target = steer(size, (done + number) / total) if steer else wanted[..., : frames.bins]
        return (ahead.mul_(target / size), audio), None

    for divisor, iterations in stages:
        frames = _Frames(stft, divisor, magnitudes.shape[-1], length, given, tie)
        silence = (0 * frames.gain).expand(*wanted.shape[:-2], -1, -1)
        (spectrum, _), _ = recur(iterations, iterate, (whole[..., : frames.bins], silence))
        whole[..., : frames.bins], done = spectrum, done + iterations
    return frames.unpadded(frames.overlap(whole))


def steered(stft: Stft, audio: Tensor, steer: Steering, given: Given | None) -> Tensor:
    """`audio` after one more iteration, with its own phase and the magnitudes of `steer`."""
    frames = _Frames(stft, 1, stft.frames(audio.shape[-1]), audio.shape[-1], given, None)
    spectrum = frames.analyse(frames.held(frames.padded(audio, frames.gain.shape[0])))
    size = _size_of(spectrum)
    return frames.unpadded(frames.overlap(spectrum.mul_(steer(size, 1.0) / size)))


def _size_of(spectrum: Tensor) -> Tensor:
    """Above zero, and several times as fast as `abs`."""
    parts = torch.view_as_real(spectrum)
    return torch.add(*(parts * parts).unbind(-1)).add_(1e-24).sqrt_()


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
    rise = rise[..., :-2] + rise[..., 1:-1] + rise[..., 2:]
    rise = functools.reduce(torch.add, (rise[..., k : k + bins] for k in range(0, _ATTACK_BINS, 3)))
    is_attack = rise > _ATTACK * _ATTACK_BINS
    frames = torch.arange(logs.shape[-2], device=logs.device)
    goes_on = ~_at(is_attack, peaks) & (frames % (_BLOCK * 2**_DOUBLINGS) > 0)[:, None]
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
    return _summed_back(steps.frac(), peaks, goes_on)


def _summed_back(steps: Tensor, peaks: Tensor, goes_on: Tensor) -> Tensor:
    """[..., frames, bins]: each step plus, where it `goes_on`, its peak's sum in the frame before.

    `peaks` are flat places. All blocks of frames are walked side by side, once for what each adds
    and once more from its true start. Between the two, each round doubles the number of blocks
    that a sum reaches back over (Wyllie's pointer jumping).
    """
    *rows, count, bins = steps.shape
    blocks = -(-count // _BLOCK)
    frames = torch.arange(math.prod(rows) * count, device=steps.device).view(*rows, count, 1)
    block_before = frames // count * blocks + (frames % count - 1) // _BLOCK
    parents = (peaks + ((block_before - frames) * bins + 1).int()) * goes_on

    def side_by_side(x: Tensor) -> tuple[Tensor, ...]:
        """For each frame of a block, its values in all blocks. Place 0 stands for no parent."""
        x = F.pad(x, (0, 0, 0, blocks * _BLOCK - count)).reshape(-1, _BLOCK, bins)
        return F.pad(x.transpose(0, 1).flatten(1), (1, 0)).unbind()

    walk = list(zip(side_by_side(steps), side_by_side(parents), strict=True))
    sums, origins = walk[0]
    for step, parent in walk[1:]:
        sums, origins = step + _at(sums, parent), _at(origins, parent)
    for _ in range(_DOUBLINGS):
        sums, origins = sums + _at(sums, origins), _at(origins, origins)
    found = [(sums := step + _at(sums, parent))[1:].view(-1, 1, bins) for step, parent in walk]
    return torch.cat(found, 1).view(*rows, blocks * _BLOCK, bins)[..., :count, :]


def _at(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten().index_select(0, places.flatten()).view_as(places)


def _chance(frames: Tensor, bins: int) -> Tensor:
    """[frames, bins] of random turns that are always the same. Two tables make a long period."""
    table = _random_table(61 + 67, bins).to(frames.device)
    return table.index_select(0, frames % 61) + table.index_select(0, 61 + frames % 67)


@functools.cache
def _random_table(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)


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
    """`stft` and its inverse at 1 / `divisor` of the rate, on padded audio [..., hops, hop]."""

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
        self._start, self._length, self.bins = self._size // 2, length, self._size // 2 + 1
        spare = stft.filter_length - len(stft.window)
        self._window = F.pad(stft.window, (spare // 2, spare - spare // 2))[::divisor].contiguous()
        weights = coverage(self._window, self._hop, count)
        is_inside = self.padded(weights.new_ones(length // divisor), weights.shape[0])
        self.gain = is_inside / weights.clamp(min=1e-3)
        self._tie, self._given = tie, None
        if given:
            audio, kept = given.audio[..., :length], min(length, len(given.weight)) // divisor
            if divisor > 1:  # Mirrored, so that its end does not ring.
                mirrored = torch.cat([audio, audio.flip(-1)], dim=-1)
                audio = torch.fft.irfft(torch.fft.rfft(mirrored), 2 * kept)[..., :kept]
            hops: Any = torch.sym_min(-(-(self._start + kept) // self._hop), weights.shape[0])
            self._given = [self.padded(x, hops) for x in (audio, given.weight[::divisor][:kept])]

    def analyse(self, padded: Tensor) -> Tensor:
        return spectra_of(padded, self._window)

    def overlap(self, spectrum: Tensor) -> Tensor:
        padded = hops_of(spectrum, self._window, self._hop).mul_(self.gain)
        if self._tie is not None:
            padded = (self._tie @ padded.flatten(-2)).view_as(padded)
        return self.held(padded)

    def held(self, padded: Tensor) -> Tensor:
        """Drawn, in place, to what is given."""
        if self._given:
            audio, weight = self._given
            padded[..., : weight.shape[0], :].lerp_(audio, weight)
        return padded

    def padded(self, audio: Tensor, hops: int) -> Tensor:
        padded = F.pad(audio, (self._start, hops * self._hop - self._start - audio.shape[-1]))
        return padded.unflatten(-1, (hops, self._hop))

    def unpadded(self, padded: Tensor) -> Tensor:
        audio = padded.flatten(-2)
        return F.pad(audio, (-self._start, self._start + self._length - audio.shape[-1]))
