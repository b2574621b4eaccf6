"""A WaveNet layer as the kernels of wavenet_fused.cpp, for CPUs with AVX-512's bf16 products."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unhiss.models.wavenet_tiles import empty_outputs
from unhiss.runtime.devices import cpu_has
from unhiss.runtime.native import load_library

_LANES = 16
_FLAGS = "-mavx512f -mavx512bw -mavx512vl -mavx512bf16 -mfma".split()


@functools.cache
def _suits_this_cpu() -> bool:
    """With AMX, PyTorch's products use wider instructions than the kernels do."""
    return sys.platform == "linux" and cpu_has("avx512_bf16") and not cpu_has("amx_tile")


@functools.cache
def _kernels() -> Any:
    source = Path(__file__).with_suffix(".cpp")
    if library := load_library(source, _FLAGS, "WaveNet's fused layer"):
        library.scratch_bytes.restype = ctypes.c_long
    return library


def can_fuse(state: Tensor, skips: Tensor, mel: Tensor | None) -> bool:
    """The kernels trust their sizes, so whatever else comes is left to PyTorch."""
    fits = all(
        type(x) is Tensor  # A subclass, such as a fake tensor, may have no memory.
        and x.dtype == torch.bfloat16
        and x.shape[:2] == state.shape[:2]
        and x.shape[2] % _LANES == 0
        for x in (state, skips, mel)
        if x is not None
    )
    return fits and _suits_this_cpu() and _kernels() is not None


def _panels(matrix: Tensor) -> Tensor:
    """[inputs, outputs] -> [outputs / 16, inputs / 2, 16, 2], as a product reads it."""
    inputs, outputs = matrix.shape
    blocks = matrix.bfloat16().reshape(inputs // 2, 2, outputs // _LANES, _LANES)
    return blocks.permute(2, 0, 3, 1).contiguous()


def _run(kernel: Any, sizes: tuple[int, ...], *tensors: Tensor | None) -> None:
    struct = (ctypes.c_long * len(sizes))(*sizes)
    scratch = torch.empty(_kernels().scratch_bytes(struct), dtype=torch.uint8, device="cpu")
    dense = [None if x is None else x.contiguous() for x in (scratch, *tensors)]
    kernel(struct, *(None if x is None else ctypes.c_void_p(x.data_ptr()) for x in dense))


class FusedLayer(torch.autograd.Function):
    """Gives the next state and the sum of the skips.

    `state`, `skips`, `mel` and `projected` are bf16, and the rest float32. `weight` holds the three
    taps and then the mel's weights. While sampling, the mel may come `projected` instead.
    """

    @staticmethod
    def forward(
        ctx: Any,
        state: Tensor,
        skips: Tensor,
        offset: Tensor,
        mel: Tensor | None,
        projected: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        out_weight: Tensor,
        out_bias: Tensor,
        dilation: int,
    ) -> tuple[Tensor, Tensor]:
        clips, length, channels = state.shape
        mels = weight.shape[1] - 3 * channels
        reach = min(dilation, length)
        ctx.sizes = clips, length, channels, skips.shape[-1], mels, reach, torch.get_num_threads()
        following, summed, kept = empty_outputs(state, skips, any(ctx.needs_input_grad))
        inputs = state, skips, offset, mel, projected
        weights = _panels(weight.T), bias, _panels(out_weight.T), out_bias
        _run(_kernels().forward, ctx.sizes, *inputs, *weights, following, summed, kept)
        ctx.save_for_backward(state, offset, mel, kept, weight, out_weight)
        return following, summed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_following: Tensor, d_skips: Tensor) -> tuple[Tensor | None, ...]:
        state, offset, mel, kept, weight, out_weight = ctx.saved_tensors
        channels, threads = state.shape[-1], ctx.sizes[-1]
        d_hidden, d_state = kept.new_empty(kept.shape), state.new_empty(state.shape)
        d_mel = None if mel is None else mel.new_empty(mel.shape)
        shapes = offset.shape, weight.shape, [len(weight)], out_weight.shape, [len(out_weight)]
        d_offset, *d_weights = (weight.new_zeros(threads, *shape) for shape in shapes)

        inputs = state, offset, mel, kept, d_following, d_skips
        weights = _panels(out_weight), _panels(weight[:, 3 * channels :])
        _run(_kernels().backward_to_gate, ctx.sizes, *inputs, *weights, d_hidden, d_mel, *d_weights)
        # A tap that read an earlier sample hands its gradient back from a later one.
        from_taps = _panels(torch.cat(weight[:, : 3 * channels].chunk(3, dim=1)[::-1]))
        tensors = d_hidden, d_following, from_taps, d_state, d_offset
        _run(_kernels().backward_to_state, ctx.sizes, *tensors)
        return d_state, d_skips, d_offset.sum(0), d_mel, None, *(d.sum(0) for d in d_weights), None
