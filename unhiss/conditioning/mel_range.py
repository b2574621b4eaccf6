"""Telling from a mel's values that it was made in another way than the model's."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unhiss.audio.format import build_mel
from unhiss.audio.mel import MEL_STYLES, LogMel

_SPEECH = (-5.2, 2.1)  # LJ Speech in the tacotron2 style, for checkpoints that record no range.
_MOST_SHIFT = 3.0  # In the natural log: 26 dB.
_MOST_STRETCH = 1.7
_FEWEST_FRAMES = 10  # Fewer say nothing about a range.


def measure_range(mels: Tensor) -> list[float]:
    """The mean and the deviation of [..., n_mels, frames], without frames of padding."""
    frames = mels[..., :: 1 + mels.shape[-1] // 10_000].mT.flatten(end_dim=-2)
    sounding = frames[frames.amax(1) > frames.amin(1)]
    return (
        [float(sounding.mean()), float(sounding.std())] if len(sounding) >= _FEWEST_FRAMES else []
    )


def diagnose_range(
    found: list[float], trained: list[float], settings: Mapping[str, Any], section: str = "generate"
) -> str | None:
    """What is likely wrong with mels in the range `found`, if that is far from `trained`.

    `section` holds the key that says which style they are in.
    """
    mean, std = trained or restyle(_SPEECH, build_mel(settings, "tacotron2"), build_mel(settings))
    unit = MEL_STYLES[settings["dataset.mel_style"]].unit

    def distance(expected: tuple[float, ...]) -> float:
        """1 is the edge of what other recordings of the same kind explain."""
        shift = abs(found[0] - expected[0]) / expected[1] * std * unit / _MOST_SHIFT
        return math.hypot(shift, math.log(found[1] / expected[1]) / math.log(_MOST_STRETCH))

    if not found or distance((mean, std)) <= 1:
        return None
    own = build_mel(settings)
    log_mean, log_std = mean * unit + own.style.zero, std * unit
    ten = math.log(10)
    causes = {
        "a base-10 log. Multiply it by 2.3026": (log_mean / ten, log_std / ten),
        "decibels. If it is of magnitudes, multiply it by 0.11513; if it is of power, as with "
        "librosa's power_to_db, compute it again with power=1 and a natural log": (
            20 * log_mean / ten,
            20 * log_std / ten,
        ),
        "a power spectrogram. Compute it from magnitudes (power=1)": (2 * log_mean, 2 * log_std),
        "scaling to zero mean and unit variance. Undo that with your statistics": (0.0, 1.0),
        "audio on a scale of 32768. Subtract 10.397": (log_mean + 15 * math.log(2), log_std),
    }
    if found[0] > 0 and not 0.7 < found[1] < 1.4:  # Plain magnitudes have a long tail at any gain.
        causes["a missing log. Take ln(max(mel, 1e-5))"] = 0.35 * found[1], found[1]
    for name in ("tacotron2", "vocos", "diffwave"):
        if MEL_STYLES[name]._replace(centred=True) != own.style._replace(centred=True):
            is_exact = section == "generate" and MEL_STYLES[name].scale == own.style.scale
            remedy = "set generate" if is_exact else "train with dataset"
            expected = restyle((mean, std), own, build_mel(settings, name))
            cause = f"a scaling to 0..1 or -4..4, or the {name} convention. Undo the scaling, or "
            causes[f"{cause}{remedy}.mel_style={name}"] = expected
    cause = min(causes, key=lambda cause: distance(causes[cause]))
    if distance(causes[cause]) > 1:
        cause = "a much louder or quieter recording, or a scaling of its own. Undo any scaling"
    return (
        f"its values have mean {found[0]:.2f} and deviation {found[1]:.2f}, and the model's have "
        f"{mean:.2f} and {std:.2f}. The likely cause is {cause}."
    )


def restyle(moments: tuple[float, float], source: LogMel, target: LogMel) -> tuple[float, float]:
    mean, std = moments
    moved = float(target.convert(torch.tensor(mean), source))
    return moved, std * source.style.unit / target.style.unit
