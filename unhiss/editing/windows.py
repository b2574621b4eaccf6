"""Rendering a timeline of any length, a segment at a time, each amid the audio around it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.audio.mono import mono
from unhiss.audio.repairs import repair_for
from unhiss.data.segments import PEAK
from unhiss.editing.chunker import Chunker, Window
from unhiss.editing.looping import closed, is_sustained, is_whole_bars, leading_into
from unhiss.editing.stereo import StereoImage
from unhiss.editing.timeline import FADE_SECONDS, Timeline, eased, excerpt

_BAR_STRENGTH = 0.5  # How far a loop's later bars depart from its first ones.
Render = Callable[[Window], Tensor]


class Memory(NamedTuple):
    """What a window takes over from the one before it."""

    length: int  # The samples that it begins with, up to half of a segment.
    fade_seconds: float = FADE_SECONDS  # How long the two overlap beyond that.
    keeps_a_beat: bool = False  # Whether that carries one on, wherever the window stands.
    opening: int | None = None  # The first window's size, if they are to double from it.


def render_timeline(
    timeline: Timeline, audio: AudioFormat, is_normalised: bool, memory: Memory, render: Render
) -> Iterator[Tensor]:
    """Chunks [1, channels, samples] that follow on from each other, at the timeline's rate."""
    if timeline.source is None:
        chunks = _render_changes(timeline, audio, torch.zeros(1, audio.channels, 0), memory, render)
    else:
        chunks = _from_input(timeline, audio, is_normalised, memory, render)
    return closed(chunks, timeline) if timeline.is_loop else chunks


def _from_input(
    timeline: Timeline, audio: AudioFormat, is_normalised: bool, memory: Memory, render: Render
) -> Iterator[Tensor]:
    source = timeline.source
    assert source is not None
    rate, known = audio.sampling_rate, source.audio.clone()
    for start, end in timeline.made:  # A click that is to go must not set the level.
        known[:, round(start * source.rate) : round(end * source.rate)] = 0
    # Turning the whole result down would alter the samples that are kept.
    ceiling = max(_peak(known), 1 - 2**-15) if timeline.keeps_input else None
    repair = repair_for((x.numpy() for x in known.split(1 << 18, -1)), source.rate)
    known = torch.from_numpy(repair.apply(known.numpy()))
    # New audio among kept samples gets their offset, or there would be a step at each joint.
    offsets = torch.tensor((ceiling and repair.offsets) or [0.0], dtype=known.dtype)[:, None]
    peak = _peak(known)
    gain = PEAK / peak if is_normalised and peak > 1e-4 else 1.0
    image = StereoImage(known) if len(known) == 2 else None
    if source.rate != rate:
        known = torch.from_numpy(soxr.resample(known.T.numpy(), source.rate, rate).T)
    is_split = len(known) != audio.channels  # Each then gets a row, with the same noise.
    known = known[:, None].expand(-1, audio.channels, -1) if is_split else known[None]
    fade = min(_Layout.of(timeline, audio, memory).fade, round(FADE_SECONDS * rate))

    def render_like_it(window: Window) -> Tensor:
        there = image.centred(window.audio) if image else window.audio
        sound = render(window._replace(audio=there * gain)) / gain
        if image:
            sound = image.placed(sound, there * ~window.is_blank)
        sound = _levelled(sound, window)
        return sound if ceiling is None else _limited(sound, ceiling - _peak(offsets), fade)

    chunks = _render_changes(timeline, audio, known, memory, render_like_it)
    joined = (mono(chunk) if is_split else chunk[0] for chunk in chunks)
    new = (chunk + offsets for chunk in resampled(joined, rate, source.rate))
    return _over_input(timeline, source.audio, new, ceiling)


def _peak(audio: Tensor) -> float:
    return max(abs(float(end)) for end in audio.aminmax())


