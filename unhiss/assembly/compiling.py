"""`torch.compile`, for jobs that are long enough to repay it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from unhiss.errors import warn_of_this_machine
from unhiss.models.s4d import S4D
from unhiss.models.wavenet import WaveNet

LONG_MINUTES = 20
# Weights times the frames that pass through them, in about that time.
_LONG_WORK = {"cuda": 3e16, "cpu": 5e13}


def blocks_of(network: nn.Module) -> Iterator[nn.Module]:
    """The repeated parts: whatever stands in a ModuleList."""
    for module in network.modules():
        if isinstance(module, nn.ModuleList):
            yield from module


def is_long(network: nn.Module, frames: float, device: torch.device) -> bool:
    """Whether `frames` in all take long. It uses no clock, so a resumed run decides alike."""
    weights = sum(parameter.numel() for parameter in network.parameters())
    return weights * frames >= _LONG_WORK.get(device.type, torch.inf)


def compile_if(setting: bool | str, is_long: bool, network: nn.Module) -> bool:
    """Compile each block in place, if `setting` (true, false or auto) asks for it and it can be."""
    device = next(network.parameters()).device
    if setting == "auto":
        has_own_kernels = isinstance(network, WaveNet) and device.type == "cpu"
        setting = is_long and device.type != "mps" and not has_own_kernels
    if not setting or not _can_compile(device):
        return False
    for module in network.modules():
        if isinstance(module, S4D):  # The compiler does nothing for FFTs or complex numbers.
            module.forward = torch.compiler.disable(module.forward)  # type: ignore[method-assign]
    for block in blocks_of(network):
        block.forward = _compiled(block.forward)
    return True


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    compiled = torch.compile(forward)

    @functools.wraps(compiled)
    def run(*arguments: Any, **options: Any) -> Any:
        # Each dilation and each width is a variant. The limit belongs to the calling thread,
        # which may be a server's, or autograd's when it recomputes a block.
        torch._dynamo.config.cache_size_limit = 64
        return compiled(*arguments, **options)

    return run


@functools.cache
def _can_compile(device: torch.device) -> bool:
    """A trial costs little, as most of its time is set-up that the real thing then skips."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # A missing compiler, header or Triton each fail differently.
        reason = str(error).strip().splitlines()[0]
        warn_of_this_machine(
            f"torch.compile does not work here, so this goes on without it. It needs a C++ "
            f"compiler, and Triton on CUDA. ({reason})"
        )
        return False
    return True
