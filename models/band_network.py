"""The backbone for bands: a transformer along time, then a small convolution for the detail."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from unhiss.belief import share_of_input
from unhiss.condition import KNOWN_SIGMA, Condition, Sizes
from unhiss.models.embedding import (
    TIME_FEATURES,
    add_sequence,
    embed_time,
    rotary_turns,
    sinusoids,
    vector_table,
)
from unhiss.models.frame import (
    HEAD_WIDTH,
    Block,
    matrices_for_muon,
    modulated_norm,
    time_mlp,
    zeroed,
)

_LOCAL_CHANNELS = 8
_BARS_IN_A_PHRASE = 4  # The most that it learns. Longer loops are phrases that hear each other.


class BandNetwork(nn.Module):
    """Estimates the clean [B, features, frames], for any number of frames.

    The transformer gives a mean and a deviation for each value, which Bayes' rule weighs against
    the noisy one. A token is too narrow to see that neighbouring values stray from their means
    together, so a convolution over 5 frames and 3 bands corrects both.

    With `tokens_in_a_bar`, it makes loops: each token knows its place in the bar, and the last is
    next to the first.
    """

    estimates_clean = True
    samples = False  # Whether it is distilled.

    def __init__(
        self,
        sizes: Sizes,
        width: int,
        depth: int,
        expansion: int,
        frames_per_token: int,
        tokens_in_a_bar: int = 0,
        inpainting: bool = False,
    ) -> None:
        super().__init__()
        features, _, vector_width, sequence_width = sizes
        self.frames_per_token, values = frames_per_token, features * frames_per_token
        self._head_width = HEAD_WIDTH if width % (2 * HEAD_WIDTH) else 2 * HEAD_WIDTH
        self.time = time_mlp()
        self.labels = vector_table(vector_width, TIME_FEATURES)
        self.sequence = nn.Linear(sequence_width, width, bias=False) if sequence_width else None
        self.known = nn.Parameter(0.3 * torch.randn(frames_per_token, width))
        self.embed = nn.Linear(values, width)
        nn.init.normal_(self.embed.weight, std=0.1 * values**-0.5)
        self.blocks = nn.ModuleList(Block(width, expansion, self._head_width) for _ in range(depth))
        self.modulation = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.mean = zeroed(nn.Linear(width, values))
        self.log_std = zeroed(nn.Linear(width, features))
        nn.init.constant_(self.log_std.bias, -1.0)
        self.local = nn.Conv2d(3, _LOCAL_CHANNELS, (5, 3), padding=(2, 1))
        self.correction = zeroed(nn.Linear(_LOCAL_CHANNELS, 2))
        self.bar = (
            nn.Parameter(0.5 * torch.randn(tokens_in_a_bar, width)) if tokens_in_a_bar else None
        )
        self.takes_known_frames = inpainting

    def hidden_matrices(self) -> list[nn.Parameter]:
        return matrices_for_muon(self)

    def forward(self, x: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        frames, time = x.shape[-1], sinusoids(50 + 10 * sigma.log(), TIME_FEATURES)
        context = embed_time(self.time(time), condition.vector, self.labels)
        known = (
            torch.zeros_like(x[:, :1]) if condition.known is None else condition.known.to(x.dtype)
        )
        x, known = (self._grouped(part) for part in (x, known))  # [B, tokens, frames of one, rows]
        level = torch.where(known > 0, KNOWN_SIGMA, sigma[:, None, None, None])

        tokens = self.embed((x * (1 + level**2).rsqrt()).flatten(2)) + known[..., 0] @ self.known
        tokens = add_sequence(tokens, condition.sequence, self.sequence)
        turns = rotary_turns(tokens.shape[1], self._head_width, x.device)
        if self.bar is not None:
            places = torch.arange(tokens.shape[1], device=x.device)
            tokens = tokens + self.bar[places % len(self.bar)]
            turns = turns[:, places % (_BARS_IN_A_PHRASE * len(self.bar))]
        for block in self.blocks:
            tokens = block(tokens, context, turns, self.bar is not None)
        tokens = modulated_norm(tokens, *self.modulation(context)[:, None].chunk(2, dim=-1))
        mean = self.mean(tokens).view(x.shape).to(x.dtype)
        log_std = self.log_std(tokens)[:, :, None].to(x.dtype)

        odds = 2 * (log_std - level.log())  # The log odds of trusting the noisy value.
        surprise = (x - mean) * ((2 * log_std).exp() + level**2).rsqrt()
        image = torch.stack([surprise, mean, odds.sigmoid()], dim=-1).flatten(1, 2)
        hidden = self.local(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        shift, trust = self.correction(F.silu(hidden)).view(*x.shape, 2).to(x.dtype).unbind(-1)
        estimate = (mean + shift).lerp(x, share_of_input(odds + 2 * trust, self.samples))
        return rearrange(estimate, "b n p f -> b f (n p)")[..., :frames]

    def _grouped(self, frames: Tensor) -> Tensor:
        frames = F.pad(frames, (0, -frames.shape[-1] % self.frames_per_token))
        return rearrange(frames, "b f (n p) -> b n p f", p=self.frames_per_token).contiguous()
