"""What a model can be asked for."""

from typing import NamedTuple

from unhiss.conditioning.pitch import Pitch
from unhiss.conditioning.prompt import Prompt
from unhiss.conditioning.request import Request
from unhiss.conditioning.tempo import USUAL_BARS, Tempo
from unhiss.configs.schema import MOST_BARS, Config
from unhiss.editing.timeline import USUAL_STRENGTH
from unhiss.inference.pipeline import Pipeline


class Control(NamedTuple):
    """The values of one `generate.` key, as far as the model decides them."""

    usual: float | None = None
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()  # Labels, notes, or the words of a prompt.


def kind_of(config: Config) -> str:
    return "restorer" if config.model.damage else "vocoder" if config.is_paired else "generator"


def controls_of(pipeline: Pipeline, config: Config, labels: tuple[str, ...]) -> dict[str, Control]:
    conditioning, controls = pipeline.conditioning, {"input": Control()}
    if conditioning.damage:
        return controls | {"strength": Control(1.0, 0.0, 1.0)}
    if conditioning.paired:
        return controls
    controls |= dict.fromkeys(["seed", "morph_seed"], Control())
    controls["strength"] = Control(USUAL_STRENGTH, 0.0, 1.0)
    if labels:
        controls |= dict.fromkeys(["label", "morph_label"], Control(choices=labels))
    if conditioning.guided and config.train.label_dropout and not config.model.distilled:
        controls["guidance"] = Control(config.generate.guidance)
    if isinstance(prompt := conditioning._all.get("prompt"), Prompt):
        controls["prompt"] = Control(choices=prompt.vocabulary())
        if "guidance" in controls:
            controls["negative_prompt"] = controls["prompt"]
    usual = pipeline.plan(Request.of(config))
    if config.diffusion.process != "ddpm":  # Its steps may be fixed by a list of betas.
        controls["steps"] = Control(len(usual.sigmas) - 1, 1)
    seconds = usual.length / usual.rate
    if isinstance(exact := conditioning.exact, Tempo):
        controls["bpm"] = Control(exact.state["tempi"][1], *exact._limits())
        controls["bars"] = Control(USUAL_BARS, 1, MOST_BARS)
    elif isinstance(exact, Pitch):
        controls["note"] = Control(choices=exact.playable_notes())
        controls["seconds"] = Control(seconds, high=seconds)
    else:
        controls |= {"seconds": Control(seconds), "loop": Control(), "inpaint": Control()}
    return controls
