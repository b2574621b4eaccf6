"""Turning gradients into a step, and the learning rate for it."""

from typing import Any

import torch
from torch import Tensor, nn

from unhiss.configs.schema import TrainConfig
from unhiss.errors import InputError
from unhiss.training.muon import Muon
from unhiss.training.objective import Objective

_MISFIT = (
    "The checkpoint's optimiser state does not fit this network's weights. Use the code that "
    "trained it, or start a new run with train.init_from."
)


def budget_used(train: TrainConfig, step: int, seconds: float) -> float:
    """The share of the budget that is spent, by whichever limit is nearer."""
    by_steps = step / train.n_iters if train.n_iters else 0.0
    by_time = seconds / (60 * train.max_minutes) if train.max_minutes else 0.0
    return max(by_steps, by_time)


def learning_rate(train: TrainConfig, step: int, used: float) -> float:
    """A linear rise, a plateau, and a linear fall that reaches zero as the budget ends."""
    rise = min(1.0, (step + 1) / train.warmup_iters) if train.warmup_iters else 1.0
    fall = min(1.0, max(0.0, 1 - used) / train.decay_fraction) if train.decay_fraction else 1.0
    return train.learning_rate * rise * fall


class Optimization:
    """Adam, Muon for the backbone's `hidden_matrices()` if asked for, and fp16's loss scale."""

    def __init__(
        self, objective: Objective, train: TrainConfig, device: torch.device, precision: str
    ) -> None:
        backbone = objective.diffusion.backbone
        named = dict(backbone.named_parameters()) | objective.other_weights()
        self._names = {id(parameter): name for name, parameter in named.items()}
        self._parameters, self._max_norm = list(named.values()), train.max_grad_norm
        hidden: list[nn.Parameter] = []
        if train.optimizer == "muon":
            hidden = getattr(backbone, "hidden_matrices", list)()
        taken = {id(parameter) for parameter in hidden}
        rest = [parameter for parameter in self._parameters if id(parameter) not in taken]
        betas = (0.9, 0.99 if train.optimizer == "muon" else 0.999)
        self.adam = torch.optim.Adam(rest, train.learning_rate, betas, fused=True)
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self._muon = Muon(hidden, dtype) if hidden else None
        self._optimizers = [self.adam, self._muon] if self._muon else [self.adam]
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")

    def step(self, rate: Tensor) -> Tensor:
        """Apply and zero the gradients, and return their norm. If that is not finite, skip.

        The device decides, so the host need not wait for it, and a CUDA graph can hold the step.
        """
        for optimizer in self._optimizers:
            self.scaler.unscale_(optimizer)
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        is_finite = norm.isfinite()
        if self._max_norm is not None:
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_norm, norm)
        self._step_adam(rate, is_finite)
        if self._muon:
            self._muon.step(rate, is_finite)
        torch._foreach_zero_(gradients)
        self.scaler.update()
        return norm

    def _step_adam(self, rate: Tensor, is_finite: Tensor) -> None:
        (group,) = self.adam.param_groups
        stored = {key: group[key] for key in ("lr", "capturable")}  # These suit any device.
        is_recorded = rate.is_cuda and torch.cuda.is_current_stream_capturing()
        group.update(lr=rate if rate.is_cuda else float(rate), capturable=is_recorded)
        if rate.is_cuda:  # GradScaler's way to make a fused optimiser skip.
            self.adam.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        try:
            if rate.is_cuda or is_finite:
                self.adam.step()
        finally:
            group.update(stored)

    def extra_state(self) -> dict[str, Any]:
        """All but Adam's state, which has its own place in a checkpoint."""
        muon = self._muon.state_dict() if self._muon else {}
        order = list(map(self._order, self._optimizers))
        return {"muon": muon, "scaler": self.scaler.state_dict(), "names": order}

    def _order(self, optimizer: torch.optim.Optimizer) -> list[str]:
        return [self._names[id(parameter)] for parameter in optimizer.param_groups[0]["params"]]

    def restore(self, adam: dict[str, Any], extra: dict[str, Any]) -> None:
        """PyTorch matches state by position, so it is put in today's order by its names first."""
        for number, optimizer in enumerate(self._optimizers):
            stored, now = (adam, extra["muon"])[number], self._order(optimizer)
            then = extra["names"][number] if "names" in extra else now  # Version 1 has none.
            if sorted(then) != sorted(now) or len(stored["param_groups"][0]["params"]) != len(now):
                raise InputError(_MISFIT)
            state = {now.index(then[x]): value for x, value in stored["state"].items()}
            optimizer.load_state_dict(stored | {"state": state})
            for parameter, state in optimizer.state.items():
                if any(x.ndim and x.shape != parameter.shape for x in state.values()):
                    raise InputError(_MISFIT)
        if extra["scaler"]:
            self.scaler.load_state_dict(extra["scaler"])
