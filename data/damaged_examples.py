"""Training examples for a restorer: clean audio, and the same audio damaged."""

import math
from collections import OrderedDict
from collections.abc import Collection, Sequence

import numpy as np
import torch

from unhiss.data.corpus import Corpus
from unhiss.data.damage import Pair, damaged_further, draw_kinds, with_holes_guessed, with_noise
from unhiss.data.noises import Excerpts, noise_spectrum
from unhiss.data.pairs import Pairs
from unhiss.data.segments import RawBatch, Segments
from unhiss.data.variety import equaliser, respeeded, with_formants_moved

Random = np.random.Generator
_UNDAMAGED_SHARE, _SILENT_SHARE, _OTHER_VOICE_SHARE = 0.07, 0.02, 0.85
_SPEEDS, _FORMANTS, _MILD_SPEEDS = (0.52, 1.15), (0.8, 1.1), (0.92, 1.08)
# Voices and noises take longer to make than to learn from, so each serves a few examples.
_USES, _IN_USE = 4, 48


class DamagedExamples(torch.utils.data.Dataset[tuple[list[int], RawBatch]]):
    """A batch's two channels are the clean and the damaged audio."""

    def __init__(
        self,
        audio: Segments,
        kinds: Collection[str],
        noise: Corpus | None,
        pairs: Pairs | None,
        is_training: bool,
    ) -> None:
        self._audio, self._kinds, self._noise, self._pairs = audio, kinds, noise, pairs
        self._is_training, self._rate, self.epoch_size = (
            is_training,
            audio.corpus.rate,
            audio.epoch_size,
        )
        self._made: OrderedDict[tuple[int, int], np.ndarray] = OrderedDict()

    def __getitem__(self, numbers: Sequence[int]) -> tuple[list[int], RawBatch]:
        sounds, cutoffs = zip(*map(self._example, numbers), strict=True)
        samples, ones = torch.from_numpy(np.array(sounds))[:, None], torch.ones(len(numbers), 1)
        hertz = torch.tensor(cutoffs).float()
        return list(numbers), RawBatch(samples, ones, 0 * ones.long(), ones, cutoffs=hertz)

    def passage(self, clip: int, start: int, length: int, number: int) -> Pair:
        """Any part of a file as it is, and damaged as a user would bring it."""
        random = np.random.default_rng([7, number])
        kinds = draw_kinds(random, self._kinds)
        if self._pairs:
            return Pair(*self._pairs.read(clip, start, length))
        pair = Pair(clean := self._read(clip, start, length), clean)
        if "noise" in kinds:
            pair = with_noise(random, clean, lambda: self._noise_spectrum(random, length))
        return damaged_further(random, pair, kinds, self._rate)

    def _example(self, number: int) -> tuple[list[np.ndarray], float]:
        random, length = np.random.default_rng([self._audio.seed, 6, number]), self._audio.length
        kinds = draw_kinds(random, self._kinds)
        if {*self._kinds} != {"bandwidth"} and random.random() < _UNDAMAGED_SHARE:
            kinds = []
        if self._pairs:
            clean, damaged = self._pairs.read(*self._place(random), length)
            pair = Pair(clean, damaged if "noise" in kinds else clean)
        else:
            pair = Pair(clean := self._clean(random, number, "bandwidth" in kinds), clean)
            if "noise" in kinds:
                pair = with_noise(random, clean, lambda: self._shared(random, number, 2))
            if kinds == ["noise"] and random.random() < _SILENT_SHARE:
                pair = Pair(0 * clean, pair.damaged - clean)
        pair = damaged_further(random, pair, kinds, self._rate)
        cutoff = pair.cutoff
        if "bandwidth" not in self._kinds and random.random() < 0.4:  # As at a lower rate.
            cutoff = self._rate * random.uniform(0.17, 0.5)
        return [pair.clean, with_holes_guessed(pair, kinds, self._rate)], cutoff

    def _clean(self, random: Random, number: int, has_true_highs: bool) -> np.ndarray:
        length = self._audio.length
        if not self._is_training:
            return self._excerpt(random, length)
        if has_true_highs or "noise" not in self._kinds or random.random() > _OTHER_VOICE_SHARE:
            return respeeded(
                self._excerpt(random, length * 9 // 8), random.uniform(*_MILD_SPEEDS), length
            )
        gains = equaliser(random, np.fft.rfftfreq(length, 1 / self._rate), 4, random.uniform(-4, 1))
        return np.fft.irfft(self._shared(random, number, 1) * gains, length).astype(np.float32)

    def _shared(self, random: Random, number: int, kind: int) -> np.ndarray:
        """The FFT of a voice (1) or a noise (2). It follows from its key alone."""
        key = kind, number // _USES + int(random.integers(_IN_USE))
        if key not in self._made:
            own, length = np.random.default_rng([self._audio.seed, 8, *key]), self._audio.length
            self._made[key] = self._voice(own) if kind == 1 else self._noise_spectrum(own, length)
            if len(self._made) > 4 * _IN_USE:
                self._made.popitem(last=False)
        return self._made[key]

    def _voice(self, random: Random) -> np.ndarray:
        """Its pitch and its formants move apart, as they do from one person to another."""
        speed, length = np.exp(random.uniform(*np.log(_SPEEDS))), self._audio.length
        voice = respeeded(self._excerpt(random, math.ceil(1.2 * length)), speed, length)
        formants = random.uniform(*_FORMANTS) * speed**0.15
        return np.fft.rfft(with_formants_moved(voice, formants / speed, self._rate))

    def _noise_spectrum(self, random: Random, length: int) -> np.ndarray:
        recorded = _excerpts_of(self._noise) if self._noise else None
        return noise_spectrum(random, length, self._rate, self._excerpt, recorded)

    def _place(self, random: Random) -> tuple[int, int]:
        return self._audio.crop(int(random.integers(self.epoch_size)), random)

    def _excerpt(self, random: Random, length: int) -> np.ndarray:
        return self._read(*self._place(random), length)

    def _read(self, clip: int, start: int, length: int) -> np.ndarray:
        return self._audio.corpus.read(clip, start, length)[0] * np.float32(self._audio.gains[clip])


def _excerpts_of(corpus: Corpus) -> Excerpts:
    def excerpt(random: Random, length: int) -> np.ndarray:
        clip, first, end = corpus.active_spans[random.integers(len(corpus.active_spans))]
        count = min(length, end - first)
        sound = corpus.read(clip, first + random.integers(end - first - count + 1), count)[0]
        return np.roll(np.resize(sound, length), random.integers(length) * (count < length)).astype(
            np.float32
        )

    return excerpt
