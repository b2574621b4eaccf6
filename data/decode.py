"""Audio files to arrays, a block at a time, and to another rate and channel count."""

import io
import itertools
import os
import string
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile
import soxr

from unhiss.audio.repairs import LOUDEST, RESCALED, Repair, repair_for
from unhiss.data.headers import may_outrun_its_header, ogg_inside_wav
from unhiss.errors import InputError

_BLOCK = 1 << 18
_RATES = range(1000, 3_000_000)
# Where WAV's channels stand in Ogg (Vorbis I specification, 4.3.9), which libsndfile passes on.
_FROM_OGG_ORDER = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 5, 3, 4],
    7: [0, 2, 1, 6, 5, 3, 4],
    8: [0, 2, 1, 7, 5, 6, 3, 4],
}
_MOST_PADDING = 4096  # Samples. A header that leaves out more than this is wrong.


class UnusableAudio(Exception):
    """The message is the reason, to be shown after the file's name."""


@contextmanager
def refuse_unusable(path: str | os.PathLike[str]) -> Iterator[None]:
    """Around reading a file that the user has named, and that so cannot be passed over."""
    try:
        yield
    except UnusableAudio as reason:
        raise InputError(f"Cannot use {path}: {reason}. Replace the file.") from None


class Block(NamedTuple):
    audio: np.ndarray  # [channels, samples], float32 with full scale at 1
    rate: int
    promised: int  # The samples that the file says it has in all, or 0 if that says nothing.
    is_padding: bool = False  # What an encoder put before or after the sound.


def read_blocks(path: Path, with_padding: bool = False) -> Iterator[Block]:
    """The whole file. It may turn out to be unusable after some blocks have come."""
    is_empty = True
    try:
        for block in _blocks_from_either(path) if path.stat().st_size else ():
            if not np.isfinite(peak := np.abs(block.audio).max()):
                raise UnusableAudio("it holds NaN or infinite samples")
            if peak > LOUDEST:
                raise UnusableAudio(f"it reaches {peak:.3g} times full scale")
            if block.rate not in _RATES:
                raise UnusableAudio(f"its sampling rate is {block.rate} Hz")
            is_empty = is_empty and block.is_padding
            if with_padding or not block.is_padding:
                yield block
    except OSError as error:
        raise UnusableAudio(f"it cannot be read ({error.strerror})") from None
    if is_empty:
        raise UnusableAudio("it is empty")


def diagnose(path: Path) -> Repair:
    """What the file needs. It warns of floats on the scale of integers."""
    first = next(blocks := read_blocks(path))
    repair = repair_for((block.audio for block in itertools.chain([first], blocks)), first.rate)
    if repair.bits:
        warnings.warn(f"{path} {RESCALED.format(repair.bits)}", stacklevel=2)
    return repair


def read_conformed(
    path: Path, rate: int, channels: int, repair: Repair | None = None, with_padding: bool = False
) -> Iterator[np.ndarray]:
    """The file at this rate, as blocks [channels, samples] that are never empty."""
    repair = repair or diagnose(path)
    resampler, width, count = None, channels, 0
    for audio, own_rate, *_ in read_blocks(path, with_padding):
        audio = repair.apply(audio)
        if len(audio) != channels:
            audio, width = repair.mix(audio), 1
        if own_rate != rate:
            resampler = resampler or soxr.ResampleStream(own_rate, rate, width)
            audio = resampler.resample_chunk(np.ascontiguousarray(audio.T)).T
        if audio.size:
            count += audio.shape[1]
            yield np.broadcast_to(audio, (channels, audio.shape[1]))
    if resampler:
        rest = resampler.resample_chunk(np.zeros((0, width), np.float32), last=True).T
        if rest.size or not count:
            rest = rest if rest.size else np.zeros((1, 1), np.float32)
            yield np.broadcast_to(rest, (channels, rest.shape[1]))


def read_mono(path: Path, rate: int) -> np.ndarray:
    """The whole file as [samples]."""
    return np.concatenate(list(read_conformed(path, rate, 1)), axis=1)[0]


