"""Log-mels, which make a model a vocoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unhiss.audio.format import AudioFormat, build_mel
from unhiss.conditioning.base import Conditioner, Files, first_batches
from unhiss.conditioning.mel_range import diagnose_range, measure_range
from unhiss.conditioning.mel_reader import MelReader
from unhiss.conditioning.request import Place, Request
from unhiss.configs.schema import Config
from unhiss.data.augmentation import erase_spans
from unhiss.data.loader import Batch
from unhiss.data.mel_files import as_mels
from unhiss.editing.tracks import Track
from unhiss.errors import InputError
from unhiss.registry import register

_EXAMPLES_FOR_A_RANGE = 256
_CPU = torch.device("cpu")


@register("conditioner", "mel")
class Mel(Conditioner):
    """Frames that say what the whole sound is. Each output thus has a recording to be scored by.

    Its state has the training mels' `range` (mean and deviation), and one `example`.
    """

    along_frames, is_guided = True, False

    def __init__(self, settings: Mapping[str, Any], state: dict[str, Any]) -> None:
        super().__init__(settings, state)
        self.width, self._log_mel = settings["dataset.n_mels"], build_mel(settings)

    def read(self, files: Files) -> None:
        (batch,) = first_batches(files.validation or files.training.plain(), 1, _CPU)
        self.state["example"] = self.of_batch(batch)[0]
        if "range" in self.state:
            return
        batches = list(first_batches(files.training, _EXAMPLES_FOR_A_RANGE, _CPU))
        found = self.state["range"] = measure_range(torch.cat(list(map(self.of_batch, batches))))
        if self.settings["dataset.mel_path"]:
            own = measure_range(self.analyse(torch.cat([batch.audio for batch in batches])))
            if diagnosis := diagnose_range(found, own, self.settings, "dataset"):
                raise InputError(f"dataset.mel_path does not match the recordings: {diagnosis}")

    def analyse(self, audio: Tensor) -> Tensor:
        """[B, channels, samples] -> [B, width, frames]."""
        return self._log_mel.to(audio.device)(audio)

    def of_batch(self, batch: Batch) -> Tensor:
        if batch.mel is None:
            mel = self.analyse(batch.audio)
        else:
            given = batch.mel[..., : self._log_mel.stft.frames(batch.audio.shape[-1])]
            mel = self._log_mel.compress(self._log_mel.bands(given))
        return mel if batch.erased is None else erase_spans(mel, batch.erased)

    def of_request(self, request: Request, place: Place) -> Tensor:
        assert request.track is not None
        return request.track.frames(place.start // self._log_mel.stft.hop_length, place.frames)

    def check(self, request: Request) -> None:
        if request.track is None:
            raise InputError(
                "This model turns mels into audio, and was given none. Set generate.input to a "
                "mel, a recording or a folder, or pass `mel` from Python."
            )

    def example(self) -> Track | None:
        """One from training."""
        example = self.state.get("example")
        return None if example is None else Track.whole(example, AudioFormat.of(self.settings))

    def tracks_of(self, values: Tensor | np.ndarray, config: Config) -> list[Track]:
        """From what a Python program passes."""
        mels = as_mels(values, self.width, "mel", config.generate.mel_axes)
        return self.reader(config).from_values(mels, "mel")

    def describe(self) -> str:
        audio, settings = AudioFormat.of(self.settings), self.settings
        highest = settings["dataset.mel_fmax"] or audio.sampling_rate / 2
        return (
            f"Mel: {settings['dataset.mel_style']}, {self.width} bins from "
            f"{settings['dataset.mel_fmin']:g} to {highest:g} Hz at {audio.sampling_rate} Hz; "
            f"FFT {audio.filter_length}, window {audio.win_length}, hop {audio.hop_length}"
        )

    def reader(self, config: Config) -> MelReader:
        return MelReader(config, self.state.get("range", []))
