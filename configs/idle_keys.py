"""Typed keys that cannot apply. They get a warning, as commands with them must keep working."""

from collections.abc import Collection, Iterator

from unhiss.configs.schema import Config
from unhiss.errors import warn_of_this_machine

_MEL_KEYS = (
    "dataset.n_mels dataset.mel_fmin dataset.mel_fmax dataset.mel_style generate.mel_style "
    "generate.mel_axes"
)


def warn_of_idle_keys(
    config: Config, typed: Collection[str], has_labels: bool, is_training: bool
) -> None:
    left = list(typed)
    for starts, is_idle, reason in _rules(config, has_labels, is_training, typed):
        said = warn_of(left, starts, reason) if is_idle else []
        left = [name for name in left if name not in said]


def warn_of(typed: Collection[str], starts: str, reason: str) -> list[str]:
    """Name those of `typed` that begin with one of the words in `starts`, and return them."""
    if names := [name for name in typed if name.startswith(tuple(starts.split()))]:
        verb = "has" if len(names) == 1 else "have"
        warn_of_this_machine(f"{', '.join(names)} {verb} no effect: {reason}.")
    return names


def _rules(
    config: Config, has_labels: bool, is_training: bool, typed: Collection[str]
) -> Iterator[tuple[str, bool, str]]:
    """How the keys start, whether they are idle here, and why."""
    train, model, generate = config.train, config.model, config.generate
    is_guided = bool({*model.conditioners} - {"pitch", "tempo"})
    yield (
        "train. augment. dataset.labels dataset.mel_path",
        not is_training and "generate.checkpoint" in typed and not config.evaluate.samples,
        "generate.checkpoint names a model that is trained already",
    )
    yield (
        "diffusion. model.exponent generate.seed generate.autoguidance generate.batch_size",
        bool(model.damage),
        "a restorer starts from its input, and not from noise",
    )
    yield "generate.phase", model.representation != "magnitudes", "this model has no magnitudes"
    yield _MEL_KEYS, not config.is_paired, "this model takes no mel"
    yield (
        "generate.mel_style generate.mel_axes",
        generate.input is None and generate.mel_path is None,
        "no file of mels is read. Name one in generate.input",
    )
    yield (
        "generate.guidance train.label_dropout",
        not (has_labels or is_guided),
        "this model has no labels to guide towards",
    )
    yield "generate.guidance_max_sigma", generate.guidance == 1, "generate.guidance is 1"
    yield (
        "generate.guidance",
        generate.input is not None and generate.label is None and not is_guided,
        "an input has no label unless generate.label gives it one",
    )
    if not is_training:
        return
    schedule, space = config.diffusion.schedule, model.representation
    yield "generate.ckpt_smooth_alpha", True, "it is for generate.py"
    yield "train.ema_beta", train.ema != "classic", "it needs train.ema=classic"
    yield "train.sigma_rels", train.ema == "classic", "train.ema=classic goes by train.ema_beta"
    yield "train.snapshot_gb", train.ema != "posthoc", "only train.ema=posthoc keeps snapshots"
    yield "train.example_seconds", space != "bands", "this model has no bands"
    yield "augment.transpose", space not in ("bands", "beats"), "this model has no bands"
    yield "dataset.captions", "prompt" not in model.conditioners, "it is for experiment=text"
    yield (
        "dataset.noise_path dataset.input_path",
        "noise" not in model.damage,
        "it is for experiment=denoise or restore",
    )
    has_pairs = config.dataset.input_path is not None
    yield "dataset.noise_path", has_pairs, "the files of dataset.input_path bring their own noise"
    yield "model.exponent", space == "waveform", "a waveform has no magnitudes"
    yield "augment.polarity", space == "magnitudes", "magnitudes are the same either way up"
    yield "model.mel_upsample", config.conditioners == ["label"], "this model takes no mel"
    yield "diffusion.T", schedule == "explicit", "diffusion.train_betas sets the steps"
    yield (
        "diffusion.beta_0 diffusion.beta_T",
        schedule in ("explicit", "cosine"),
        f"diffusion.schedule={schedule} has betas of its own",
    )
    yield "dataset.validation_fraction", bool(config.dataset.holdout), "dataset.holdout is set"
    yield (
        "wandb.project wandb.entity wandb.id wandb.job_type",
        config.wandb.mode == "disabled",
        "W&B is off. Set wandb.mode=online or offline",
    )
