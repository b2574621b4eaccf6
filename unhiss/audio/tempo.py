"""Each loop's tempo, first downbeat and length in beats."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unhiss.audio.onsets import attack_start, onset_strength, pick_onsets, share_on_grid
from unhiss.audio.pulse import Pulse
from unhiss.audio.tempo_tags import bare_tempi, is_a_tempo, looks_like_loops, named_tempi, read_acid
from unhiss.errors import abridge

__all__ = ["Loop", "find_loop", "find_loops", "looks_like_loops", "share_on_grid"]

_SLACK = 0.006  # Seconds by which a trimmed loop may miss its length.
_CODEC_DELAY = 0.055  # MP3 and AAC put 25 to 50 ms before the sound.
_FAINT, _STEADY, _SURE = 0.08, 0.2, 0.35  # Values of Pulse.fit.
_NAME, _ACID, _SOUND = "the name", "the acid chunk", "the length and the sound"


class Loop(NamedTuple):
    bpm: float
    start: int  # The sample of the first downbeat.
    beats: int  # Whole beats from there, four to a bar. The file may be a few ms short of them.


class _Tempo(NamedTuple):
    bpm: float
    source: str
    overruled: float | None = None  # What the file claimed instead.


def find_loop(
    path: Path | None, audio: np.ndarray, rate: int, bpm: float | None = None
) -> Loop | None:
    """The loop in a whole file [samples], or None if it has no steady pulse or no whole bar.

    `path` gives the file's name and its acid chunk. A `bpm` that is given is not questioned.
    """
    sound = _Sound(audio, rate)
    if bpm is None and (tempo := _find_tempo(path, sound)):
        bpm = tempo.bpm
    return None if bpm is None else sound.loop(bpm)


def find_loops(
    paths: Sequence[Path],
    sounds: Callable[[int], np.ndarray],
    rate: int,
    report: Callable[[str], None],
) -> list[Loop | None]:
    """`find_loop` for each file, where `sounds(i)` is file i in mono."""
    loops: list[Loop | None] = []
    sources: Counter[str] = Counter()
    wrong = []
    for index, path in enumerate(paths):
        sound = _Sound(sounds(index), rate)
        tempo = _find_tempo(path, sound)
        loops.append(sound.loop(tempo.bpm) if tempo else None)
        if tempo and loops[-1]:
            sources[tempo.source] += 1
            if tempo.overruled:
                wrong.append(f"{path.name} ({round(tempo.bpm, 2):g} BPM, not {tempo.overruled:g})")
    if sources:
        counts = ", ".join(f"{count} from {source}" for source, count in sources.most_common())
        report(f"Tempi of the loops: {counts}.")
    if wrong:
        report(f"These are not at the tempo they state, and go by their sound: {abridge(wrong)}.")
    return loops


def _find_tempo(path: Path | None, sound: "_Sound") -> _Tempo | None:
    if not len(sound.onsets.times):
        return None
    claims = [_Tempo(bpm, _NAME) for bpm in named_tempi(path)] if path else []
    if path and path.is_file() and (acid := read_acid(path)):
        if acid.is_one_shot and not claims:
            return None
        # Some editors fill in the beats, and leave the tempo at its default.
        stated = () if acid.is_one_shot else (acid.bpm, sound.tempo_of(acid.beats, sound.seconds))
        claims += [_Tempo(bpm, _ACID) for bpm in stated if is_a_tempo(bpm)]
    heard = sound.tempo()
    best = float(sound.pulse.fit(heard)) if heard else 0.0

    def agrees(bpm: float, share: float) -> bool:
        fit = float(sound.pulse.fit(bpm))
        if sound.is_trimmed(bpm):
            return best < _SURE or fit > 0.25 * best
        return fit > max(_FAINT, share * best)

    for claim in claims:
        if agrees(claim.bpm, 0.5):
            is_first = claim.source == claims[0].source
            return claim if is_first else claim._replace(overruled=claims[0].bpm)
    if claims and heard:
        return _Tempo(heard, _SOUND, claims[0].bpm) if best >= _SURE else claims[0]
    for bpm in bare_tempi(path) if path else []:
        is_heard = heard and min(abs(bpm * times / heard - 1) for times in (0.5, 1, 2)) < 0.003
        if is_heard or (sound.is_trimmed(bpm) and agrees(bpm, 1)):
            return _Tempo(bpm, _NAME)
    return _Tempo(heard, _SOUND) if heard else None


class _Sound:
    def __init__(self, audio: np.ndarray, rate: int) -> None:
        self.audio, self.rate, self.seconds = audio, rate, len(audio) / rate
        strength = onset_strength(audio, rate)
        self.onsets, self.pulse = pick_onsets(strength), Pulse(strength)
        times = self.onsets.times
        self.first = attack_start(audio, rate, times[0]) / rate if len(times) else 0.0

    @staticmethod
    def tempo_of(beats: int, seconds: float, slack: float = 0.002) -> float:
        """A whole number, if that moves the last beat by less than `slack` seconds."""
        bpm = 60 * beats / seconds
        return float(round(bpm)) if abs(round(bpm) - bpm) * seconds <= slack * bpm else bpm

    def is_trimmed(self, bpm: float) -> bool:
        """Whether the file is a whole number of bars long."""
        bars = round(self.seconds * bpm / 240)
        return bars > 0 and abs(self.seconds - bars * 240 / bpm) <= _SLACK

    def tempo(self) -> float | None:
        """The likeliest tempo by the sound and the length, if there is a steady pulse."""
        if len(self.onsets.times) < 4:
            return None
        heard = [self._rounded(bpm) for bpm in self.pulse.peaks(60, 200)]
        lengths = [self.tempo_of(4 * bars, self.seconds, _SLACK) for bars in (1, 2, 4, 8, 16, 32)]
        lengths = [bpm for bpm in lengths if 60 <= bpm <= 200]

        def merit(bpm: float) -> float:
            fit, loop = float(self.pulse.fit(bpm)), self.loop(bpm)
            exact = bpm in lengths
            if loop is None or fit < (_FAINT if exact and bpm.is_integer() else _STEADY):
                return 0.0
            usual = math.exp(-(math.log2(bpm / 115) ** 2)) * (1 if 70 <= bpm <= 180 else 0.6)
            square = 1 if loop.beats.bit_count() == 1 else 0.7
            return fit * usual * square * (1.3 if exact else 1) * (1.2 if bpm.is_integer() else 1)

        merits = {bpm: merit(bpm) for bpm in lengths + heard}
        best = max(merits, key=merits.__getitem__, default=None)
        return best if best and merits[best] > 0 else None

    def loop(self, bpm: float) -> Loop | None:
        if not len(self.onsets.times):
            return None
        start = self._downbeat(bpm)
        beats = self._beats(bpm, start)
        return Loop(float(bpm), round(start * self.rate), beats) if beats >= 4 else None

    def _rounded(self, bpm: float) -> float:
        whole = float(round(bpm))
        return whole if self.pulse.fit(whole) > 0.98 * self.pulse.fit(bpm) else round(bpm, 2)

    def _downbeat(self, bpm: float) -> float:
        """The first attack, unless the loop begins on a rest."""
        if self.is_trimmed(bpm):
            return 0.0
        sixteenth = 15 / bpm
        early = max(0.0, (self.first + 0.004) % sixteenth - 0.004)
        if self.first - early < sixteenth / 2 or early > _CODEC_DELAY:
            return self.first
        ours, theirs = (self._beats(bpm, start) for start in (early, self.first))
        if ours % 4 == 0 and theirs % 4:
            return early
        is_as_likely = self._on_beats(bpm, early) > 0.8 * self._on_beats(bpm, self.first)
        return early if ours == theirs and is_as_likely else self.first

    def _on_beats(self, bpm: float, start: float) -> float:
        beats = (self.onsets.times - start) * bpm / 60
        return float(self.onsets.strengths[abs(beats - beats.round()) < 0.08].sum())

    def _beats(self, bpm: float, start: float) -> int:
        """To the end of the last bar in which something is played, if the file is that long."""
        room = math.floor((self.seconds - start + _SLACK) * bpm / 60)
        if self.is_trimmed(bpm) and room.bit_count() == 1:
            return room
        times, strengths = self.onsets
        last = times[strengths >= 0.25 * np.quantile(strengths, 0.8)][-1]  # Echoes are weaker.
        played = 4 * max(1, math.ceil(((last - start) * bpm / 60 + 0.06) / 4))
        square = 1 << (played - 1).bit_length()  # A last note may be held through a bar or more.
        return square if square <= room else min(played, room)
