"""The keys that make a run what it is, and so cannot change once it has started."""

from collections.abc import Iterable, Mapping

from unhiss.configs.schema import BUILT_IN_KEYS, Config

_FORMAT = (
    "sampling_rate",
    "channels",
    "segment_length",
    "filter_length",
    "win_length",
    "hop_length",
)
_MEL = ("n_mels", "mel_fmin", "mel_fmax", "mel_style")

SAMPLING_KEYS = {"diffusion.beta", *(f"diffusion.sigma_{x}" for x in ("min", "max", "few"))}
STEP_KEYS = {"generate.steps", "diffusion.beta"}
GUIDANCE_KEYS = ("generate.guidance", "generate.guidance_max_sigma", "generate.autoguidance")
KEPT_FROM_TRAINING = {
    *GUIDANCE_KEYS,
    "generate.sampler",
    "generate.phase",
    *STEP_KEYS,
    *SAMPLING_KEYS,
}
SHAPING_KEYS = tuple(
    f"generate.{name}"
    for name in ("strength", "inpaint", "seconds", "loop", "morph_seed", "morph_label")
)
_FORMAT_KEYS = tuple(f"dataset.{name}" for name in _FORMAT)
CHOSEN_FROM_DATA = (
    *_FORMAT_KEYS,
    "diffusion.noise_mean",
    "diffusion.sigma_max",
    "augment.transpose",
)
_NETWORK_KEYS = (
    *(
        name
        for name in BUILT_IN_KEYS
        if name.startswith(("model.", "diffusion.")) and name not in {*SAMPLING_KEYS, "model.auto"}
    ),
    *(f"dataset.{name}" for name in (*_MEL, "normalize", "standardize")),
    *_FORMAT_KEYS,
)
_SPLIT = ("dataset.holdout", "dataset.validation_fraction", "dataset.crop")
_TRAINING = ("train.optimizer", "train.weighting", "train.ema", "train.sigma_rels")
_SET_BY_GROUP = {
    "model": ["model.backbone", "model.width", "model.res_channels", "model.d_model"],
    "diffusion": ["diffusion.process"],
    "mel": [f"dataset.{name}" for name in (*_MEL, "sampling_rate", "filter_length", "hop_length")],
}


def is_instrument(export: object) -> bool:
    return str(export).lower().endswith(".sfz")


def is_graph(export: object) -> bool:
    return str(export).lower().endswith(".onnx")


def network_keys(config: Config) -> list[str]:
    """Those that the weights depend on, with the ones that the config's plugins added."""
    added = (name for name in config.settings() if name not in BUILT_IN_KEYS)
    return [*_NETWORK_KEYS, *(name for name in added if name.startswith("model."))]


def keys_named(overrides: Mapping[str, object]) -> list[str]:
    """The keys that these overrides decide, with `model=` and `diffusion=` spelled out."""
    typed = (name for name, value in overrides.items() if (name, value) != ("model", "auto"))
    return sorted({key for name in typed for key in _SET_BY_GROUP.get(name, [name])})


def differences(stored: Config, asked: Config, names: Iterable[str] | None = None) -> list[str]:
    """Each of the fixed keys among `names` whose value differs, in words."""
    fixed = [*network_keys(stored), *_SPLIT, *_TRAINING]
    fixed += GUIDANCE_KEYS if stored.model.distilled and names is None else ()
    return [
        f"{name} was {stored.get(name)}, not {asked.get(name)}"
        for name in (fixed if names is None else names)
        if name in fixed
        and stored.uses(name)
        and stored.get(name) != asked.get(name)
        and not (name in CHOSEN_FROM_DATA and asked.get(name) is None)
    ]


def with_stored_inpainting(asked: Config, stored: Config) -> Config:
    """It was not always the default, so a run that began without it goes on under any command."""
    return asked.replace({"model.inpainting": asked.model.inpainting and stored.model.inpainting})


def with_stored_choices(asked: Config, stored: Config) -> Config:
    """`asked`, with what the run chose wherever it leaves that to the data."""
    chosen = {name: stored.get(name) for name in CHOSEN_FROM_DATA if asked.get(name) is None}
    chosen["model.auto"] = asked.model.auto or stored.model.auto
    return with_stored_inpainting(asked, stored).replace(chosen)
