"""The Python API: load a model, then generate."""

import copy
import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from unhiss.assembly.build import AudioFormat, build_diffusion
from unhiss.conditioning.mel_reader import MelReader
from unhiss.configs.schema import Config
from unhiss.configs.spans import spell_spans
from unhiss.data.mel_files import as_mels
from unhiss.editing.following import MelInput
from unhiss.editing.sources import Source
from unhiss.errors import InputError
from unhiss.inference.plan import Plan
from unhiss.inference.sampling import Sample, Streamed, sample, stream
from unhiss.inference.weights import apply_sweep, choose_weights
from unhiss.paths import user_path
from unhiss.runtime.devices import choose_device, prepare_process
from unhiss.storage.checkpoint import Checkpoint, Weights
from unhiss.storage.export import write_export
from unhiss.storage.run_folder import open_checkpoint


class Model:
    """A trained model, from `unhiss.load`. It has `sampling_rate` and `labels`."""

    def __init__(self, checkpoint: Checkpoint, weights: Weights, device: torch.device) -> None:
        self._config, self._early_weights = checkpoint.config, checkpoint.early_state_dict
        self._checkpoint = dataclasses.replace(
            checkpoint, model_state_dict={}, ema_state_dict={}, optimizer_state_dict={}, training={}
        )
        self.labels = tuple(checkpoint.labels)
        self.sampling_rate = AudioFormat.of(self._config.dataset).sampling_rate
        with torch.random.fork_rng(devices=[]):  # Initial weights are about to be replaced.
            self._diffusion = build_diffusion(self._config, len(self.labels))
        try:
            self._diffusion.backbone.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                "The checkpoint's weights do not fit the network that its config describes. If "
                f"you changed the network's code, use the version that trained it. {error}"
            ) from None
        if checkpoint.statistics:
            self._diffusion.representation.load_state_dict(checkpoint.statistics)
        self._diffusion.to(device).eval().requires_grad_(False)
        prepare_process(device)

    def generate(
        self,
        n_samples: int = 1,
        *,
        label: str | int | None = None,
        input: Tensor | np.ndarray | None = None,
        input_rate: int | None = None,
        strength: float | None = None,
        inpaint: Sequence[tuple[float, float]] | None = None,
        seconds: float | None = None,
        loop: bool = False,
        morph_seed: int | None = None,
        morph_label: str | int | None = None,
        mel: Tensor | np.ndarray | None = None,
        mel_style: str | None = None,
        mel_axes: str = "auto",
        seed: int = 0,
        guidance: float | None = None,
        autoguidance: float | None = None,
        sampler: str | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Float32 audio [n_samples, channels, samples] on the CPU.

        The arguments are the `generate.` keys of the same names, and None is the run's own
        setting. `input` is [channels, samples] at `input_rate`, or else at the model's rate, and
        the result has its rate and channels.
        `mel` is one mel or a batch, for a vocoder, and each gives `n_samples` rows.
        """
        config = copy.deepcopy(self._config)
        given = {
            "n_samples": n_samples,
            "label": None if label is None else str(label),
            "seed": seed,
            "strength": strength,
            "inpaint": None if inpaint is None else spell_spans(inpaint),
            "seconds": seconds,
            "loop": loop,
            "morph_seed": morph_seed,
            "morph_label": None if morph_label is None else str(morph_label),
            "mel_style": mel_style,
            "mel_axes": mel_axes,
        }
        for name, value in given.items():
            config.set(f"generate.{name}", value)
        optional = {
            "guidance": guidance,
            "autoguidance": autoguidance,
            "sampler": sampler,
            "steps": steps,
            "batch_size": batch_size,
        }
        for name, setting in optional.items():
            if setting is not None:
                config.set(f"generate.{name}", setting)
        if steps is not None:
            config.diffusion.beta = None
        if not n_samples:
            raise InputError("n_samples=0 asks for nothing. Ask for one or more.")
        mels: Sequence[MelInput | None] = [None]
        if mel is not None:
            reader = MelReader(config, self._checkpoint.mel_range, "mel")
            mels = reader.from_values(as_mels(mel, config.dataset.n_mels, "mel", mel_axes), "mel")
        if input is None and input_rate is not None:
            raise InputError("input_rate is the rate of `input`. Pass that too, or drop it.")
        rate = self.sampling_rate if input_rate is None else input_rate
        source = None if input is None else Source.of(input, rate)
        plans = [self._plan(config, one, source) for one in mels]
        return torch.stack([result.audio for plan in plans for result in self._sample(plan)])

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write these weights and their sampling settings to a `.safetensors` file."""
        weights = self._diffusion.backbone.state_dict()
        write_export(
            user_path(path), dataclasses.replace(self._checkpoint, model_state_dict=weights)
        )

    def _sample(self, plan: Plan, devices: Sequence[torch.device] = ()) -> Iterator[Sample]:
        return sample(self._diffusion, self._early_weights, plan, devices)

    def _stream(self, plan: Plan) -> Iterator[Streamed]:
        return stream(self._diffusion, self._early_weights, plan)

    def _plan(self, config: Config, mel: MelInput | None, source: Source | None = None) -> Plan:
        if mel is None and (example := self._checkpoint.example_mel) is not None:
            mel = MelInput.whole(example, AudioFormat.of(config.dataset))
        if mel is None and not config.model.unconditional:
            raise InputError(
                "This model turns mels into audio, and was given none. Set generate.input to a "
                "mel, a recording or a folder, or pass `mel` from Python."
            )
        return Plan(config, self.labels, self._diffusion.process, mel, source)


def load(
    path: str | os.PathLike[str],
    *,
    ckpt_iter: int | str = "max",
    sigma_rel: float | None = None,
    use_sweep: bool = True,
    device: str | torch.device = "auto",
    precision: str = "auto",
) -> Model:
    """Open a run, a checkpoint, an export or a Hugging Face repository that holds one."""
    given = {"ckpt_iter": ckpt_iter, "sigma_rel": sigma_rel, "use_sweep": use_sweep}
    request = Config.from_dict({"generate": given}).generate
    checkpoint, _, run = open_checkpoint(user_path(path), ckpt_iter, "ckpt_iter")
    if run and use_sweep and apply_sweep(checkpoint, run, set()) and sigma_rel is None:
        request.sigma_rel = checkpoint.config.generate.sigma_rel
    checkpoint.config.set("generate.precision", precision)
    checkpoint.config.generate.n_samples = None  # The run's was about its previews.
    weights, _ = choose_weights(checkpoint, run, request)
    return Model(checkpoint, weights, choose_device(device))
