"""DiffWave's bidirectional WaveNet: Kong et al. 2021 (arXiv:2009.09761), section 3.

Activations are [B, T, channels] throughout, so every convolution is one matrix product.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses.fake_tensor import unset_fake_temporarily

from unhiss.condition import Condition
from unhiss.errors import warn_of_this_machine
from unhiss.models.context import CONTEXT_WIDTH, Context
from unhiss.models.frame import zeroed
from unhiss.models.upsampler import MelUpsampler, upsample_mel
from unhiss.models.wavenet_fused import FusedLayer, can_fuse
from unhiss.models.wavenet_tiles import TiledLayer, doubled_signal
from unhiss.runtime.sampling_cache import cached_if_room


def _kaiming(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.kaiming_normal_(layer.weight)
    return layer


def _apply(layer: type[torch.autograd.Function], *inputs: object) -> tuple[Tensor, Tensor]:
    """A parameter would make the layer keep its activations even under no_grad."""
    if not torch.is_grad_enabled():
        inputs = tuple(x.detach() if isinstance(x, Tensor) else x for x in inputs)
    return layer.apply(*inputs)


class _Layer(nn.Module):
    """A gated, dilated convolution of three taps, giving the next state and adding a skip."""

    has_fast_forms = True

    def __init__(
        self, channels: int, skip_channels: int, sequence_width: int, dilation: int, last: bool
    ) -> None:
        super().__init__()
        self.dilation = dilation
        self.context = nn.Linear(CONTEXT_WIDTH, channels)
        self.dilated = _kaiming(3 * channels, 2 * channels)
        self.mel = _kaiming(sequence_width, 2 * channels, bias=False) if sequence_width else None
        # Nothing reads the last layer's residual, and DDP refuses unused parameters.
        self.widths = [0 if last else channels, skip_channels]
        self.out = _kaiming(channels, sum(self.widths))

    def forward(
        self, state: Tensor, skips: Tensor, context: Tensor, mel: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`plain` is the definition. The others are faster on a CPU, for as long as they match."""
        if not (self.has_fast_forms and state.is_cpu) or torch.compiler.is_compiling():
            return self.plain(state, skips, self.context(context), mel)
        with torch.autocast("cpu", enabled=False):  # So small a product is slower in bf16.
            offset = self.context(context.to(self.context.weight.dtype))
        if can_fuse(state, skips, mel):
            return self.fused(state, skips, offset, mel)
        return self.tiled(state, skips, offset.to(state.dtype), mel)

    def plain(
        self, state: Tensor, skips: Tensor, offset: Tensor, mel: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        length = state.shape[1]
        reach: Any = torch.sym_min(self.dilation, length)  # Any farther tap reads only zeros too.
        centre = state + offset[:, None]
        padded = F.pad(centre, (0, 0, reach, reach))
        taps = torch.cat([padded[:, :length], centre, padded[:, -length:]], dim=-1)
        hidden = self.dilated(taps.flatten(0, 1))
        if self.mel is not None and mel is not None:
            # Not joined to the taps, which would keep a copy of the mel for each layer's backward.
            hidden = torch.addmm(hidden, mel.flatten(0, 1), self.mel.weight.T)
        gate, signal = hidden.unflatten(0, (-1, length)).chunk(2, dim=-1)
        residual, skip = self.out(gate.sigmoid() * signal.tanh()).split(self.widths, dim=-1)
        if self.widths[0]:
            state = (state + residual) * math.sqrt(0.5)
        return state, skips + skip

    def tiled(
        self, state: Tensor, skips: Tensor, offset: Tensor, mel: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        mel_weight = None if self.mel is None else doubled_signal(self.mel.weight)
        if mel_weight is not None and mel is not None:
            projection = partial(F.linear, mel, mel_weight)
            if (projected := cached_if_room((self, mel), 2 * state.nbytes, projection)) is not None:
                mel, mel_weight = projected, None
        dilated = doubled_signal(self.dilated.weight), doubled_signal(self.dilated.bias)
        others = mel, mel_weight, *dilated, self.out.weight, self.out.bias
        cast = (None if x is None else x.to(state.dtype) for x in others)  # As autocast would.
        return _apply(TiledLayer, state, skips, state + offset[:, None], *cast, self.dilation)

    def fused(
        self, state: Tensor, skips: Tensor, offset: Tensor, mel: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        weight, projected = self.dilated.weight, None
        if self.mel is not None and mel is not None:
            projected = cached_if_room((self, mel), 2 * state.nbytes, partial(self.mel, mel))
            if projected is None:
                weight = torch.cat([weight, self.mel.weight], dim=1)
            else:
                mel = None
        missing = state.shape[-1] - self.widths[0]  # The last layer's residual.
        out = F.pad(self.out.weight, (0, 0, missing, 0)), F.pad(self.out.bias, (missing, 0))
        weights = (x.float() for x in (weight, self.dilated.bias, *out))
        offset = offset.float().expand(len(state), -1)
        return _apply(FusedLayer, state, skips, offset, mel, projected, *weights, self.dilation)


@cache
def _fast_forms_match(plain: Callable[..., tuple[Tensor, Tensor]]) -> bool:
    """The fast forms have gradients written by hand, and would pass over an edit to `plain`."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        unset_fake_temporarily(),
    ):
        torch.default_generator.manual_seed(0)
        layer, inputs = _Layer(4, 4, 4, 2, False), 3 * torch.randn(4, 2, 9, 4)
        state, skips, offset, mel = inputs.requires_grad_()
        results = []
        for form in partial(plain, layer), layer.tiled:
            outputs = torch.stack(form(state, skips, offset[:, 0], mel.detach()))
            (gradient,) = torch.autograd.grad(outputs.square().sum(), inputs, retain_graph=True)
            results.append(torch.cat([outputs.detach(), gradient]))
        is_same = torch.allclose(results[0], results[1], rtol=1e-3, atol=1e-2)
    if not is_same:
        warn_of_this_machine(
            "WaveNet's plain layer was changed, so it runs in place of the faster forms for a CPU."
        )
    return is_same


class WaveNet(nn.Module):
    """Maps [B, features, T] to the same shape, for any T. `sequence_width=0` takes no mel.

    `variant="lmnt"` computes what the `diffwave` package does, so that its checkpoints load: it
    embeds whole steps and blends between them, and its mel frames land half a hop late.
    """

    def __init__(
        self,
        features: int = 1,
        vector_width: int = 0,
        sequence_width: int = 0,
        res_channels: int = 256,
        skip_channels: int = 256,
        num_res_layers: int = 36,
        dilation_cycle: int = 12,
        mel_upsample: Sequence[int] = (16, 16),
        variant: str = "paper",
    ) -> None:
        super().__init__()
        lmnt = variant == "lmnt"
        self.context = Context(vector_width, whole_steps=lmnt)
        self.upsampler = (
            MelUpsampler(sequence_width, mel_upsample, centred=not lmnt) if sequence_width else None
        )
        self.embed = _kaiming(features, res_channels)
        widths = res_channels, skip_channels, sequence_width
        self.layers = nn.ModuleList(
            _Layer(*widths, 2 ** (index % dilation_cycle), last=index == num_res_layers - 1)
            for index in range(num_res_layers)
        )
        _Layer.has_fast_forms = _fast_forms_match(_Layer.plain)
        self.mix = _kaiming(skip_channels, skip_channels)
        self.out = zeroed(nn.Linear(skip_channels, features))

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        context = self.context(time, condition.vector)
        mel = upsample_mel(self.upsampler, condition.sequence, x.shape[-1])
        state = F.relu(self.embed(x.mT))
        skips = state.new_zeros(*state.shape[:2], self.mix.in_features)
        for layer in self.layers:
            state, skips = layer(state, skips, context, mel)
        return self.out(F.relu(self.mix(skips / math.sqrt(len(self.layers))))).mT

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that suit Muon: not those that read the inputs or write the output."""
        hidden = ("dilated.weight", "out.weight")
        inner = [weight for name, weight in self.layers.named_parameters() if name.endswith(hidden)]
        return [*inner, self.mix.weight]
