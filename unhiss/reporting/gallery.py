"""The few sounds that a run's page shows, compressed and ready to embed."""

import base64
import io
import json
from collections.abc import Iterable
from pathlib import Path

import soundfile
import soxr

from unhiss.atomic import unless_held, write_file
from unhiss.audio.spectrograms import spectrogram
from unhiss.ema.snapshot_folder import least_missed
from unhiss.errors import InputError
from unhiss.inference.pipeline import Sample
from unhiss.versions import check_version

FORMAT_VERSION = 1
MOST_STEPS, MOST_SOUNDS, MOST_SECONDS = 5, 16, 5
_MP3_RATES = 8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000
Card = dict[str, str]  # label, and mp3 and jpeg in base 64


class Gallery:
    def __init__(self, run: Path) -> None:
        self._file = run / "gallery.json"
        self.real: list[Card] = []
        self.damaged: list[Card] = []  # What a restorer was given.
        self.steps: dict[int, list[Card]] = {}
        try:
            stored = json.loads(self._file.read_bytes())
            check_version(stored["format_version"], FORMAT_VERSION, self._file)
            self.real, self.damaged = stored["real"], stored.get("damaged", [])
            self.steps = {int(step): cards for step, cards in stored["steps"].items()}
        except InputError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return  # It holds only copies, and fills again.

    def add(
        self,
        step: int,
        sounds: Iterable[Sample],
        real: Iterable[Sample],
        rate: int,
        best: int | None,
        damaged: Iterable[Sample] = (),
    ) -> None:
        """Keep steps spread over the run: the first, the best, the newest and some between."""
        self.real, self.damaged = _cards(real, rate), _cards(damaged, rate)
        self.steps[step] = _cards(sounds, rate)
        steps = sorted(self.steps)
        while len(steps) > MOST_STEPS:
            del self.steps[steps.pop(least_missed(steps, {steps[0], best or step}))]
        self._save()

    def rewind(self, step: int) -> None:
        """Drop the steps after `step`, which will be trained again."""
        if any(old > step for old in self.steps):
            self.steps = {old: cards for old, cards in self.steps.items() if old <= step}
            self._save()

    def _save(self) -> None:
        record = {"format_version": FORMAT_VERSION, "real": self.real, "steps": self.steps}
        record |= {"damaged": self.damaged} if self.damaged else {}
        with unless_held(self._file):
            write_file(self._file, json.dumps(record).encode())


def _cards(sounds: Iterable[Sample], rate: int) -> list[Card]:
    return [_card(sound, rate) for sound, _ in zip(sounds, range(MOST_SOUNDS), strict=False)]


def _card(sound: Sample, rate: int) -> Card:
    audio = sound.audio[:, : MOST_SECONDS * rate]
    audio = audio / audio.abs().max().clamp(min=1)
    mp3, jpeg = io.BytesIO(), io.BytesIO()
    mp3_rate = next((known for known in _MP3_RATES if known >= rate), _MP3_RATES[-1])
    samples = soxr.resample(audio.T.contiguous().numpy(), rate, mp3_rate)
    soundfile.write(mp3, samples, mp3_rate, format="MP3", compression_level=0.5)
    spectrogram(audio, rate).save(jpeg, "JPEG", quality=75)
    encoded = (base64.b64encode(data.getvalue()).decode() for data in (mp3, jpeg))
    return {"label": sound.label or "", **dict(zip(("mp3", "jpeg"), encoded, strict=True))}
