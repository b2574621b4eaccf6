"""The built-in backbones, registered as a plugin's would be."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from unhiss.audio.format import AudioFormat
from unhiss.audio.mel import MEL_STYLES
from unhiss.condition import Sizes
from unhiss.configs.schema import options_of
from unhiss.diffusion.beats import STEPS_IN_A_BAR, frames_in_a_step
from unhiss.errors import InputError
from unhiss.models.band_network import BandNetwork
from unhiss.models.frame import FrameNetwork
from unhiss.models.frame_vocoder import FrameVocoder
from unhiss.models.phase_links import PhaseLinks
from unhiss.models.restorer import Restorer
from unhiss.models.sashimi import SaShiMi
from unhiss.models.wavenet import WaveNet
from unhiss.registry import register

_TOKEN_SECONDS = 0.046  # Of bands.


@register("backbone", "frame")
def frame(sizes: Sizes, settings: Mapping[str, Any]) -> nn.Module:
    audio, space = AudioFormat.of(settings), settings["model.representation"]
    width, depth, expansion = (settings[f"model.{x}"] for x in ("width", "depth", "expansion"))
    shared, inpainting = (sizes, width, depth, expansion), settings["model.inpainting"]
    if space == "masks":
        return Restorer(sizes.features, width, depth, expansion)
    if space == "bands":
        grouped = max(1, round(_TOKEN_SECONDS * audio.sampling_rate / audio.hop_length))
        return BandNetwork(*shared, frames_per_token=grouped, inpainting=inpainting)
    if space == "beats":
        step = frames_in_a_step(audio.sampling_rate, audio.hop_length)
        return BandNetwork(*shared, frames_per_token=step, tokens_in_a_bar=STEPS_IN_A_BAR)
    if settings["model.unconditional"]:
        tokens = settings["model.tokens"]
        grouped = 4 if space == "harmonics" else min(4, -(-sizes.frames // tokens))
        return FrameNetwork(
            *shared,
            frames_per_token=2 * audio.hop_length if space == "waveform" else grouped,
            complex_input=space == "complex",
            inpainting=inpainting and space != "harmonics",
            borrows=space == "magnitudes",
        )
    bins, hop_share = audio.stft().bins, audio.hop_length / audio.filter_length
    phase = PhaseLinks(width, audio.channels, bins, hop_share) if space == "complex" else None
    unit = MEL_STYLES[settings["dataset.mel_style"]].unit
    return FrameVocoder(*shared, settings["dataset.n_mels"], unit, phase)


@register("backbone", "wavenet")
def wavenet(sizes: Sizes, settings: Mapping[str, Any]) -> nn.Module:
    return WaveNet(*_on_samples(sizes, settings), **options_of("wavenet", settings))


@register("backbone", "sashimi")
def sashimi(sizes: Sizes, settings: Mapping[str, Any]) -> nn.Module:
    options = options_of("sashimi", settings)
    return SaShiMi(*_on_samples(sizes, settings), segment_length=sizes.frames, **options)


def _on_samples(sizes: Sizes, settings: Mapping[str, Any]) -> tuple[int, int, int]:
    hop, factors = settings["dataset.hop_length"], settings["model.mel_upsample"]
    if sizes.sequence_width and hop != math.prod(factors):
        raise InputError(
            f"A conditioner has a value for every {hop} samples (dataset.hop_length). Set "
            f"model.mel_upsample to factors with that product, in place of {factors}."
        )
    return sizes.features, sizes.vector_width, sizes.sequence_width
