"""Pitch and tempo, which the representation takes out of each sound, and puts back exactly."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import soxr
import torch
from torch import Tensor

from unhiss.audio.format import AudioFormat
from unhiss.audio.mono import mono
from unhiss.conditioning.base import Conditioner, Files
from unhiss.conditioning.request import Request
from unhiss.data.cache import remembered
from unhiss.data.examples import Examples
from unhiss.data.segments import Segments
from unhiss.editing.sources import Source
from unhiss.errors import InputError, abridge
from unhiss.log import log

Report = Callable[[str], None]
Finder = Callable[[Callable[[int], np.ndarray], Report], Sequence[Any]]


class Exact(Conditioner):
    """The network is told it too, but only since it colours the sound."""

    is_guided = False
    _what = ""  # Such as `clear pitch`.

    @property
    def audio(self) -> AudioFormat:
        return AudioFormat.of(self.settings)

    def examples(
        self, audio: Segments, space: Any, clips: list[int], in_a_step: int | None
    ) -> Examples:
        raise NotImplementedError

    def settle(self, request: Request, count: int) -> Request:
        """With all that was left open filled in. `count` is how many sounds are usual."""
        raise NotImplementedError

    def length(self, request: Request, rate: int) -> int:
        raise NotImplementedError

    def frames(self, request: Request, space: Any) -> int:
        raise NotImplementedError

    def analyse(self, request: Request, space: Any) -> Tensor:
        """The frames of the request's input, before they are standardised."""
        raise NotImplementedError

    def render(self, request: Request, number: int, space: Any, x: Tensor) -> Tensor:
        raise NotImplementedError

    def usable(self, audio: Segments | None) -> list[int]:
        return [] if audio is None else sorted({*audio.ranges[:, 0].tolist()} & self._usable)

    def _find(self, files: Files, find: Finder, longest: float) -> list[Any]:
        """What `find` makes of the files' first `longest` seconds, remembered until they change."""
        corpus = files.training.corpus

        def sound(clip: int) -> np.ndarray:
            length = min(int(corpus.lengths[clip]), round(longest * corpus.rate))
            audio = corpus.read(clip, 0, length) / np.float32(corpus.full_scale)
            return mono(torch.from_numpy(audio)).numpy()

        def listen() -> list[Any]:
            lines: list[str] = []
            return [list(find(sound, lines.append)), lines]

        name = f"{type(self).__name__.lower()}{corpus.rate}"
        found, said = remembered(corpus.root, name, corpus.keys, listen)
        self._usable = {clip for clip, value in enumerate(found) if value is not None}
        if not self.usable(files.training):
            raise InputError(
                f"No training file in {files.root} has a {self._what}. For other sounds, use "
                "experiment=folder."
            )
        if lost := [x for x, value in zip(files.names, found, strict=True) if value is None]:
            said.append(f"Leaving out {len(lost)} files with no {self._what}: {abridge(lost)}")
        for line in said:
            log.info(line)
        return list(found)

    def _conformed(self, source: Source) -> Tensor:
        """At the model's rate, with its channels."""
        audio = (
            source.audio if len(source.audio) == self.audio.channels else mono(source.audio)[None]
        )
        resampled = soxr.resample(audio.T.numpy(), source.rate, self.audio.sampling_rate)
        return torch.from_numpy(resampled.T).expand(self.audio.channels, -1)

    def _refuse(self, request: Request, remedies: dict[str, str]) -> None:
        for key, remedy in remedies.items():
            if request[key]:
                raise InputError(f"This model does not take generate.{key}. {remedy}")