def _render_changes(
    timeline: Timeline, audio: AudioFormat, known: Tensor, memory: Memory, render: Render
) -> Iterator[Tensor]:
    """Pass on what stays of `known`, and render what changes a window at a time."""
    rate, numbers = audio.sampling_rate, itertools.count()
    layout = _Layout.of(timeline, audio, memory)
    chunker = Chunker(len(known), audio.channels, layout.size)
    for first, last in [*timeline.changed(rate), (layout.length, layout.length)]:
        while (done := chunker.done) < first:
            yield chunker.add(excerpt(known, done, min(first - done, 1 << 18)), done, first)
        is_seam = timeline.is_loop and last == layout.length
        while (done := chunker.done) < last:
            if memory.opening:  # A listener need not wait for a whole segment.
                size = min(audio.segment_length, max(memory.opening, 2 * done))
                shorter = audio._replace(segment_length=size), memory._replace(length=size // 2)
                layout = _Layout.of(timeline, *shorter)
            start, stop = layout.place(done, last, is_seam)
            window = _window_at(timeline, rate, known, next(numbers), start, layout.size)
            window = chunker.continued(window, _fade_in)
            if is_seam or known.shape[-1] < layout.length:
                again = chunker.opening if is_seam else known[..., :0]
                window = _ending_at(window, layout.length - start, again)
            sound = window.blend(render(window))
            opens_loop = timeline.is_loop and not done and not timeline.source
            if opens_loop and not memory.keeps_a_beat and is_whole_bars(sound, rate):
                yield from _in_bars(sound, layout.length, rate, render)
                return
            if opens_loop and is_sustained(sound):
                # Sounds were learnt with their attack, which would tick at each turn.
                sound, stop = sound[..., layout.context :], min(stop, layout.reach - layout.context)
            yield chunker.add(sound, start, stop, layout.fade)


def _in_bars(first: Tensor, length: int, rate: int, render: Render) -> Iterator[Tensor]:
    """`first`, then variations of it, end to end.

    Such a model has learnt where in a window each beat falls, and to end on a bar line. A window
    that stood anywhere else, or that had only a bar to continue from, would lose the beat.
    """
    size, sound, start = first.shape[-1], first, 0
    is_blank = torch.zeros(size, dtype=torch.bool)
    for number, start in enumerate(range(size, length, size), 1):
        window = Window(number, start, first, torch.ones(size), is_blank, _BAR_STRENGTH)
        following = _levelled(render(window), window)
        yield leading_into(sound, following, rate)
        sound = following
    yield sound[..., : length - start]


class _Layout(NamedTuple):
    """Where windows stand, in samples at the model's rate."""

    length: int  # Of the whole sound.
    size: int  # Of a window.
    memory: int  # What it sees before a change that has no end in sight.
    context: int  # What it sees after one.
    fade: int
    reach: int  # How much of it may be kept. Its last samples are not to be trusted.

    @classmethod
    def of(cls, timeline: Timeline, audio: AudioFormat, memory: Memory) -> "_Layout":
        rate, size = audio.sampling_rate, audio.segment_length
        fade = min(round(memory.fade_seconds * rate), size // 8)
        reach = size - min(audio.filter_length, size // 8) - fade
        length = math.ceil(timeline.length * rate / timeline.rate)
        return cls(length, size, memory.length, size // 4, fade, reach)

    def place(self, done: int, last: int, is_seam: bool) -> tuple[int, int]:
        """The next window's start and where its chunk stops, in a change that ends at `last`."""
        after = self.context if is_seam else min(self.context, self.length - last)
        # Short sounds were learnt from their start. Elsewhere, a gap stands in the middle.
        before = (self.size - last + done) // 2
        if is_seam or not after or before < self.context:
            before = max(self.memory, before)
        start = 0 if last + after <= self.size else max(0, done - before)
        if last + after <= start + self.size and (done > 0 or not is_seam):
            return start, last
        stop = min(start + self.reach, last - after // 2)
        return start, stop if stop > done else -(-last // 2)  # A short loop needs a start first.


def _window_at(
    timeline: Timeline, rate: int, known: Tensor, number: int, start: int, size: int
) -> Window:
    newness, made = (timeline.newness(rate, start, size, only_made) for only_made in (False, True))
    return Window(number, start, excerpt(known, start, size), newness, made == 1, timeline.strength)


def _fade_in(count: int) -> Tensor:
    return eased(torch.linspace(0, 1, count + 2)[1:-1])


def _ending_at(window: Window, end: int, again: Tensor) -> Window:
    """Past the sound's `end` comes `again`, which is a loop's opening, and then nothing."""
    if (room := len(window.newness) - end) > 0:
        again = again[..., :room]
        repeated = slice(end, end + again.shape[-1])
        window.audio[..., repeated] = again
        window.newness[end:], window.is_blank[end:] = 1, True
        window.newness[repeated], window.is_blank[repeated] = 0, False
    return window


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


def resampled(chunks: Iterator[Tensor], rate: int, wanted: int) -> Iterator[Tensor]:
    resampler = None
    for chunk in chunks:
        if rate != wanted:
            resampler = resampler or soxr.ResampleStream(rate, wanted, len(chunk))
            chunk = torch.from_numpy(resampler.resample_chunk(chunk.T.contiguous().numpy()).T)
        yield chunk
    if resampler:
        silence = np.zeros((1 + rate // wanted, len(chunk)), np.float32)  # Against rounding down.
        yield torch.from_numpy(resampler.resample_chunk(silence, last=True).T)


def _over_input(
    timeline: Timeline, given: Tensor, chunks: Iterator[Tensor], ceiling: float | None
) -> Iterator[Tensor]:
    """What is to stay comes from the input itself, whatever the model's rate and channels."""
    done = 0
    for chunk in chunks:
        if count := min(chunk.shape[-1], timeline.length - done):
            new = chunk[:, :count] if ceiling is None else chunk[:, :count].clamp(-ceiling, ceiling)
            newness = timeline.newness(timeline.rate, done, count)
            old = excerpt(given, done, count)
            yield torch.where(newness > 0, old.lerp(new, newness), old)[None]
            done += count
