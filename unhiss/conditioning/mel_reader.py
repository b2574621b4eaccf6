"""The mels that a vocoder is asked to render: from arrays, mel files or recordings."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.format import AudioFormat, build_mel
from unhiss.conditioning.mel_range import diagnose_range, measure_range, restyle
from unhiss.configs.schema import Config
from unhiss.data.decode import diagnose, read_conformed, refuse_unusable
from unhiss.data.files import FileFinder, find_files
from unhiss.data.mel_files import MEL_SUFFIXES, MelFiles, as_mels, mel_stem
from unhiss.data.segments import PEAK
from unhiss.editing.backlog import Backlog
from unhiss.editing.tracks import LiveTrack, Track
from unhiss.errors import InputError, abridge
from unhiss.paths import user_path

_MOST_DIAGNOSES = 3
_FRAMES_FOR_A_RANGE = 400  # Of a stream. Fewer may all be a pause.
_LOUDEST_BAND = 1e12  # Beyond this, squares overflow.


class MelReader:
    """Brings what a user has into the model's own style. `trained` is its mels' range."""

    def __init__(self, config: Config, trained: list[float]) -> None:
        self._config, self._trained, self._odd = config, trained, 0
        self._settings, style = config.settings(), config.generate.mel_style
        self._audio = AudioFormat.of(self._settings)
        self._own = build_mel(self._settings)
        self._theirs = build_mel(self._settings, style) if style else self._own
        if self._own.style.scale != self._theirs.style.scale:
            raise InputError(
                f"generate.mel_style={style} has other filters than this model's "
                f"{config.dataset.mel_style}, so no conversion is exact. Train a vocoder with "
                f"dataset.mel_style={style}, or pass the audio as generate.input."
            )

    def of_files(self, root: Path, paths: list[str]) -> Callable[[str], list[Track]]:
        """A function that reads one of `paths`, which may be a recording or a file of mels."""
        n_mels, axes = self._config.dataset.n_mels, self._config.generate.mel_axes
        files = MelFiles(root, list(filter(is_mel_file, paths)), n_mels, axes)

        def read(path: str) -> list[Track]:
            if is_mel_file(path):
                return self.from_values(files.read(path), str(root / path))
            return [self.from_recording(root / path)]

        return read

    def from_values(self, mels: Tensor, source: str) -> list[Track]:
        """One for each of [batch, n_mels, frames]."""
        if self._theirs.style.zero == 0:  # In a plain log, zero is a roar rather than silence.
            is_padding = (mels == 0).all(1, keepdim=True).flip(-1).cummin(-1).values.flip(-1)
            if is_padding.any():
                warnings.warn(f"{source} ends in frames of zeros, taken as silence.", stacklevel=2)
                mels = mels.masked_fill(is_padding, math.log(self._theirs.style.floor))
        self._check_range(mels, source)
        return [
            Track.whole(self._own.convert(mel, self._theirs), self._audio, self._theirs.offset)
            for mel in mels
        ]

    def from_chunks(self, chunks: Iterable[tuple[str, Tensor | np.ndarray]]) -> LiveTrack:
        """From chunks and their names. None is read before its frames are needed."""
        backlog = Backlog(self._checked(chunks))

        def take(count: int) -> Tensor:
            return self._own.convert(backlog.take(count), self._theirs)

        return LiveTrack(take, self._audio, self._theirs.offset)

    def _checked(self, chunks: Iterable[tuple[str, Tensor | np.ndarray]]) -> Iterator[Tensor]:
        n_mels, axes = self._config.dataset.n_mels, self._config.generate.mel_axes
        opening, has_warned = torch.zeros(1, n_mels, 0), False
        for name, chunk in chunks:
            if chunk.ndim == 1:  # One frame.
                chunk = chunk[None] if axes == "frames_first" else chunk[:, None]
            elif axes == "auto" and chunk.ndim:  # The first chunk decides for all.
                is_turned = chunk.shape[-1] == n_mels != chunk.shape[-2]
                axes = "frames_first" if is_turned else "bins_first"
            mels = as_mels(chunk, n_mels, name, axes)
            if len(mels) > 1:
                raise InputError(f"{name} is a batch of {len(mels)}. Stream each mel by itself.")
            if self._theirs.style.zero == 0 and (is_padding := (mels == 0).all(1, True)).any():
                if not has_warned:
                    warnings.warn(f"{name} has frames of zeros, taken as silence.", stacklevel=2)
                mels = mels.masked_fill(is_padding, math.log(self._theirs.style.floor))
                has_warned = True
            if self._is_too_loud(mels):
                self._check_range(mels, name)
            if room := _FRAMES_FOR_A_RANGE - opening.shape[-1]:
                opening = torch.cat([opening, mels[..., :room]], -1)
                if opening.shape[-1] == _FRAMES_FOR_A_RANGE:
                    self._check_range(opening, "mel")
            yield mels[0]
        if opening.shape[-1] < _FRAMES_FOR_A_RANGE:
            self._check_range(opening, "mel")

    def _is_too_loud(self, mels: Tensor) -> bool:
        return bool(self._theirs.bands(mels.max()) > _LOUDEST_BAND)

    def _check_range(self, mels: Tensor, source: str) -> None:
        found = measure_range(mels)
        if found and self._theirs.style != self._own.style:
            found = list(restyle((found[0], found[1]), self._theirs, self._own))
        diagnosis = diagnose_range(found, self._trained, self._settings)
        if self._is_too_loud(mels):
            raise InputError(f"{source} is far too loud: {diagnosis or 'check its scaling.'}")
        if diagnosis:
            # A folder's files usually share one fault, so only the first few spell it out.
            self._odd += 1
            reason = f": {diagnosis}" if self._odd <= _MOST_DIAGNOSES else " too."
            warnings.warn(f"{source} may sound wrong{reason}", stacklevel=2)

    def from_recording(self, path: Path) -> Track:
        def blocks() -> Iterator[Tensor]:
            for block in read_conformed(path, self._audio.sampling_rate, 1, repair):
                yield torch.from_numpy(np.array(block))

        with refuse_unusable(path):
            length, energy, peak, repair = 0, 0.0, 1e-7, diagnose(path)
            for block in blocks():
                length, energy = length + block.numel(), energy + float(block.square().sum())
                peak = max(peak, float(block.abs().max()))
            gain = PEAK / peak if self._config.dataset.normalize else 1.0
            values = torch.cat(list(self._analyse(gain * block for block in blocks())), dim=-1)
        return Track(values, length, level=math.sqrt(energy / length))

    def _analyse(self, blocks: Iterable[Tensor]) -> Iterator[Tensor]:
        """The frames of the whole recording's mel, a block [1, samples] at a time."""
        size, hop = self._audio.filter_length, self._audio.hop_length
        context = -(-size // hop)  # Frames this near to a cut see the padding.
        pending, done = torch.zeros(1, 0), 0
        for block in blocks:
            pending = torch.cat([pending, block], dim=-1)
            if (ready := pending.shape[-1] // hop - context) > context:
                yield self._own(pending[None])[0, :, done:ready]
                pending, done = pending[:, (ready - context) * hop :], context
        pending = torch.nn.functional.pad(pending, (0, max(0, size - pending.shape[-1])))
        yield self._own(pending[None])[0, :, done:]

    def named(self, name: str) -> Track:
        """`generate.mel_name`: a file in `generate.mel_path`, or else one of the recordings."""
        config, folder = self._config, self._config.generate.mel_path
        if folder is None:
            root = user_path(config.dataset.data_path or "")
            recordings = find_files(root) if config.dataset.data_path and root.is_dir() else []
            if not (matches := FileFinder(recordings).find(name)):
                raise InputError(
                    f"generate.mel_name={name} is not a recording in {config.dataset.data_path}. "
                    "Set dataset.data_path to its folder, or generate.mel_path to a folder of mels."
                )
            return self.from_recording(root / _only(matches, name))
        root = user_path(folder)
        paths = find_files(root, MEL_SUFFIXES) if root.is_dir() else []
        names = {path: (path, mel_stem(path), str(Path(path).with_suffix(""))) for path in paths}
        if not (matches := [path for path in paths if name in names[path]]):
            raise InputError(
                f"{folder} holds no mel called {name} (ending in .npy or .pt). Check "
                "generate.mel_path and generate.mel_name."
            )
        path = _only(matches, name)
        mels = self.of_files(root, paths)(path)
        if len(mels) > 1:
            raise InputError(f"{root / path} holds {len(mels)} mels. Pass it as generate.input.")
        return mels[0]


def is_mel_file(path: str) -> bool:
    return Path(path).suffix.lower() in MEL_SUFFIXES


def _only(matches: list[str], name: str) -> str:
    if len(matches) > 1:
        raise InputError(f"generate.mel_name={name} could be {abridge(matches)}. Name one in full.")
    return matches[0]
