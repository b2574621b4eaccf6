"""What a backbone is built for, and what it is told about each sound."""

from typing import NamedTuple

from torch import Tensor

# Known frames keep a little noise, so that a long sound does not build on its own small faults.
KNOWN_SIGMA = 0.2


class Sizes(NamedTuple):
    features: int
    frames: int  # In a training segment.
    vector_width: int = 0
    sequence_width: int = 0


class Condition(NamedTuple):
    """The conditioners' values, side by side. A part is None where there are none."""

    vector: Tensor | None = None  # [B, vector_width], for the whole clip
    # [B, sequence_width, STFT frames]. Frame k is centred on sample k * hop_length.
    sequence: Tensor | None = None
    # [B, 1, frames]: which frames are given, and so have noise of `KNOWN_SIGMA` alone. It is only
    # for a backbone that sets `takes_known_frames`.
    known: Tensor | None = None
