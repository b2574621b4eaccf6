"""From the `dataset.` keys to segments for training and validation."""

import dataclasses
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unhiss.assembly.band_choices import choose_for_bands
from unhiss.assembly.build import clip_length
from unhiss.assembly.choices import choose_format, choose_noise_levels
from unhiss.audio.format import AudioFormat, build_mel
from unhiss.audio.pitch import looks_like_notes
from unhiss.audio.tempo_tags import looks_like_loops
from unhiss.conditioning.base import Files
from unhiss.configs.schema import Config, DatasetConfig
from unhiss.data import splits
from unhiss.data.augmentation import Augmentation
from unhiss.data.copies import find_copies
from unhiss.data.corpus import Corpus
from unhiss.data.drums import drum_folder
from unhiss.data.files import find_files
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.data.labels import assign_labels
from unhiss.data.mel_files import MelFiles
from unhiss.data.paired_mels import PairedMels, pair_mels
from unhiss.data.segments import Segments, crop_ranges
from unhiss.data.survey import Clip, choose_channels, choose_rate, survey
from unhiss.errors import InputError, abridge
from unhiss.paths import user_path

_LONG_SECONDS = 120
_TRACK_SECONDS = 30
_NOTE_OR_TEMPO = re.compile(r"[a-g][#sb♯♭]?-?\d?|(bpm\W?)?[\d.]+(\W?bpm)?", re.IGNORECASE)
_REPAIRS = {  # By the field of `Repair`.
    "offsets": "Removing a DC offset from",
    "bits": "Scaling down floats on the scale of integers in",
    "signs": "Inverting a channel, which would cancel in a mono mix, of",
}


@dataclass(frozen=True)
class Splits(Files):
    config: Config  # With what the data decided filled in.
    fingerprints: Tensor


