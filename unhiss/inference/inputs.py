"""`generate.input`: a file of audio for each mel or recording, under the same name."""

import dataclasses
import warnings
from collections import Counter
from pathlib import Path

from unhiss.conditioning.mel_reader import is_mel_file
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.data.files import AUDIO_SUFFIXES, find_files
from unhiss.data.mel_files import MEL_SUFFIXES, mel_stem
from unhiss.errors import InputError, abridge
from unhiss.inference.keeping import numbered
from unhiss.inference.outputs import OnFile, Tally, with_progress, write_audio
from unhiss.inference.pipeline import Pipeline
from unhiss.inference.plan import Plan
from unhiss.inference.provenance import encoding_for
from unhiss.inference.takes_page import TakesPage
from unhiss.log import log, progress
from unhiss.paths import user_path

_MOST_ERRORS_SHOWN = 10


class Inputs:
    """The files that `generate.input`, or `generate.mel_path` alone, stands for."""

    def __init__(self, pipeline: Pipeline, config: Config, request: Request) -> None:
        self._pipeline, self._config, self._request = pipeline, config, request
        key, paired = "generate.input", pipeline.conditioning.paired
        suffixes, kinds = AUDIO_SUFFIXES, "audio files"
        if request.input is None:
            key, suffixes, kinds = "generate.mel_path", MEL_SUFFIXES, "mels (.npy, .pt)"
            pipeline.conditioning.needs_paired(key)
        elif paired:
            suffixes, kinds = suffixes | MEL_SUFFIXES, f"mels (.npy, .pt) or {kinds}"
        source = user_path(request[key])
        if not request[key] or not source.exists():
            raise InputError(f"{key}={request[key]} does not exist. Check the path.")
        self.root = source if source.is_dir() else source.parent
        self.paths = find_files(source, suffixes) if source.is_dir() else [source.name]
        if not self.paths:
            raise InputError(f"{key}={source} holds no {kinds}. Check the path.")
        if any(map(is_mel_file, self.paths)):
            pipeline.conditioning.needs_paired(key)
        self._read_tracks = paired and paired.reader(config).of_files(self.root, self.paths)

    def render(self, folder: Path, step: int, on_file: OnFile | None = None) -> str:
        """Write what can be written, and say what was. A bad file is an error only at the end."""
        tally, page = Tally(), TakesPage(folder)
        failures: dict[str, InputError] = {}
        if folder.resolve() == self.root.resolve() and any(map(is_mel_file, self.paths)):
            if audio := [path for path in self.paths if not is_mel_file(path)]:
                log.info(f"Taken as earlier output, and left alone: {abridge(audio)}")
            self.paths = list(filter(is_mel_file, self.paths))
        names = _output_names(self.paths)
        taken = {name.casefold() for name in names.values()}
        for path in progress(self.paths, unit="file"):
            try:
                plans = self._plans(path)
            except InputError as error:
                if len(self.paths) == 1:
                    raise
                failures[path] = error
                if len(failures) <= _MOST_ERRORS_SHOWN:
                    warnings.warn(f"No audio: {error}", stacklevel=2)
                continue
            count = sum(plan.count for plan in plans)
            endings = [f"_{number}" for number in range(count)] if count > 1 else [""]
            if (exact := self._pipeline.conditioning.exact) and _asks_for_others(self._request):
                endings = [f" {exact._tags(plans[0].request, x)['name']}" for x in range(count)]
            clashes = any(end and (names[path] + end).casefold() in taken for end in endings)
            takes = ((plan, x) for plan in plans for x in self._pipeline.run(plan.request))
            for ending, (plan, take) in zip(endings, takes, strict=True):
                stems = numbered(folder / ((path if clashes else names[path]) + ending))
                encoding = encoding_for(plan, self._config, take, step, str(self.root / path))
                chunks = with_progress(take.chunks, plan)
                gain = write_audio(chunks, stems, encoding, tally, take.level)
                if gain and tally.last and on_file:
                    on_file(take, tally.last, encoding)
                elif gain and tally.last and count > 1:
                    page.add(take.number, take.title, tally.last, encoding)
        place = tally.last if tally.written == 1 else folder
        summary = tally.notes() + ([f"Audio: {place}"] if tally.written else [])
        summary += [f"Page:  {written}"] if (written := page.write()) else []
        if failures:
            lost = f"{len(failures)} of {len(self.paths)} files gave no audio: {abridge(failures)}."
            summary.insert(0, lost)
        if failures or tally.broken:
            raise InputError("\n".join(summary))
        return "\n".join(summary)

    def only_plans(self) -> list[Plan]:
        """Those of the one file that a stream can hold, as others may differ in rate."""
        if len(self.paths) > 1:
            raise InputError(
                f"generate.stdout takes one input, and {self.root} holds {len(self.paths)}. "
                "Name one of them, or drop generate.stdout."
            )
        return self._plans(self.paths[0])

    def _plans(self, path: str) -> list[Plan]:
        if not self._read_tracks:
            return [self._pipeline.plan(self._pipeline.with_input(self._request, self.root / path))]
        requests = [dataclasses.replace(self._request, track=x) for x in self._read_tracks(path)]
        return list(map(self._pipeline.plan, requests))


def _asks_for_others(request: Request) -> bool:
    """Whether a note or a tempo in the input's name would mislead."""
    return request.note is not None or request.bpm is not None


def _output_names(paths: list[str]) -> dict[str, str]:
    """Each path without its ending, unless that is all that tells it from another."""
    stems = {
        path: mel_stem(path) if is_mel_file(path) else path.rsplit(".", 1)[0] for path in paths
    }
    uses = Counter(stem.casefold() for stem in stems.values())
    return {path: stem if uses[stem.casefold()] == 1 else path for path, stem in stems.items()}
