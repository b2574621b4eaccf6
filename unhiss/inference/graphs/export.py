"""An export as one ONNX graph that goes all the way to audio."""

import json
import traceback
from functools import partial
from pathlib import Path

import torch
from onnx import helper
from onnxruntime import InferenceSession  # type: ignore[import-untyped]
from torch import Tensor

import unhiss.onnx
from unhiss.atomic import write_atomically
from unhiss.condition import Condition
from unhiss.conditioning.request import Request
from unhiss.errors import InputError
from unhiss.inference.graphs.generator import generator
from unhiss.inference.graphs.restorer import restorer
from unhiss.inference.graphs.sampling import GraphRenderer
from unhiss.inference.graphs.vocoder import vocoder
from unhiss.inference.pipeline import Pipeline
from unhiss.onnx.traced import Untraceable
from unhiss.onnx.tracer import Port, trace

FORMAT_VERSION = 1
_HEADER = "unhiss"
_AXES, _TOLERANCE = ("batch", "channels", "samples"), 1e-3
_REMEDY = "If that code is yours, write it another way. Or export to a .safetensors file."
_SETTINGS = "sampler guidance guidance_max_sigma autoguidance".split()


def export_graph(pipeline: Pipeline, request: Request, path: Path) -> None:
    """The request's settings become part of the graph, and so does the rate of its recording."""
    plan = pipeline.plan(request if request.recording else pipeline.without_input(request))
    told = pipeline.conditioning
    design_of = restorer if told.damage else vocoder if told.paired else generator
    design = design_of(renderer := GraphRenderer.of(pipeline, plan))
    try:
        output = "restored" if "audio" in design.inputs else "audio"  # ONNX takes no name twice.
        model = trace(design.run, design.inputs, output, _AXES)
        is_faithful = _network_traces_faithfully(renderer)
    except Untraceable as reason:
        raise InputError(
            f"{path} cannot hold this model: {_place_of(reason)} {reason}. {_REMEDY}"
        ) from None
    if not is_faithful:
        raise InputError(
            f"{path} cannot hold this model: its network gives other values once it is traced, as "
            f"when it draws random numbers or keeps a state. {_REMEDY}"
        )
    settings = {name: request[name] for name in _SETTINGS} | {"steps": len(plan.sigmas) - 1}
    header = {"format_version": FORMAT_VERSION, "kind": design.kind, "sampling_rate": plan.rate}
    header |= design.facts | {"settings": settings | dict(request.added)}
    helper.set_model_props(model, {_HEADER: json.dumps(header)})
    contents = model.SerializeToString()
    if not path.exists():
        with write_atomically(path) as file:
            file.write(contents)
    elif not (path.is_file() and path.read_bytes() == contents):
        raise InputError(f"{path} exists, and is not this export. Choose another name, or move it.")


def _network_traces_faithfully(renderer: GraphRenderer) -> bool:
    """Users write networks of their own, which no test of ours has seen."""
    diffusion, audio, told = renderer.diffusion, renderer.audio, renderer.conditioning
    random = partial(torch.randn, generator=torch.Generator())
    x = random(1, *diffusion.representation.shape(renderer.clip_length))
    vector, sequence = (
        random(1, told.width(False)),
        random(1, told.width(True), audio.frames(renderer.clip_length)),
    )
    condition = Condition(*(part if part.numel() else None for part in (vector, sequence)))

    def denoise(x: Tensor) -> Tensor:
        return diffusion.denoise(x, torch.tensor(renderer.plan.sigmas[-2:-1]), condition)

    session = InferenceSession(
        trace(denoise, {"x": Port(x.shape)}, "y", _AXES).SerializeToString(),
        providers=["CPUExecutionProvider"],
    )
    with torch.no_grad():
        expected = denoise(x)
    return bool(
        (torch.from_numpy(session.run(None, {"x": x.numpy()})[0]) - expected).norm()
        <= _TOLERANCE * expected.norm()
    )


def _place_of(error: Exception) -> str:
    """The last line that ran outside PyTorch and the tracer."""
    libraries = [Path(x.__path__[0]) for x in (torch, unhiss.onnx)]
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = (x for x in frames if not any(map(Path(x.filename).is_relative_to, libraries)))
    return f"line {last.lineno} of {Path(last.filename).name}"
