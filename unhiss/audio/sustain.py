"""Whether a note sustains, and a loop with which a sampler can hold it."""

import numpy as np

_FRAME_SECONDS = 0.05  # More than a period of the lowest note.
_ATTACK_SECONDS, _HELD_SECONDS = 0.3, (0.7, 1.4)
_STEADY_DB = 6
_FADE_SECONDS = 0.15  # About a cycle of vibrato, so two spans that match agree in it too.
_SHORTEST_LOOP = 1.0  # Seconds, where there is room. A short loop is heard as a pulse.
_ENDS_TRIED = 24
_TAIL_SECONDS = 0.05


def level_held(audio: np.ndarray, rate: int) -> float:
    """In dB, how loud [channels, samples] is about a second in, against its attack."""
    levels = _levels(audio, rate)
    attack, first, last = (round(x / _FRAME_SECONDS) for x in (_ATTACK_SECONDS, *_HELD_SECONDS))
    if len(levels) <= first:
        return -np.inf
    return float(np.median(levels[first:last]) - levels[:attack].max())


def find_sustain_loop(audio: np.ndarray, rate: int) -> slice:
    """The samples, in the steady part, whose start and end follow the most alike audio.

    Waveforms are compared, so the loop has whole periods and meets itself in level and vibrato.
    """
    first, last = _steady_part(audio, rate)
    steady = audio[:, first:last].astype(np.float64)
    length = last - first
    fade = min(round(_FADE_SECONDS * rate), length // 4)
    shortest = min(round(_SHORTEST_LOOP * rate), (length - fade) // 2)
    total = np.r_[0, np.square(steady).sum(0).cumsum()]
    energies = total[fade:] - total[:-fade] + 1e-6 * total[-1]  # Of the span from each sample.
    size = 1 << length.bit_length()
    spectrum, found = np.fft.rfft(steady, size), []
    for late in np.linspace(shortest, length - fade, _ENDS_TRIED).astype(int):
        span = np.fft.rfft(steady[:, late : late + fade], size)
        count = late - shortest + 1
        products = np.fft.irfft((spectrum * span.conj()).sum(0), size)[:count]
        errors = 1 - 2 * products / (energies[:count] + energies[late])
        costs = errors / (late - np.arange(count))  # A longer loop makes its error less often.
        found.append((costs.min(), int(costs.argmin()), int(late)))
    _, early, late = min(found)
    return slice(first + early + fade, first + late + fade)


def with_loop(audio: np.ndarray, rate: int, loop: slice) -> np.ndarray:
    """The note up to the loop's end, which fades into what leads up to the loop's start."""
    fade = min(round(_FADE_SECONDS * rate), loop.start, loop.stop - loop.start)
    old, new = audio[:, loop.stop - fade : loop.stop], audio[:, loop.start - fade : loop.start]
    # A note that fades a little would swell at each turn, so the loop is tilted to stay level.
    tilt = np.clip((np.linalg.norm(new) + 1e-9) / (np.linalg.norm(old) + 1e-9), 0.5, 2)
    shares = np.interp(np.arange(loop.stop), [loop.start, loop.stop - fade // 2], [0, 1])
    audio = audio[:, : loop.stop] * (tilt**shares).astype(audio.dtype)
    old, rise = audio[:, -fade:], _rise(fade)
    # Two sounds that differ would dip halfway through a plain crossfade.
    likeness = max(0, 2 * np.sum(old * new) / (np.sum(old**2 + new**2) + 1e-20))
    ending = (old + rise * (new - old)) / np.sqrt(1 - 2 * rise * (1 - rise) * (1 - likeness))
    # Players interpolate across the end, and one that ignores the loop must not click either.
    tail = audio[:, loop][:, : round(_TAIL_SECONDS * rate)]
    parts = audio[:, : loop.stop - fade], ending, faded_out(tail, tail.shape[1] // 2)
    return np.concatenate(parts, axis=1, dtype=audio.dtype)


def faded_out(audio: np.ndarray, count: int) -> np.ndarray:
    gains = np.r_[np.ones(audio.shape[1] - count), _rise(count)[::-1]]
    return audio * gains.astype(audio.dtype)


def _rise(count: int) -> np.ndarray:
    return np.sin(np.pi / 2 * (np.arange(count) + 0.5) / count) ** 2


def _levels(audio: np.ndarray, rate: int) -> np.ndarray:
    size = round(_FRAME_SECONDS * rate)
    power = np.square(audio[:, : audio.shape[1] // size * size]).mean(0).reshape(-1, size).mean(1)
    return 10 * np.log10(power + 1e-20)


def _steady_part(audio: np.ndarray, rate: int) -> tuple[int, int]:
    """After the attack and before any release, in samples."""
    levels, size = _levels(audio, rate), round(_FRAME_SECONDS * rate)
    usual = np.median(levels[levels > levels.max() - 3 * _STEADY_DB])
    loud = np.flatnonzero(levels > usual - _STEADY_DB)
    first, last = int(loud[0]) * size, (int(loud[-1]) + 1) * size
    margin = (last - first) // 4
    return first + min(round(_ATTACK_SECONDS * rate), margin), last - min(2 * size, margin)
