"""Everything that changes as a run trains, and the step that changes it."""

import contextlib
import math
import secrets
from collections.abc import Generator, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recomputed

from unhiss.assembly.build import AudioFormat, build_diffusion, build_mel
from unhiss.assembly.compiling import LONG_MINUTES, blocks_of, compile_if, is_long
from unhiss.assembly.recordings import Splits
from unhiss.conditioning.mel_range import diagnose_range, measure_range
from unhiss.configs.schema import Config
from unhiss.data.frame_crops import FrameCrops
from unhiss.data.loader import Batch, in_batches, load_batches
from unhiss.data.segments import Segments
from unhiss.diffusion.diffusion import Diffusion
from unhiss.errors import InputError
from unhiss.reporting.keys import LOSS_BY_NOISE
from unhiss.runtime.cuda_graphs import CudaGraph
from unhiss.runtime.devices import autocast, float32_products, prepare_process
from unhiss.storage.checkpoint import Checkpoint, Weights
from unhiss.storage.run_folder import RunFolder
from unhiss.training.averages import build_average
from unhiss.training.distributed import World
from unhiss.training.examples import Corruptor, LossInputs, example_sources, training_plan
from unhiss.training.fine_tuning import inherit_weights
from unhiss.training.optimization import Optimization, budget_used, learning_rate
from unhiss.training.validation import mean_loss, validation_plan

_EXAMPLES_FOR_STATISTICS = 256
_NOISE_BANDS = len(LOSS_BY_NOISE)
_EARLY_SHARE = 0.1  # Of the budget: when the weights for autoguidance are kept.


