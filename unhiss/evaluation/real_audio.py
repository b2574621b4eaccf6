"""The real audio that a model is measured against."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unhiss.assembly.recordings import Recordings
from unhiss.audio.mono import mono
from unhiss.configs.schema import AugmentConfig, Config, dotted
from unhiss.data.loader import in_batches, load_batches
from unhiss.data.segments import Segments
from unhiss.errors import InputError
from unhiss.evaluation.copies import OF_HITS, OF_PASSAGES, CopyTest, likeness
from unhiss.inference.pipeline import Sample
from unhiss.log import log, progress
from unhiss.paths import user_path
from unhiss.storage.checkpoint import Checkpoint

_BATCH, _TAKES_COMPARED = 16, 48
_SEGMENTS_IN_A_GROUP = 8
_SEARCHED_SECONDS = 60
_OVERLAP_SECONDS = 4


@dataclass
class RealAudio:
    segments: Segments
    labels: Sequence[str]
    name: str
    contents: frozenset[object] = frozenset()  # Tells its files from others, under any name.
    unusable: int = 0  # Files that were left out.

    @property
    def rate(self) -> int:
        return self.segments.corpus.rate

    @property
    def copy_test(self) -> CopyTest:
        """Passages if clips are cut from longer sounds. A one-shot's range is just one clip."""
        length, ranges = self.segments.length, self.segments.ranges
        sizes = ranges[:, 2] - ranges[:, 1]
        is_cut = 2 * sizes[sizes != length].sum() > sizes.sum()
        return OF_PASSAGES if is_cut and length >= 2 * self.rate else OF_HITS

    def likeness(self, templates: Sequence[Tensor]) -> Tensor:
        """Each of `copy_test`'s templates' best match in all of this audio."""

        def outlines() -> Iterator[Tensor]:
            passages = map(self.read, self.passages(_SEARCHED_SECONDS, _OVERLAP_SECONDS))
            for audio in progress(passages, "Looking for copies", delay=2):
                yield self.copy_test.outline(audio, self.rate)

        return likeness(templates, outlines)

    def least_for_a_copy(self, label: str | None) -> float:
        """Hits of one drum may all be alike, so a copy must be nearer than another take comes."""
        test, most = self.copy_test, _TAKES_COMPARED * (self.copy_test is OF_HITS)
        takes = [mono(clip.audio) for clip in self.with_label(label).clips(most)]
        if len(takes) < 2:
            return test.least
        templates = [test.template(take, self.rate) for take in takes[::2]]
        alike = likeness(templates, lambda: (test.outline(x, self.rate) for x in takes[1::2]))
        return max(test.least, float(alike.quantile(0.9)))

    def noise(self, labels: Iterable[str | None]) -> Iterator[Sample]:
        """White noise in the format of its clips."""
        generator, channels = torch.Generator().manual_seed(0), self.segments.corpus.channels
        for number, label in enumerate(labels):
            audio = torch.randn(self.segments.length, generator=generator)
            yield Sample(number, label, audio.expand(channels, -1))

    def clips(self, most: int) -> Iterator[Sample]:
        """Segments that do not overlap, in a fixed, shuffled order.

        Those that share a number are from one file, and close together in it.
        """
        length, ranges = self.segments.length, self.segments.ranges
        counts = np.maximum(1, (ranges[:, 2] - ranges[:, 1]) // length)
        tiles = ranges.repeat(counts, axis=0)
        tiles[:, 1] += length * (np.arange(len(tiles)) - (counts.cumsum() - counts).repeat(counts))
        tiles[:, 2] = tiles[:, 1] + length
        segments, count = self.segments.plain(tiles), min(most, len(tiles))
        plan = in_batches(range(count), _BATCH)
        for batch in load_batches(segments, plan, torch.device("cpu")):
            for number, audio in zip(batch.numbers, batch.audio, strict=True):
                clip, start, _ = tiles[segments.place_at(number)].tolist()
                label = int(segments.labels[clip])
                group = (clip << 32) + start // (_SEGMENTS_IN_A_GROUP * length)
                yield Sample(group, self.labels[label] if label >= 0 else None, audio)

    def with_label(self, label: str | None) -> "RealAudio":
        """Just its clips of this label, if it has any."""
        number = self.labels.index(label) if label in self.labels else -1
        ranges = self.segments.ranges
        ranges = ranges[self.segments.labels[ranges[:, 0]] == number]
        segments = self.segments.plain(ranges) if len(ranges) else self.segments
        return dataclasses.replace(self, segments=segments)

    def lasting(self, length: int) -> "RealAudio":
        """The same audio in clips of another length."""
        segments = dataclasses.replace(self.segments, length=length)
        return dataclasses.replace(self, segments=segments.plain())

    def passages(self, seconds: float, overlap: float = 0) -> np.ndarray:
        """Rows of (clip, start, end) that cover all of the audio, none longer than `seconds`."""
        length, rows = round(seconds * self.rate), []
        stride = length - round(overlap * self.rate)
        for clip, start, end in self.segments.ranges.tolist():
            end = min(end, int(self.segments.corpus.lengths[clip]))
            firsts = range(start, max(start + 1, end - length + stride), stride)
            rows += [(clip, first, min(end, first + length)) for first in firsts]
        return np.array(rows)

    def read(self, passage: np.ndarray) -> Tensor:
        """Mono [samples], at the level that training gives it."""
        clip, start, end = passage.tolist()
        audio = self.segments.corpus.read(clip, start, end - start)
        return mono(torch.from_numpy(audio * self.segments.gains[clip])).float()


def run_audio(checkpoint: Checkpoint) -> tuple[RealAudio, RealAudio | None]:
    """The training and the held-out audio of a run."""
    config = _plain(checkpoint.config)
    path = config.dataset.data_path
    if config.dataset.source != "drums" and not (path and user_path(path).is_dir()):
        raise InputError(
            f"Evaluating needs the model's data, and {path or 'it'} is not "
            "here. Pass dataset.data_path=PATH."
        )
    recordings = Recordings(config, log.info)
    trained_on = checkpoint.training.get("files", torch.zeros(0))
    recordings.follow(trained_on, checkpoint.labels)
    if 2 * int(torch.isin(trained_on, recordings.fingerprints).sum()) < len(trained_on):
        raise InputError(
            f"dataset.data_path={recordings.root} is not what this model was trained on. Pass its "
            "own data. To score it against other audio, add evaluate.reference=FOLDER."
        )
    splits = recordings.open(config, describe=False)
    training = _real(recordings, splits.training, "training")
    if splits.validation is None:
        return training, None
    ranges = splits.validation.ranges
    if len(trained_on):  # A file that the run does not know may be a training file, renamed.
        is_known = torch.isin(recordings.fingerprints, trained_on).numpy()[ranges[:, 0]]
        if not is_known.all():
            log.info(f"Leaving out {len({*ranges[~is_known, 0]})} held-out files that are new.")
        ranges = ranges[is_known]
    if not len(ranges):
        return training, None
    return training, _real(recordings, splits.validation.plain(ranges), "held-out")


def folder_audio(key: str, config: Config, labels: str = "auto") -> tuple[RealAudio, Config]:
    """All of the folder that `key` names, and `config` with its open format chosen from that."""
    path = config.get(key)
    if not path or not user_path(path).is_dir():
        raise InputError(f"{key}={path} is not a folder. Check the path.")
    place = {"source": "folder", "data_path": path, "how_to_get": "Check the path."}
    use = {"labels": labels, "holdout": [], "validation_fraction": 0.0}
    config = _plain(config).replace(dotted({"dataset": place | use}))
    recordings = Recordings(config, log.info, key)
    splits = recordings.open(config, describe=False)
    return _real(recordings, splits.training, "reference"), splits.config


def _real(recordings: Recordings, segments: Segments, name: str) -> RealAudio:
    clips = (recordings.clips[number] for number in set(segments.ranges[:, 0].tolist()))
    contents = frozenset((clip.rate, clip.samples, clip.level) for clip in clips)
    return RealAudio(segments, recordings.labels, name, contents, recordings.unusable)


def _plain(config: Config) -> Config:
    config = dataclasses.replace(config, augment=AugmentConfig())
    return config.replace({"dataset.mel_path": None, "train.seed": 0})
