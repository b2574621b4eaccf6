"""Muon: momentum whose updates are made orthogonal (Jordan et al. 2024).

`torch.optim.Muon` always iterates in bf16, which most laptop CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns] near 1, by five Newton-Schulz steps.

    Wide matrices are the quicker.
    """
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Updates are scaled to Adam's size (arXiv:2502.16982, Eq. 4), so both share one rate."""

    def __init__(self, parameters: Iterable[nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(parameters, {})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, rate: Tensor, is_finite: Tensor) -> None:  # type: ignore[override]
        """Nothing changes unless `is_finite`. Both arguments stay on the device."""
        # A shape and its transpose share one batch, as small products cost mostly their calls.
        batches: dict[tuple[int, ...], dict[torch.Size, list[Tensor]]] = defaultdict(dict)
        for parameter in self.param_groups[0]["params"]:
            shape = parameter.shape
            batches[tuple(sorted(shape))].setdefault(shape, []).append(parameter)
        for wide, by_shape in batches.items():
            groups = list(by_shape.values())
            stacks = [self._directions(group, is_finite).to(self._dtype) for group in groups]
            updates = orthogonalise(torch.cat([x if x.shape[1:] == wide else x.mT for x in stacks]))
            for group, own in zip(groups, updates.split(list(map(len, groups))), strict=True):
                own = (own if group[0].shape == wide else own.mT).float().contiguous()
                torch._foreach_sub_(group, own.mul_(0.2 * wide[1] ** 0.5 * rate).unbind())

    def _directions(self, parameters: list[Tensor], is_finite: Tensor) -> Tensor:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        kept = [self.state[parameter]["momentum"] for parameter in parameters]
        gradients = torch.stack([p.grad for p in parameters if p.grad is not None])
        gradients = gradients.nan_to_num_(0, 0, 0).mul_(is_finite)
        momenta = torch.stack(kept).lerp_(gradients, (1 - _MOMENTUM) * is_finite)
        torch._foreach_copy_(kept, momenta.unbind())
        return gradients.lerp_(momenta, _MOMENTUM * is_finite)  # Nesterov's look-ahead.
