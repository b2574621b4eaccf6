"""A given mel for each recording, in one file that is read a segment at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from unhiss.audio.mel import LogMel
from unhiss.data.cache import stamp
from unhiss.data.files import FileFinder, find_files
from unhiss.data.mel_files import MEL_SUFFIXES, MelFiles, mel_stem
from unhiss.data.packed import PackedRows, Write
from unhiss.errors import InputError, abridge

_MOST_FRAMES_APART = 5  # Padding and reduction factors explain this many.


def pair_mels(
    root: Path, recordings: Sequence[str], report: Callable[[str], None]
) -> dict[str, str]:
    """The path inside `root` of each recording's mel, matched by name."""
    if not root.is_dir():
        raise InputError(f"dataset.mel_path={root} is not a folder. Check the path.")
    finder, strays = FileFinder(recordings), []
    pairs: dict[str, str] = {}
    for path in find_files(root, MEL_SUFFIXES):
        matches = finder.find(mel_stem(path))
        if len(matches) > 1:
            raise InputError(
                f"{root / path} could be the mel of {abridge(matches)}. Give dataset.mel_path the "
                "same subfolders as dataset.data_path."
            )
        if not matches:
            strays.append(path)
        elif pairs.setdefault(matches[0], path) != path:
            raise InputError(
                f"{matches[0]} has two mels in {root}: {pairs[matches[0]]} and {path}. Keep one."
            )
    if not pairs:
        raise InputError(
            f"No mel in dataset.mel_path={root} is named after a recording. For "
            f"{recordings[0]}, save {Path(recordings[0]).with_suffix('.npy').name}."
        )
    if strays:
        report(f"{len(strays)} mels have no usable recording: {abridge(strays)}")
    if lone := [path for path in recordings if path not in pairs]:
        report(f"Leaving out {len(lone)} recordings that have no mel: {abridge(lone)}")
    return pairs


class PairedMels:
    """Mel i belongs to a clip of `lengths[i]` samples. Frame k is centred on `offset + k * hop`."""

    def __init__(self, files: MelFiles, lengths: Sequence[int], log_mel: LogMel) -> None:
        hop, self._log_mel, self._lengths = log_mel.stft.hop_length, log_mel, lengths
        self.hop, self.offset = hop, log_mel.offset
        self._silence = float(log_mel.compress(torch.zeros(())))
        keys = [f"{path}:{stamp(files.root / path)}" for path in files.paths]
        fill = partial(_copy, files)
        self._rows = PackedRows(files.root, "mels", files.n_mels, "float32", keys, fill)
        for path, frames, length in zip(files.paths, self._rows.lengths, lengths, strict=True):
            if abs(frames - length / hop) > _MOST_FRAMES_APART:
                raise InputError(
                    f"{files.root / path} has {frames} frames, and its recording has "
                    f"{length / hop:.0f} at dataset.hop_length={hop}. Check the hop and "
                    "dataset.sampling_rate, and predict with the true durations (teacher forcing)."
                )

    def read(self, clip: int, start: int, audio: np.ndarray) -> np.ndarray:
        """[n_mels, frames] for `audio`, the crop from sample `start`, which is a frame's centre."""
        first, length = (start - self.offset) // self.hop, audio.shape[1]
        mel = self._rows.read(clip, first, 1 + length // self.hop, self._silence).T
        if (left := self._lengths[clip] - start) < length:
            # The given mel knows nothing of the cut to the padding, which a vocoder cannot guess.
            whole = (left - self._log_mel.stft.filter_length // 2) // self.hop + 1
            own = self._log_mel(torch.from_numpy(audio.astype(np.float32))[None])[0].numpy()
            ending = slice(max(0, min(whole, self._rows.lengths[clip] - first)), own.shape[1])
            mel[:, ending] = np.maximum(mel[:, ending], own[:, ending])
        return mel


def _copy(files: MelFiles, number: int, write: Write) -> None:
    mels = files.read(path := files.paths[number])
    if len(mels) > 1:
        raise InputError(f"{files.root / path} holds {len(mels)} mels. Save one in each file.")
    write(mels[0].T.numpy())
