"""What each file in a folder holds, and the format that suits them all."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from statistics import median_high
from typing import NamedTuple

import numpy as np

from unhiss.audio.repairs import SILENT_PEAK, Diagnosis, Repair
from unhiss.data.cache import (
    cache_folder,
    digest,
    map_with_progress,
    read_index,
    stamp,
    write_index,
)
from unhiss.data.decode import UnusableAudio, read_blocks
from unhiss.data.headers import is_cut_short, ogg_inside_wav
from unhiss.data.levels import Levels

SEGMENT_SECONDS = (0.25, 3.0)
HIGHEST_RATE = 48_000
_LOSSY = ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac"
SECONDS_WORTH_SAVING = 30  # A truncated file this long is a recording, and not a broken sound.


class Clip(NamedTuple):
    path: str  # Relative to the data folder.
    stamp: str  # Changes when the file does.
    rate: int = 0
    channels: int = 0
    is_stereo: bool = False  # Two channels that differ.
    is_16_bit: bool = False  # By its values, whatever the file's format.
    samples: int = 0
    seconds: float = 0.0  # From its onset until it has died away.
    level: float = 0.0  # RMS
    is_truncated: bool = False
    problem: str = ""  # Why it cannot be used.
    repair: Repair = Repair()
    content: str = ""  # A hash of its samples, in whichever container.
    fingerprint: int = 0  # Survives moving the folder, editing tags and lossless conversion.
    is_raw: bool = False  # It is read as release 0.1 read it: unrepaired, and with any padding.

    @property
    def name(self) -> str:
        """Its path, whatever its container."""
        return self.path if self.is_raw else f"{PurePosixPath(self.path).with_suffix('.wav')}"


def survey(root: Path, paths: Sequence[str], raw: bool = False) -> list[Clip]:
    """Describe each file, decoding only those that are new or have changed."""
    index = cache_folder(root) / f"survey{'-raw' * raw}.index"
    clips = (Clip(*row) for row in read_index(index) or ())
    known = {clip.path: clip._replace(repair=Repair(*clip.repair)) for clip in clips}
    stamps = {path: stamp(f"{root}/{path}") for path in paths}
    changed = [path for path in paths if path not in known or known[path].stamp != stamps[path]]
    has_news = False
    try:
        for clip in map_with_progress(
            lambda path: _inspect(root, path, stamps[path], raw), changed, "Reading"
        ):
            known[clip.path], has_news = clip, has_news or not clip.problem
    finally:  # What was read before an interruption need not be read again.
        if has_news:
            # Unusable files are tried again each time: the cause may lie outside the file.
            usable = [known[path] for path in paths if path in known and not known[path].problem]
            write_index(index, usable)
    return [known[path] for path in paths]


def _inspect(root: Path, path: str, stamp: str, raw: bool) -> Clip:
    try:
        if raw and ogg_inside_wav(root / path) is not None:
            raise UnusableAudio("it is Vorbis inside WAV, which this run began without")
        clip, needed = _measure(root, Clip(path, stamp, is_raw=raw))
        if not raw and (needed.bits or needed.offsets):
            clip, _ = _measure(root, clip._replace(repair=needed))
    except (UnusableAudio, OSError) as reason:
        return Clip(path, stamp, problem=str(reason))
    # The level is rounded because lossy decoders differ a little between machines.
    traits = clip.name, clip.rate, clip.samples, f"{clip.level:.3g}"
    # Raw ones differ from the others, so a run's fingerprints tell how it read its files.
    fingerprint = int(digest(*traits, *([] if raw else ["repaired"]))[:15], 16)
    return clip._replace(repair=Repair() if raw else needed, fingerprint=fingerprint)


def _measure(root: Path, clip: Clip) -> tuple[Clip, Repair]:
    """What the file holds after the clip's repair, and the repair that it then still needs."""
    levels = diagnosis = None
    content, apart = hashlib.sha256(), np.zeros(2)
    for block in read_blocks(root / clip.path, with_padding=clip.is_raw):
        audio = clip.repair.apply(block.audio)
        levels, diagnosis = levels or Levels(block.rate), diagnosis or Diagnosis(block.rate)
        levels.add(audio)
        diagnosis.add(audio)
        content.update(audio.T.tobytes())
        if len(audio) == 2:  # One channel may be the other, or its inverse.
            apart = np.maximum(apart, [np.abs(audio[0] - x).max() for x in (audio[1], -audio[1])])
    assert levels and diagnosis
    is_lossy = clip.path.lower().endswith(_LOSSY)
    if levels.peak < SILENT_PEAK if clip.is_raw else diagnosis.is_blank(is_lossy):
        raise UnusableAudio("it is silent")
    # Lossy decoders differ by a few frames on how long a whole file is.
    is_cut = levels.length < block.promised - block.rate // 10 or is_cut_short(root / clip.path)
    seconds = levels.length / block.rate
    if is_cut and seconds < SECONDS_WORTH_SAVING:
        raise UnusableAudio(f"it is truncated, after {seconds:.2f} s")
    onset, end = levels.span()
    return clip._replace(
        rate=block.rate,
        channels=len(audio),
        is_stereo=bool(apart.min() > 0.01 * levels.peak),
        is_16_bit=diagnosis.is_16_bit,
        samples=levels.length,
        seconds=(end - onset) / block.rate,
        level=levels.rms(),
        is_truncated=is_cut,
        content=digest(block.rate, len(audio), content.digest()),
    ), diagnosis.repair()


def choose_rate(clips: Sequence[Clip]) -> int:
    """The median file's rate, brought down to 44.1 or 48 kHz if it is higher."""
    rate = median_high(clip.rate for clip in clips)
    if rate <= HIGHEST_RATE:
        return rate
    return 44_100 if rate % 44_100 == 0 else HIGHEST_RATE


def choose_channels(clips: Sequence[Clip]) -> int:
    """Stereo if at least half of the files are."""
    return 2 if 2 * sum(clip.is_stereo for clip in clips) >= len(clips) else 1


def choose_segment_length(clips: Sequence[Clip], rate: int, are_notes: bool = False) -> int:
    """Long enough for four sounds in five, within `SEGMENT_SECONDS`. Notes get a second more."""
    shortest, longest = SEGMENT_SECONDS
    seconds = np.clip(np.quantile([x.seconds for x in clips], 0.8), shortest, longest + are_notes)
    return int(np.ceil(seconds * rate / 256)) * 256
