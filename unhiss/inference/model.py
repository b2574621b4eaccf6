"""The Python API: load a model, then generate."""

import dataclasses
import importlib.util
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unhiss.assembly.build import build_diffusion
from unhiss.conditioning.conditioning import Conditioning
from unhiss.conditioning.request import Request
from unhiss.configs.identity import is_graph, is_instrument
from unhiss.configs.idle_keys import warn_of
from unhiss.configs.overrides import as_typed
from unhiss.configs.precedence import settle
from unhiss.configs.schema import Config, GenerateConfig
from unhiss.configs.spans import spell_spans
from unhiss.editing.sources import Source
from unhiss.errors import InputError
from unhiss.inference import live
from unhiss.inference.controls import Control, controls_of, kind_of
from unhiss.inference.instrument import export_instrument
from unhiss.inference.pipeline import Pipeline
from unhiss.inference.plan import Plan
from unhiss.inference.streaming import in_float32, promptly, side_by_side
from unhiss.inference.weights import choose_weights, sweep_choice
from unhiss.inference.writing import Take, write_batch
from unhiss.paths import user_path
from unhiss.plugins import load_plugins
from unhiss.registry import OPTIONS, PARTS
from unhiss.runtime.devices import choose_device, choose_precision, prepare_process
from unhiss.runtime.dtype import float32_by_default
from unhiss.runtime.memory import check_memory
from unhiss.storage.checkpoint import Checkpoint, Weights
from unhiss.storage.export import write_export
from unhiss.storage.run_folder import RunFolder, open_checkpoint

# The `generate.` keys that Python takes. The first have these defaults, whatever the run's were.
_ARGUMENTS: dict[str, Any] = {
    name: getattr(GenerateConfig, name)
    for name in "n_samples label note bpm bars prompt negative_prompt seed strength inpaint "
    "seconds loop morph_seed morph_label mel_style mel_axes".split()
}
_ELSE_THE_RUNS = {*"guidance guidance_max_sigma autoguidance sampler steps batch_size".split()}
_OF_LOADING = {f"generate.{name}" for name in ("ckpt_iter", "use_sweep", "device")}


