"""Chunks that arrive in any size, taken in the sizes that their reader wants."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Backlog:
    """It asks for a chunk [rows, columns] only once it has none left. There must be a first."""

    def __init__(self, chunks: Iterable[Tensor]) -> None:
        self._chunks, self._rest = iter(chunks), torch.zeros(0, 0)

    def take(self, count: int) -> Tensor:
        """The next `count` columns, or fewer at the end."""
        parts = []
        while count:
            if not self._rest.shape[1]:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = chunk
            # Its maker may fill the same memory with the next chunk.
            parts.append(self._rest[:, :count].clone())
            self._rest, count = self._rest[:, count:], count - parts[-1].shape[1]
        return torch.cat(parts, 1).contiguous() if parts else self._rest
