"""Rendering a timeline of any length, a segment at a time, each held to the audio around it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.assembly.build import AudioFormat
from unhiss.data.segments import PEAK
from unhiss.editing.looping import closed, is_sustained
from unhiss.editing.sources import Source
from unhiss.editing.stereo import StereoImage
from unhiss.editing.timeline import FADE_SECONDS, Timeline, eased, excerpt


class Window(NamedTuple):
    """One segment at the model's rate. Rows are sounds, or the channels of each in turn."""

    number: int
    audio: Tensor  # [rows, channels, samples]: what is there so far
    newness: Tensor  # [samples]: 0 stays, 1 is replaced, and between them is a crossfade
    is_blank: Tensor  # [samples]: what is there says nothing of what should be
    strength: float  # How far to depart from the rest of what is replaced.


class Memory(NamedTuple):
    """What a window takes over from the one before it."""

    length: int  # The samples that it begins with, up to half of a segment.
    fade_seconds: float = FADE_SECONDS  # How long the two overlap beyond that.


def in_windows(
    timeline: Timeline,
    audio: AudioFormat,
    is_normalised: bool,
    memory: Memory,
    render: Callable[[Window], Tensor],
) -> Iterator[Tensor]:
    """Stretches [1, channels, samples] that follow on from each other, at the timeline's rate."""
    if timeline.source is None:
        stretches = _walk(timeline, audio, torch.zeros(1, audio.channels, 0), None, memory, render)
    else:
        stretches = _from_input(timeline, timeline.source, audio, is_normalised, memory, render)
    return closed(stretches, timeline) if timeline.is_loop else stretches


def _from_input(
    timeline: Timeline,
    source: Source,
    audio: AudioFormat,
    is_normalised: bool,
    memory: Memory,
    render: Callable[[Window], Tensor],
) -> Iterator[Tensor]:
    rate, known = audio.sampling_rate, source.audio.clone()
    for start, end in timeline.made:  # A click that is to go must not set the level.
        known[:, round(start * source.rate) : round(end * source.rate)] = 0
    peak = max(abs(float(end)) for end in known.aminmax())
    gain = PEAK / peak if is_normalised and peak > 1e-4 else 1.0
    image = StereoImage(known) if len(known) == 2 else None
    if source.rate != rate:
        known = torch.from_numpy(soxr.resample(known.T.numpy(), source.rate, rate).T)
    is_split = len(known) != audio.channels  # Each then gets a row, with the same noise.
    known = known[:, None].expand(-1, audio.channels, -1) if is_split else known[None]
    # Turning the whole result down would alter the samples that are kept.
    ceiling = max(peak, 1 - 2**-15) if timeline.keeps_input else None

    def render_like_it(window: Window) -> Tensor:
        there = image.centred(window.audio) if image else window.audio
        sound = render(window._replace(audio=there * gain)) / gain
        if image:
            sound = image.placed(sound, there * ~window.is_blank)
        return _levelled(sound, window)

    stretches = _walk(timeline, audio, known, ceiling, memory, render_like_it)
    joined = (stretch.mean(1) if is_split else stretch[0] for stretch in stretches)
    return _over_input(timeline, _resampled(joined, rate, source.rate), ceiling)


