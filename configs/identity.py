"""The keys that make a run what it is, and so cannot change once it has started."""

from collections.abc import Iterable, Mapping

from unhiss.configs.schema import KEYS, Config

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
KEPT_FROM_TRAINING = {
    "generate.guidance",
    "generate.guidance_max_sigma",
    "generate.autoguidance",
    "generate.sampler",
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
NETWORK_KEYS = (
    *(
        name
        for name in KEYS
        if name.startswith(("model.", "diffusion.")) and name not in {*SAMPLING_KEYS, "model.auto"}
    ),
    *(f"dataset.{name}" for name in (*_MEL, "normalize", "standardize")),
    *_FORMAT_KEYS,
)
_SPLIT = ("dataset.holdout", "dataset.validation_fraction", "dataset.crop")
FIXED_KEYS = (*NETWORK_KEYS, *_SPLIT, "train.optimizer", "train.ema", "train.sigma_rels")
_SET_BY_GROUP = {
    "model": ["model.backbone", "model.width", "model.res_channels", "model.d_model"],
    "diffusion": ["diffusion.process"],
    "mel": [f"dataset.{name}" for name in (*_MEL, "sampling_rate", "filter_length", "hop_length")],
}


def keys_named(overrides: Mapping[str, object]) -> list[str]:
    """The keys that these overrides decide, with `model=` and `diffusion=` spelled out."""
    typed = (name for name, value in overrides.items() if (name, value) != ("model", "auto"))
    return sorted({key for name in typed for key in _SET_BY_GROUP.get(name, [name])})


def differences(stored: Config, asked: Config, names: Iterable[str] = FIXED_KEYS) -> list[str]:
    """Each of the fixed keys among `names` whose value differs, in words."""
    return [
        f"{name} was {stored.get(name)}, not {asked.get(name)}"
        for name in names
        if name in FIXED_KEYS
        and stored.uses(name)
        and stored.get(name) != asked.get(name)
        and not (name in CHOSEN_FROM_DATA and asked.get(name) is None)
    ]


def keep_chosen(stored: Config, asked: Config) -> None:
    """Give `asked` the stored choices, wherever it leaves them to the data."""
    asked.model.auto |= stored.model.auto
    for name in CHOSEN_FROM_DATA:
        if asked.get(name) is None:
            asked.set(name, stored.get(name))
