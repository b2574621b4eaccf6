"""`generate.input`: a file of audio for each mel or recording, under the same name."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from unhiss.conditioning.mel_reader import MelReader
from unhiss.data.files import AUDIO_SUFFIXES, find_files
from unhiss.data.mel_files import MEL_SUFFIXES, mel_stem
from unhiss.editing.sources import Source
from unhiss.errors import InputError, abridge
from unhiss.inference.model import Model
from unhiss.inference.outputs import Tally, write_audio
from unhiss.inference.plan import Plan
from unhiss.inference.provenance import encoding_for
from unhiss.inference.sampling import Streamed
from unhiss.paths import user_path

_MOST_ERRORS_SHOWN = 10


class Inputs:
    """The files that `generate.input`, or `generate.mel_path` alone, stands for."""

    def __init__(self, model: Model) -> None:
        self._model, config = model, model._config
        key = "generate.mel_path" if config.generate.input is None else "generate.input"
        suffixes, kinds = AUDIO_SUFFIXES, "audio files"
        self._reader = None
        if not config.model.unconditional or config.generate.input is None:
            self._reader = MelReader(config, model._checkpoint.mel_range, key)
            suffixes, kinds = MEL_SUFFIXES, "mels (.npy, .pt)"
            if config.generate.input is not None:
                suffixes, kinds = suffixes | AUDIO_SUFFIXES, f"{kinds} or audio files"
        source = user_path(config.get(key))
        if not config.get(key) or not source.exists():
            raise InputError(f"{key}={config.get(key)} does not exist. Check the path.")
        self.root = source if source.is_dir() else source.parent
        self.paths = find_files(source, suffixes) if source.is_dir() else [source.name]
        if not self.paths:
            raise InputError(f"{key}={source} holds no {kinds}. Check the path.")
        if mels := list(filter(_is_mel, self.paths)):
            self._reader = self._reader or MelReader(config, [], key)  # It refuses.
            self._files = self._reader.files(self.root, mels)

    def render(self, folder: Path) -> str:
        """Write what can be written, and say what was. A bad file is an error only at the end."""
        tally = Tally()
        failures: dict[str, InputError] = {}
        if folder.resolve() == self.root.resolve() and any(map(_is_mel, self.paths)):
            if audio := [path for path in self.paths if not _is_mel(path)]:
                print(f"Taken as earlier output, and left alone: {abridge(audio)}")
            self.paths = list(filter(_is_mel, self.paths))
        names = _output_names(self.paths)
        taken = {name.casefold() for name in names.values()}
        for path in tqdm(self.paths, unit="file", disable=None, leave=False):
            try:
                plans = self._plans(path)
            except InputError as error:
                if len(self.paths) == 1:
                    raise
                failures[path] = error
                if len(failures) <= _MOST_ERRORS_SHOWN:
                    tqdm.write(f"error: {error}", sys.stderr)
                continue
            count = sum(plan.count for plan in plans)
            endings = [f"_{number}" for number in range(count)] if count > 1 else [""]
            clashes = any(end and (names[path] + end).casefold() in taken for end in endings)
            takes = ((plan, take) for plan in plans for take in self._model._stream(plan))
            for ending, (plan, take) in zip(endings, takes, strict=True):
                stems = _stems(folder, (path if clashes else names[path]) + ending)
                step, source = self._model._checkpoint.step, str(self.root / path)
                encoding = encoding_for(plan, take.number, step, source)
                level = plan.mel.level if plan.mel else None
                write_audio(with_progress(take, plan).stretches, stems, encoding, tally, level)
        place = tally.last if tally.written == 1 else folder
        summary = tally.notes() + ([f"Audio: {place}"] if tally.written else [])
        if failures:
            lost = f"{len(failures)} of {len(self.paths)} files gave no audio: {abridge(failures)}."
            summary.insert(0, lost)
        if failures or tally.broken:
            raise InputError("\n".join(summary))
        return "\n".join(summary)

    def _plans(self, path: str) -> list[Plan]:
        model, file = self._model, self.root / path
        if self._reader is None:
            return [model._plan(model._config, None, Source.read(file))]
        if _is_mel(path):
            mels = self._reader.from_values(self._files.read(path), str(file))
        else:
            mels = [self._reader.from_recording(file)]
        return [model._plan(model._config, mel) for mel in mels]


def _is_mel(path: str) -> bool:
    return Path(path).suffix.lower() in MEL_SUFFIXES


def _output_names(paths: list[str]) -> dict[str, str]:
    """Each path without its ending, unless that is all that tells it from another."""
    stems = {path: mel_stem(path) if _is_mel(path) else path.rsplit(".", 1)[0] for path in paths}
    uses = Counter(stem.casefold() for stem in stems.values())
    return {path: stem if uses[stem.casefold()] == 1 else path for path, stem in stems.items()}


def _stems(folder: Path, name: str) -> Iterator[Path]:
    yield folder / name
    yield from (folder / f"{name} ({number})" for number in itertools.count(2))


def with_progress(take: Streamed, plan: Plan) -> Streamed:
    def stretches() -> Iterator[Tensor]:
        done, rate = 0, plan.rate
        with tqdm(total=plan.length // rate, unit="s", disable=None, leave=False, delay=2) as bar:
            for stretch in take.stretches:
                done += stretch.shape[-1]
                bar.update(done // rate - bar.n)
                yield stretch

    return take._replace(stretches=stretches())
