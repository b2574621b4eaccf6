"""The pitch of one note, from the peaks of its spectrum."""

import numpy as np
import soxr

_RATE = 24_000
_WINDOW = 8192  # Parts the partials of A0, and holds two cycles of vibrato.
_LOWEST, _HIGHEST = 20.0, 109.0  # A semitone beyond a piano's ends.
_REACH = 0.7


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
    scores = _salience(hertz[peaks], power[peaks] ** 0.35, _hertz(pitches))
    allowed = scores if near is None else np.where(abs(pitches - near) <= _REACH, scores, 0)
    if allowed.max() <= max(0.0, 0.4 * scores.max()):
        return None
    fundamental = _refine(power, hertz, float(_hertz(pitches[allowed.argmax()])))
    pitch = float(69 + 12 * np.log2(fundamental / 440))
    if near is not None and abs(pitch - near) > _REACH:
        return None
    return pitch if _is_clear(power, hertz / fundamental, peaks) else None


def _hertz(pitch: np.ndarray) -> np.ndarray:
    return 440 * 2 ** ((pitch - 69) / 12)


def _spectrum(audio: np.ndarray, rate: int) -> np.ndarray | None:
    """The mean power spectrum of the note's first two seconds, or None for silence."""
    level = np.abs(audio[: 10 * rate])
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
    for width in (0.06, 0.045):
        ratio = hertz / fundamental
        number = np.maximum(ratio.round(), 1)
        inside = (number <= 8) & (abs(ratio - number) < np.minimum(width * number, 0.3))
        weights = power[inside] / number[inside] ** 2
        fundamental = float(np.average(hertz[inside] / number[inside], weights=weights))
    return fundamental


def _is_clear(power: np.ndarray, ratio: np.ndarray, peaks: np.ndarray) -> bool:
    """Whether harmonics hold most of the power. `ratio` is each bin over the fundamental."""
    number = ratio.round()
    harmonic = (number > 0) & (abs(ratio - number) < np.minimum(0.045 * number, 0.2))
    held = power[harmonic].sum()
    # The thump of a hammer or a mallet, far below a high note, may well be the louder.
    if held < 0.6 * power[ratio > 0.6].sum() or held < 0.02 * power.sum():
        return False
    # Harmonics 2, 4, 6 alone are the note an octave up.
    found = peaks[harmonic[peaks]]
    found = found[power[found] > 1e-3 * power[found].max(initial=0)]
    return bool(np.gcd.reduce(number[found].astype(int)) == 1)
