"""The pitch of one note, from the peaks of its spectrum."""

import numpy as np
import soxr

_RATE = 24_000
_WINDOW = 8192  # Parts the partials of A0, and holds two cycles of vibrato.
_LOBE = 2 * _RATE / _WINDOW  # Hertz to each side of a steady partial that the window spreads it.
_LOWEST, _HIGHEST = 20.0, 109.0  # A semitone beyond a piano's ends.
REACH = 0.7  # Semitones by which a note may be out of tune, and still be that note.


def hear_pitch(audio: np.ndarray, rate: int, near: float | None = None) -> float | None:
    """The fractional MIDI pitch of one note [samples], or None if it has no clear pitch.

    With `near`, the pitch within 0.7 semitone of that, if the sound can be heard so.
    """
    power = _spectrum(audio, rate)
    if power is None:
        return None
    hertz = np.fft.rfftfreq(2 * _WINDOW, 1 / _RATE)
    peaks = _partials(power, hertz)
    if not len(peaks):
        return None
    pitches = np.arange(_LOWEST, _HIGHEST, 0.1)
    scores = _salience(_summits(power, hertz, peaks), power[peaks] ** 0.35, _hertz(pitches))
    allowed = scores if near is None else np.where(abs(pitches - near) <= REACH, scores, 0)
    fundamental = None
    if allowed.max() > max(0.0, 0.6 * scores.max()):
        guess = _refine(power, hertz, float(_hertz(pitches[allowed.argmax()])))
        fundamental = guess if _is_clear(power, hertz, peaks, guess) else None
    fundamental = _top_note(power, hertz, peaks, fundamental) or fundamental
    if fundamental is None:
        return None
    pitch = float(69 + 12 * np.log2(fundamental / 440))
    return pitch if near is None or abs(pitch - near) <= REACH else None


def _hertz(pitch: np.ndarray) -> np.ndarray:
    return 440 * 2 ** ((pitch - 69) / 12)


def _spectrum(audio: np.ndarray, rate: int) -> np.ndarray | None:
    """The mean power spectrum of the note's first two seconds, or None for silence."""
    audio = audio[: 10 * rate]
    level = np.abs(audio - audio.sum() / max(len(audio), 1))
    if not len(level) or not 0 < level.max() < np.inf:
        return None
    start = int(np.argmax(level > 0.1 * level.max()))
    note = audio[start : start + 2 * rate] / level.max()
    note = soxr.resample((note - note.mean()).astype(np.float32), rate, _RATE)
    # The first window peaks soon after the attack, or it would miss a note that dies quickly.
    note = np.pad(note, (_WINDOW // 4, _WINDOW))[: max(len(note) + _WINDOW // 4, _WINDOW)]
    frames = np.lib.stride_tricks.sliding_window_view(note, _WINDOW)[:: _WINDOW // 4]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW), 2 * _WINDOW)) ** 2
    # Frames count by amplitude: by power, the attack, which is often sharp, would decide alone.
    return (power / np.sqrt(power.sum(1, keepdims=True) + 1e-12)).mean(0) + 1e-20


def _partials(power: np.ndarray, hertz: np.ndarray) -> np.ndarray:
    """The bins of the strongest peaks that stand well above the noise around them."""
    inner = power[1:-1]
    peaks = 1 + np.flatnonzero((inner > power[:-2]) & (inner >= power[2:]))
    peaks = peaks[(hertz[peaks] > 24) & (power[peaks] > 1e-5 * power.max())]
    kept = []
    for peak in peaks[np.argsort(-power[peaks])[:200]]:
        close, around = max(6, peak // 70), max(30, peak // 6)
        if power[peak] < power[max(0, peak - close) : peak + close + 1].max():
            continue  # A side lobe, or a side band of vibrato.
        noise = np.sort(power[max(0, peak - around) : peak + around])
        if power[peak] > 20 * noise[len(noise) // 3]:
            kept.append(peak)
    return np.array(kept[:40], dtype=int)


def _summits(power: np.ndarray, hertz: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Each peak's frequency, by a parabola: in the bass, a bin is nearly a semitone."""
    below, at, above = np.log(power[peaks + np.array([[-1], [0], [1]])])
    return hertz[peaks] + hertz[1] * (above - below) / (2 * (2 * at - below - above) + 1e-9)


def _salience(partials: np.ndarray, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How well each fundamental explains the partials.

    A partial counts for a candidate if it is a harmonic, and against it if it lies between two,
    less so the higher it is: the kernel of SWIPE (Camacho and Harris 2008, doi:10.1121/1.2951592).
    """
    ratio = partials / candidates[:, None]  # [candidates, partials]
    kernel = np.cos(2 * np.pi * ratio) / np.sqrt(np.maximum(ratio, 1))
    kernel *= np.where(ratio < 0.75, 0.5, 1) * (ratio > 0.25)
    return kernel @ weights


def _refine(power: np.ndarray, hertz: np.ndarray, fundamental: float) -> float:
    """The centre of the low harmonics, as a string's higher ones are sharp."""
    for _ in range(3):
        ratio = hertz / fundamental
        number = np.maximum(ratio.round(), 1)
        width = np.clip(0.075 * number, _LOBE / fundamental, 0.3)
        inside = (number <= 8) & (abs(ratio - number) < width)
        weights = power[inside] / number[inside] ** 2
        fundamental = float(np.average(hertz[inside] / number[inside], weights=weights))
    return fundamental


def _top_note(
    power: np.ndarray, hertz: np.ndarray, peaks: np.ndarray, rival: float | None
) -> float | None:
    """The frequency of a note in the top octave, unless the fundamental `rival` explains more.

    Such a note is one partial, and stray resonances under it pass for a lower note's harmonics.
    """
    high = peaks[(hertz[peaks] > 2000) & (hertz[peaks] < 4500)]
    if not len(high):
        return None
    top = _refine(power, hertz, float(hertz[high[0]]))
    own = power[abs(hertz / top - 1) < 0.045].sum()
    if own < 0.55 * power[hertz > 0.25 * top].sum() or own < 0.02 * power.sum():
        return None
    return top if rival is None or own > 0.85 * power[_harmonic(hertz, rival)].sum() else None


def _harmonic(hertz: np.ndarray, fundamental: float) -> np.ndarray:
    """Which bins are harmonics, with room for vibrato."""
    ratio = hertz / fundamental
    number = ratio.round()
    return (number > 0) & (abs(ratio - number) < np.clip(0.06 * number, _LOBE / fundamental, 0.2))


def _is_clear(power: np.ndarray, hertz: np.ndarray, peaks: np.ndarray, fundamental: float) -> bool:
    """Whether harmonics hold most of the power."""
    ratio, harmonic = hertz / fundamental, _harmonic(hertz, fundamental)
    # Above the tenth, stiffness or vibrato blurs them, and a cymbal's partials fit by chance.
    low = (ratio > 0.6) & (ratio < 10.5)
    held = power[harmonic & low].sum()
    if held < 0.7 * power[low].sum() or held < 0.15 * power.sum():
        return False
    # Harmonics 2, 4 and 6 alone are the note an octave up.
    found = peaks[(harmonic & low)[peaks]]
    found = found[power[found] > 1e-2 * power[found].max(initial=0)]
    return bool(np.gcd.reduce(ratio[found].round().astype(int)) == 1)
