"""What a network is told about the sound that it should produce."""

from typing import NamedTuple

from torch import Tensor

# Known frames keep a little noise, so that a long sound does not build on its own small faults.
KNOWN_SIGMA = 0.2


class Condition(NamedTuple):
    """Each part is None for a network that does not take it."""

    # [B, n_labels] weights: one-hot for a label, a blend for a mixture, zeros for "any sound".
    labels: Tensor | None = None
    # [B, n_mels, frames] log-mels. Frame k is centred on sample k * hop_length.
    mel: Tensor | None = None
    # [B]: how far the sound was transposed in training. None asks for none.
    semitones: Tensor | None = None
    # [B, 1, frames]: which frames are given, and so have noise of `KNOWN_SIGMA` alone.
    known: Tensor | None = None