class Recordings:
    """A dataset's usable files with their labels, before any format is chosen for them."""

    def __init__(
        self, config: Config, report: Callable[[str], None], key: str = "dataset.data_path"
    ) -> None:
        dataset, self._config, self._key, self._report = config.dataset, config, key, report
        self.root = drum_folder() if dataset.source == "drums" else dataset.folder()
        self._paths = find_files(self.root)
        if dataset.source == "speech_commands":
            self._paths = splits.spoken_digits(self.root, self._paths, report)
        self._read(report)

    def follow(self, fingerprints: Tensor, labels: Sequence[str]) -> None:
        """Read the files as did the run that has these. An export has no fingerprints.

        A run of release 0.1 goes on with no repairs, and with its copies, labels and split.
        """
        known = set(fingerprints.tolist())
        raw = known.isdisjoint(self._usable) if known else set(labels) != set(self.labels)
        if raw or not known <= set(self.fingerprints.tolist()):
            before = self._file_labels, any(any(clip.repair) for clip in self.clips)
            self._read(lambda _: None, raw, known)
            is_its_data = not known.isdisjoint(self._usable)
            if raw and is_its_data and before != (self._file_labels, False):
                self._report("This run began with its files as they are, and keeps them all so.")

    def _read(
        self, report: Callable[[str], None], raw: bool = False, known: Set[int] = frozenset()
    ) -> None:
        dataset, clips = self._config.dataset, survey(self.root, self._paths, raw)
        _report_faults(clips, report)
        self.clips = [clip for clip in clips if not clip.problem]
        self.unusable = len(clips) - len(self.clips)
        self.skipped = {clip.path: clip.problem for clip in clips if clip.problem}
        self._usable = {clip.fingerprint for clip in self.clips}
        if not self.clips:
            raise InputError(
                f"{self._key}={dataset.data_path} holds no usable audio. {dataset.how_to_get}"
            )
        self._mel_root = user_path(dataset.mel_path or "")
        self._mel_paths: dict[str, str] = {}
        if dataset.mel_path:
            self._mel_paths = pair_mels(self._mel_root, [clip.path for clip in self.clips], report)
            self.clips = [clip for clip in self.clips if clip.path in self._mel_paths]
        keeps_all = raw or self._key == "evaluate.samples"  # A model that repeats itself must show.
        if copies := {} if keeps_all else find_copies(self.root, self.clips, known):
            pairs = (f"{copy} (= {original})" for copy, original in sorted(copies.items()))
            report(f"Leaving out {len(copies)} links or copies: {abridge(pairs)}")
            self.skipped |= {copy: f"it is a copy of {first}" for copy, first in copies.items()}
            self.clips = [clip for clip in self.clips if clip.path not in copies]
            left = {clip.path.rpartition("/")[0] for clip in self.clips}
            if emptied := sorted({path.rpartition("/")[0] for path in copies} - left - {""}):
                report(f"These folders hold only copies, and so give no label: {abridge(emptied)}")
        self.fingerprints = torch.tensor([clip.fingerprint for clip in self.clips])
        paths = [clip.path for clip in self.clips]
        follows_input = self._config.is_paired or self._config.model.damage
        source = "none" if follows_input and dataset.labels == "auto" else dataset.labels
        self._file_labels = assign_labels(self.root, paths, source, report, copies, raw)
        if self._config.is_exact and source == "auto" and _are_notes_or_tempi(self._file_labels):
            self._file_labels = [None] * len(paths)
        self.labels = sorted({label for label in self._file_labels if label})
        self._corpus: Corpus | None = None
        self._by_time = np.zeros(len(paths), bool)
        self._held_out = np.array(self._split(dataset, paths))

    def advice(self) -> str | None:
        """For a folder whose names say that another experiment would serve it better."""
        paths, config = [clip.path for clip in self.clips], self._config
        if config.is_exact or config.is_paired or config.model.conditioners or config.model.damage:
            return None
        if looks_like_notes(paths):
            return "These look like notes. With experiment=instrument you can ask for any pitch."
        if looks_like_loops(paths):
            return "These look like loops. With experiment=loops you can ask for any tempo."
        return None

    def _split(self, dataset: DatasetConfig, paths: list[str]) -> list[bool]:
        if dataset.holdout:
            held_out = splits.held_out_by_pattern(paths, self._file_labels, dataset.holdout)
            if not any(held_out):
                self._report(f"dataset.holdout={dataset.holdout} matches no file.")
            return held_out
        is_listed = dataset.source == "speech_commands"
        if is_listed and (listed := splits.listed(self.root, "validation")):
            return [path in listed for path in paths]
        # Held out whole, one long recording could take most of the data with it.
        is_long = np.array([clip.samples > _LONG_SECONDS * clip.rate for clip in self.clips])
        short = np.flatnonzero(~is_long)
        by_share = np.zeros(len(paths), bool)
        by_share[short] = splits.held_out_by_share(
            [self.clips[clip].name for clip in short],
            [self._file_labels[clip] for clip in short],
            dataset.validation_fraction,
        )
        if dataset.validation_fraction:
            self._by_time = is_long | (len(paths) < splits.FEWEST_TO_HOLD_OUT)
        return by_share.tolist()

    def corpus(self, dataset: DatasetConfig) -> Corpus:
        rate = dataset.sampling_rate or choose_rate(self.clips)
        form = rate, dataset.channels or choose_channels(self.clips)
        if self._corpus is None or form != (self._corpus.rate, self._corpus.channels):
            self._corpus = Corpus(self.root, self.clips, *form)
        return self._corpus

    def open(self, config: Config, describe: bool = True) -> Splits:
        """Choose the keys that `config` leaves to the data, and decode the files to that format."""
        corpus = self.corpus(dataset := config.dataset)
        form = {"dataset.sampling_rate": corpus.rate, "dataset.channels": corpus.channels}
        config = config.replace(form)
        if config.has_bands:
            trained, held_out = self._split_music(dataset, corpus)
            report = self._report if describe else lambda _: None
            config = choose_for_bands(config, corpus, trained, report)
        config = choose_noise_levels(choose_format(config, self.clips, corpus.rate))
        numbers = {label: number for number, label in enumerate(self.labels)}
        mels = self._open_mels(config, corpus) if dataset.mel_path else None

        labels = np.array([numbers.get(label or "", -1) for label in self._file_labels])
        length = clip_length(config)
        if not config.has_bands:
            ranges, share = crop_ranges(corpus, length, dataset.crop), dataset.validation_fraction
            flags = self._held_out, self._by_time
            trained, held_out = splits.split_ranges(ranges, *flags, share, length)

        if not len(trained):
            raise InputError(
                f"All of the distinct audio in {self.root} is held out, and none is left to train "
                "on. Add other files, or list fewer for validation."
            )
        if describe:
            self._describe(config, corpus, trained, held_out)
        audio = Segments(corpus, trained, labels, length, dataset.normalize, mels)
        training = dataclasses.replace(
            audio,
            seed=config.train.seed,
            augmentation=self._augmentation(config),
            repeats=config.augment.repeats,
            # A pack's one cowbell is asked for as often as its fifty kicks.
            is_balanced="prompt" in config.conditioners and not config.has_bands,
        )
        validation = audio.plain(held_out) if len(held_out) else None
        paths = [self.root / clip.path for clip in self.clips]
        files = self.root, paths, self.labels, training, validation
        return Splits(*files, config, self.fingerprints)

    def _split_music(self, dataset: DatasetConfig, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Each piece of music is unlike the others, so it gives its end and not its whole self."""
        held_out, by_time, length = self._held_out, self._by_time, SHORTEST_SECONDS * corpus.rate
        spans, share = corpus.active_spans, dataset.validation_fraction
        if share and not dataset.holdout:
            is_long = corpus.lengths >= np.where(held_out, 4 * length, _TRACK_SECONDS * corpus.rate)
            held_out, by_time = held_out & ~is_long, by_time | is_long
        return splits.split_ranges(spans, held_out, by_time, share, length, has_gap=False)

    def _open_mels(self, config: Config, corpus: Corpus) -> PairedMels:
        log_mel = build_mel(config.settings())
        paths = [self._mel_paths[clip.path] for clip in self.clips]
        files = MelFiles(self._mel_root, paths, config.dataset.n_mels)
        return PairedMels(files, corpus.lengths.tolist(), log_mel)

    def _augmentation(self, config: Config) -> Augmentation:
        changes = config.augment
        if config.dataset.mel_path:
            names = "gain_db shift_seconds speed decay tilt_db mixup".split()
            keys, usual = (f"augment.{name}" for name in names), Config()
            if unused := [key for key in keys if config.get(key) != usual.get(key)]:
                self._report(f"Not used, as the given mels cannot follow: {', '.join(unused)}")
            return Augmentation(polarity=changes.polarity, erase=changes.erase)
        shift = round(changes.shift_seconds * AudioFormat.of(config.settings()).sampling_rate)
        names = "gain_db polarity mixup erase speed decay tilt_db".split()
        return Augmentation(shift=shift, **{name: getattr(changes, name) for name in names})

    def _describe(
        self, config: Config, corpus: Corpus, training: np.ndarray, validation: np.ndarray
    ) -> None:
        audio = AudioFormat.of(config.settings())
        held_out, rate = len(self.clips) - len(np.unique(training[:, 0])), audio.sampling_rate
        split = f"{len(self.clips) - held_out} for training"
        ends = len(np.unique(validation[:, 0])) - held_out
        split += f", {held_out} for validation" * bool(held_out or not ends)
        if ends:
            split += f", and the end of {ends} for validation"
        minutes = corpus.lengths.sum() / rate / 60
        self._report(f"Data: {len(self.clips)} files, {minutes:.1f} min; {split}")
        silent = minutes - np.diff(corpus.active_spans[:, 1:]).sum() / rate / 60
        if silent >= 0.05:
            self._report(f"Crops avoid {silent:.1f} min of silence.")
        self._report(
            f"Format: {rate} Hz, {'mono' if audio.channels == 1 else 'stereo'}, segments of "
            f"{audio.segment_length} samples ({audio.segment_length / rate:.2f} s)"
        )
        self._report(f"Labels: {abridge(self.labels, 20) or 'none'}")


def _are_notes_or_tempi(labels: Sequence[str | None]) -> bool:
    found = [bool(_NOTE_OR_TEMPO.fullmatch(label)) for label in labels if label]
    return 2 * sum(found) > len(found)


def _report_faults(clips: Sequence[Clip], report: Callable[[str], None]) -> None:
    for clip in clips:
        if clip.problem:
            report(f"Skipping {clip.path}: {clip.problem}")
        elif clip.is_truncated:
            report(f"{clip.path} is truncated: using its {clip.samples / clip.rate:.0f} s")
    for kind, action in _REPAIRS.items():
        if paths := [clip.path for clip in clips if getattr(clip.repair, kind)]:
            report(f"{action} {len(paths)} files: {abridge(paths)}")
