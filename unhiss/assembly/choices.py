"""Filling in the keys that were left for the data to decide."""

import math

from unhiss.assembly.build import build_representation
from unhiss.audio.format import AudioFormat
from unhiss.audio.stft import usual_window
from unhiss.configs.schema import Config
from unhiss.data.survey import Clip, choose_segment_length
from unhiss.errors import InputError

_MASK_SECONDS, _MASK_FRAMES = 0.046, 144  # A restorer's window, and the frames of its segment.


def choose_format(config: Config, clips: list[Clip], rate: int) -> Config:
    """What is left of it once the rate and the channels are set."""
    dataset = config.dataset
    are_notes = config.model.representation == "harmonics"
    length = dataset.segment_length or choose_segment_length(clips, rate, are_notes)
    usual = max(usual_window(rate), dataset.win_length or 0)
    eighths = 2  # Of the window, in a hop.
    if config.model.damage:  # Masks need no phase retrieval, and so less overlap.
        sizes = (x << power for power in range(3, 16) for x in (2, 3))
        usual = dataset.win_length or min(sizes, key=lambda x: abs(x - _MASK_SECONDS * rate))
        eighths, length = 3, dataset.segment_length or _MASK_FRAMES * 3 * usual // 8
    size = dataset.filter_length or usual
    window = dataset.win_length or size
    hop = dataset.hop_length or window * eighths // 8
    if window > size:
        raise InputError(
            f"dataset.win_length={window} exceeds dataset.filter_length={size}. Lower it."
        )
    # A vocoder's hop is given, and it renders frames beyond the audio's end.
    longest = 3 * window // 4 if config.is_paired else window // 2
    if config.model.representation != "waveform" and hop > longest:
        raise InputError(
            f"dataset.hop_length={hop} leaves too little overlap to turn spectra back into audio. "
            f"Keep it at {longest} or less, or raise dataset.win_length."
        )
    if config.is_paired and length <= size // 2:
        raise InputError(
            f"dataset.segment_length={length} is too short for a mel. Raise it above {size // 2}."
        )
    chosen = {"segment": length, "filter": size, "win": window, "hop": hop}
    return config.replace({f"dataset.{name}_length": value for name, value in chosen.items()})


def choose_noise_levels(config: Config) -> Config:
    """Scale the noise with the segment, once its format is known.

    A sound's outline moves all n of its magnitudes together, so it takes noise of about sqrt(n)
    to hide it (compare arXiv:2301.11093, section 3.1). Signed values have no such outline.
    """
    diffusion, mean, highest = config.diffusion, 0.5, 60.0
    if not config.uses("diffusion.noise_mean"):
        return config
    if config.has_bands:  # Their crops are of every length.
        mean, highest = 0.8, 120.0
    elif config.model.representation in ("magnitudes", "harmonics", "beats"):
        length = AudioFormat.of(config.settings()).segment_length
        highest = math.sqrt(math.prod(build_representation(config).shape(length)))
        mean = math.log(highest) - 3.3
    mean = round(mean, 2) if diffusion.noise_mean is None else diffusion.noise_mean
    highest = diffusion.sigma_max or float(round(highest))
    config = config.replace({"diffusion.noise_mean": mean, "diffusion.sigma_max": highest})
    config.check_together()
    return config
