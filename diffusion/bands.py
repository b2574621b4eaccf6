"""A compact representation for long sounds: narrow bands, their attacks and their stereo image."""

import torch
from torch import Tensor

from unhiss.audio.stft import Stft, power_of
from unhiss.diffusion.attacks import Attacks
from unhiss.diffusion.filter_banks import banded, pitch_bank
from unhiss.diffusion.panorama import SIDE_SHARE, Panorama, middle_and_side
from unhiss.diffusion.phase import Given, mel_projection, retrieve_phase, steady_partials, steered
from unhiss.diffusion.representations import Compact

_STAGES = ((8, 16), (4, 6), (2, 3), (1, 1))
_ATTACK_ROUNDS = 2
_DECONVOLUTIONS = 8
_FRAMES_AT_ONCE = 512  # More only leave a CPU's cache.


class Bands(Compact):
    """A frame has about 240 values at 44.1 kHz in stereo, where `Magnitudes` would have 6,147."""

    weights: Tensor

    def __init__(self, channels: int, stft: Stft, rate: int, exponent: float) -> None:
        bank, attacks = pitch_bank(rate, stft.filter_length), Attacks(stft, rate, exponent)
        sizes = [len(bank), attacks.features, Panorama.features * (channels - 1)]
        super().__init__(channels, sum(sizes))
        self.stft, self.exponent, self._sizes = stft, exponent, sizes
        self.bank, self.attacks = bank, attacks
        self.panorama = Panorama(stft, rate) if channels == 2 else None
        self.register_buffer("weights", torch.tensor([1, SIDE_SHARE][:channels]), persistent=False)

    def shape(self, length: int) -> tuple[int, int]:
        return sum(self._sizes), self.stft.frames(length)

    def heights(self) -> Tensor:
        """The middle of each row's band, as a share of the highest frequency."""
        banks = [self.bank, self.attacks.bank, *([self.panorama.bank] * 2 if self.panorama else [])]
        rows = [x.filters @ torch.linspace(0, 1, len(x.shares)) for x in banks]
        rows[1] = rows[1].repeat_interleave(self.attacks.features // len(rows[1]))
        return torch.cat(rows)

    def analyse(self, audio: Tensor) -> Tensor:
        """The frames before they are standardised. Those of silence are zeros."""
        audio = middle_and_side(audio)
        spectrum = self.stft(audio) / self.stft.window.norm()
        carrier = torch.einsum("bcft,c->bft", power_of(spectrum), self.weights).sqrt()
        parts = [
            (self.bank.filters @ carrier) ** self.exponent,
            self.attacks.measure(audio, self.weights, spectrum.shape[-1]),
        ]
        return torch.cat([*parts, self.panorama.measure(spectrum)] if self.panorama else parts, 1)

    def _analyse(self, audio: Tensor, mel: Tensor | None) -> Tensor:
        return self.analyse(audio)

    def _synthesise(
        self, features: Tensor, length: int, mel: Tensor | None, given: Given | None
    ) -> Tensor:
        if given is None:
            groups = features.split(torch.sym_max(1, _FRAMES_AT_ONCE // features.shape[-1]))
            return torch.cat([self._render(group, length, None) for group in groups])
        # Only what is free needs decoding, with a window or two around it.
        hop, reach, audio = self.stft.hop_length, 2 * self.stft.filter_length, given.audio.clone()
        free = (given.weight < 1).nonzero()[:, 0]
        if len(free):
            first = max(0, int(free[0]) - reach) // hop
            span = slice(first * hop, min(length, int(free[-1]) + reach))
            count = span.stop - span.start
            held = given.weight[span].nonzero()  # Past the last of these, nothing is imposed.
            size = self.stft.filter_length  # Whole windows, as some lengths make an FFT slow.
            seen = -(-int(held[-1:].sum()) // size) * size + reach
            start = slice(span.start, min(span.stop, span.start + seen))
            part = Given(middle_and_side(audio[..., start])[:, :1], given.weight[start])
            audio[..., span] = self._render(
                features[..., first : first + self.stft.frames(count)], count, part
            )
        return audio

    def _render(self, features: Tensor, length: int, given: Given | None) -> Tensor:
        levels, attacks, image = features.split(self._sizes, dim=1)
        levels = levels.clamp(min=0)[:, None] ** (1 / self.exponent) * self.stft.window.norm()
        magnitudes = self._partials(levels)
        steer, start = (
            mel_projection(self.bank, magnitudes, levels),
            steady_partials(self.stft, magnitudes, given),
        )
        audio = retrieve_phase(self.stft, magnitudes, length, _STAGES, steer, given, start=start)
        # The long window and the short one take turns, and a phase that suits both is left.
        for _ in range(_ATTACK_ROUNDS):
            audio = steered(self.stft, self.attacks.impose(audio, attacks), steer, given)
        audio = self.attacks.impose(audio, attacks)
        return self.panorama.spread(audio, image) if self.panorama else audio

    def _partials(self, levels: Tensor) -> Tensor:
        """Magnitudes for each bin. A smooth curve would turn each partial into a band of noise.

        Richardson-Lucy deconvolution finds the peaks between the bands, and leaves noise flat.
        """
        spread, pool, levels = banded(self.bank.shares.T), banded(self.bank.filters.T), levels.mT
        smooth = sharp = spread(levels)
        for _ in range(_DECONVOLUTIONS):
            sharp = sharp * spread(levels / pool(sharp).clamp(min=1e-12))
        contrast = sharp / smooth.clamp(min=1e-12)
        return (sharp * contrast * contrast.sqrt()).mT
