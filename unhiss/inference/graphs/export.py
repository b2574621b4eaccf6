"""An export as one ONNX graph that goes all the way to audio."""

import json
import traceback
from pathlib import Path

import torch
from onnx import ModelProto, helper

import unhiss.onnx
from unhiss.atomic import write_atomically
from unhiss.conditioning.request import Request
from unhiss.errors import InputError
from unhiss.inference.graphs.generator import generator
from unhiss.inference.graphs.parts import Design
from unhiss.inference.graphs.restorer import restorer
from unhiss.inference.graphs.sampling import GraphRenderer
from unhiss.inference.graphs.vocoder import vocoder
from unhiss.inference.pipeline import Pipeline
from unhiss.onnx.traced import Untraceable
from unhiss.onnx.tracer import trace

FORMAT_VERSION = 1
_HEADER = "unhiss"
_SETTINGS = "sampler guidance guidance_max_sigma autoguidance".split()


def export_graph(pipeline: Pipeline, request: Request, path: Path) -> None:
    """The request's settings become part of the graph, and so does the rate of its recording."""
    plan = pipeline.plan(request if request.recording else pipeline.without_input(request))
    told = pipeline.conditioning
    design_of = restorer if told.damage else vocoder if told.paired else generator
    design = design_of(GraphRenderer.of(pipeline, plan))
    model = _traced(design, path)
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


def _traced(design: Design, path: Path) -> ModelProto:
    try:
        output = "restored" if "audio" in design.inputs else "audio"  # ONNX takes no name twice.
        return trace(design.run, design.inputs, output, ["batch", "channels", "samples"])
    except Untraceable as reason:
        libraries = [Path(x.__path__[0]) for x in (torch, unhiss.onnx)]
        *_, place = (
            frame
            for frame in traceback.extract_tb(reason.__traceback__)
            if not any(Path(frame.filename).is_relative_to(x) for x in libraries)
        )
        raise InputError(
            f"{path} cannot hold this model: line {place.lineno} of {Path(place.filename).name} "
            f"{reason}. If that code is yours, write it another way. Or export to a .safetensors "
            "file, which runs with PyTorch."
        ) from None
