"""What training would find in a folder, and the experiment that suits it."""

import itertools
import math
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unhiss.assembly.recordings import Recordings
from unhiss.audio.mono import mono
from unhiss.audio.notes import note_name
from unhiss.audio.pitch import find_notes, looks_like_notes
from unhiss.audio.tempo import find_loop
from unhiss.audio.tempo_tags import looks_like_loops
from unhiss.configs.schema import Config
from unhiss.data.files import find_files
from unhiss.editing.reading import read_audio
from unhiss.errors import InputError
from unhiss.paths import user_path

_MOST_HEARD = 400  # Files whose notes or tempi are found.
_NOTE_SECONDS, _LOOP_SECONDS = 10, 600
_MOST_OTHERS = 1000


class Survey(NamedTuple):
    files: tuple[str, ...]  # Those that training would use, relative to the folder.
    minutes: float
    labels: dict[str, int]  # Each one's number of files.
    notes: tuple[str, ...]  # For an instrument, from low to high.
    tempi: tuple[float, ...]  # For loops, from slow to fast.
    skipped: dict[str, str]  # Why, for each other file.
    experiment: str


def survey(folder: str | os.PathLike[str]) -> Survey:
    """Read a folder as training would. It is cached, so training need not read it again."""
    if not (folder and (root := user_path(folder)).is_dir()):
        raise InputError(f"{os.fspath(folder)!r} is not a folder. Check the path.")
    names = find_files(root)
    experiment = "instrument" if looks_like_notes(names) else "folder"
    experiment = "loops" if experiment == "folder" and looks_like_loops(names) else experiment
    space = {"instrument": "harmonics", "loops": "beats", "folder": "magnitudes"}[experiment]
    config = Config().replace({"dataset.data_path": str(root), "model.representation": space})
    recordings = Recordings(config, lambda _: None)
    clips, skipped = recordings.clips, dict(recordings.skipped)
    heard = clips[:: math.ceil(len(clips) / _MOST_HEARD)]

    found: dict[str, float | None] = {}
    if experiment == "instrument":
        for rate in {clip.rate for clip in heard}:
            found |= _notes(root, [clip.path for clip in heard if clip.rate == rate], rate)
    for clip in heard if experiment == "loops" else ():
        loop = find_loop(root / clip.path, _sound(root / clip.path, _LOOP_SECONDS), clip.rate)
        found[clip.path] = loop.bpm if loop and loop.beats >= 4 else None
    values = sorted(x for x in found.values() if x is not None)
    if 2 * len(values) < len(found):  # The names misled.
        experiment, found, values = "folder", {}, []
    lack = "clear pitch" if experiment == "instrument" else "steady tempo and a whole bar"
    skipped |= {path: f"it has no {lack}" for path, value in found.items() if value is None}
    audio, others = set(names), (x for x in root.glob("**/[!.]*") if x.is_file())
    unknown = (x for path in others if (x := path.relative_to(root).as_posix()) not in audio)
    for path in itertools.islice((x for x in unknown if "/." not in f"/{x}"), _MOST_OTHERS):
        skipped[path] = "it is not among the folder's audio files"
    used = [x for x in zip(clips, recordings._file_labels, strict=True) if x[0].path not in skipped]
    return Survey(
        tuple(clip.path for clip, _ in used),
        sum(clip.samples / clip.rate for clip, _ in used) / 60,
        dict(sorted(Counter(label for _, label in used if label).items())),
        tuple(dict.fromkeys(note_name(round(x)) for x in values if experiment == "instrument")),
        tuple(dict.fromkeys(round(x, 1) for x in values if experiment == "loops")),
        dict(sorted(skipped.items())),
        experiment,
    )


def _sound(path: Path, seconds: float) -> np.ndarray:
    return mono(read_audio(path, seconds)[0]).numpy()


def _notes(root: Path, paths: list[str], rate: int) -> dict[str, float | None]:
    pitches = find_notes(
        paths, lambda x: _sound(root / paths[x], _NOTE_SECONDS), rate, lambda _: None
    )
    return dict(zip(paths, pitches, strict=True))
