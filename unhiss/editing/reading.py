"""Reading any audio file from Python."""

import math
import os

import numpy as np
import torch
from torch import Tensor

from unhiss.data.decode import read_blocks, refuse_unusable
from unhiss.errors import InputError
from unhiss.paths import user_path


def read_audio(path: str | os.PathLike[str], seconds: float = math.inf) -> tuple[Tensor, int]:
    """Float32 [channels, samples] and its rate, from a file or its first `seconds`."""
    if not seconds > 0:
        raise InputError(f"seconds={seconds} asks for nothing. Drop it to read the whole file.")
    blocks, length = [], 0
    with refuse_unusable(path):
        for block in read_blocks(user_path(path)):
            blocks.append(block.audio)
            if (length := length + block.audio.shape[1]) >= seconds * block.rate:
                break
    kept = math.ceil(min(length, seconds * block.rate))
    return torch.from_numpy(np.concatenate(blocks, axis=1)[:, :kept]), block.rate
