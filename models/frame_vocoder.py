"""The fast backbone for mels: ConvNeXt blocks over STFT frames (as in Vocos, arXiv:2306.00814).

A mel says all that is far away, so convolutions stand in for attention and positions. That makes
the network the same at any length.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhiss.condition import Condition, Sizes
from unhiss.models.embedding import TIME_FEATURES, embed_time, sinusoids, vector_table
from unhiss.models.frame import modulated_norm, time_mlp, zeroed
from unhiss.models.phase_links import PhaseLinks

_TAPS = 5


class _Block(nn.Module):
    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        # Conv2d is fast on channels-last input, and Conv1d is not.
        self.mix = nn.Conv2d(width, width, (1, _TAPS), padding=(0, _TAPS // 2), groups=width)
        self.up = nn.Linear(width, expansion * width)
        self.down = zeroed(nn.Linear(expansion * width, width, bias=False))

    def forward(self, frames: Tensor, context: Tensor) -> Tensor:
        mixed = self.mix(frames[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        hidden = modulated_norm(mixed, *self.modulation(context)[:, None].chunk(2, dim=-1))
        return frames + self.down(F.gelu(self.up(hidden)))


class FrameVocoder(nn.Module):
    """Maps noisy [B, features, frames] and their mel to a mean and a log standard deviation.

    The mel leads the condition's sequence.
    `mel_unit` is the change in a band's natural log that raises its value by one. With `phase`,
    the features are real parts followed by imaginary parts, and that layer puts them out.
    """

    def __init__(
        self,
        sizes: Sizes,
        width: int,
        depth: int,
        expansion: int,
        n_mels: int,
        mel_unit: float,
        phase: PhaseLinks | None,
    ) -> None:
        super().__init__()
        features, _, vector_width, sequence_width = sizes
        self.n_mels, self.mel_unit, self.phase = n_mels, mel_unit, phase
        self.time = time_mlp()
        self.labels = vector_table(vector_width, TIME_FEATURES)
        self.embed_mel = nn.Linear(max(sequence_width, n_mels) + n_mels + 2, width)
        self.embed = zeroed(nn.Linear(features // 2 if phase else features, width, bias=False))
        self.blocks = nn.ModuleList(_Block(width, expansion) for _ in range(depth))
        self.modulation = zeroed(nn.Linear(TIME_FEATURES, 3 * width))
        if phase is None:
            self.mean = zeroed(nn.Linear(width, features))
            self.log_std = zeroed(nn.Linear(width, features))

    def hidden_matrices(self) -> list[nn.Parameter]:
        layers: list[nn.Module] = [self.embed_mel, self.embed]
        layers.append(self.phase.read if self.phase else self.mean)
        layers += [block.get_submodule(name) for block in self.blocks for name in ("up", "down")]
        return [weight for layer in layers for weight in layer.parameters() if weight.ndim == 2]

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        assert condition.sequence is not None
        features = sinusoids(time, TIME_FEATURES)
        context = embed_time(self.time(features), condition.vector, self.labels)
        gate, scale, shift = self.modulation(context)[:, None].chunk(3, dim=-1)

        mel, others = condition.sequence.tensor_split([self.n_mels], dim=1)
        frames = self.embed_mel(torch.cat([_shape_of(mel * self.mel_unit), others], 1).mT)
        level = torch.log1p(torch.add(*x.square().chunk(2, dim=1))) - 0.5 if self.phase else x
        # Under much noise, `x` only distracts from the mel.
        frames = frames.addcmul(self.embed(level.mT), torch.sigmoid(4 * gate - 2))
        for block in self.blocks:
            frames = block(frames, context)
        frames = modulated_norm(frames, scale, shift)
        if self.phase:
            return self.phase(x, level, frames, context)
        return self.mean(frames).mT, self.log_std(frames).mT - 0.5


def _shape_of(mel: Tensor) -> Tensor:
    """Features [B, 2 n_mels + 2, frames] of a natural-log mel that do not change with its gain."""
    level = mel.mean(1, keepdim=True)
    bands, levels = F.pad(mel, (0, 0, 1, 1), "replicate"), F.pad(level, (1, 1), "replicate")
    peaks = 2 * mel - bands[:, :-2] - bands[:, 2:]  # Harmonics, apart from the formants.
    changes = level - levels[..., :-2], level - levels[..., 2:]  # From the frames on either side.
    return torch.cat([(mel - level) / 2, peaks, *changes], 1)
