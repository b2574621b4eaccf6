"""A model's rate, channels, segment and STFT."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft


class AudioFormat(NamedTuple):
    """The `dataset.` keys that may start as null, once they have been chosen."""

    sampling_rate: int
    channels: int
    segment_length: int
    filter_length: int
    hop_length: int
    win_length: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "AudioFormat":
        return cls(*(settings[f"dataset.{name}"] for name in cls._fields))

    def stft(self, pad_mode: str = "constant") -> Stft:
        return Stft(self.filter_length, self.hop_length, self.win_length, pad_mode)

    def frames(self, length: int) -> int:
        return 1 + (length - self.filter_length % 2) // self.hop_length


def build_mel(settings: Mapping[str, Any], style: str | None = None) -> LogMel:
    audio, style = AudioFormat.of(settings), style or settings["dataset.mel_style"]
    n_mels, fmin, fmax = (settings[f"dataset.{x}"] for x in ("n_mels", "mel_fmin", "mel_fmax"))
    rate = audio.sampling_rate
    return LogMel(audio.stft("reflect"), rate, n_mels, fmin, fmax or rate / 2, style)
