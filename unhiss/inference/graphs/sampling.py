"""A sampler as one loop around its network, so that a graph is as small for 200 steps as for 2."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unhiss.diffusion.representations import Magnitudes
from unhiss.diffusion.samplers import Denoiser
from unhiss.editing.constraints import OUTLINE_SIGMA
from unhiss.errors import InputError
from unhiss.inference.pipeline import Pipeline
from unhiss.inference.plan import Plan
from unhiss.inference.rendering import Renderer
from unhiss.onnx.traced import Traced, as_traced
from unhiss.registry import find_part
from unhiss.runtime.recurrence import recur


class Steps(NamedTuple):
    """Each input of the network is a weighted sum of the first few of these terms: its last input
    and estimate, the noise drawn since, and the estimate and the input before those."""

    sigmas: Tensor  # [calls] of the network
    weights: Tensor  # [calls, terms]
    draws: Tensor  # [calls]: the last noise drawn after each. Number 0 is where sampling starts.

    @classmethod
    def of(cls, name: str, sigmas: Sequence[float]) -> "Steps":
        """Found by running the sampler on random estimates, and fitting what it makes of them."""
        random = partial(torch.randn, 1, 1, 64, generator=torch.Generator(), dtype=torch.float64)
        noises, calls = [random()], []

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            calls.append((x.clone(), estimate := random(), sigma, len(noises) - 1))
            return estimate.clone()

        def noise() -> Tensor:
            noises.append(random())
            return noises[-1].clone()

        result = find_part("sampler", name)(denoise, noises[0].clone(), sigmas, noise)
        inputs, estimates, levels, drawn = zip(*calls, strict=True)
        draws, zero = [*drawn[1:], len(noises) - 1], torch.zeros_like(result)
        fresh = [noises[k] if k else zero for k in draws]
        columns = inputs, estimates, fresh, [zero, *estimates[:-1]], [zero, *inputs[:-1]]
        known = torch.stack([torch.cat(column)[:, 0] for column in columns], -1)
        wanted = torch.cat([*inputs[1:], result]).mT
        for terms in range(2, len(columns) + 1):
            weights = torch.linalg.pinv(known[..., :terms], rtol=1e-10) @ wanted
            if torch.allclose(known[..., :terms] @ weights, wanted) and inputs[0].equal(noises[0]):
                return cls(torch.cat(levels).float(), weights[..., 0].float(), torch.tensor(draws))
        raise InputError(
            f"A graph cannot hold generate.sampler={name}, whose steps are not weighted sums of "
            "its last two. Export with a built-in sampler."
        )


@dataclasses.dataclass(frozen=True)
class Draws:
    """A source of noise that a loop can ask for any of its draws."""

    at: Callable[[Any], Tensor]

    def __call__(self) -> Tensor:
        return self.at(0)


class _Level(Traced):
    """A loop's noise level. If all that it will be are above guidance's limit, a call is saved."""

    is_cpu = True
    levels: Tensor

    def __gt__(self, limit: Any) -> Tensor:
        if not isinstance(limit, Tensor) and len(answers := (self.levels > limit).unique()) == 1:
            return answers
        return super().__gt__(limit)


class GraphRenderer(Renderer):
    @classmethod
    def of(cls, pipeline: Pipeline, plan: Plan) -> "GraphRenderer":
        request = dataclasses.replace(plan.request, compile=False, precision="fp32")
        plan = dataclasses.replace(plan, request=request)
        pipeline = dataclasses.replace(pipeline, diffusion=copy.deepcopy(pipeline.diffusion))
        if isinstance(space := pipeline.diffusion.representation, Magnitudes):
            space.is_thorough = False  # Its random start is a table of one length.
        return cls(**vars(pipeline._renderer(plan, torch.device("cpu"), False)))

    @property
    def draws(self) -> int:
        return 1 + int(Steps.of(self.plan.request.sampler, self.plan.sigmas).draws[-1])

    def _sample(self, denoise: Denoiser, x: Tensor, sigmas: Sequence[float], noise: Any) -> Tensor:
        request = self.plan.request
        steps = Steps.of(request.sampler, sigmas)
        limits = torch.tensor([request.guidance_max_sigma or math.inf, OUTLINE_SIGMA])
        _, counts = (steps.sigmas[:, None] > limits).unique_consecutive(return_counts=True, dim=0)
        state = (x,) * max(1, steps.weights.shape[1] - 2)
        for run in map(Steps, *(part.split(counts.tolist()) for part in steps)):
            state, _ = recur(len(run.sigmas), partial(_step, denoise, noise, run), state)
        return state[0]


def _step(
    denoise: Denoiser, noise: Draws, steps: Steps, number: int, state: Any
) -> tuple[Any, None]:
    x, *earlier = state
    sigma = _Level.of(as_traced(steps.sigmas[number][None]).value)
    sigma.levels = steps.sigmas
    estimate = denoise(x, sigma)
    terms = x, estimate, noise.at(steps.draws[number]), *earlier
    first, *rest = (
        term * weights[number]
        for term, weights in zip(terms, steps.weights.T, strict=False)
        if weights.abs().max() > 1e-9
    )
    return (sum(rest, first), estimate, x)[: len(state)], None