class Model:
    """A trained model, from `unhiss.load` or `unhiss.train`. See `sampling_rate` and `labels`."""

    def __init__(self, checkpoint: Checkpoint, weights: Weights, device: torch.device) -> None:
        config = self._config = checkpoint.config
        self._checkpoint = dataclasses.replace(
            checkpoint, model_state_dict={}, ema_state_dict={}, optimizer_state_dict={}, training={}
        )
        conditioning = Conditioning(config, checkpoint.conditioners)
        with torch.random.fork_rng(devices=[]):  # Initial weights are about to be replaced.
            diffusion = self._diffusion = build_diffusion(config, conditioning)
        try:
            diffusion.backbone.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                "The checkpoint's weights do not fit the network that its config describes. If "
                f"you changed the network's code, use the version that trained it. {error}"
            ) from None
        if checkpoint.statistics:
            diffusion.representation.load_state_dict(checkpoint.statistics)
        diffusion.to(device).eval().requires_grad_(False)
        prepare_process(device)
        self._pipeline = Pipeline.of(config, diffusion, conditioning, checkpoint.early_state_dict)
        is_student = config.model.distilled and config.model.backbone == "frame"
        if is_student and choose_precision(config.generate.precision, device) == "bf16":
            self._pipeline = self._pipeline.with_weights_cast()
        self.labels = tuple(checkpoint.labels)
        self.sampling_rate = self._pipeline.audio.sampling_rate
        self.kind = kind_of(config)
        self._opened_with: dict[str, Any] = {}  # The keys with which `generate.py` opens it.
        self._run: RunFolder | None = None

    @property
    def controls(self) -> dict[str, Control]:
        """The `generate.` keys that ask this model for something, each with its range."""
        return controls_of(self._pipeline, self._config, self.labels)

    @float32_by_default()
    def generate(
        self,
        n_samples: int = 1,
        *,
        label: str | int | None = None,
        note: str | int | Sequence[str | int] | None = None,
        bpm: float | None = None,
        bars: int | None = None,
        prompt: str | None = None,
        negative_prompt: str | None = None,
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
        guidance_max_sigma: float | None = None,
        autoguidance: float | None = None,
        sampler: str | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        **conditions: Any,
    ) -> Tensor:
        """Float32 audio [n_samples, channels, samples] on the CPU.

        The arguments are the `generate.` keys of the same names, and None is the run's own
        setting. `input` is [channels, samples] at `input_rate`, or else at the model's rate, and
        the result has its rate and channels. A model that brings back highs raises a lower rate to
        its own.
        `mel` is one mel or a batch, for a vocoder, and each gives `n_samples` rows.
        `conditions` are the `generate.` keys that the model's plugins added.
        """
        arguments = {name: x for name, x in locals().items() if name not in ("self", "conditions")}
        if seconds == math.inf:
            raise InputError("generate cannot return a sound without end. Use stream.")
        plans = self._plans(**arguments, **conditions)
        plan, channels = plans[0], self._pipeline.audio.channels
        if source := plan.request.source:
            channels = len(source.audio)
        elif recording := plan.request.recording:
            channels = recording.channels
        check_memory(
            4 * len(plans) * plan.count * channels * plan.length,
            f"Returning {plan.count} sounds of {plan.length / plan.rate:,.1f} s",
            "Lower n_samples or seconds, or use stream, or generate.py, which writes as it goes.",
        )
        # It saves a short sound a tenth. But a plugin may take gradients, or train on its caches.
        has_plugins = any(part.plugin for parts in PARTS.values() for part in parts.values())
        with nullcontext() if has_plugins else torch.inference_mode():
            sounds = [x.audio for one in plans for x in self._pipeline.samples(one.request)]
        return torch.stack(sounds)  # Out here, it is a tensor that the caller may change.

    @float32_by_default()
    def stream(self, n_samples: int = 1, **arguments: Any) -> Iterator[Tensor]:
        """What `generate` returns, in chunks [n_samples, channels, samples] as they are made.

        `seconds=math.inf` has no end. A vocoder's `mel` and a restorer's `input` may be iterables
        of chunks of any size, which the sound follows after `latency` seconds.
        """
        if any(live.are_chunks(arguments.get(name)) for name in ("mel", "input")):
            return (chunk[None] for chunk in self._follow(n_samples=n_samples, **arguments))
        plans = self._plans(n_samples=n_samples, **arguments)
        return in_float32(side_by_side(promptly(self._pipeline, plans)))

    @property
    def latency(self) -> float | None:
        """The most seconds by which `stream` trails chunks of input. None if it takes none."""
        return live.latency(self._pipeline)

    def _follow(
        self, input: Any = None, input_rate: int | None = None, mel: Any = None, **keys: Any
    ) -> Iterator[Tensor]:
        config, conditioning = self._settled(keys), self._pipeline.conditioning
        if mel is not None:
            conditioning.needs_paired("mel")
        else:
            _warn_of_mel_keys(config)
        if conditioning.paired and (input is not None or input_rate is not None):
            raise InputError("A vocoder takes chunks as `mel`. Drop input and input_rate.")
        chunks = input if mel is None else mel
        return live.follow(self._pipeline, self._request(config), config, chunks, input_rate)

    def _plans(
        self,
        input: Tensor | np.ndarray | None = None,
        input_rate: int | None = None,
        mel: Tensor | np.ndarray | None = None,
        **keys: Any,
    ) -> list[Plan]:
        """One for each mel of a batch, or else just one."""
        config = self._settled(keys)
        if input is None and input_rate is not None:
            raise InputError("input_rate is the rate of `input`. Pass that too, or drop it.")
        if mel is None:
            _warn_of_mel_keys(config)
        request = self._request(config)
        tracks = [request.track]
        if mel is not None:
            tracks = [*self._pipeline.conditioning.needs_paired("mel").tracks_of(mel, config)]
        if input is not None:
            source = Source.of(input, self.sampling_rate if input_rate is None else input_rate)
            request = self._pipeline.with_input(request, source)
        return [self._pipeline.plan(dataclasses.replace(request, track=x)) for x in tracks]

    def _settled(self, keys: dict[str, Any]) -> Config:
        """The config that the arguments of `generate` ask for."""
        for name in keys.keys() - _ARGUMENTS.keys() - _ELSE_THE_RUNS:
            if f"generate.{name}" not in Request.of(self._config).added:
                raise InputError(f"This model's generate takes no `{name}`. Drop it.")
        said = {name: x for name, x in keys.items() if x is not None or name not in _ELSE_THE_RUNS}
        given = _ARGUMENTS | {"mel_name": None} | said
        if isinstance(given["note"], Sequence) and not isinstance(given["note"], str):
            given["note"] = " ".join(map(str, given["note"]))
        for name in "label", "morph_label", "note":
            given[name] = None if given[name] is None else str(given[name])
        if given["inpaint"] is not None:
            given["inpaint"] = spell_spans(given["inpaint"])
        config = settle(self._config, {f"generate.{name}": x for name, x in given.items()})
        if not (count := config.generate.n_samples):
            raise InputError(f"n_samples={count} asks for nothing. Ask for one or more.")
        return config

    @float32_by_default()
    def write(
        self,
        folder: str | os.PathLike[str],
        n_samples: int = 1,
        *,
        input: str | os.PathLike[str] | None = None,
        format: str = "auto",
        **keys: Any,
    ) -> list[Take]:
        """The sounds of `generate` as tagged files in `folder`. Here `input` is a path.

        Training keeps the checkpoint from then on, so that the takes can be made again.
        """
        if keys.get("seconds") == math.inf:
            raise InputError(
                "A sound without end would fill the disk. Give seconds, or use stream."
            )
        source = None if input is None else str(user_path(input).absolute())
        config, step = self._settled(keys | {"n_samples": n_samples}), self._checkpoint.step
        config = config.replace({"generate.input": source, "generate.format": format})
        untyped = settle(self._config, {}, defaults=Config()).settings()
        changed = {name: x for name, x in config.settings().items() if x != untyped[name]}
        typed = self._opened_with | {x: changed[x] for x in changed if x not in _OF_LOADING}
        arguments = tuple(as_typed(name, value) for name, value in typed.items())
        request = self._request(config)
        takes = write_batch(self._pipeline, config, request, user_path(folder), step, arguments)
        if self._run:
            with suppress(OSError):  # Nothing thins out a run that is read-only or gone.
                self._run.keep_marker(step).touch()
        return takes

    @float32_by_default()
    def export(
        self,
        path: str | os.PathLike[str],
        *,
        label: str | int | None = None,
        note: str | int | None = None,
        seed: int | None = None,
        input_rate: int | None = None,
    ) -> None:
        """Write these weights and their sampling settings to a `.safetensors` or `.onnx` file.

        A restorer's graph takes audio at `input_rate`, or else at the model's rate. Or write an
        instrument's notes to an `.sfz` file, which the other arguments are for.
        """
        file = user_path(path)
        if input_rate is not None and not (is_graph(file) and self._pipeline.conditioning.damage):
            raise InputError(
                "Only a restorer's export to .onnx takes the rate of an input. Drop input_rate, "
                "or generate.input."
            )
        label, note = (None if x is None else str(x) for x in (label, note))
        typed = {"generate.label": label, "generate.note": note, "generate.seed": seed or 0}
        if is_instrument(file):
            request = self._request(settle(self._config, typed | {"generate.seconds": None}))
            export_instrument(self._pipeline, request, file)
        elif (label, note, seed) != (None, None, None):
            raise InputError("label, note and seed are for an export to .sfz. Drop them.")
        elif is_graph(file):
            self._export_graph(file, input_rate)
        else:
            weights = self._diffusion.backbone.state_dict()
            write_export(file, dataclasses.replace(self._checkpoint, model_state_dict=weights))

    def _export_graph(self, path: Path, input_rate: int | None) -> None:
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise InputError(
                f"{path} needs the onnx extra. Run `pip install .[onnx]` in the checkout."
            )
        from unhiss.inference.graphs.export import export_graph

        unasked = {f"generate.{name}": value for name, value in _ARGUMENTS.items()}
        request = self._request(settle(self._config, unasked | {"generate.n_samples": 1}))
        if input_rate is not None:
            request = self._pipeline.with_input(request, Source.of(torch.zeros(1, 1), input_rate))
        export_graph(self._pipeline, request, path)

    def _request(self, config: Config) -> Request:
        dataclasses.replace(self._checkpoint, config=config).require("sampler")
        return self._pipeline.request(config)


