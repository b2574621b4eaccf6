"""Every result and upload, on disk: a folder for each batch of sounds."""

import dataclasses
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import soundfile

import unhiss
from unhiss.errors import InputError
from unhiss.playground.records import read_record, write_record
from unhiss.storage.names import path_part

MEL_SUFFIXES = ".npy", ".pt"
LONGEST_SECONDS = 600  # That is drawn, or that can be shaped.
_PLAYABLE = ".wav .mp3 .flac".split()  # In every browser.
_PICTURE, _WIDE_PICTURE = (320, 140), (960, 160)
_LONGEST_HIT, _LEAST_DRAWN, _DIED_AWAY = 4, 0.2, 0.003  # Seconds, seconds, and of the peak.
_RECORD = "batch.json"


@dataclass(frozen=True)
class Sound:
    """Its files are named within its batch's folder."""

    file: str
    title: str
    heard: str | None = None  # What the browser plays: the file, or a WAV of it. A mel has none.
    seconds: float = 0.0  # Up to `LONGEST_SECONDS`.
    drawn: float = 0.0  # The seconds in its small picture.
    is_loop: bool = False
    label: str | None = None
    written_as: str | None = None  # Its name among the files that the command writes.


@dataclass
class Batch:
    folder: Path
    heading: str
    sounds: list[Sound] = field(default_factory=list)
    model: str | None = None
    model_name: str = ""
    keys: dict[str, Any] = field(default_factory=dict)  # What the model was asked.
    form: dict[str, Any] = field(default_factory=dict)  # The controls, as they stood.
    source: str | None = None  # The id of its input.
    command: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def takes(self) -> list["Take"]:
        return [Take(self, number) for number in range(len(self.sounds))]

    def add(self, file: Path, title: str, drawn: float = LONGEST_SECONDS, **more: Any) -> None:
        """List a file of this batch, draw its first `drawn` seconds, and make it playable."""
        audio, rate = unhiss.read_audio(file, LONGEST_SECONDS)
        number, heard, seconds = len(self.sounds), file.name, audio.shape[1] / rate
        picture = unhiss.spectrogram(audio[:, : round(drawn * rate)], rate, _PICTURE)
        picture.save(self.folder / f"{number}.jpg", quality=85)
        if file.suffix.lower() not in _PLAYABLE:
            heard = f"{number}.jpg.wav"
            soundfile.write(os.fsencode(self.folder / heard), audio.clamp(-1, 1).T.numpy(), rate)
        self.sounds.append(Sound(file.name, title, heard, seconds, min(drawn, seconds), **more))


def worth_drawing(files: Iterable[Path]) -> float:
    """The seconds until the last of these hits has died away. One scale lets them be compared."""
    last = _LEAST_DRAWN
    for file in files:
        audio, rate = unhiss.read_audio(file, _LONGEST_HIT)
        levels = audio.abs().amax(0)
        if len(levels) >= _LONGEST_HIT * rate:
            return LONGEST_SECONDS
        last = max(last, 1.2 * int((levels >= _DIED_AWAY * levels.max()).nonzero().max()) / rate)
    return last


@dataclass(frozen=True)
class Take:
    batch: Batch
    number: int

    @property
    def id(self) -> str:
        return f"{self.batch.folder.name}/{self.number}"

    @property
    def sound(self) -> Sound:
        return self.batch.sounds[self.number]

    @property
    def path(self) -> Path:
        return self.batch.folder / self.sound.file

    def picture(self, is_wide: bool) -> Path:
        """The wide one shows all of the sound, and is drawn when it is first needed."""
        file = self.batch.folder / f"{self.number}{'.wide' * is_wide}.jpg"
        if is_wide and not file.exists():
            audio, rate = unhiss.read_audio(self.path, LONGEST_SECONDS)
            unhiss.spectrogram(audio, rate, _WIDE_PICTURE).save(file, quality=85)
        return file

    @property
    def star(self) -> Path:
        """An empty file that makes it a favourite, so that tabs cannot undo each other's."""
        return self.batch.folder / f"{self.number}.favourite"


class Library:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def new_batch(self, tab: str, heading: str, **more: Any) -> Iterator[Batch]:
        """It is listed once it is whole, and leaves nothing behind if it fails."""
        name = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        batch = Batch(self.folder / f"{name}-{tab}", heading, **more)
        batch.folder.mkdir(parents=True)
        try:
            yield batch
            values = dataclasses.asdict(batch)
            del values["folder"]
            write_record(batch.folder / _RECORD, values)
        except BaseException as error:
            shutil.rmtree(batch.folder, ignore_errors=True)
            if isinstance(error, InputError):  # A file's own name says enough.
                place = re.escape(f"{self.folder}{os.sep}") + r"[\w-]+."
                raise InputError(re.sub(place, "", str(error))) from None
            raise

    def bring(self, upload: Path, name: str, tab: str) -> Take:
        """Store a user's recording, or a mel for a vocoder."""
        stem, suffix = os.path.splitext(name)  # noqa: PTH122 (It is text, and may hold slashes.)
        if not re.fullmatch(r"\.\w{1,5}", suffix) or suffix in (".json", ".jpg"):
            stem, suffix = name, ".audio"
        with self.new_batch(tab, "Your sound") as batch:
            file = Path(shutil.copy(upload, batch.folder / (path_part(stem) + suffix)))
            if suffix.lower() in MEL_SUFFIXES and tab == "restore":
                batch.sounds.append(Sound(file.name, stem))
            else:
                batch.add(file, stem)
        return Take(batch, 0)

    def batches(self, tab: str) -> Iterator[Batch]:
        """The newest first."""
        return filter(None, map(self._read, sorted(self.folder.glob(f"*-{tab}"), reverse=True)))

    def find(self, id: str | None) -> Take | None:
        match = re.fullmatch(r"([\w-]+)/(\d+)", id or "")
        if match and (batch := self._read(self.folder / match[1])):
            return next((x for x in batch.takes if x.id == id and x.path.exists()), None)
        return None

    def take(self, id: str | None) -> Take:
        if take := self.find(id):
            return take
        raise InputError(f"That take is no longer in {self.folder}. Choose another.")

    def set_favourite(self, id: str, is_favourite: bool) -> None:
        star = self.take(id).star
        star.touch() if is_favourite else star.unlink(missing_ok=True)

    def favourites(self) -> list[Take]:
        stars = sorted(self.folder.glob("*/*.favourite"), reverse=True)
        return [take for x in stars if (take := self.find(f"{x.parent.name}/{x.stem}"))]

    def disposable(self) -> list[Batch]:
        """The batches that hold no favourite, and no input that a favourite's command needs."""
        needed, takes = set(), self.favourites()
        while takes:
            needed.add((batch := takes.pop().batch).folder)
            takes += filter(None, [self.find(batch.source)])
        return [batch for batch in self.batches("play") if batch.folder not in needed]

    def _read(self, folder: Path) -> Batch | None:
        def build(sounds: list[dict[str, Any]], **values: Any) -> Batch:
            return Batch(folder, sounds=[Sound(**sound) for sound in sounds], **values)

        return read_record(folder / _RECORD, build)
