"""The power-function average of Karras et al. 2024 (arXiv:2312.02696), section 3.1."""

from typing import Any, Unpack

from unhiss.ema.profiles import choose_gamma, gamma_to_sigma_rel
from unhiss.ema.running import Options, RunningAverage


class KarrasEMA(RunningAverage):
    """An average of `model` that weighs step t by t^gamma, so it lengthens as the run does.

    Give `sigma_rel`, its width as a share of the run, or `gamma`. Call `update()` after each
    optimiser step, and read `ema_model`. `running.Options` lists the `options`.
    """

    def __init__(
        self,
        model: Any,
        sigma_rel: float | None = None,
        gamma: float | None = None,
        *,
        update_every: int = 1,
        **options: Unpack[Options],
    ) -> None:
        gamma = choose_gamma(sigma_rel, gamma)
        super().__init__(model, update_every, **options)
        self.gamma = gamma

    @property
    def sigma_rel(self) -> float:
        return gamma_to_sigma_rel(self.gamma)

    def _is_due(self) -> bool:
        return self.step == 1 or self.step % self.update_every == 0

    def _decay(self) -> float:
        # The paper's (1 - 1 / t)^(gamma + 1), multiplied over every step since the last update.
        return (self._averaged_step / self.step) ** (self.gamma + 1)
