"""A WaveNet layer for a CPU, with its gradients written out.

It computes what `_Layer.plain` in wavenet.py does, and keeps half as much for the gradients. Each
tap is a product with shifted rows, so none is copied. tanh(s) is 2 sigmoid(2 s) - 1, so one
sigmoid serves both halves of the gate.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_KEPT = math.sqrt(0.5)
# In a tile, whose products then stay in the cache. Each bf16 product has more to set up.
_ROWS, _HALF_PRECISION_ROWS = 4096, 16_384
_SPARE = 1024


def doubled_signal(rows: Tensor) -> Tensor:
    """The gate's and the signal's weights [2 channels, ...], as `TiledLayer` takes them."""
    gate, signal = rows.chunk(2)
    return torch.cat([gate, 2 * signal])


def empty_outputs(
    state: Tensor, skips: Tensor, wants_gradients: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The next state, the sum of the skips, and both halves of the gate for any gradients."""
    kept = state.new_empty(*state.shape[:2], 2 * state.shape[2]) if wants_gradients else None
    # One block with room to spare. An aligned tensor does not fit a freed block of just its own
    # size, so two would leave a hole in the heap for each layer.
    sizes = [state.numel(), skips.numel(), _SPARE]
    following, summed, _ = state.new_empty(sum(sizes)).split(sizes)
    return following.view(state.shape), summed.view(skips.shape), kept


def _tiles(state: Tensor) -> Iterator[tuple[int, slice]]:
    clips, length, _ = state.shape
    most = _HALF_PRECISION_ROWS if state.itemsize == 2 else _ROWS
    size = -(-length // -(-length // most))
    for clip, start in itertools.product(range(clips), range(0, length, size)):
        yield clip, slice(start, min(start + size, length))


def _taps(tile: Tensor, clip: Tensor, rows: slice, shift: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each of three taps, the rows of `tile` that reach into `clip`, and those they reach."""
    for start in rows.start - shift, rows.start, rows.start + shift:
        reached = clip[max(0, start) : max(0, start + len(tile))]
        yield tile[max(0, -start) :][: len(reached)], reached


def _half_gated(sigmoids: Tensor) -> Tensor:
    gate, signal = sigmoids.chunk(2, dim=1)
    return (signal - 0.5).mul_(gate)


class TiledLayer(torch.autograd.Function):
    """Gives the next state and the sum of the skips.

    While sampling, `mel` may be its own projection, with no `mel_weight`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        state: Tensor,
        skips: Tensor,
        centre: Tensor,
        mel: Tensor | None,
        mel_weight: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        out_weight: Tensor,
        out_bias: Tensor,
        dilation: int,
    ) -> tuple[Tensor, Tensor]:
        ctx.widths = widths = len(out_weight) - skips.shape[-1], skips.shape[-1]
        following, summed, kept = empty_outputs(state, skips, any(ctx.needs_input_grad))
        taps = weight.T.contiguous().chunk(3)
        to_state, to_skips = (part.T.contiguous() for part in out_weight.split(widths))
        state_bias, skip_bias = out_bias.split(widths)
        for clip, rows in _tiles(state):
            ones = state.new_ones(rows.stop - rows.start)  # Quicker than broadcasting a bias.
            hidden = state.new_empty(len(ones), len(weight)) if kept is None else kept[clip, rows]
            if mel is None:
                hidden.zero_()
            elif mel_weight is None:
                hidden.copy_(mel[clip, rows])
            else:
                torch.mm(mel[clip, rows], mel_weight.T, out=hidden)
            pairs = _taps(hidden, centre[clip], rows, dilation)
            for (inside, reached), tap in zip(pairs, taps, strict=True):
                inside.addmm_(reached, tap)
            gated = _half_gated(hidden.addmm_(ones[:, None], bias[None]).sigmoid_())
            total = torch.addmm(skips[clip, rows], gated, to_skips, alpha=2, out=summed[clip, rows])
            total.addmm_(ones[:, None], skip_bias[None])
            result = following[clip, rows].copy_(state[clip, rows])
            if widths[0]:
                result.addmm_(gated, to_state, beta=_KEPT, alpha=2 * _KEPT)
                result.addmm_(ones[:, None], state_bias[None], alpha=_KEPT)
        ctx.save_for_backward(centre, mel, mel_weight, weight, out_weight, kept)
        ctx.dilation = dilation
        return following, summed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_following: Tensor, d_skips: Tensor) -> tuple[Tensor | None, ...]:
        centre, mel, mel_weight, weight, out_weight, kept = ctx.saved_tensors
        d_state = _KEPT * d_following if ctx.widths[0] else d_following
        d_hidden, d_centre = torch.empty_like(kept), torch.empty_like(centre)
        d_mel = None if mel is None else torch.empty_like(mel)
        from_outputs = (2 * out_weight).split(ctx.widths)
        taps = [tap.contiguous() for tap in weight.chunk(3, dim=1)]
        d_weights = []
        for clip, rows in _tiles(centre):
            sigmoids, d_tile = kept[clip, rows], d_hidden[clip, rows]
            d_outputs = d_state[clip, rows, : ctx.widths[0]], d_skips[clip, rows]
            d_gated = (d_outputs[1] @ from_outputs[1]).addmm_(d_outputs[0], from_outputs[0])
            (gate, signal), (d_gate, d_signal) = sigmoids.chunk(2, dim=1), d_tile.chunk(2, dim=1)
            shifted = signal - 0.5
            torch.mul(shifted, d_gated, out=d_gate)
            torch.mul(gate, d_gated, out=d_signal)
            torch.ops.aten.sigmoid_backward(d_tile, sigmoids, grad_input=d_tile)
            gated = shifted.mul_(gate)
            pairs = _taps(d_tile, centre[clip], rows, ctx.dilation)
            d_weight = torch.cat([inside.T @ reached for inside, reached in pairs], dim=1)
            d_out_weight = 2 * torch.cat([part.T @ gated for part in d_outputs])
            d_out_bias = torch.cat([part.sum(0) for part in d_outputs])
            d_weights.append([d_weight, d_tile.sum(0), d_out_weight, d_out_bias])
            if d_mel is not None:
                torch.mm(d_tile, mel_weight, out=d_mel[clip, rows])
                d_weights[-1].append(d_tile.T @ mel[clip, rows])
        for clip, rows in _tiles(centre):  # These taps reach other tiles' `d_hidden`.
            pairs = _taps(d_centre[clip, rows].zero_(), d_hidden[clip], rows, -ctx.dilation)
            for (inside, reached), tap in zip(pairs, taps, strict=True):
                inside.addmm_(reached, tap)
        totals = [torch.stack(shares).sum(0) for shares in zip(*d_weights, strict=True)]
        d_mel_weight = None if mel is None else totals.pop()
        return d_state, d_skips, d_centre, d_mel, d_mel_weight, *totals, None