def _warn_of_mel_keys(config: Config) -> None:
    if config.generate.mel_style or config.generate.mel_axes != "auto":
        warn_of(["mel_style", "mel_axes"], "mel_", "no `mel` is given")


@float32_by_default()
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
    load_plugins()
    given: dict[str, Any] = {"ckpt_iter": ckpt_iter, "use_sweep": use_sweep, "precision": precision}
    given |= {"n_samples": None}  # The run's was about its previews.
    typed = {f"generate.{name}": value for name, value in given.items()}
    typed |= {} if sigma_rel is None else {"generate.sigma_rel": sigma_rel}
    Config().replace(typed)  # Refuses bad values before anything is read.
    checkpoint, _, run = open_checkpoint(user_path(path), ckpt_iter, "ckpt_iter")
    # A YAML that named an average in training does not choose the weights here.
    from_sweep = dict.fromkeys(["generate.sigma_rel", "generate.ckpt_smooth_alpha"])
    from_sweep |= sweep_choice(run, checkpoint.step)[0] if run and use_sweep else {}
    # What was asked of a plugin in training was about the previews too.
    typed |= {x: OPTIONS[x].default for x in Request.of(checkpoint.config).added if x in OPTIONS}
    checkpoint.config = settle(checkpoint.config, typed, from_sweep=from_sweep)
    weights, _ = choose_weights(checkpoint, run, checkpoint.config.generate)
    model = Model(checkpoint, weights, choose_device(device))
    place = user_path(path)
    chosen = {name: x for name, x in from_sweep.items() if x is not None}
    chosen |= {} if device in ("auto", None) else {"generate.device": torch.device(device).type}
    model._run = run
    model._opened_with = {
        "generate.checkpoint": str(place.absolute() if place.exists() else place),
        "generate.ckpt_iter": checkpoint.step,
        "generate.use_sweep": False,  # A later sweep would change the sounds.
        **chosen,
    }
    return model
