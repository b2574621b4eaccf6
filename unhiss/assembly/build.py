"""From a config to networks. The tables of names are here."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from unhiss.audio.mel import MEL_STYLES, LogMel
from unhiss.audio.stft import Stft
from unhiss.configs.schema import MOST_SEMITONES, Config, DatasetConfig
from unhiss.data.frame_crops import SHORTEST_SECONDS
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.continuous import EDM, RectifiedFlow, VPrediction
from unhiss.diffusion.ddpm import DDPM
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.process import Process
from unhiss.diffusion.representations import ComplexSpectrum, Magnitudes, Representation, Waveform
from unhiss.models.band_network import BandNetwork
from unhiss.models.frame import FrameNetwork
from unhiss.models.frame_vocoder import FrameVocoder
from unhiss.models.phase_links import PhaseLinks
from unhiss.models.sashimi import SaShiMi
from unhiss.models.wavenet import WaveNet

_TOKEN_SECONDS = 0.046  # Of bands.


class AudioFormat(NamedTuple):
    """The dataset's keys that may start as null, once they have been chosen."""

    sampling_rate: int
    channels: int
    segment_length: int
    filter_length: int
    hop_length: int
    win_length: int

    @classmethod
    def of(cls, dataset: DatasetConfig) -> "AudioFormat":
        return cls(*(getattr(dataset, name) for name in cls._fields))

    def stft(self, pad_mode: str = "constant") -> Stft:
        return Stft(self.filter_length, self.hop_length, self.win_length, pad_mode)


def clip_length(config: Config) -> int:
    """The samples of audio that are compared at once. Bands learn from far longer crops too."""
    audio = AudioFormat.of(config.dataset)
    most = SHORTEST_SECONDS * audio.sampling_rate if config.has_bands else audio.segment_length
    return min(most, audio.segment_length)


def _frame_network(config: Config, features: int, frames: int, n_labels: int) -> nn.Module:
    model = config.model
    if not model.unconditional:
        return _frame_vocoder(config, features, n_labels)
    if config.has_bands:
        audio = AudioFormat.of(config.dataset)
        grouped = max(1, round(_TOKEN_SECONDS * audio.sampling_rate / audio.hop_length))
        return BandNetwork(
            features, n_labels, MOST_SEMITONES, model.width, model.depth, grouped, model.expansion
        )
    if model.representation == "waveform":
        grouped = 2 * AudioFormat.of(config.dataset).hop_length
    else:
        grouped = min(4, -(-frames // model.tokens))
    is_complex = model.representation == "complex"
    return FrameNetwork(
        features, frames, n_labels, model.width, model.depth, grouped, model.expansion, is_complex
    )


def _frame_vocoder(config: Config, features: int, n_labels: int) -> nn.Module:
    model, audio, phase = config.model, AudioFormat.of(config.dataset), None
    if model.representation == "complex":
        hop_share = audio.hop_length / audio.filter_length
        phase = PhaseLinks(model.width, audio.channels, audio.stft().bins, hop_share)
    mel = config.dataset.n_mels, MEL_STYLES[config.dataset.mel_style].unit
    return FrameVocoder(features, *mel, n_labels, model.width, model.depth, model.expansion, phase)


def _wavenet(config: Config, features: int, frames: int, n_labels: int) -> nn.Module:
    return WaveNet(features, n_labels, _n_mels(config), **config.options("model"))


def _sashimi(config: Config, features: int, frames: int, n_labels: int) -> nn.Module:
    options = config.options("model")
    return SaShiMi(features, n_labels, _n_mels(config), segment_length=frames, **options)


def _n_mels(config: Config) -> int:
    return 0 if config.model.unconditional else config.dataset.n_mels


BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "frame": _frame_network,
    "wavenet": _wavenet,
    "sashimi": _sashimi,
}
PROCESSES: dict[str, Callable[..., Process]] = {
    "ddpm": DDPM,
    "edm": EDM,
    "v": VPrediction,
    "flow": RectifiedFlow,
}


def build_process(config: Config) -> Process:
    options = config.options("diffusion")
    options.pop("beta", None)  # The fast schedule belongs to sampling alone.
    return PROCESSES[config.diffusion.process](**options)


def build_representation(config: Config) -> Representation:
    audio = AudioFormat.of(config.dataset)
    if config.model.representation == "waveform":
        return Waveform(audio.channels)
    if config.has_bands:
        return Bands(audio.channels, audio.stft(), audio.sampling_rate, config.model.exponent)
    log_mel = None if config.model.unconditional else build_mel(config.dataset)
    parts = audio.channels, log_mel.stft if log_mel else audio.stft(), config.model.exponent
    if config.model.representation == "complex":
        return ComplexSpectrum(*parts, log_mel)
    return Magnitudes(*parts, log_mel, mel_is_exact=config.dataset.mel_path is None)


def build_diffusion(config: Config, n_labels: int) -> Diffusion:
    representation = build_representation(config)
    shape = representation.shape(AudioFormat.of(config.dataset).segment_length)
    backbone = BACKBONES[config.model.backbone](config, *shape, n_labels)
    return Diffusion(representation, backbone, build_process(config))


def build_mel(dataset: DatasetConfig, style: str | None = None) -> LogMel:
    audio = AudioFormat.of(dataset)
    fmax = dataset.mel_fmax or audio.sampling_rate / 2
    return LogMel(
        audio.stft("reflect"),
        audio.sampling_rate,
        dataset.n_mels,
        dataset.mel_fmin,
        fmax,
        style or dataset.mel_style,
    )


def describe_mel(dataset: DatasetConfig) -> str:
    audio = AudioFormat.of(dataset)
    return (
        f"{dataset.mel_style}, {dataset.n_mels} bins from {dataset.mel_fmin:g} to "
        f"{dataset.mel_fmax or audio.sampling_rate / 2:g} Hz at {audio.sampling_rate} Hz; "
        f"FFT {audio.filter_length}, window {audio.win_length}, hop {audio.hop_length}"
    )


def describe(config: Config, backbone: nn.Module) -> str:
    count = sum(parameter.numel() for parameter in backbone.parameters())
    return (
        f"Model: {config.model.backbone} on {config.model.representation}, "
        f"{config.diffusion.process}, {count / 1e6:.2f}M parameters ({count:,})"
    )