class Trainer:
    def __init__(
        self,
        config: Config,
        labels: list[str],
        data: Splits,
        run: RunFolder,
        world: World,
        precision: str,
    ) -> None:
        self.config, self.labels, self.data, self.run, self.world = config, labels, data, run, world
        train, device = config.train, world.device
        self.step, self.examples, self.seconds, self.skipped = 0, 0, 0.0, 0
        self.early_weights: Weights = {}
        self._used_before = 0.0  # The budget's share at the step before.
        self.wandb_id = secrets.token_hex(4)
        self.precision = precision
        self.extra_snapshot: int | None = None  # The step of one that was taken only to stop.

        torch.manual_seed(train.seed)
        self.diffusion = build_diffusion(config, len(labels)).to(device)
        representation, backbone = self.diffusion.representation, self.diffusion.backbone
        self.average = build_average(backbone, train, run.snapshots)
        self.averaged = Diffusion(representation, self.average.ema_model, self.diffusion.process)
        self._optimization = Optimization(backbone, train, device, self.precision)
        self._corrupt = Corruptor(config, representation, device)
        self._training, self._validation = example_sources(config, data, representation, world)
        self._by_noise = torch.zeros(2, _NOISE_BANDS, device=device)  # Summed losses, and counts.
        self._unread: list[tuple[Tensor, float]] = []  # Each step's loss and norm, and its rate.
        self._shared: DistributedDataParallel | None = None
        self._graphs: tuple[CudaGraph, CudaGraph] | None = None  # The two halves of a step.
        self.example_mel = self._example_mel()
        self.mel_range: list[float] = []

    @property
    def used(self) -> float:
        return budget_used(self.config.train, self.step, self.seconds)

    def start(self, source: Checkpoint | None) -> None:
        """Begin a new run, from `source`'s weights if there is one."""
        if source:
            self.world.say(inherit_weights(self.diffusion.backbone, self.labels, source))
            self.average.copy_params_from_model_to_ema()
            if source.statistics:
                self.diffusion.representation.load_state_dict(source.statistics)
        elif self.config.dataset.standardize:
            self.diffusion.representation.fit(self._first_examples())
        if not self.config.model.unconditional:
            self._measure_mels()

    def _measure_mels(self) -> None:
        dataset = self.config.dataset
        clips, mels = zip(*self._first_examples(), strict=True)
        self.mel_range = measure_range(torch.cat(mels))
        if dataset.mel_path:
            own = measure_range(build_mel(dataset)(torch.cat(clips).cpu()))
            if diagnosis := diagnose_range(self.mel_range, own, dataset, "dataset"):
                raise InputError(f"dataset.mel_path does not match the recordings: {diagnosis}")

    def resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.training
        self.diffusion.backbone.load_state_dict(checkpoint.model_state_dict)
        self.diffusion.representation.load_state_dict(checkpoint.statistics)
        self.average.load_state_dict(checkpoint.ema_state_dict)
        self._optimization.restore(checkpoint.optimizer_state_dict, state["optimization"])
        self.step, self.examples, self.seconds = (
            checkpoint.step,
            state["examples"],
            state["seconds"],
        )
        self.early_weights, self.mel_range = checkpoint.early_state_dict, checkpoint.mel_range
        self.skipped, self.wandb_id = state["skipped"], state["wandb_id"]
        self.extra_snapshot = state["extra_snapshot"]

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.step,
            self.config,
            self.diffusion.backbone.state_dict(),
            self.labels,
            self.diffusion.representation.state_dict(),
            self.example_mel,
            self.mel_range,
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
            },
        )

    def steps(self) -> Generator[None, None, None]:
        """Train without end, and yield after each step. None waits for the device."""
        train, world = self.config.train, self.world
        self._accelerate()
        self._used_before = self.used
        workers = train.num_workers
        batches = load_batches(
            self._training,
            training_plan(self.examples, train.batch_size_per_gpu, world),
            len(self.labels),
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

    def take_losses_by_noise(self) -> dict[str, float]:
        """The mean loss in each quarter of the training noise levels, since the last call."""
        totals = self.world.total(*self._by_noise.flatten().tolist())
        self._by_noise.zero_()
        rows = zip(LOSS_BY_NOISE, totals, totals[_NOISE_BANDS:], strict=False)
        return {name: total / count for name, total, count in rows if count}

    def validate(self) -> float | None:
        """The averaged weights' loss on held-out files, if there are any."""
        if self._validation is None or self.config.train.validation_size == 0:
            return None
        with autocast(self.world.device, self.precision):
            return mean_loss(self.averaged, self.validation_inputs(self._validation), self.world)

    def validation_inputs(self, segments: Segments | FrameCrops) -> Iterator[LossInputs]:
        train = self.config.train
        # A trial of a few steps should not take longer to validate than to train.
        most = min(train.validation_size or segments.epoch_size, self.examples)
        plan = validation_plan(segments.epoch_size, most, train.batch_size_per_gpu, self.world)
        for batch in load_batches(segments, plan, len(self.labels), self.world.device):
            yield self._corrupt(batch, seed=0)

    def _accelerate(self) -> None:
        train, world, backbone = self.config.train, self.world, self.diffusion.backbone
        prepare_process(world.device)
        if compile_if(train.compile, self._has_long_budget(), backbone):
            world.say("Compiling the network, which takes a minute or so.")
        for block in blocks_of(backbone) if train.activation_checkpointing else ():
            block.forward = partial(
                recomputed, block.forward, use_reentrant=False, preserve_rng_state=False
            )
        if world.size > 1:
            self._shared = DistributedDataParallel(self.diffusion)
        elif world.device.type == "cuda" and train.compile is True and not self.config.has_bands:
            # A graph has one shape, and crops of bands have several.
            self._graphs = (
                CudaGraph(self._backward, world.device),
                CudaGraph(self._optimization.step, world.device),
            )

    def _has_long_budget(self) -> bool:
        train, length = self.config.train, AudioFormat.of(self.config.dataset).segment_length
        if self.config.has_bands:
            length = round(train.example_seconds * self.data.training.corpus.rate)
        examples = (train.n_iters or math.inf) * train.accumulate * train.batch_size_per_gpu
        frames = 3 * examples * self.diffusion.representation.shape(length)[1]  # With gradients.
        is_long_in_steps = is_long(self.diffusion.backbone, frames, self.world.device)
        return is_long_in_steps and (train.max_minutes or math.inf) >= LONG_MINUTES

    def _step(self, batches: Iterator[Batch]) -> None:
        train, device = self.config.train, self.world.device
        add_gradients, apply_gradients = self._graphs or (self._backward, self._optimization.step)
        losses = []
        for left in range(train.accumulate, 0, -1):
            inputs = self._corrupt(next(batches), train.seed, train.label_dropout)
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
        if self.early_weights:
            return has_bands and self._used_before < _EARLY_SHARE <= self.used
        is_preview_near = has_bands and 3 * self.step >= self.config.train.iters_per_ckpt
        return is_preview_near or self.used >= _EARLY_SHARE

    def _backward(self, inputs: LossInputs) -> Tensor:
        with autocast(self.world.device, self.precision):
            losses = (self._shared or self.diffusion)(*inputs)
            loss = losses.mean() / self.config.train.accumulate
        # A loss that is not finite spoils the gradients too, so that every rank skips.
        self._optimization.scaler.scale(loss * (1 + 0 * loss.detach())).backward()
        counted = torch.stack([losses.detach().float(), torch.ones_like(losses).float()])
        bands = (inputs.quantile * _NOISE_BANDS).long()
        self._by_noise.index_add_(1, bands, torch.where(losses.isfinite(), counted, 0))
        return loss.detach()

    def with_mels(
        self, segments: Segments | FrameCrops, count: int
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The first examples' audio in batches, each with the mels that the network would get."""
        plan = in_batches(range(count), 16)
        for batch in load_batches(segments, plan, 0, self.world.device):
            yield batch.audio, self._corrupt.mel_of(batch)

    def _first_examples(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        return self.with_mels(self._training, _EXAMPLES_FOR_STATISTICS)

    def _example_mel(self) -> Tensor | None:
        ((_, mel),) = self.with_mels(self.data.validation or self.data.training.plain(), 1)
        return None if mel is None else mel[0].cpu()
