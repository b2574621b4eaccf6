"""The keys that make a run what it is, and so cannot change once it has started."""

from collections.abc import Iterable, Mapping

from unhiss.configs.schema import BUILT_IN_KEYS, Config
from unhiss.keys import keys_in

_STFT = keys_in("dataset", "filter_length win_length hop_length")
_FORMAT = (*keys_in("dataset", "sampling_rate channels segment_length"), *_STFT)
_MEL = keys_in("dataset", "n_mels mel_fmin mel_fmax mel_style")

SAMPLING_KEYS = set(keys_in("diffusion", "beta sigma_min sigma_max sigma_few"))
STEP_KEYS = {"generate.steps", "diffusion.beta"}
GUIDANCE_KEYS = keys_in("generate", "guidance guidance_max_sigma autoguidance")
KEPT_FROM_TRAINING = {*keys_in("generate", "sampler phase steps"), *GUIDANCE_KEYS, *SAMPLING_KEYS}
SHAPING_KEYS = keys_in("generate", "strength inpaint seconds loop morph_seed morph_label")
CHOSEN_FROM_DATA = (*_FORMAT, "diffusion.noise_mean", "diffusion.sigma_max", "augment.transpose")
_PARTS = [name for name in BUILT_IN_KEYS if name.startswith(("model.", "diffusion."))]
_NETWORK_KEYS = [name for name in _PARTS if name not in {*SAMPLING_KEYS, "model.auto"}]
_NETWORK_KEYS += [*_MEL, "dataset.normalize", "dataset.standardize", *_FORMAT]
_SPLIT = keys_in("dataset", "holdout validation_fraction crop")
_TRAINING = keys_in("train", "optimizer weighting ema sigma_rels")
_SET_BY_GROUP = {
    "model": keys_in("model", "backbone width res_channels d_model"),
    "diffusion": ("diffusion.process",),
    "mel": (*_MEL, *keys_in("dataset", "sampling_rate filter_length hop_length")),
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
    return sorted({key for name in typed for key in _SET_BY_GROUP.get(name, (name,))})


def differences(stored: Config, asked: Config, names: Iterable[str] | None = None) -> list[str]:
    """Each of the fixed keys among `names` whose value differs, in words."""
    fixed = [*network_keys(stored), *_SPLIT, *_TRAINING]
    fixed += GUIDANCE_KEYS if stored.model.distilled and names is None else ()
    left_to_the_data = [name for name in CHOSEN_FROM_DATA if asked.get(name) is None]
    fixed = [name for name in fixed if stored.uses(name) and name not in left_to_the_data]
    compared = fixed if names is None else [name for name in names if name in fixed]
    changed = (name for name in compared if stored.get(name) != asked.get(name))
    return [f"{name} was {stored.get(name)}, not {asked.get(name)}" for name in changed]


def with_stored_inpainting(asked: Config, stored: Config) -> Config:
    """It was not always the default, so a run that began without it goes on under any command."""
    return asked.replace({"model.inpainting": asked.model.inpainting and stored.model.inpainting})


def with_stored_choices(asked: Config, stored: Config) -> Config:
    """`asked`, with what the run chose wherever it leaves that to the data, and its origin."""
    chosen = {name: stored.get(name) for name in CHOSEN_FROM_DATA if asked.get(name) is None}
    chosen["model.auto"] = asked.model.auto or stored.model.auto
    chosen["train.init_from"] = stored.train.init_from
    return with_stored_inpainting(asked, stored).replace(chosen)
