"""Damaged audio, which makes a model a restorer."""

import math
from pathlib import Path

from unhiss.conditioning.base import Conditioner
from unhiss.conditioning.request import Request
from unhiss.data.corpus import Corpus
from unhiss.data.damaged_examples import DamagedExamples
from unhiss.data.files import find_files
from unhiss.data.pairs import Pairs
from unhiss.data.segments import Segments
from unhiss.data.survey import survey
from unhiss.editing.recording import Recording
from unhiss.errors import InputError
from unhiss.log import log
from unhiss.paths import user_path
from unhiss.registry import register

_NOT_FOR_RESTORING = "inpaint seconds loop morph_seed morph_label label".split()


@register("conditioner", "damage")
class Damage(Conditioner):
    """The network needs no values from it, as it starts from the damaged audio itself."""

    _corpus: Corpus | None = None  # The one that the noise and the pairs were read for.

    @property
    def kinds(self) -> list[str]:
        return list(self.settings["model.damage"])

    def examples(self, audio: Segments, is_training: bool) -> DamagedExamples:
        if self._corpus is not audio.corpus:
            paired = self._folder("dataset.input_path")
            noise = None if paired else self._folder("dataset.noise_path")
            self._noise = _noise(noise, audio.corpus.rate) if noise else None
            self._pairs = Pairs(paired, audio.corpus, log.info) if paired else None
            self._corpus = audio.corpus
        return DamagedExamples(audio, self.kinds, self._noise, self._pairs, is_training)

    def check(self, request: Request) -> None:
        for key in _NOT_FOR_RESTORING:
            if request[key] != Request()[key]:
                raise InputError(f"A restorer mends its input as it is, so drop generate.{key}.")
        if request.recording is None:
            raise InputError(
                "This model restores recordings, and was given none. Set generate.input to a file "
                "or a folder, or pass `input` from Python."
            )
        if (request.n_samples or 1) > 1:
            raise InputError("A restorer has one result for each input. Drop generate.n_samples.")

    def rate_for(self, recording: Recording) -> int:
        own = self.settings["dataset.sampling_rate"] * ("bandwidth" in self.kinds)
        return max(recording.rate, int(own))

    def tell_cutoff(self, name: str, recording: Recording) -> None:
        if "bandwidth" not in self.kinds:
            return
        cutoff = recording.known_up_to(self.settings["dataset.sampling_rate"], adds_highs=True)
        if math.isfinite(cutoff):
            log.info(f"{name}: adding highs above {cutoff / 1000:.1f} kHz")
        else:
            log.info(
                f"{name}: no cutoff found, so no highs added. If hiss hides one, denoise first."
            )

    def _offer(self) -> str:
        return f"generate.input, to mend its {' and '.join(self.kinds)}"

    def _folder(self, key: str) -> Path | None:
        if self.settings[key] is None:
            return None
        if not (self.settings[key] and (folder := user_path(self.settings[key])).is_dir()):
            raise InputError(f"{key}={self.settings[key]} is not a folder. Check the path.")
        return folder


def _noise(folder: Path, rate: int) -> Corpus:
    clips = survey(folder, find_files(folder))
    for clip in clips:
        if clip.problem:
            log.info(f"Skipping {folder / clip.path}: {clip.problem}")
    if not (clips := [clip for clip in clips if not clip.problem]):
        raise InputError(
            f"dataset.noise_path={folder} holds no usable audio. Check the path, or drop the key "
            "to learn from synthetic noise alone."
        )
    corpus = Corpus(folder, clips, rate, 1)
    log.info(f"Noise: {len(clips)} files, {corpus.lengths.sum() / rate / 60:.1f} min")
    return corpus
