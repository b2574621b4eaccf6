"""Writing audio to disk without replacing anything."""

import io
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryFile

import numpy as np
import soundfile
import torch
from torch import Tensor

from unhiss.atomic import naming
from unhiss.audio.encoding import Encoding
from unhiss.audio.spectrograms import SECONDS_DRAWN, spectrogram_sheet
from unhiss.audio.stft import Stft
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.inference.keeping import keep, numbered
from unhiss.inference.pipeline import Sample, Take
from unhiss.inference.plan import Plan
from unhiss.inference.provenance import encoding_for
from unhiss.inference.takes_page import TakesPage
from unhiss.log import progress
from unhiss.storage.names import path_part

MOST_ON_SHEET = 40
# Where each file was scaled to one peak, level has no meaning, and phase retrieval moves peaks.
_USUAL_PEAK = 2.0
_BATCH_ROUNDING = 0.05
_IN_MEMORY = 1 << 24  # Bytes. Longer audio waits on disk until its peak is known.
OnFile = Callable[[Take, Path, Encoding], None]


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
    page: Path | None = None

    def summary(self) -> str:
        places = [f"Audio:        {self.folder}", f"Spectrograms: {self.sheet}"]
        places += [f"Page:         {self.page}"] if self.page else []
        return "\n".join(self.tally.notes() + (places if self.shown else []))


def write_takes(
    takes: Iterable[Take],
    plan: Plan,
    config: Config,
    folder: Path,
    step: int,
    has_previews: bool = False,
    with_page: bool = False,
    on_file: OnFile | None = None,
) -> Written:
    """Write `[<label>/]<name>.wav` for each take, and a sheet of spectrograms.

    A take with no name of its own is `<step // 1000>k_<number>`.
    """
    written, most = Written(folder), SECONDS_DRAWN * plan.rate if plan.timeline else plan.length
    if config.dataset.normalize and not plan.request.track:
        written.tally.usual_peak = _USUAL_PEAK
    page, captions, uses = TakesPage(folder), [], Counter[Path]()
    for take in takes:
        number, label = take.number, None if plan.request.is_morph else take.label
        parent = folder if label is None else folder / path_part(label)
        stems: Iterator[Path]
        if take.name is None:
            stems = (parent / f"{step // 1000}k_{n}" for n in itertools.count(number, plan.count))
        else:
            uses[named := parent / path_part(take.name)] += 1
            stems = numbered(named, uses[named])
        stem, start = next(stems), list[Tensor]()
        chunks = _noting_start(with_progress(take.chunks, plan), start, most)
        encoding = encoding_for(plan, config, take, step)
        if has_previews and not plan.timeline and not plan.request.track:
            chunks = _or_preview(chunks, stem, encoding)
        stems = itertools.chain([stem], stems)
        gain = write_audio(chunks, stems, encoding, written.tally, take.level)
        if gain is None or written.tally.last is None:
            continue
        title = take.title or label or ""
        page.add(number, title, written.tally.last, encoding)
        if on_file:  # The caller shows the takes in its own way.
            on_file(take, written.tally.last, encoding)
        elif len(written.shown) < MOST_ON_SHEET:
            written.shown.append(Sample(number, label, torch.cat(start, -1) * gain))
            captions.append(f"{number}: {title}" if title else str(number))
    if written.shown:
        written.sheet = write_sheet(written.shown, captions, folder, plan.rate)
    written.page = page.write() if with_page else None
    return written


def series_folder(parent: Path, first: str | None, request: Request) -> Path:
    """A new folder, so that no other file takes one of the series' numbers."""
    name = "morph" if request.morph_label is None else f"{first} to {request.morph_label}"
    return next(folder for folder in numbered(parent / path_part(name)) if not folder.exists())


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


def write_sheet(samples: list[Sample], captions: list[str], folder: Path, rate: int) -> Path:
    labels = len({sample.label for sample in samples})
    png = io.BytesIO()
    sounds = [(caption, x.audio) for caption, x in zip(captions, samples, strict=True)]
    # With a column for each label, its takes stand above one another.
    spectrogram_sheet(sounds, rate, labels if 1 < labels <= 10 else 8).save(png, "PNG")
    endings = (f"_{n}" if n > 1 else "" for n in itertools.count(1))
    return keep(png, (folder / f"spectrograms{ending}.png" for ending in endings))
