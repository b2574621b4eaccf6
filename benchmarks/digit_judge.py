"""Are spoken digits recognised, new and varied? Recognition is model-labelled, by Whisper."""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from unhiss.data.decode import read_mono
from unhiss.evaluation.distances import kernel_distance, median_bandwidth
from unhiss.evaluation.embedding import LogMelStatistics
from unhiss.runtime.devices import choose_device

_WHISPER = "openai/whisper-tiny"
_NAMES = "zero one two three four five six seven eight nine".split()
_RATE, _LENGTH = 8000, 6080
_COPY = 0.2  # A speaker's other takes are never this near, and a resynthesised clip always is.


class Verdict(NamedTuple):
    recognised: float
    copies: float
    spread: float  # The distance between clips of one digit, over that between real ones.
    kad: float


def read(paths: list[Path], rate: int = _RATE) -> list[Tensor]:
    clips = (torch.tensor(read_mono(path, rate)) for path in paths)
    return [clip / (2 * clip.abs().max()) for clip in clips]


def shapes(clips: list[Tensor], delay: int = 0) -> Tensor:
    """Root-magnitude spectrograms of unit norm, of one second about each centre of energy."""
    seconds = []
    for clip in clips:
        weights = F.normalize(clip.double().square(), p=1, dim=0)
        start = _RATE // 2 + delay + round(float((weights * torch.arange(len(clip))).sum()))
        seconds.append(F.pad(clip, (_RATE, _RATE)).narrow(0, start, _RATE))
    spectra = torch.stft(
        torch.stack(seconds), 256, window=torch.hann_window(256), return_complex=True
    )
    return F.normalize(spectra.abs().sqrt().flatten(1))


def within_digits(points: Tensor, digits: Tensor) -> float:
    return float(torch.cat([F.pdist(points[digits == digit]) for digit in range(10)]).mean())


def embed(clips: list[Tensor]) -> Tensor:
    fitted = [F.pad(clip, (0, _LENGTH - len(clip))) for clip in clips]
    return LogMelStatistics()(torch.stack(fitted), _RATE)


class Judge:
    """`fsdd` holds the real recordings, of which takes 0 to 4 are held out."""

    def __init__(self, fsdd: Path) -> None:
        held_out = sorted(fsdd.glob("*_[0-4].wav"))
        training = sorted(set(fsdd.glob("*.wav")) - set(held_out))
        self._held_out, self._training = embed(read(held_out)), shapes(read(training))
        digits = torch.tensor([int(path.name[0]) for path in training])
        self._real_spread = within_digits(self._training, digits)
        self._processor = WhisperProcessor.from_pretrained(_WHISPER)
        self._whisper = WhisperForConditionalGeneration.from_pretrained(_WHISPER)
        self._whisper.to(choose_device())

    def __call__(self, folder: Path) -> Verdict:
        """Each clip is in a subfolder named after the digit that was asked for."""
        paths = sorted(folder.glob("[0-9]/*.wav"))
        asked, clips = torch.tensor([int(path.parent.name) for path in paths]), read(paths)
        heard = torch.tensor([self._hear(clip) for clip in read(paths, 16_000)])
        delayed = (shapes(clips, delay) for delay in range(-128, 129, 32))
        distances = torch.cat([torch.cdist(points, self._training) for points in delayed], dim=1)
        return Verdict(
            float((heard == asked).float().mean()),
            float((distances.amin(1) < _COPY).float().mean()),
            within_digits(shapes(clips), asked) / self._real_spread,
            kernel_distance(self._held_out, embed(clips), median_bandwidth(self._held_out)).value,
        )

    @torch.no_grad()
    def _hear(self, clip: Tensor) -> int:
        """The digit whose spellings are likeliest as the first token of an English transcript."""
        tokenizer, device = self._processor.tokenizer, self._whisper.device
        start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
        prompt = torch.tensor([tokenizer.encode(start, add_special_tokens=False)], device=device)
        audio = F.pad(clip, (3200, 3200)).numpy()
        mel = self._processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        chances = self._whisper(mel.to(device), decoder_input_ids=prompt).logits[0, -1].softmax(0)

        def chance(digit: int) -> float:
            words = digit, _NAMES[digit], _NAMES[digit].capitalize()
            spelt = (tokenizer.encode(f" {word}", add_special_tokens=False) for word in words)
            return sum(float(chances[tokens[0]]) for tokens in spelt if len(tokens) == 1)

        return max(range(10), key=chance)
