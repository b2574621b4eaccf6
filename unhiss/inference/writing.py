"""`Model.write`: the files that `generate.py` would write, each with what makes it again."""

from pathlib import Path
from typing import NamedTuple

from unhiss.atomic import check_writable
from unhiss.audio.encoding import Encoding
from unhiss.conditioning.request import Request
from unhiss.configs.schema import Config
from unhiss.errors import InputError
from unhiss.inference import pipeline
from unhiss.inference.inputs import Inputs
from unhiss.inference.outputs import series_folder, write_takes


class Take(NamedTuple):
    path: Path
    title: str  # What was asked of it, in a few words.
    label: str | None
    is_loop: bool
    arguments: tuple[str, ...]  # With these, `generate.py` writes the whole batch again.


def write_batch(
    model: pipeline.Pipeline,
    config: Config,
    request: Request,
    folder: Path,
    step: int,
    arguments: tuple[str, ...],
) -> list[Take]:
    takes = []

    def note(take: pipeline.Take, path: Path, encoding: Encoding) -> None:
        is_loop = encoding.marks.loop is not None
        takes.append(Take(path, take.title or take.label or "", take.label, is_loop, arguments))

    check_writable(folder, "Pass a folder that you may write in.")
    if request.input is not None:
        inputs = Inputs(model, config, request)
        model.plan(model.without_input(request))
        inputs.render(folder, step, note)
        return takes
    plan = model.plan(request)
    if request.is_morph:
        folder = series_folder(folder, model.conditioning.label(request, 0), request)
    tally = write_takes(model.run(plan.request), plan, config, folder, step, on_file=note).tally
    if tally.broken:
        raise InputError(" ".join(tally.notes()))
    return takes
