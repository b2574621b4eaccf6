"""Everything that changes as a run trains, and the step that changes it."""

import contextlib
import math
import secrets
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recomputed

from unhiss.assembly.compiling import LONG_MINUTES, blocks_of, compile_if, is_long
from unhiss.assembly.recordings import Splits
from unhiss.conditioning.base import first_batches
from unhiss.conditioning.conditioning import Conditioning
from unhiss.data.loader import Batch, Source, load_batches
from unhiss.diffusion.diffusion import Diffusion
from unhiss.inference.pipeline import Pipeline
from unhiss.log import log
from unhiss.runtime.cuda_graphs import CudaGraph
from unhiss.runtime.devices import autocast, float32_products, prepare_process
from unhiss.storage.checkpoint import Checkpoint, Weights, plugins_of
from unhiss.storage.run_folder import RunFolder
from unhiss.training.averages import build_average
from unhiss.training.distributed import World
from unhiss.training.examples import example_sources, validation_plan
from unhiss.training.fine_tuning import inherit_weights
from unhiss.training.footprint import example_length
from unhiss.training.objective import Objective
from unhiss.training.optimization import Optimization, budget_used, learning_rate

_EXAMPLES_FOR_STATISTICS = 256
_EARLY_SHARE = 0.1  # Of the budget: when the weights for autoguidance are kept.


