"""Making a sound of any length from overlapping windows, in bounded memory."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Window(NamedTuple):
    """What is rendered at once, at the model's rate. Rows are sounds, or one sound's channels."""

    number: int
    start: int  # Its first sample's place in the sound.
    audio: Tensor  # [rows, channels, samples]: what is there so far
    newness: Tensor  # [samples]: 0 stays, 1 is replaced, and between them is a crossfade
    is_blank: Tensor  # [samples]: what is there says nothing of what should be
    strength: float = 0.0  # How far to depart from the rest of what is replaced.

    def blend(self, sound: Tensor) -> Tensor:
        return self.audio.to(sound.dtype).lerp(sound, self.newness.to(sound.dtype))


class Chunker:
    """Keeps the first and the last `memory` samples that are done, and what overhangs them."""

    def __init__(self, rows: int, channels: int, memory: int) -> None:
        self.done, self._memory = 0, memory
        self.opening = self._recent = self._overhang = torch.zeros(rows, channels, 0)

    def continued(self, window: Window, fade_in: Callable[[int], Tensor]) -> Window:
        """`window`, beginning with what is done, and then with the overhang to fade out of.

        `fade_in` gives the new sound's rise, over at most that many samples.
        """
        past = self.done - window.start
        given = torch.cat([self._recent[..., self._recent.shape[-1] - past :], self._overhang], -1)
        audio = torch.cat([given, window.audio[..., given.shape[-1] :]], -1)
        newness, is_blank = window.newness.clone(), window.is_blank.clone()
        rise = fade_in(self._overhang.shape[-1])
        newness[:past], is_blank[: given.shape[-1]] = 0, False
        newness[past : past + len(rise)] *= rise
        return window._replace(audio=audio, newness=newness, is_blank=is_blank)

    def add(self, sound: Tensor, start: int, stop: int, overhang: int = 0) -> Tensor:
        """The next chunk: up to `stop`, from a `sound` that begins at `start`."""
        chunk = sound[..., self.done - start : stop - start]
        self._overhang = sound[..., stop - start :][..., :overhang]
        self._recent = torch.cat([self._recent, chunk], -1)[..., -self._memory :]
        room = self._memory - self.opening.shape[-1]
        self.opening = torch.cat([self.opening, chunk[..., :room]], -1)
        self.done += chunk.shape[-1]
        return chunk
