"""The models on offer, and the one thread on which they work."""

import logging
import shutil
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import unhiss
from unhiss.configs.overrides import as_typed
from unhiss.errors import InputError
from unhiss.log import log
from unhiss.paths import user_path
from unhiss.playground.library import Batch, Library, Take, worth_drawing
from unhiss.playground.settings import Settings
from unhiss.runtime.devices import explain_out_of_memory
from unhiss.storage.names import path_part

_MODELS_IN_MEMORY = 3
Result = TypeVar("Result")


class Offer(NamedTuple):
    name: str
    kind: str
    detail: str


class Studio:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        """`scratch` is served, and lasts as long as the playground."""
        self.settings, self.scratch = settings, scratch
        self.library = Library(settings.folder / "takes")
        self._worker = ThreadPoolExecutor(1)
        self._load = lru_cache(_MODELS_IN_MEMORY)(self._open)
        self._offers: dict[str, Offer] = {}
        self._named: dict[str, Offer] = {}
        if (named := settings.checkpoint) is not None:
            path = user_path(named)
            named = str(path.absolute()) if path.exists() else named
            kind = self._work(lambda: self._newest(named)).kind
            self._named[named] = Offer(path.absolute().stem, kind, "")
        self.first = next(iter(self._named), None)

    def offers(self, *kinds: str) -> dict[str, Offer]:
        """By their paths. The one from the command line is first, and then the newest."""
        runs = [run for run in unhiss.find_runs(self.settings.root) if run.step is not None]
        self._offers = self._named | {
            str(run.path): Offer(
                _name_among(run, runs),
                run.kind,
                f"{run.minutes:.{0 if run.minutes >= 1 else 1}f} min",
            )
            for run in runs
        }
        return {path: offer for path, offer in self._offers.items() if offer.kind in kinds}

    def model(self, path: str | None) -> unhiss.Model:
        """As of its run's last checkpoint."""
        if not path:
            raise InputError("No model is chosen. Choose one, or train one.")
        if path not in self._offers:
            self.offers()
        if path not in self._offers or not (path in self._named or Path(path).exists()):
            raise InputError(f"{path} no longer exists. Choose another model. Its takes are kept.")
        return self._work(lambda: self._newest(path))

    def make(
        self,
        path: str,
        heading: str,
        keys: dict[str, Any],
        source: Take | None = None,
        form: dict[str, Any] | None = None,
    ) -> Batch:
        model = self.model(path)
        is_restored = model.kind != "generator"
        about = {"model": path, "model_name": self._offers[path].name, "keys": keys}
        with self.library.new_batch(
            "restore" if is_restored else "play", heading, **about
        ) as batch:
            batch.form, batch.source = form or {}, source.id if source else None
            made = batch.folder / "unfinished"

            def write() -> list[unhiss.Take]:
                with _noting(batch.notes):
                    return model.write(made, input=source.path if source else None, **keys)

            takes = self._work(write)
            if source:  # A file's own name says enough.
                batch.notes = [x.replace(str(source.path), source.sound.file) for x in batch.notes]
            drawn = worth_drawing(take.path for take in takes)
            for number, take in enumerate(takes, 1):
                title = take.title or (source.sound.title if source else batch.model_name)
                ending = heading.lower() if is_restored else f"take {keys['seed']}-{number}"
                ending += f" {number}" * (is_restored and len(takes) > 1)
                name = f"{path_part(title)}, {ending}{take.path.suffix}"
                more = {"is_loop": take.is_loop, "label": take.label}
                written_as = take.path.relative_to(made).as_posix()
                file = take.path.rename(batch.folder / name)
                batch.add(file, title, drawn, written_as=written_as, **more)
            shutil.rmtree(made)
            place = as_typed("generate.output_dir", f"takes/{batch.folder.name}")
            batch.command = self.settings.command("generate", [*takes[0].arguments, place])
        return batch

    def export(self, path: str) -> Path:
        model, file = self.model(path), self._new_file(self._offers[path].name, ".safetensors")
        self._work(lambda: model.export(file))
        return file

    def instrument(self, path: str, label: str | None, seed: int | None) -> Path:
        """A zip of an SFZ and its samples."""
        model, name = self.model(path), label or self._offers[path].name
        sfz = self._new_file(name, ".sfz")
        self._work(lambda: model.export(sfz, label=label, seed=seed))
        return Path(shutil.make_archive(str(self._new_file(name, "")), "zip", sfz.parent))

    def zip(self, name: str, takes: Sequence[Take]) -> Path:
        if not takes:
            raise InputError("There is nothing to download yet. Star the takes that you like.")
        names = [take.sound.file.casefold() for take in takes]
        with zipfile.ZipFile(file := self._new_file(name, ".zip"), "w") as archive:
            for take, own in zip(takes, names, strict=True):
                folder = f"{take.batch.folder.name}/" * (names.count(own) > 1)
                archive.write(take.path, folder + take.sound.file)
        return file

    def _new_file(self, name: str, suffix: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), path_part(name) + suffix)

    def _work(self, task: Callable[[], Result]) -> Result:
        """One thing at a time, and always with the same team of PyTorch's threads."""
        with explain_out_of_memory("The model", "Ask for fewer or shorter takes."):
            return self._worker.submit(task).result()

    def _newest(self, path: str) -> unhiss.Model:
        files = [Path(path)] if Path(path).is_file() else Path(path).glob("checkpoint/*.pkl")
        return self._load(path, max((file.stat().st_mtime_ns for file in files), default=0))

    def _open(self, path: str, saved_at: int) -> unhiss.Model:
        return unhiss.load(path, device=self.settings.device, precision=self.settings.precision)


def _name_among(run: unhiss.Run, runs: Sequence[unhiss.Run]) -> str:
    """Namesakes are told apart by the words in which their folders differ, such as `distilled`."""
    words = {
        x.path: x.path.name.removeprefix(x.name).split("_") for x in runs if x.name == run.name
    }
    own = [word for word in words[run.path] if word and not all(word in x for x in words.values())]
    return " ".join([run.name, *own])


@contextmanager
def _noting(notes: list[str]) -> Iterator[None]:
    """Collect what this thread would have said on a terminal, such as how it read a prompt."""
    thread = threading.get_ident()

    def note(message: object, *where: object) -> None:
        if threading.get_ident() == thread:
            notes.append(str(message))

    def divert(record: logging.LogRecord) -> bool:
        note(record.getMessage())
        return record.thread != thread

    log.addFilter(divert)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note  # type: ignore[assignment]
            yield
    finally:
        log.removeFilter(divert)
