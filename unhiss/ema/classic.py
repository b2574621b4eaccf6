"""The exponential moving average, with a delayed start and a warm-up."""

from typing import Any, Unpack

from unhiss.ema.arguments import check_count, check_number
from unhiss.ema.running import Options, RunningAverage


class EMA(RunningAverage):
    """An exponential average of a module, or of any pytree of tensors.

    It copies `model` through the first `update_after_step` steps. At n steps past them, the decay
    of an update is `1 - (1 + n / inv_gamma)^-power`, held between `min_value` and `beta`.
    It applies once an update, so the average spans about `update_every / (1 - beta)` steps.
    `beta=1` freezes it. `running.Options` lists the `options`.
    """

    def __init__(
        self,
        model: Any,
        *,
        beta: float = 0.9999,
        update_after_step: int = 100,
        update_every: int = 10,
        inv_gamma: float = 1.0,
        power: float = 2 / 3,
        min_value: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(model, update_every, **options)
        self.beta = check_number("beta", beta, 0, 1)
        self.update_after_step = check_count("update_after_step", update_after_step, 0)
        self.inv_gamma = check_number("inv_gamma", inv_gamma, 0, above=True)
        self.power = check_number("power", power, 0)
        self.min_value = check_number("min_value", min_value, 0, 1)

    def _is_due(self) -> bool:
        return self.beta < 1 and (self.step - 1) % self.update_every == 0

    def _decay(self) -> float:
        elapsed = self.step - 1 - self.update_after_step
        if elapsed <= 0:
            return 0.0
        warmed = 1 - (1 + elapsed / self.inv_gamma) ** -self.power
        return min(max(warmed, self.min_value), self.beta)
