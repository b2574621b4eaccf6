"""Reflow (arXiv:2405.20320): learn to go straight from a noise to the teacher's sample of it."""

import copy
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unhiss.audio.stft import power_of
from unhiss.condition import KNOWN_SIGMA, Condition
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.data.loader import Batch
from unhiss.diffusion.bands import Bands
from unhiss.diffusion.diffusion import Diffusion
from unhiss.diffusion.inpainting import inpaint, reveal
from unhiss.diffusion.representations import Magnitudes
from unhiss.diffusion.samplers import sample_dpmpp_2m
from unhiss.editing.constraints import OUTLINE_SIGMA, Constraint
from unhiss.errors import InputError, abridge
from unhiss.inference.rendering import guided_denoiser
from unhiss.runtime.devices import autocast
from unhiss.runtime.sampling_cache import sampling_cache
from unhiss.storage.checkpoint import Checkpoint, Weights
from unhiss.training.denoising import Denoising, Noised
from unhiss.training.distributed import World
from unhiss.training.examples import training_plan
from unhiss.training.objective import Objective

_TEACHER_STEPS = 12
# A batch of pairs costs as much as seven steps of training, so each is learnt from several times,
# with this many new batches between one time and the next.
_USES, _SPACING = 6, 8
# Of the examples: at the first of two steps, and at the second. The rest are at any level, for
# variations and for other numbers of steps.
_AT_FIRST, _AT_SECOND = 0.5, 0.35
_TEXTURE_SHARE, _TILE_BINS, _TILE_FRAMES = 0.8, 32, 16


class Pairs(NamedTuple):
    start: Tensor  # The noise at the highest level.
    end: Tensor  # The teacher's sample.
    condition: Condition
    shown: Tensor  # The known frames, as a network is given them.
    below: Tensor  # [B, 1, frames]: the level under which each is shown, or 0 if it is free.


class OnTheLine(NamedTuple):
    x: Tensor
    sigma: Tensor
    condition: Condition
    end: Tensor
    is_free: Tensor


