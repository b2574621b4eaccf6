"""From a config to a representation, a process and a network."""

from collections.abc import Callable

from torch import nn

from unhiss.assembly import backbones  # noqa: F401 (They register themselves.)
from unhiss.audio.format import AudioFormat, build_mel
from unhiss.condition import Sizes
from unhiss.conditioning.conditioning import Conditioning
from unhiss.configs.schema import Config, options_of
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.beats import Beats
from unhiss.diffusion.continuous import EDM, RectifiedFlow, VPrediction
from unhiss.diffusion.ddpm import DDPM
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.harmonics import Harmonics
from unhiss.diffusion.masking import Masking
from unhiss.diffusion.process import Process
from unhiss.diffusion.representations import ComplexSpectrum, Magnitudes, Representation, Waveform
from unhiss.registry import find_part

PROCESSES: dict[str, Callable[..., Process]] = {
    "ddpm": DDPM,
    "edm": EDM,
    "v": VPrediction,
    "flow": RectifiedFlow,
}


def clip_length(config: Config) -> int:
    """The samples of audio that are compared at once. Bands learn from far longer crops too."""
    audio = AudioFormat.of(config.settings())
    most = SHORTEST_SECONDS * audio.sampling_rate if config.has_bands else audio.segment_length
    return min(most, audio.segment_length)


def build_process(config: Config) -> Process:
    options = options_of(config.diffusion.process, config.settings())
    options.pop("beta", None)  # The fast schedule belongs to sampling alone.
    return PROCESSES[config.diffusion.process](**options)


def build_representation(config: Config) -> Representation:
    audio = AudioFormat.of(config.settings())
    if config.model.representation == "waveform":
        return Waveform(audio.channels)
    if config.model.damage:
        return Masking(audio.stft(), audio.sampling_rate)
    if config.model.representation == "harmonics":
        return Harmonics(audio.sampling_rate, config.model.exponent)
    if config.is_compact:
        bands = Bands(audio.channels, audio.stft(), audio.sampling_rate, config.model.exponent)
        return bands if config.has_bands else Beats(bands, audio.sampling_rate)
    log_mel = build_mel(config.settings()) if config.is_paired else None
    parts = audio.channels, log_mel.stft if log_mel else audio.stft(), config.model.exponent
    if config.model.representation == "complex":
        return ComplexSpectrum(*parts, log_mel)
    is_thorough = config.generate.phase == "thorough"
    return Magnitudes(*parts, log_mel, config.dataset.mel_path is None, is_thorough)


def build_diffusion(config: Config, conditioning: Conditioning) -> Diffusion:
    representation, settings = build_representation(config), config.settings()
    shape = representation.shape(AudioFormat.of(settings).segment_length)
    sizes = Sizes(*shape, conditioning.width(False), conditioning.width(True))
    backbone = find_part("backbone", config.model.backbone)(sizes, settings)
    if config.model.distilled:
        backbone.samples = True
    return Diffusion(representation, backbone, build_process(config))


def describe(config: Config, backbone: nn.Module, conditioning: Conditioning) -> str:
    count = sum(parameter.numel() for parameter in backbone.parameters())
    kind = ", ".join(config.model.damage) or config.diffusion.process
    return (
        f"Model: {config.model.backbone} on {config.model.representation}, "
        f"{kind}, {count / 1e6:.2f}M parameters ({count:,})"
    ) + (f"\n{conditioning.paired.describe()}" if conditioning.paired else "")
