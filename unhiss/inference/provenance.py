"""The settings that reproduce a sound, as its file carries them."""

import shlex
from typing import Any

from unhiss.audio.encoding import Encoding
from unhiss.audio.marks import Marks
from unhiss.audio.notes import note_name
from unhiss.configs.identity import SAMPLING_KEYS
from unhiss.configs.overrides import as_typed
from unhiss.configs.schema import Config
from unhiss.inference.pipeline import Take
from unhiss.inference.plan import Plan

_ALWAYS = ("seed", "sampler", "autoguidance")
_IF_SET = (
    "sigma_rel ckpt_smooth ckpt_smooth_alpha strength inpaint seconds morph_seed morph_label "
    "mel_style mel_name bpm bars prompt negative_prompt"
).split()


def encoding_for(
    plan: Plan, config: Config, take: Take, step: int, source: str | None = None
) -> Encoding:
    """Its comment is a command line for generate.py, of which this sound is the last or a morph."""
    settings = plan.request
    values: dict[str, Any] = {name: getattr(settings, name) for name in _ALWAYS}
    values["n_samples"] = plan.count if settings.is_morph else settings.take(take.number) + 1
    if plan.is_guided:
        values |= {"guidance": settings.guidance, "guidance_max_sigma": settings.guidance_max_sigma}
    optional = {name: getattr(settings, name) for name in _IF_SET} | {
        "label": take.label,
        "note": None if take.note is None else note_name(take.note),
        "loop": settings.loop or None,
        "phase": settings.phase if config.model.representation == "magnitudes" else None,
        "input": source,
        "mel_path": settings.mel_path if settings.mel_name else None,
        "precision": None if settings.precision == "auto" else settings.precision,
        "mel_axes": None if settings.mel_axes == "auto" else settings.mel_axes,
    }
    values |= {name: value for name, value in optional.items() if value is not None}
    kind = settings.format
    if kind == "auto" and (recording := settings.recording):
        is_declipped = "clipping" in config.model.damage and recording.clips_at.isfinite().any()
        kind = "float" if is_declipped else recording.format  # Mended peaks may pass full scale.
    elif kind == "auto":
        kind = settings.source.exact_format() if settings.source else "wav16"
        if kind == "float" and not (plan.timeline and plan.timeline.keeps_input):
            kind = "wav24"
    values |= {"format": kind, "ckpt_iter": step, "use_sweep": False}
    keys = {f"generate.{name}": value for name, value in values.items()} | {**settings.added}
    if settings.betas:
        keys["diffusion.beta"] = settings.betas
    else:
        keys["generate.steps"] = len(plan.sigmas) - 1
    for name in filter(config.uses, sorted(SAMPLING_KEYS - {"diffusion.beta"})):
        keys[name] = config.get(name)
    command = shlex.join(as_typed(name, value) for name, value in keys.items())
    marks = Marks(take.note, take.tempo, slice(None) if take.tempo or settings.loop else None)
    return Encoding(kind, plan.rate, command.encode(errors="backslashreplace").decode(), marks)