class Distilling(Objective):
    """The data gives only conditions and known frames. `source` is the teacher, for a new run."""

    def __init__(
        self,
        config: Config,
        diffusion: Diffusion,
        conditioning: Conditioning,
        source: Checkpoint | None,
        precision: str,
    ) -> None:
        super().__init__(diffusion)
        self.teacher = copy.deepcopy(diffusion.backbone).eval().requires_grad_(False)
        self.teacher.samples = False  # type: ignore[assignment]
        self.early_teacher = copy.deepcopy(self.teacher)
        if source:
            _check_conditions(conditioning, source, config)
            self.teacher.load_state_dict(source.averaged_weights())
            self.early_teacher.load_state_dict(source.early_state_dict or source.averaged_weights())
        self._request, self._precision = Request.of(config), precision
        self._guided_count = len(conditioning.guided)
        noising = Denoising(config, diffusion, conditioning)
        self._noised, self._condition = noising.inputs, noising.condition
        self._turn = 0  # The passes so far.
        # By a batch's number, or its held-out examples. A resumed run makes them again.
        self._kept: dict[int | tuple[int, ...], Pairs] = {}

    def plan(self, first: int, batch_size: int, world: World) -> Iterator[Sequence[int]]:
        size = batch_size * world.size
        self._turn = first // size
        firsts = (size * batch_at(turn) for turn in itertools.count(self._turn))
        return (next(training_plan(x, batch_size, world)) for x in firsts)

    def inputs(self, batch: Batch, seed: int, is_training: bool) -> OnTheLine:
        key = batch_at(self._turn) if is_training else tuple(batch.numbers)
        if key not in self._kept:
            self._kept[key] = self._pairs(batch, self._noised(batch, seed, is_training))
        self._kept.pop(self._turn // _USES - _USES * _SPACING, None)
        self._turn += is_training
        random = np.random.default_rng([seed, 5, batch.numbers[0], self._turn * is_training])
        return self._on_the_line(self._kept[key], random)

    def losses(self, diffusion: Diffusion, inputs: OnTheLine) -> Tensor:
        x, sigma, condition, end, is_free = inputs
        made = end.lerp(diffusion.denoise(x, sigma, condition), is_free)
        errors = (made - end).square().mean((1, 2))
        if isinstance(diffusion.representation, Magnitudes):
            errors = errors.lerp(texture_error(made, end), _TEXTURE_SHARE)
        return errors / is_free.mean((1, 2))

    def frozen_weights(self) -> Weights:
        return {name: x for name, x in self.state_dict().items() if "teacher." in name}

    @torch.no_grad()
    def _pairs(self, batch: Batch, noised: Noised) -> Pairs:
        """Sampled as `Renderer` would, so that the student learns to fill and to continue too."""
        space, process, noise = self.diffusion.representation, self.diffusion.process, noised.noise
        sigmas = process.sampling_sigmas(_TEACHER_STEPS).tolist()
        start = noise / process.scalings(torch.tensor(sigmas[0])).c_in.item()
        with torch.autocast(noise.device.type, enabled=False):
            source = space.of_batch(noised.data, None)
        shown, known = source + KNOWN_SIGMA * noise, noised.condition.known
        is_kept = torch.zeros_like(noise[:, :1], dtype=torch.bool) if known is None else known
        rows = [Constraint(source, x) for x in torch.where(is_kept[:, 0], 0, math.inf)]
        goes_on = [isinstance(space, Bands) and row.continues for row in rows]
        below = torch.stack(list(map(Constraint.shown_below, rows, goes_on)))[:, None]
        most = noise.new_tensor([OUTLINE_SIGMA if x else math.inf for x in goes_on])

        unasked = self._condition(batch, noise.new_zeros(self._guided_count, len(noise)))
        conditions = noised.condition, unasked if self._guided_count else None
        teacher, early = (Diffusion(space, x, process) for x in (self.teacher, self.early_teacher))
        given = guided_denoiser(teacher, early, conditions, self._request, most)
        denoise = given(None) if known is None else reveal(given, shown, below)
        denoise = inpaint(denoise, source, torch.where(is_kept, 0, math.inf))
        with sampling_cache(), autocast(noise.device, self._precision):
            end = sample_dpmpp_2m(denoise, start, sigmas, lambda: noise)
        return Pairs(start, end, noised.condition, shown, below)

    def _on_the_line(self, pairs: Pairs, random: np.random.Generator) -> OnTheLine:
        """A point between each noise and its sample, where DDIM would be after a perfect step."""
        process, count = self.diffusion.process, len(pairs.end)
        first, second = process.levels(2).tolist()
        places = torch.from_numpy((random.permutation(count) + random.random(count)) / count)
        anywhere = process.training_sigmas(torch.from_numpy(random.uniform(0.001, 0.999, count)))
        sigma = torch.where(places < _AT_FIRST + _AT_SECOND, second, anywhere.clamp(max=first))
        sigma = torch.where(places < _AT_FIRST, first, sigma).to(pairs.end)
        level, condition = sigma[:, None, None], pairs.condition
        x = pairs.end.lerp(pairs.start, level / first)
        if condition.known is not None:
            condition = condition._replace(known=(known := level < pairs.below))
            x = pairs.shown.where(known, x)
        return OnTheLine(x, sigma, condition, pairs.end, (pairs.below == 0).float())


def texture_error(made: Tensor, wanted: Tensor) -> Tensor:
    """[B]: the squared error of the modulation spectra of tiles of two spectrograms.

    A student that cannot tell just where a harmonic will lie does best, by the plain error, to
    blur it. This one ignores a shift within a tile, and counts a blur.
    """

    def modulations(x: Tensor) -> Tensor:
        x = F.pad(x, (0, -x.shape[2] % _TILE_FRAMES, 0, -x.shape[1] % _TILE_BINS))
        tiles = x.unfold(1, _TILE_BINS, _TILE_BINS).unfold(2, _TILE_FRAMES, _TILE_FRAMES)
        return (power_of(torch.fft.rfft2(tiles, norm="ortho")) + 1e-6).sqrt().flatten(1)

    return (modulations(made) - modulations(wanted)).square().mean(1)


def _check_conditions(conditioning: Conditioning, teacher: Checkpoint, config: Config) -> None:
    taught = Conditioning(teacher.config, teacher.conditioners)
    ours, theirs = conditioning.vector_names(), taught.vector_names()
    if ours != theirs:
        odd = sorted(str(row) for _, row in {*ours} ^ {*theirs})
        raise InputError(
            f"The labels or words of train.init_from and of dataset.data_path="
            f"{config.dataset.data_path} differ in {abridge(odd) or 'their order'}. Give the "
            "folder that it learnt from, with the dataset.labels and dataset.captions that it had."
        )
    given, known = (x.exact and x.exact._offer() for x in (conditioning, taught))
    if given != known:
        warnings.warn(
            f"The teacher takes {known}, but with dataset.data_path={config.dataset.data_path} "
            f"the student takes {given}. Give the folder that the teacher learnt from.",
            stacklevel=2,
        )


def batch_at(turn: int) -> int:
    """Which batch of pairs a pass learns from: a new one, and then older and older ones."""
    newest, age = divmod(turn, _USES)
    return (newest - age * _SPACING) % (newest + 1)
