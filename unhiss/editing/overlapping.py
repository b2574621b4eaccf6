"""Changing a stream of audio a window at a time, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from unhiss.editing.timeline import eased


def in_windows(
    blocks: Iterable[Tensor], size: int, overlap: int, change: Callable[[Tensor], Tensor]
) -> Iterator[Tensor]:
    """`change` maps [channels, samples] to as many. Each result fades into the next.

    The last window reaches back, so that it is whole too.
    """
    waiting, fading, fresh = torch.zeros(0), torch.zeros(0), 0  # From `fresh` on, none was given.
    rise = eased(torch.linspace(0, 1, overlap + 2)[1:-1])

    def faded_in(result: Tensor) -> Tensor:
        if not len(fading):
            return result
        return torch.cat([fading.lerp(result[:, :overlap], rise), result[:, overlap:]], 1)

    for block in blocks:
        waiting = torch.cat([waiting, block], 1) if len(waiting) else block
        while waiting.shape[1] - fresh > size:
            result = faded_in(change(waiting[:, fresh : fresh + size]))
            chunk, fading = result.split([size - overlap, overlap], 1)
            waiting, fresh = waiting[:, fresh:], size - overlap
            yield chunk
    yield faded_in(change(waiting[:, -size:])[:, fresh - waiting.shape[1] :])
