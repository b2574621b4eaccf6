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

_SHORT, _LONG = 0.006, 0.012  # Seconds by which a trimmed loop may miss its length.
_DELAYS = (0.0, 0.025, 0.049)  # Seconds that MP3 and AAC put before the sound.
_PADDING = 0.25  # The most that they put after it.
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
    if bpm is not None:
        return sound.loop(bpm) if sound.allows(bpm) or sound.tempo() else None
    tempo = _find_tempo(path, sound)
    return sound.loop(tempo.bpm) if tempo else None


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
        stated = () if acid.is_one_shot else (acid.bpm, sound.tempo_of(acid.beats))
        claims += [_Tempo(bpm, _ACID) for bpm in stated if is_a_tempo(bpm)]
    heard = sound.tempo()
    for claim in claims:
        if sound.allows(claim.bpm) and not (heard and sound.rules_out(claim.bpm, heard)):
            is_first = claim.source == claims[0].source
            return claim if is_first else claim._replace(overruled=claims[0].bpm)
    if claims and heard:
        is_sure = sound.rules_out(claims[0].bpm, heard)
        return _Tempo(heard, _SOUND, claims[0].bpm) if is_sure else claims[0]
    for bpm in bare_tempi(path) if path else []:
        if heard and sound.pulse.fit(heard) >= _STEADY:
            octaves = (0.5, 1, 2) if 70 <= bpm <= 180 else (1,)
            agrees = any(abs(bpm * times / heard - 1) < 0.003 for times in octaves)
        else:
            agrees = sound.bars(bpm).bit_count() == 1
        if agrees:
            return _Tempo(bpm, _NAME)
    return _Tempo(heard, _SOUND) if heard else None


class _Sound:
    """What a file's length and onsets say for and against a tempo."""

    def __init__(self, audio: np.ndarray, rate: int) -> None:
        self.audio, self.rate, self.seconds = audio, rate, len(audio) / rate
        strength = onset_strength(audio, rate)
        self.onsets, self.pulse = pick_onsets(strength), Pulse(strength)
        times = self.onsets.times
        self.first = attack_start(audio, rate, times[0]) / rate if len(times) else 0.0

    def tempo_of(self, beats: int) -> float:
        """The tempo at which the file is `beats` long: a whole number, if one fits."""
        bpm = 60 * beats / self.seconds
        whole = float(max(1, round(bpm)))
        return whole if -_SHORT <= self.seconds - 60 * beats / whole <= _LONG else bpm

    def bars(self, bpm: float) -> int:
        """The file's length in bars, or 0 if it is not trimmed to whole bars."""
        bars, rest = divmod(self.seconds + _SHORT, 240 / bpm)
        return int(bars) if rest <= _SHORT + _LONG else 0

    def allows(self, bpm: float) -> bool:
        """Whether there is any sign of this tempo. A pad has none but its length."""
        bars, rest = divmod(self.seconds - self.first + _SHORT, 240 / bpm)
        is_padded = int(bars).bit_count() == 1 and rest <= _PADDING
        return bool(self.bars(bpm) or is_padded or self.pulse.fit(bpm) >= _FAINT)

    def rules_out(self, bpm: float, heard: float) -> bool:
        """Whether the sound is surely at `heard`, and not at `bpm`."""
        fit, best = float(self.pulse.fit(bpm)), float(self.pulse.fit(heard))
        if best < _SURE or any(abs(bpm * times / heard - 1) < 0.002 for times in (0.5, 1, 2)):
            return False
        # Three sixteenths repeat nearly as well as four, so it takes the length to part them.
        return fit < best * (0.25 if self.bars(bpm) else 0.9 if self.bars(heard) else 0.5)

    def tempo(self) -> float | None:
        """The likeliest tempo by the sound and the length, if there is a steady pulse."""
        if len(self.onsets.times) < 4:
            return None
        heard = [self._rounded(bpm) for bpm in self.pulse.peaks(60, 200)]
        lengths = [self.tempo_of(4 * bars) for bars in (1, 2, 4, 8, 16, 32)]
        lengths = [bpm for bpm in lengths if 60 <= bpm <= 200]

        def merit(bpm: float) -> float:
            fit, loop = float(self.pulse.fit(bpm)), self.loop(bpm)
            exact = bpm in lengths
            # A faint pulse will do, if it is the strongest and the length gives the same number.
            is_meant = exact and bpm.is_integer() and any(abs(bpm - h) < 0.5 for h in heard[:1])
            if loop is None or self._dies_away(loop):
                return 0.0
            if fit < (_FAINT if is_meant else _SURE if loop.beats % 4 else _STEADY):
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

    def _dies_away(self, loop: Loop) -> bool:
        """The ring of a bell or a chord can throb as steadily as a beat."""
        rest = np.abs(self.audio[loop.start :])
        played = rest[: round(loop.beats * 60 / loop.bpm * self.rate)]
        early, late = (half.max() for half in np.array_split(played, 2))
        return bool(late < 0.3 * early or len(played) < 0.4 * len(rest))

    def _rounded(self, bpm: float) -> float:
        whole = float(round(bpm))
        return whole if self.pulse.fit(whole) > 0.98 * self.pulse.fit(bpm) else round(bpm, 2)

    def _downbeat(self, bpm: float) -> float:
        """The first attack, unless the loop begins on a rest."""
        if bars := self.bars(bpm):
            return self.first if self.first <= self.seconds - bars * 240 / bpm + 0.001 else 0.0
        sixteenth = 15 / bpm
        beats = self._beats(bpm, self.first)
        # A rest starts where the file does, or else whole bars before its end.
        for edge in (*_DELAYS, self.seconds % (240 / bpm)):
            rests = round((self.first - edge) / sixteenth)
            start = self.first - rests * sixteenth
            if rests < 1 or abs(start - edge) > 0.004:
                continue
            start = max(start, 0.0)
            mends_a_bar = beats % 4 or beats < 4
            is_as_likely = self._on_beats(bpm, start) > 0.8 * self._on_beats(bpm, self.first)
            from_rest = self._beats(bpm, start)
            if from_rest % 4 == 0 and (mends_a_bar or (from_rest == beats and is_as_likely)):
                return start
        return self.first

    def _on_beats(self, bpm: float, start: float) -> float:
        beats = (self.onsets.times - start) * bpm / 60
        return float(self.onsets.strengths[abs(beats - beats.round()) < 0.08].sum())

    def _beats(self, bpm: float, start: float) -> int:
        """To the end of the last bar in which something is played, if the file is that long."""
        room = math.floor((self.seconds - start + _SHORT) * bpm / 60)
        if self.bars(bpm) and room.bit_count() == 1:
            return room
        times, strengths = self.onsets
        last = times[strengths >= 0.25 * np.quantile(strengths, 0.8)][-1]  # Echoes are weaker.
        played = 4 * max(1, math.ceil(((last - start) * bpm / 60 + 0.06) / 4))
        square = 1 << (played - 1).bit_length()  # A last note may be held through a bar or more.
        return square if square <= room else min(played, room)
