"""Decoded audio in one format, in one file that is read a segment at a time."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from unhiss.data.decode import UnusableAudio, read_conformed
from unhiss.data.levels import Levels
from unhiss.data.packed import PackedRows, Write
from unhiss.data.survey import Clip
from unhiss.errors import InputError


class Corpus:
    """`clips` at one rate and channel count: int16 where that loses nothing, else float32."""

    def __init__(self, root: Path, clips: Sequence[Clip], rate: int, channels: int) -> None:
        self.root, self.rate, self.channels = root, rate, channels
        self.paths = [clip.path for clip in clips]
        self.keys = [f"{clip.path}:{clip.stamp}{':raw' * clip.is_raw}" for clip in clips]
        is_exact = all(
            clip.is_16_bit and clip.rate == rate and clip.channels in (1, channels)
            for clip in clips
        )
        dtype, self.full_scale = ("int16", 32768.0) if is_exact else ("float32", 1.0)
        kind, fill = f"audio{rate}{'raw' * clips[0].is_raw}", partial(self._convert, clips)
        self._rows = PackedRows(root, kind, channels, dtype, self.keys, fill)
        self.dtype, self.lengths = self._rows.dtype, self._rows.lengths
        onsets, bulks, peaks, parts = zip(*self._rows.notes, strict=True)
        self._rows.notes = []  # Arrays hold them in far less memory.
        self.onsets, self.bulks, self.peaks = np.array(onsets), np.array(bulks), np.array(peaks)
        # Rows of (clip, start, end): all but the long silences.
        rows = [(clip, *span) for clip, spans in enumerate(parts) for span in spans]
        self.active_spans = np.array(rows)

    def read(self, clip: int, start: int, length: int) -> np.ndarray:
        """[channels, length] from sample `start`, with zeros beyond either end of the clip."""
        return self._rows.read(clip, start, length).T

    def _convert(self, clips: Sequence[Clip], number: int, write: Write) -> Any:
        clip = clips[number]
        path, levels = self.root / clip.path, Levels(self.rate)
        try:
            for block in read_conformed(path, self.rate, self.channels, clip.repair, clip.is_raw):
                levels.add(block)
                write(block.T * self.full_scale)
        except UnusableAudio as reason:
            raise InputError(
                f"{path} changed while it was being read: {reason}. Run again."
            ) from None
        return levels.span()[0], levels.bulk(), levels.peak, levels.active_spans()
