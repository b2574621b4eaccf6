"""Saving state that is neither parameter nor buffer."""

from typing import Any

from torch import Tensor, nn


class HostState(nn.Module):
    """A module whose `state_dict` also holds the tensors of `_export`.

    Counters kept as buffers would follow the module to a GPU, where each read is a
    synchronisation. These stay Python values, and are tensors only while saved.
    """

    def _export(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Tensor]) -> None:
        raise NotImplementedError

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: value for name, value in self._export().items()})

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        own = self._export()
        missing.extend(prefix + name for name in own if prefix + name not in state)
        # load_state_dict hands over a copy, so popping leaves the caller's dictionary whole.
        self._restore({name: state.pop(prefix + name, value) for name, value in own.items()})
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