def _blocks_from_either(path: Path) -> Iterator[Block]:
    """PyAV misreads some big-endian files, so it only takes over where libsndfile gives up."""
    ogg, done = ogg_inside_wav(path), 0
    try:
        for block in _blocks_from_libsndfile(path, ogg):
            done += block.audio.shape[1]
            yield block
        if done:  # A WAV that states a size of zero reads as empty.
            return
    except soundfile.SoundFileError:
        pass
    with path.open("rb") if ogg is None else io.BytesIO(ogg) as file:
        for block in _blocks_from_pyav(file, "" if ogg is None else "Vorbis inside WAV: "):
            if done < block.audio.shape[1]:
                yield block._replace(audio=block.audio[:, done:])
            done = max(0, done - block.audio.shape[1])


def _blocks_from_libsndfile(path: Path, ogg: bytes | None) -> Iterator[Block]:
    if may_outrun_its_header(path):
        return  # libsndfile would take the length from the start of the file, and stop there.
    name = path if os.name == "nt" else os.fsencode(path)
    with soundfile.SoundFile(name if ogg is None else io.BytesIO(ogg)) as file:
        promised = file.frames if file.frames < 2**62 else 0
        order = _FROM_OGG_ORDER.get(file.channels) if file.format == "OGG" else None
        while len(block := file.read(_BLOCK, dtype="float32", always_2d=True)):
            yield Block(block.T[order] if order else block.T, file.samplerate, promised)


def _blocks_from_pyav(file: IO[bytes], kind: str) -> Iterator[Block]:
    import av

    try:
        with av.open(file, mode="r", metadata_errors="replace") as container:
            if not container.streams.audio:
                raise UnusableAudio("it has no audio stream")
            yield from _blocks_from_stream(container, container.streams.audio[0])
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnusableAudio(f"it cannot be decoded ({kind}{reason})") from None


def _blocks_from_stream(container: Any, stream: Any) -> Iterator[Block]:
    import av

    is_aac, name = stream.name == "aac", container.format.name.split(",")[0]
    seconds = 0.0  # Other containers guess their duration from the bit rate.
    if name in ("mov", "flac") and stream.duration:
        seconds = float(stream.duration * (stream.time_base or 0))
    to_float, parts = av.AudioResampler(format="fltp"), []
    count = done = rate = end = 0

    def joined(frames: list[list[np.ndarray]], is_padding: bool = False) -> Block:
        return Block(np.concatenate(frames, axis=1), rate, round(seconds * rate), is_padding)

    for number, packet in enumerate(container.demux(stream)):
        try:
            decoded = packet.decode()
        except av.InvalidDataError:
            continue  # Tags in a stream, or damage, which shows in the length.
        end = packet.pts + packet.duration if packet.pts and packet.duration else end
        for frame in (part for whole in decoded for part in to_float.resample(whole)):
            # Plane by plane, since PyAV's own conversion crashes on eight channels.
            planes = [np.frombuffer(bytes(p), np.float32, frame.samples) for p in frame.planes]
            done, rate = done + frame.samples, frame.sample_rate
            if is_aac and number == 0:
                # FFmpeg drops a delay that the file states. Every encoder's is a frame at least.
                yield joined([planes], is_padding=True)
            else:
                parts.append(planes)
                count += frame.samples
        if count >= _BLOCK and len(parts) > 8:  # The last few may turn out to be padding.
            yield joined(parts[:-4])
            parts, count = parts[-4:], 0
    if parts:
        last = joined(parts)
        padding = done - _stated_length(container, stream, end, rate) if name == "mov" else 0
        if is_aac and 0 < padding < min(_MOST_PADDING, last.audio.shape[1]):
            yield last._replace(audio=last.audio[:, :-padding])
            last = last._replace(audio=last.audio[:, -padding:], is_padding=True)
        yield last


def _stated_length(container: Any, stream: Any, end: int, rate: int) -> int:
    """The samples of an MP4's sound, by Apple's tag, its edit list or the `end` of its packets."""
    tag = container.metadata.get("iTunSMPB", "").split()
    if len(tag) > 3 and all(digit in string.hexdigits for digit in tag[3]):
        return int(tag[3], 16)
    by_packets, by_edits = (round(x * stream.time_base * rate) for x in (end, stream.duration or 0))
    # Edit lists are often rounded to a millisecond.
    return by_packets if by_packets - by_edits <= rate // 500 else by_edits
