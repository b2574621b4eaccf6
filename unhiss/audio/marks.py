"""The pitch, tempo and loop points that samplers and DAWs read from a WAV."""

import struct
from typing import NamedTuple

_MIDDLE_C = 60
_HAS_ROOT_NOTE, _STRETCHES = 0x02, 0x04  # The flag 0x01 would make it a one-shot.


class Marks(NamedTuple):
    note: int | None = None  # MIDI
    tempo: tuple[float, int] | None = None  # BPM and beats, in 4/4.
    loop: slice | None = None  # Of the samples. `slice(None)` is all of them.

    def wav_chunks(self, rate: int, length: int) -> bytes:
        """`acid` and `smpl`, as far as there is something to say."""
        chunks, root = {}, _MIDDLE_C if self.note is None else self.note
        if self.tempo:
            bpm, beats = self.tempo
            flags = _STRETCHES | _HAS_ROOT_NOTE * (self.note is not None)
            chunks[b"acid"] = struct.pack("<IHHfIHHf", flags, root, 0x8000, 0, beats, 4, 4, bpm)
        if self.loop or self.note is not None:
            nanoseconds, loops = round(1e9 / rate), int(bool(self.loop))
            chunks[b"smpl"] = struct.pack("<9I", 0, 0, nanoseconds, root, 0, 0, 0, loops, 0)
        if self.loop:
            start, stop, _ = self.loop.indices(min(length, 2**32))
            # Forwards and for ever. The end is the last sample that is played.
            chunks[b"smpl"] += struct.pack("<6I", 0, 0, start, stop - 1, 0, 0)
        return b"".join(name + struct.pack("<I", len(x)) + x for name, x in chunks.items())