def _walk(
    timeline: Timeline,
    audio: AudioFormat,
    known: Tensor,
    ceiling: float | None,
    memory: Memory,
    render: Callable[[Window], Tensor],
) -> Iterator[Tensor]:
    rate, size = audio.sampling_rate, audio.segment_length
    length = math.ceil(timeline.length * rate / timeline.rate)
    context, fade = size // 4, min(round(memory.fade_seconds * rate), size // 8)
    margin = min(audio.filter_length, size // 8)  # A segment's last samples are not to be trusted.
    recent = opening = known[..., :0]  # The ends of what is done, which later windows look at.
    done = number = 0

    def finish(stretch: Tensor) -> Tensor:
        nonlocal recent, opening, done
        recent, done = torch.cat([recent, stretch], -1)[..., -size:], done + stretch.shape[-1]
        opening = torch.cat([opening, stretch[..., : size - opening.shape[-1]]], -1)
        return stretch

    for first, last in [*timeline.changed(rate), (length, length)]:
        while done < first:
            yield finish(excerpt(known, done, min(first - done, 1 << 18)))
        ahead = known[..., :0]  # The last window's sound beyond `done`, to fade out of.
        while done < last:
            is_seam = timeline.is_loop and last == length
            after = context if is_seam else min(context, length - last)
            # Short sounds were learnt from their start. Elsewhere, a gap stands in the middle.
            before = done if last + after <= size else max(memory.length, (size - last + done) // 2)
            start = max(0, done - before)
            ends = last + after <= start + size and (done > 0 or not is_seam)
            stop = last if ends else min(start + size - margin - fade, last - after // 2)
            stop = stop if stop > done else -(-last // 2)  # A short loop needs a start to close on.

            there = excerpt(known, start, size).clone()
            newness = timeline.newness(rate, start, size)
            is_blank = timeline.newness(rate, start, size, only_made=True) == 1
            past, fading = done - start, slice(done - start, done - start + ahead.shape[-1])
            there[..., :past] = recent[..., recent.shape[-1] - past :]
            there[..., fading] = ahead
            newness[:past], is_blank[: fading.stop] = 0, False
            newness[fading] *= eased(torch.linspace(0, 1, ahead.shape[-1] + 2)[1:-1])
            if (end := length - start) < size and (is_seam or known.shape[-1] < length):
                again = opening[..., : (size - end) * is_seam]
                there[..., end : end + again.shape[-1]] = again
                newness[end:], is_blank[end:] = 1, True
                newness[end : end + again.shape[-1]] = 0
                is_blank[end : end + again.shape[-1]] = False

            sound = render(Window(number, there, newness, is_blank, timeline.strength))
            if ceiling is not None:
                sound = _limited(sound, ceiling, min(fade, round(FADE_SECONDS * rate)))
            sound = there.lerp(sound, newness)
            if timeline.is_loop and not done and not timeline.source and is_sustained(sound):
                # Sounds were learnt with their attack, which would tick at each turn.
                sound, stop = sound[..., context:], min(stop, size - margin - fade - context)
            ahead, number = sound[..., stop - start :][..., :fade], number + 1
            yield finish(sound[..., past : stop - start])


def _levelled(sound: Tensor, window: Window) -> Tensor:
    """Give a variation the energy of what it replaces, short of peaks over twice as high."""
    is_varied = (window.newness == 1) & ~window.is_blank
    old, new = window.audio[..., is_varied], sound[..., is_varied]
    if not (window.strength and new.any()):
        return sound
    return sound * torch.minimum(old.norm() / new.norm(), 2 * old.abs().max() / new.abs().max())


def _limited(sound: Tensor, ceiling: float, reach: int) -> Tensor:
    """Turn the sound down smoothly around its samples that pass `ceiling`."""
    size = 2 * (reach // 2) + 1
    excess = F.max_pool1d(sound.abs().amax((0, 1))[None] / ceiling, size, 1, size // 2).clamp(min=1)
    return sound / F.avg_pool1d(excess, size, 1, size // 2, count_include_pad=False)


def _resampled(stretches: Iterator[Tensor], rate: int, wanted: int) -> Iterator[Tensor]:
    resampler = None
    for stretch in stretches:
        if rate != wanted:
            resampler = resampler or soxr.ResampleStream(rate, wanted, len(stretch))
            stretch = torch.from_numpy(resampler.resample_chunk(stretch.T.contiguous().numpy()).T)
        yield stretch
    if resampler:
        silence = np.zeros((1 + rate // wanted, len(stretch)), np.float32)  # Against rounding down.
        yield torch.from_numpy(resampler.resample_chunk(silence, last=True).T)


def _over_input(
    timeline: Timeline, stretches: Iterator[Tensor], ceiling: float | None
) -> Iterator[Tensor]:
    """What is to stay comes from the input itself, whatever the model's rate and channels."""
    assert timeline.source is not None
    done = 0
    for stretch in stretches:
        if count := min(stretch.shape[-1], timeline.length - done):
            new = (
                stretch[:, :count]
                if ceiling is None
                else stretch[:, :count].clamp(-ceiling, ceiling)
            )
            newness = timeline.newness(timeline.rate, done, count)
            old = excerpt(timeline.source.audio, done, count)
            yield torch.where(newness > 0, old.lerp(new, newness), old)[None]
            done += count
