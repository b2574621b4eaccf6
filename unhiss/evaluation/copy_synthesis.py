"""Scoring a vocoder on the mels of real recordings."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torchaudio.functional import griffinlim

from unhiss.audio.format import build_mel
from unhiss.audio.mel import LogMel
from unhiss.audio.mono import mono
from unhiss.conditioning.request import Request
from unhiss.editing.tracks import Track
from unhiss.errors import InputError
from unhiss.evaluation.fidelity import MOST_SECONDS, add_scores, available_scores
from unhiss.evaluation.real_audio import RealAudio
from unhiss.inference.model import Model
from unhiss.log import progress
from unhiss.reporting.report import Report

_FEWEST_SECONDS = 0.1


def recordings(audio: RealAudio, most: int, filter_length: int) -> list[Tensor]:
    """Mono clips in a fixed, shuffled order."""
    passages = audio.passages(MOST_SECONDS)
    shortest = max(_FEWEST_SECONDS * audio.rate, filter_length)
    passages = passages[passages[:, 2] - passages[:, 1] >= shortest]
    if not len(passages):
        raise InputError(
            f"No {audio.name} recording lasts {shortest / audio.rate:.2f} s. Pass longer ones as "
            "evaluate.reference=FOLDER."
        )
    return [audio.read(row) for row in np.random.default_rng(0).permutation(passages)[:most]]


def resynthesise(model: Model, clip: Tensor) -> Tensor:
    pipeline = model._pipeline
    track = Track(pipeline.conditioning.needs_paired("").analyse(clip[None, None])[0], len(clip))
    return mono(pipeline.sound(Request.of(model._config), track=track))


def pseudo_inverse(log_mel: LogMel) -> Callable[[Tensor], Tensor]:
    """From a mel to magnitudes, with no training."""
    inverse = torch.linalg.pinv(log_mel.filters)
    return lambda mel: (inverse @ log_mel.bands(mel)).clamp(min=0)


def griffin_lim(log_mel: LogMel) -> Callable[[Tensor, int], Tensor]:
    """The usual baseline: torchaudio's 32 iterations. It takes a mel and a length."""
    stft, magnitudes = log_mel.stft, pseudo_inverse(log_mel)

    def vocode(mel: Tensor, length: int) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return griffinlim(magnitudes(mel), stft.window, *stft.sizes, 1, 32, 0.99, length, True)

    return vocode


def score_vocoder(model: Model, clips: Sequence[Tensor], name: str) -> Report:
    log_mel, rate = build_mel(model._config.settings()), model.sampling_rate
    baseline, generator = griffin_lim(log_mel), torch.Generator().manual_seed(0)
    methods: dict[str, Callable[[Tensor], Tensor]] = {
        "model": lambda clip: resynthesise(model, clip),
        "Griffin-Lim": lambda clip: baseline(log_mel(clip[None, None])[0], len(clip)),
        "real": lambda clip: clip,
        "noise": lambda clip: clip.std() * torch.randn(len(clip), generator=generator),
    }
    scores, seconds = available_scores(), sum(map(len, clips)) / rate
    report = Report(f"Copy synthesis of {len(clips)} {name} clips, {seconds:.0f} s at {rate} Hz.")
    for column, method in methods.items():
        pairs = ((clip, method(clip)) for clip in progress(clips, column, delay=2))
        add_scores(report, column, scores, pairs, rate)
    return report
