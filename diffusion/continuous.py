"""The processes in continuous time. Each expects data of unit variance."""

import math

import torch
from torch import Tensor

from unhiss.diffusion.process import Process, Scalings, velocity_scalings


class ContinuousProcess(Process):
    """Trains at log-normal noise levels, and samples between two bounds."""

    def __init__(
        self,
        noise_mean: float = 0.5,
        noise_std: float = 1.2,
        sigma_min: float = 0.03,
        sigma_max: float = 60.0,
        sigma_few: float | None = None,
    ) -> None:
        super().__init__()
        self.noise_mean, self.noise_std = noise_mean, noise_std
        self.sigma_min, self.sigma_max, self.sigma_few = sigma_min, sigma_max, sigma_few

    def training_sigmas(self, quantile: Tensor) -> Tensor:
        normal = math.sqrt(2) * torch.erfinv(2 * quantile - 1)
        return (self.noise_mean + self.noise_std * normal).exp()

    def levels(self, steps: int) -> Tensor:
        ends = math.log(self.sigma_max), math.log(self._lowest(steps))
        return torch.linspace(*ends, steps, dtype=torch.float64).exp()

    def _lowest(self, steps: int) -> float:
        """A step at very low noise changes little, so a few steps are better spent higher up."""
        return max(self.sigma_min, min(self.sigma_few or 0, self.sigma_max) / steps**2)


class EDM(ContinuousProcess):
    """Karras et al. 2022 (arXiv:2206.00364), Table 1, with sigma_data = 1."""

    def scalings(self, sigma: Tensor) -> Scalings:
        c_in = (1 + sigma**2).rsqrt()
        return Scalings(c_in, c_in**2, sigma * c_in)

    def time(self, sigma: Tensor) -> Tensor:
        return 50 + 10 * sigma.log()

    def levels(self, steps: int) -> Tensor:
        rho = 7  # Eq. 5
        ends = self.sigma_max ** (1 / rho), self._lowest(steps) ** (1 / rho)
        return torch.linspace(*ends, steps, dtype=torch.float64) ** rho


class VPrediction(ContinuousProcess):
    """Salimans and Ho 2022 (arXiv:2202.00512), appendix D. Time is the angle phi."""

    def scalings(self, sigma: Tensor) -> Scalings:
        return velocity_scalings(sigma)

    def time(self, sigma: Tensor) -> Tensor:
        return 200 / torch.pi * sigma.atan()


class RectifiedFlow(ContinuousProcess):
    """Liu et al. 2022 (arXiv:2209.03003): predict `noise - clean` from `(1 - t) clean + t noise`.

    Here sigma = t / (1 - t), so log-normal noise levels are logit-normal times.
    """

    def scalings(self, sigma: Tensor) -> Scalings:
        signal = 1 / (1 + sigma)
        return Scalings(signal, signal, -sigma * signal)

    def time(self, sigma: Tensor) -> Tensor:
        return 100 * sigma / (1 + sigma)
