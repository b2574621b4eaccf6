"""CUDA graphs: a step of a thousand small kernels, launched as one."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from unhiss.errors import InputError
from unhiss.runtime.devices import is_out_of_memory


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class CudaGraph:
    """Runs `function` once, records its kernels on the next call, and from then on replays them.

    Its arguments are CUDA tensors or Nones, nested in tuples, and always of the same shapes. Any
    other tensor that it uses must stay where it is, as its Python code does not run again.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._calls = 0

    def __call__(self, *arguments: Any) -> Tensor:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 1:  # Libraries plan, and optimisers allocate, on the first call.
                return self._aside(lambda: self._function(*arguments))
            if self._calls == 2:
                self._record(arguments)
            for kept, given in zip(self._inputs, pytree.tree_leaves(arguments), strict=True):
                if kept is not None:
                    kept.copy_(given)
            self._graph.replay()
            return self._output.clone()

    def _aside(self, work: Callable[[], Tensor]) -> Tensor:
        """The default stream cannot be recorded."""
        main, side = torch.cuda.current_stream(), _side_stream(self._device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            result = work()
        main.wait_stream(side)
        return result

    def _record(self, arguments: tuple[Any, ...]) -> None:
        graph, copies = torch.cuda.CUDAGraph(), pytree.tree_map_only(Tensor, torch.clone, arguments)

        def recording() -> Tensor:
            graph.capture_begin(capture_error_mode="thread_local")  # Loaders have threads too.
            try:
                return self._function(*copies)
            finally:
                graph.capture_end()

        # cuBLAS's workspace must be the graph's own, or the end of another graph would free it.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()  # A graph has memory of its own, and cannot reclaim any.
        was_collecting = gc.isenabled()
        gc.disable()  # Collecting another graph would spoil this one.
        try:
            self._output = self._aside(recording)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            # Going on without it is not safe: the allocator may still think that it is recording.
            raise InputError(
                "The network cannot be recorded as a CUDA graph. Set train.compile=auto and "
                f"generate.compile=auto. ({str(error.__context__ or error).splitlines()[0]})"
            ) from None
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if was_collecting:
                gc.enable()
        self._graph, self._inputs = graph, pytree.tree_leaves(copies)
