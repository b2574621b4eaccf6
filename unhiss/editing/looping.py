"""Closing a loop: its end fades into what would have come before its start."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from unhiss.audio.onsets import onset_strength, pick_onsets, share_on_grid
from unhiss.audio.pulse import Pulse
from unhiss.editing.timeline import Timeline, eased

_CLOSING_SECONDS, _ORDER = 0.005, 32
_SLOWEST, _FASTEST = 60, 200  # BPM
_STEADY, _ON_GRID = 0.2, 0.5  # By chance, they are near 0 and 0.25.


def is_sustained(segment: Tensor) -> bool:
    """Whether its third quarter is within 20 dB of its first, as a hit's is not."""
    first, _, third, _ = segment.tensor_split(4, dim=-1)
    return bool(third.norm() > 0.1 * first.norm())


def is_whole_bars(segment: Tensor, rate: int) -> bool:
    """Whether it has a beat whose bars fill it, from its first sample."""
    audio, minutes = segment.flatten(0, -2).mean(0).numpy(), segment.shape[-1] / rate / 60
    counts = range(max(4, math.ceil(_SLOWEST * minutes)), int(_FASTEST * minutes) + 1)
    if not (tempi := [beats / minutes for beats in counts if not (beats % 4 and beats % 3)]):
        return False
    strength = onset_strength(audio, rate)
    # Vibrato is regular too, but its ripples are far below a pad's start or close to their mean.
    ripple = max(0.15 * strength.max(), 8 * strength.mean())
    if (pick_onsets(strength).strengths > ripple).sum() < 4:
        return False
    pulse = Pulse(strength)
    return any(pulse.fit(x) > _STEADY and share_on_grid(audio, rate, x) > _ON_GRID for x in tempi)


def leading_into(segment: Tensor, following: Tensor, rate: int) -> Tensor:
    """`segment`, with an end that meets the start of `following`."""
    count = round(_CLOSING_SECONDS * rate)
    before = predict(following[..., : 8 * count].flip(-1), count).flip(-1)
    ending = segment[..., -count:].lerp(before, eased(torch.arange(1, count + 1) / count))
    return torch.cat([segment[..., :-count], ending], -1)


def closed(chunks: Iterator[Tensor], timeline: Timeline) -> Iterator[Tensor]:
    """The network makes the two ends alike in spectrum, and this makes their waveforms meet."""
    count = min(round(_CLOSING_SECONDS * timeline.rate), (timeline.length - 1) // 2)
    size = min(8 * count, timeline.length - count)
    opening, done = torch.zeros(1, timeline.channels, 0), 0
    for chunk in chunks:
        opening = torch.cat([opening, chunk[..., : size - opening.shape[-1]]], -1)
        left = timeline.length - done - torch.arange(chunk.shape[-1])
        done += chunk.shape[-1]
        if len(left := left[left <= count]):
            before = predict(opening.flip(-1), count)[..., left - 1]
            if timeline.keeps_input:  # The result cannot be turned down afterwards.
                top = max(1 - 2**-15, float(opening.abs().max()))
                before = before.clamp(-top, top)
            share = eased(1 - (left - 1) / count)
            ending = chunk[..., -len(left) :].lerp(before, share)
            chunk = torch.cat([chunk[..., : -len(left)], ending], -1)
        yield chunk


def predict(audio: Tensor, count: int) -> Tensor:
    """The `count` samples that follow [..., samples], by linear prediction with Burg's method."""
    past = audio.double()
    forward, backward, taps = past, past, torch.ones_like(past[..., :1])
    for _ in range(min(_ORDER, past.shape[-1] // 2)):
        forward, backward = forward[..., 1:], backward[..., :-1]
        energy = (forward.square() + backward.square()).sum(-1, keepdim=True)
        reflection = -2 * (forward * backward).sum(-1, keepdim=True) / energy.clamp(min=1e-30)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        taps = torch.cat([taps, torch.zeros_like(reflection)], -1)
        taps = taps + reflection * taps.flip(-1)
    weights = -taps[..., 1:].flip(-1)
    for _ in range(count):
        recent = past[..., past.shape[-1] - weights.shape[-1] :]
        past = torch.cat([past, (weights * recent).sum(-1, keepdim=True)], -1)
    return past[..., audio.shape[-1] :].to(audio.dtype)
