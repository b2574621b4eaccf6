"""Writing audio to disk without replacing anything."""

import hashlib
import io
import itertools
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO

import numpy as np
import soundfile
import torch
from torch import Tensor

from unhiss.atomic import naming, write_atomically
from unhiss.audio.encoding import Encoding
from unhiss.audio.spectrograms import spectrogram_sheet
from unhiss.audio.stft import Stft
from unhiss.configs.schema import Config
from unhiss.inference.pipeline import Sample, Take
from unhiss.inference.plan import Plan
from unhiss.inference.provenance import encoding_for
from unhiss.log import progress
from unhiss.storage.names import path_part

MOST_ON_SHEET, SECONDS_ON_SHEET = 40, 20
# Where each file was scaled to one peak, level has no meaning, and phase retrieval moves peaks.
_USUAL_PEAK = 2.0
_BATCH_ROUNDING = 0.05
_IN_MEMORY = 1 << 24  # Bytes. Longer audio waits on disk until its peak is known.


@dataclass
class Tally:
    """What became of the sounds that were to be written."""

    written: int = 0
    renamed: int = 0
    loud: int = 0
    broken: int = 0
    last: Path | None = None
    usual_peak: float = 1.0  # Turning down a higher one is worth a note.

    def notes(self) -> list[str]:
        notes = {
            "were given higher numbers, to keep the files that were there": self.renamed,
            "went past full scale, and were turned down rather than clipped": self.loud,
            "were not finite and were left out; try less guidance or another checkpoint": (
                self.broken
            ),
        }
        total = self.written + self.broken
        return [f"{count} of {total} sounds {note}." for note, count in notes.items() if count]


@dataclass
class Written:
    folder: Path
    tally: Tally = field(default_factory=Tally)
    shown: list[Sample] = field(default_factory=list)  # The first few, as they were written.
    sheet: Path | None = None

    def summary(self) -> str:
        places = [f"Audio:        {self.folder}", f"Spectrograms: {self.sheet}"]
        return "\n".join(self.tally.notes() + (places if self.shown else []))


def write_takes(
    takes: Iterable[Take],
    plan: Plan,
    config: Config,
    folder: Path,
    step: int,
    has_previews: bool = False,
) -> Written:
    """Write `[<label>/]<step // 1000>k_<i>.wav` for each take, and a sheet of spectrograms."""
    written, most = Written(folder), SECONDS_ON_SHEET * plan.rate if plan.timeline else plan.length
    if config.dataset.normalize and not plan.request.track:
        written.tally.usual_peak = _USUAL_PEAK
    for take in takes:
        number, label = take.number, None if plan.request.is_morph else take.label
        parent = folder if label is None else folder / path_part(label)
        names = (parent / f"{step // 1000}k_{n}" for n in itertools.count(number, plan.count))
        start: list[Tensor] = []
        chunks = _noting_start(with_progress(take.chunks, plan), start, most)
        encoding = encoding_for(plan, config, take, step)
        if has_previews and not plan.timeline and not plan.request.track:
            chunks = _or_preview(chunks, parent / f"{step // 1000}k_{number}", encoding)
        gain = write_audio(chunks, names, encoding, written.tally, take.level)
        if gain is not None and len(written.shown) < MOST_ON_SHEET:
            written.shown.append(Sample(number, label, torch.cat(start, -1) * gain))
    if written.shown:
        written.sheet = _write_sheet(written.shown, folder, plan.rate)
    return written


def _or_preview(chunks: Iterator[Tensor], stem: Path, encoding: Encoding) -> Iterator[Tensor]:
    """The preview of the same settings, if only the rounding of its batch sets it apart."""
    audio = torch.cat(list(chunks), -1)
    with suppress(soundfile.SoundFileError):
        with soundfile.SoundFile(os.fsencode(stem) + encoding.suffix.encode()) as file:
            comment = file.comment
            there = torch.from_numpy(file.read(dtype="float32", always_2d=True).T)
        if comment == encoding.comment and there.shape == audio.shape:
            ours, theirs = (Stft(512, 128, 512)(x / x.norm()).abs() for x in (audio, there))
            audio = there if (ours - theirs).norm() < _BATCH_ROUNDING * ours.norm() else audio
    yield audio


def with_progress(chunks: Iterator[Tensor], plan: Plan) -> Iterator[Tensor]:
    done = 0
    with progress(total=plan.length // plan.rate, unit="s", delay=2) as bar:
        for chunk in chunks:
            done += chunk.shape[-1]
            bar.update(done // plan.rate - bar.n)
            yield chunk


def _noting_start(chunks: Iterator[Tensor], start: list[Tensor], left: int) -> Iterator[Tensor]:
    for chunk in chunks:
        start += [chunk[..., :left].clone()] if left > 0 else []
        left -= chunk.shape[-1]
        yield chunk


def write_audio(
    chunks: Iterable[Tensor],
    stems: Iterator[Path],
    encoding: Encoding,
    tally: Tally,
    level: float | None = None,
) -> float | None:
    """Join chunks [channels, samples] into one file, at an RMS of `level` if that is given.

    Returns the gain that was applied, or None for audio that is not finite.
    """
    candidates = (stem.with_name(stem.name + encoding.suffix) for stem in stems)
    first = next(candidates)
    first.parent.mkdir(parents=True, exist_ok=True)
    with (
        naming(first),
        SpooledTemporaryFile(_IN_MEMORY, dir=str(first.parent)) as raw,
        TemporaryFile(buffering=0, dir=first.parent) as encoded,
    ):
        peak, energy, count, channels = 0.0, 0.0, 0, 1
        for chunk in filter(Tensor.numel, chunks):
            encoding.check(channels := len(chunk))
            raw.write(chunk.T.numpy().tobytes())
            peak = max(peak, float(chunk.abs().max()))
            energy, count = energy + float(chunk.double().square().sum()), count + chunk.numel()
        if not math.isfinite(energy):
            tally.broken += 1
            return None
        gain = level / math.sqrt(energy / count) if level is not None and energy else 1.0
        if gain * peak > 1 and encoding.format != "float":
            tally.loud, gain = tally.loud + (gain * peak >= tally.usual_peak), 1 / peak
        raw.seek(0)
        blocks = (
            np.frombuffer(block, np.float32).reshape(-1, channels) * np.float32(gain)
            for block in iter(lambda: raw.read(channels << 20), b"")
        )
        encoding.write(encoded, blocks, (count // channels, channels))
        tally.last = keep(encoded, itertools.chain([first], candidates))
    tally.written += 1
    tally.renamed += tally.last != first
    return gain


def _write_sheet(samples: list[Sample], folder: Path, rate: int) -> Path:
    labels = len({sample.label for sample in samples})
    png = io.BytesIO()
    sounds = [(sample.label or str(sample.number), sample.audio) for sample in samples]
    # With a column for each label, its takes stand above one another.
    spectrogram_sheet(sounds, rate, labels if 1 < labels <= 10 else 8).save(png, "PNG")
    endings = (f"_{n}" if n > 1 else "" for n in itertools.count(1))
    return keep(png, (folder / f"spectrograms{ending}.png" for ending in endings))


def keep(contents: IO[bytes], candidates: Iterable[Path]) -> Path:
    """Store `contents` under the first name that is free or holds the same bytes already."""
    wanted = _digest(contents)
    for path in candidates:
        if not path.exists():
            contents.seek(0)
            with write_atomically(path) as file:
                shutil.copyfileobj(contents, file)
            break
        with path.open("rb") as existing:
            if _digest(existing) == wanted:
                break
    return path


def _digest(file: IO[bytes]) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