class Trainer:
    def __init__(
        self,
        objective: Objective,
        conditioning: Conditioning,
        data: Splits,
        run: RunFolder,
        world: World,
        precision: str,
    ) -> None:
        self.objective, self.conditioning, self.data = objective, conditioning, data
        self.config, self.run, self.world, self.precision = data.config, run, world, precision
        self.step, self.examples, self.seconds, self.skipped = 0, 0, 0.0, 0
        self.early_weights: Weights = {}
        self._used_before = 0.0  # The budget's share at the step before.
        self.wandb_id = secrets.token_hex(4)
        self.extra_snapshot: int | None = None  # The step of one that was taken only to stop.

        self.diffusion, train = objective.diffusion, self.config.train
        representation, backbone = self.diffusion.representation, self.diffusion.backbone
        self.average = build_average(backbone, train, run.snapshots)
        self.averaged = Diffusion(representation, self.average.ema_model, self.diffusion.process)
        self._optimization = Optimization(objective, train, world.device, precision)
        self._training, self._validation = example_sources(
            data, representation, conditioning, world
        )
        self._unread: list[tuple[Tensor, float]] = []  # Each step's loss and norm, and its rate.
        self._shared: DistributedDataParallel | None = None
        self._graphs: tuple[CudaGraph, CudaGraph] | None = None  # The two halves of a step.

    @property
    def used(self) -> float:
        return budget_used(self.config.train, self.step, self.seconds)

    @property
    def pipeline(self) -> Pipeline:
        """For the averaged weights as they stand."""
        return Pipeline.of(self.config, self.averaged, self.conditioning, self.early_weights)

    def start(self, source: Checkpoint | None) -> None:
        """Begin a new run, from `source`'s weights if there is one."""
        representation, paired = self.diffusion.representation, self.conditioning.paired
        if source:
            log.info(inherit_weights(self.diffusion.backbone, self.conditioning, source))
            self.average.copy_params_from_model_to_ema()
            if source.statistics:
                representation.load_state_dict(source.statistics)
        elif self.config.dataset.standardize:
            batches = first_batches(self._training, _EXAMPLES_FOR_STATISTICS, self.world.device)
            representation.fit((x.data, paired.of_batch(x) if paired else None) for x in batches)

    def resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.training
        self.diffusion.backbone.load_state_dict(checkpoint.model_state_dict)
        self.diffusion.representation.load_state_dict(checkpoint.statistics)
        self.objective.load_state_dict(state.get("other_weights", {}), strict=False)
        self.average.load_state_dict(checkpoint.ema_state_dict)
        self._optimization.restore(checkpoint.optimizer_state_dict, state["optimization"])
        self.step, self.early_weights = checkpoint.step, checkpoint.early_state_dict
        self.examples, self.seconds = state["examples"], state["seconds"]
        self.skipped, self.wandb_id = state["skipped"], state["wandb_id"]
        self.extra_snapshot = state["extra_snapshot"]

    def checkpoint(self) -> Checkpoint:
        others = self.objective.frozen_weights() | self.objective.other_weights()
        return Checkpoint(
            self.step,
            self.config,
            self.diffusion.backbone.state_dict(),
            self.conditioning.states(),
            self.diffusion.representation.state_dict(),
            self.average.state_dict(),
            self._optimization.adam.state_dict(),
            self.early_weights,
            training={
                "examples": self.examples,  # With the seed, all the random state that there is.
                "seconds": self.seconds,
                "skipped": self.skipped,
                "wandb_id": self.wandb_id,
                "precision": {self.world.device.type: self.precision},
                "extra_snapshot": self.extra_snapshot,
                "files": self.data.fingerprints,
                "optimization": self._optimization.extra_state(),
                "other_weights": {name: weight.detach() for name, weight in others.items()},
            },
            plugins=plugins_of(self.config),
        )

    def steps(self) -> Generator[None, None, None]:
        """Train without end, and yield after each step. None waits for the device."""
        train, world = self.config.train, self.world
        self._accelerate()
        self._used_before = self.used
        workers = train.num_workers
        batches = load_batches(
            self._training,
            self.objective.plan(self.examples, train.batch_size_per_gpu, world),
            world.device,
            (2 if world.device.type == "cuda" else 0) if workers is None else workers,
        )
        try:
            while True:
                with float32_products(world.device, self.precision):
                    self._step(batches)
                yield
        finally:
            self._graphs = None  # Their memory is wanted by a multirun's next job.
            batches.close()

    def take_steps(self) -> list[dict[str, float]]:
        """The loss, gradient norm and learning rate of each step since the last call."""
        unread, self._unread = self._unread, []
        values = torch.stack([pair for pair, _ in unread]).tolist()
        self.skipped += sum(not math.isfinite(norm) for _, norm in values)
        return [
            {"loss": loss, "grad_norm": norm, "learning_rate": rate}
            for (loss, norm), (_, rate) in zip(values, unread, strict=True)
        ]

    def validate(self) -> float | None:
        """The averaged weights' loss on held-out files, with the same crops and noise each time."""
        if self._validation is None or self.config.train.validation_size == 0:
            return None
        total, count = 0.0, 0.0
        with torch.no_grad(), autocast(self.world.device, self.precision):
            for inputs in self.validation_inputs(self._validation):
                losses = self.objective.losses(self.averaged, inputs)
                total, count = total + float(losses.sum()), count + len(losses)
        total, count = self.world.total(total, count)
        return total / count

    def validation_inputs(self, segments: Source) -> Iterator[Any]:
        train = self.config.train
        # A trial of a few steps should not take longer to validate than to train.
        most = min(train.validation_size or segments.epoch_size, self.examples)
        plan = validation_plan(segments.epoch_size, most, train.batch_size_per_gpu, self.world)
        for batch in load_batches(segments, plan, self.world.device):
            yield self.objective.inputs(batch, 0, is_training=False)

    def _accelerate(self) -> None:
        train, world, backbone = self.config.train, self.world, self.diffusion.backbone
        prepare_process(world.device)
        if compile_if(train.compile, self._has_long_budget(), backbone):
            log.info("Compiling the network, which takes a minute or so.")
        for block in blocks_of(backbone) if train.activation_checkpointing else ():
            block.forward = partial(
                recomputed, block.forward, use_reentrant=False, preserve_rng_state=False
            )
        if world.size > 1:
            self._shared = DistributedDataParallel(self.objective)
        elif world.device.type == "cuda" and train.compile is True and not self.config.is_compact:
            # A graph has one shape, and crops of bands have several.
            self._graphs = (
                CudaGraph(self._backward, world.device),
                CudaGraph(self._optimization.step, world.device),
            )

    def _has_long_budget(self) -> bool:
        train, length = self.config.train, example_length(self.config)
        examples = (train.n_iters or math.inf) * train.accumulate * train.batch_size_per_gpu
        frames = 3 * examples * self.diffusion.representation.shape(length)[1]  # With gradients.
        is_long_in_steps = is_long(self.diffusion.backbone, frames, self.world.device)
        return is_long_in_steps and (train.max_minutes or math.inf) >= LONG_MINUTES

    def _step(self, batches: Iterator[Batch]) -> None:
        train, device = self.config.train, self.world.device
        add_gradients, apply_gradients = self._graphs or (self._backward, self._optimization.step)
        losses = []
        for left in range(train.accumulate, 0, -1):
            inputs = self.objective.inputs(next(batches), train.seed, is_training=True)
            with self._shared.no_sync() if self._shared and left > 1 else contextlib.nullcontext():
                losses.append(add_gradients(inputs))
        rate = learning_rate(train, self.step, self.used)
        norm = apply_gradients(torch.full((), rate, device=device))
        self.average.update()
        self.step += 1
        self.examples += train.accumulate * train.batch_size_per_gpu * self.world.size
        self._unread.append((torch.stack([sum(losses[1:], losses[0]), norm]), rate))
        if self._are_early_weights_due():
            weights = self.averaged.backbone.state_dict()
            self.early_weights = {name: x.to("cpu", copy=True) for name, x in weights.items()}
        self._used_before = self.used

    def _are_early_weights_due(self) -> bool:
        """Bands need autoguidance, so a long run of them has stand-ins for its first previews."""
        has_bands = self.config.has_bands
        if self.config.model.distilled:
            return False
        if self.early_weights:
            return has_bands and self._used_before < _EARLY_SHARE <= self.used
        is_preview_near = has_bands and 3 * self.step >= self.config.train.iters_per_ckpt
        return is_preview_near or self.used >= _EARLY_SHARE

    def _backward(self, inputs: Any) -> Tensor:
        with autocast(self.world.device, self.precision):
            losses = (self._shared or self.objective)(inputs)
            loss = losses.mean() / self.config.train.accumulate
        # A loss that is not finite spoils the gradients too, so that every rank skips.
        self._optimization.scaler.scale(loss * (1 + 0 * loss.detach())).backward()
        return loss.detach()
