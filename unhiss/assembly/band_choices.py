"""What long sounds decide for a model of bands: its window, memory and augmentation."""

import math
from collections.abc import Callable

import numpy as np
import torch

from unhiss.audio.mono import mono
from unhiss.audio.stft import Stft
from unhiss.configs.schema import Config
from unhiss.data.corpus import Corpus
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.data.segments import Segments

_NOTE_WINDOW_SECONDS = 0.093
_LONGEST_SECONDS = 24  # Half of a segment is what a long sound remembers.
_EXCERPTS = 48
_SEMITONES = {10: 4, 120: 2}  # By the minutes of audio that a folder falls short of.


def choose_for_bands(
    config: Config, corpus: Corpus, ranges: np.ndarray, report: Callable[[str], None]
) -> Config:
    """Fill the keys that are null, from the training audio's rows of (clip, start, end)."""
    dataset, rate, chosen = config.dataset, corpus.rate, {}
    lengths = np.sort(ranges[:, 2] - ranges[:, 1])
    if dataset.filter_length is None and dataset.win_length is None:
        long = 2 ** round(math.log2(_NOTE_WINDOW_SECONDS * rate))
        excerpts = Segments(corpus, ranges, np.zeros(len(corpus.lengths), int), 16 * long)
        holds_notes = _spread(excerpts, long) < _spread(excerpts, long // 4)
        size = chosen["dataset.filter_length"] = long if holds_notes else long // 2
        why = "tell pitches apart" if holds_notes else "follow sounds that change quickly"
        report(f"Chose a window of {1000 * size / rate:.0f} ms, to {why}.")
    if dataset.segment_length is None:
        # Half of the audio lies in spans this long. Transposing up shortens them.
        usual = 0.85 * lengths[lengths.cumsum().searchsorted(lengths.sum() / 2)] / rate
        seconds = min(max(usual, SHORTEST_SECONDS), _LONGEST_SECONDS)
        chosen["dataset.segment_length"] = math.ceil(seconds * rate)
        why = (
            "to keep a key and a pulse"
            if usual >= seconds == _LONGEST_SECONDS
            else "as most of the audio lasts little longer without a pause"
        )
        report(f"Chose to learn up to {seconds:.0f} s at once, {why}.")
    if config.augment.transpose is None:
        minutes = lengths.sum() / rate / 60
        semitones = next((n for few, n in _SEMITONES.items() if minutes < few), 0)
        chosen["augment.transpose"] = semitones
        if semitones:
            report(
                f"Chose to learn it transposed by up to {semitones} semitones too, "
                f"as {minutes:.1f} min would soon be known by heart."
            )
    return config.replace(chosen)


def _spread(excerpts: Segments, window: int) -> float:
    """How evenly a spectrogram's energy is spread. The window that suits a sound gathers it."""
    _, batch = excerpts[range(_EXCERPTS)]
    audio = mono(batch.samples[:, 0].float())
    magnitudes = Stft(window, window // 4, window)(audio).abs().flatten(1) + 1e-9
    return float(torch.log(magnitudes.mean(1) / magnitudes.square().mean(1).sqrt()).mean())
