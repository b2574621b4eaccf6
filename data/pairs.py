"""A user's own damaged recordings, each matched to its clean one and lined up with it."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from unhiss.data.cache import remembered
from unhiss.data.corpus import Corpus
from unhiss.data.files import FileFinder, find_files
from unhiss.data.survey import survey
from unhiss.errors import InputError, abridge

_MOST_SECONDS_APART, _COMPARED_SECONDS, _LEAST_LIKENESS = 0.25, 10, 0.08
_MOST_DRIFT_SECONDS = 0.001
_KEY = "dataset.input_path"


class Pairs:
    def __init__(self, root: Path, clean: Corpus, report: Callable[[str], None]) -> None:
        everything = find_files(root)
        finder = FileFinder(everything)
        found = [
            finder.find(x) or finder.find(str(PurePosixPath(x).with_suffix("")))
            for x in clean.paths
        ]
        if lone := [path for path, x in zip(clean.paths, found, strict=True) if len(x) != 1]:
            raise InputError(
                f"{_KEY}={root} needs one file of the same name for each clean one, and has none "
                f"or several for {abridge(lone)}. Add or rename those, or move the clean ones away."
            )
        clips = survey(root, [x[0] for x in found])
        for clip in clips:
            if clip.problem:
                raise InputError(
                    f"Cannot use {root / clip.path}: {clip.problem}. Replace the file."
                )
        if spare := sorted({*everything} - {clip.path for clip in clips}):
            report(f"Leaving out {len(spare)} files of {_KEY} with no clean one: {abridge(spare)}")
        self._clean, self._damaged = clean, Corpus(root, clips, clean.rate, 1)
        apart = np.abs(self._damaged.lengths - clean.lengths) / clean.rate
        if odd := [
            f"{x} ({gap:.2f} s)"
            for x, gap in zip(clean.paths, apart, strict=True)
            if gap > _MOST_SECONDS_APART
        ]:
            raise InputError(
                f"These files of {_KEY} differ in length from their clean ones: {abridge(odd)}. "
                "Trim each pair to the same passage."
            )
        keys = [*clean.keys, *self._damaged.keys]
        self._fits = remembered(root, f"pairs{clean.rate}", keys, self._fit_all)
        late = zip(clean.paths, self._fits, strict=True)
        if moved := [f"{x} ({1000 * lag / clean.rate:+.1f} ms)" for x, (lag, _) in late if lag]:
            report(f"Moving {len(moved)} files of {_KEY} that are out of line: {abridge(moved)}")

    def read(self, clip: int, start: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The clean [samples] at the level that it has within the damaged, and the damaged."""
        lag, gain = self._fits[clip]
        clean = _read(self._clean, clip, start, length)
        return clean * np.float32(gain), _read(self._damaged, clip, start + lag, length)

    def _fit_all(self) -> list[Any]:
        return [self._fit(clip) for clip in range(len(self._clean.paths))]

    def _fit(self, clip: int) -> tuple[int, float]:
        rate, name = self._clean.rate, self._damaged.root / self._damaged.paths[clip]
        onset, end = int(self._clean.onsets[clip]), int(self._clean.lengths[clip])
        count = min(end - onset, _COMPARED_SECONDS * rate)
        lag, gain, likeness = self._match(clip, onset, count)
        if likeness < _LEAST_LIKENESS:
            raise InputError(
                f"{name} does not hold the same sound as its clean file. Pair the right ones."
            )
        if end - onset > 2 * count:
            last, _, likeness = self._match(clip, end - count, count)
            if likeness >= _LEAST_LIKENESS and abs(last - lag) > _MOST_DRIFT_SECONDS * rate:
                raise InputError(
                    f"{name} drifts by {1000 * abs(last - lag) / rate:.0f} ms from its clean file. "
                    "Stretch it to match, or cut both into short clips."
                )
        return lag, gain

    def _match(self, clip: int, start: int, count: int) -> tuple[int, float, float]:
        """The lag, the gain and the correlation. Half whitened, so that a pitch cannot fool it."""
        clean, damaged = (_read(x, clip, start, count) for x in (self._clean, self._damaged))
        size, reach = 1 << (2 * count).bit_length(), round(_MOST_SECONDS_APART * self._clean.rate)
        cross = np.fft.rfft(damaged, size) * np.fft.rfft(clean, size).conj()
        lags = np.arange(-min(reach, count // 2), min(reach, count // 2) + 1)
        lag = int(lags[np.abs(np.fft.irfft(cross / (np.abs(cross) ** 0.5 + 1e-12))[lags]).argmax()])
        damaged = _read(self._damaged, clip, start + lag, count)
        shared, own = float(clean @ damaged), float(clean @ clean) + 1e-20
        return lag, shared / own, abs(shared) / (own * float(damaged @ damaged) + 1e-20) ** 0.5


def _read(corpus: Corpus, clip: int, start: int, length: int) -> np.ndarray:
    return corpus.read(clip, start, length)[0] / np.float32(corpus.full_scale)
