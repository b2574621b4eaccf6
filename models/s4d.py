"""A bidirectional diagonal state-space layer: Gu et al. 2022 (arXiv:2206.11893)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhiss.errors import InputError
from unhiss.runtime.sampling_cache import cached

# Decay stops at e^-30, far below rounding. Products of smaller values would be denormal, and slow.
LOG_FLOOR = -30.0


def _fft_size(least: int) -> int:
    """The smallest size from `least` up that is 1, 3 or 5 times a power of two."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))


class S4D(nn.Module):
    """Filters each channel of [B, channels, T] by `x' = A x + B u`, `y = C x + D u`, both ways.

    A is diagonal, and its `states` entries are conjugate pairs, of which one half is stored. The
    two directions differ only in C. Complex parameters are kept as [..., 2] real ones.

    `reach` cuts the kernels to that many taps each way. Lags longer than the training clips are
    never trained, so this keeps them out of longer clips.
    """

    def __init__(self, channels: int, states: int = 64, reach: int | None = None) -> None:
        super().__init__()
        if states < 2 or states % 2:
            raise InputError(f"S4D's states come in pairs, so {states} cannot do. Use 2, 4, 6...")
        modes, self.reach = states // 2, reach
        # Offsets from where they start: the values themselves, rounded to half precision in a
        # snapshot, would put the high modes out of tune. Weight decay then does no harm either.
        self.log_step = nn.Parameter(torch.zeros(channels, 1))
        self.log_decay = nn.Parameter(torch.zeros(channels, modes))
        self.detuning = nn.Parameter(torch.zeros(channels, modes))
        self.B = nn.Parameter(F.pad(torch.ones(channels, modes, 1), (0, 1)))
        self.C = nn.Parameter(math.sqrt(0.5) * torch.randn(2, channels, modes, 2))
        self.D = nn.Parameter(torch.randn(channels, 1))

    def dynamics(self) -> tuple[Tensor, Tensor, Tensor]:
        """The step [channels, 1], and the real and imaginary parts of A [channels, modes].

        They start as S4D-Lin, A_n = -1/2 + i pi n, with steps spread from 1e-3 to 1e-1. The real
        part stays negative, so the layer is always stable.
        """
        (channels, modes), device = self.detuning.shape, self.detuning.device
        spread = torch.linspace(math.log(1e-3), math.log(1e-1), channels, device=device)
        step = (spread[:, None] + self.log_step.float()).exp()
        imaginary = math.pi * torch.arange(modes, device=device) + self.detuning.float()
        return step, -0.5 * self.log_decay.float().exp(), imaginary

    def kernels(self, length: int) -> Tensor:
        """[2, channels, length]: K[l] = 2 Re sum_n C_n Bbar_n Abar_n^l, by zero-order hold.

        Writing l = i * block + j splits each power in two, and the sum over n becomes a matrix
        product. That takes about 2 sqrt(length) powers of each mode, not `length` of them.
        """
        with torch.autocast(self.D.device.type, enabled=False):
            step, real, imaginary = self.dynamics()
            shrink, turn = step * real, step * imaginary  # ln Abar
            # Abar - 1, in a form that does not cancel at small steps.
            change = torch.complex(
                shrink.expm1() * turn.cos() - 2 * (turn / 2).sin() ** 2, shrink.exp() * turn.sin()
            )
            B, C = (torch.view_as_complex(part.float()) for part in (self.B, self.C))
            # The factor of two adds the conjugate half of the states.
            weights = 2 * C * B * change / torch.complex(real, imaginary)

            def powers(lags: Tensor) -> tuple[Tensor, Tensor]:
                size = (shrink[:, None] * lags[:, None]).clamp(min=LOG_FLOOR).exp()
                angle = turn[:, None] * lags[:, None]
                return size * angle.cos(), size * angle.sin()  # [channels, lags, modes] each

            block = math.isqrt(length - 1) + 1
            lags = torch.arange(block, device=step.device)
            coarse = weights[:, :, None] * torch.complex(*powers(block * lags))
            left = torch.cat([coarse.real, -coarse.imag], dim=-1)
            return (left @ torch.cat(powers(lags), dim=-1).mT).flatten(-2)[..., :length]

    def forward(self, u: Tensor) -> Tensor:
        """Gives float32 at any precision. The reverse direction starts one sample ahead."""
        length = u.shape[-1]
        taps = min(length, self.reach or length)
        size = _fft_size(length + taps)
        response = cached((self, length), lambda: self._response(taps, size))
        return torch.fft.irfft(torch.fft.rfft(u.float(), size) * response, size)[..., :length]

    def _response(self, taps: int, size: int) -> Tensor:
        past, future = self.kernels(taps)
        # One circular kernel: D at lag zero, and the future's negative lags wrapped to the end.
        present = past[:, :1] + self.D.float()
        gap = past.new_zeros(len(past), size - 2 * taps)
        return torch.fft.rfft(torch.cat([present, past[:, 1:], gap, future.flip(-1)], dim=-1))
