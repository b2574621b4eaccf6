"""Rendering frames that say what a whole sound is, such as a mel, at any length."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.diffusion.phase import Given
from unhiss.editing.chunker import Chunker, Window

BLOCKS_IN_A_CHUNK = 32  # About 12 s of speech, so that most sentences are one window.
_HEAD_WINDOWS = 2  # How gradually a window may leave the audio that it begins with.
Render = Callable[[Window, range, Given | None], Tensor]


@dataclass(eq=False)
class Track:
    """The frames as the model takes them, and how the audio made from them should come out."""

    values: Tensor  # [features, frames]
    length: int  # Samples.
    offset: int = 0  # The sample that the first frame is centred on.
    level: float | None = None  # The RMS of the recording that they were taken from.

    @classmethod
    def whole(cls, values: Tensor, audio: AudioFormat, offset: int = 0) -> "Track":
        """Each frame gives one hop of audio."""
        return cls(values, values.shape[-1] * audio.hop_length, offset)

    def frames(self, first: int, count: int) -> Tensor:
        """Beyond its ends, the outer frames repeat."""
        return self.values[:, (first + torch.arange(count)).clamp(0, self.values.shape[-1] - 1)]

    def reach(self, count: int) -> int:
        """How many of the first `count` frames there are."""
        return min(count, self.values.shape[-1])

    def blocks_in_a_chunk(self) -> int:
        return BLOCKS_IN_A_CHUNK


class LiveTrack(Track):
    """It reads frames as they are reached, and forgets those that no window will see again.

    `take` gives so many more frames, or fewer at the end.
    """

    def __init__(self, take: Callable[[int], Tensor], audio: AudioFormat, offset: int) -> None:
        super().__init__(torch.zeros(0), 0, offset)
        self._take, self._hop, self._memory = take, audio.hop_length, 4 * block_frames(audio)

    def frames(self, first: int, count: int) -> Tensor:
        return super().frames(first - (self.length // self._hop - self.values.shape[-1]), count)

    def reach(self, count: int) -> int:
        if (missing := count - self.length // self._hop) > 0:
            new = self._take(missing)
            self.values = torch.cat([self.values, new], -1)[:, -self._memory :]
            self.length += new.shape[-1] * self._hop
        return min(count, self.length // self._hop)

    def blocks_in_a_chunk(self) -> int:
        return 1


def block_frames(audio: AudioFormat) -> int:
    """The frames of context on either side of a chunk."""
    return max(2 * -(-audio.filter_length // audio.hop_length), -(-8192 // audio.hop_length))


def render_track(track: Track, audio: AudioFormat, rows: int, render: Render) -> Iterator[Tensor]:
    """Chunks [rows, channels, samples] that follow on from each other.

    `render` also gets the blocks that its window touches, each of which has noise of its own that
    windows thus share, and the audio that the window must begin with.
    """
    hop, block = audio.hop_length, block_frames(audio)
    edge = 1 + -(-audio.filter_length // (2 * hop))  # Frames before the first and after the last.
    stride = track.blocks_in_a_chunk() * block
    begin, margin = edge * hop - track.offset, block * hop
    chunker = Chunker(rows, audio.channels, margin)

    def fade_in(most: int) -> Tensor:
        """Both windows are in phase here, so a short linear fade will do."""
        return torch.linspace(0, 1, min(most, audio.filter_length // 2))

    for number, start in enumerate(itertools.count(0, stride)):
        total = track.reach(start + stride + block - edge) + 2 * edge  # As far as matters here.
        if start > total - edge:
            return
        first, last = max(0, start - block), min(total, start + stride + block)
        size = (last - first - 1) * hop + audio.filter_length % 2
        empty = torch.zeros(rows, audio.channels, size), torch.ones(size), torch.ones(size).bool()
        window = chunker.continued(Window(number, first * hop, *empty), fade_in)
        blocks, head = range(first // block, -(-last // block)), _head(window, margin, audio)
        sound = render(window._replace(start=(first - edge) * hop), blocks, head)
        chunk = chunker.add(window.blend(sound), window.start, (start + stride) * hop, margin)
        yield chunk[..., max(0, begin - start * hop) : max(0, begin + track.length - start * hop)]


def _head(window: Window, margin: int, audio: AudioFormat) -> Given | None:
    reach = _HEAD_WINDOWS * audio.filter_length
    if not (count := min(int((~window.is_blank).sum()), margin + reach)):
        return None
    return Given(window.audio[..., :count], (torch.arange(count, 0, -1) / reach).clamp(max=1))
