"""Every config key, with its type, default, limits and meaning."""

import copy
import dataclasses
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from unhiss.audio.notes import parse_notes
from unhiss.configs.spans import parse_spans
from unhiss.errors import InputError, suggest
from unhiss.keys import Key, find_key, key, keys_of
from unhiss.paths import user_path
from unhiss.registry import OPTIONS, PARTS

_FRAME = ("frame",)
_WAVENET = ("wavenet",)
_SASHIMI = ("sashimi",)
_DDPM = ("ddpm",)
_CONTINUOUS = ("edm", "v", "flow")
_MEL_STYLES = ("tacotron2", "hifigan", "vocos", "diffwave")
_MEL_AXES = ("auto", "bins_first", "frames_first")
_LARGEST_SEED = 2**63 - 1
MOST_SEMITONES, MOST_BARS = 6, 64
# The representations that take something out of a sound, and the conditioner that puts it back.
_EXACT = {"harmonics": ("pitch", "instrument"), "beats": ("tempo", "loops")}


@dataclass(frozen=True)
class DatasetConfig:
    data_path: str | None = key(None, "The folder of audio to train on.")
    source: str = key(
        "folder",
        "Every file in `data_path`, its Speech Commands digits, or synthesised drum hits.",
        choices=("folder", "speech_commands", "drums"),
    )
    how_to_get: str = key(
        "Any folder of audio files will do.", "What to tell a user who does not have the data."
    )
    sampling_rate: int | None = key(None, "In Hz. Null: chosen from the data.", 1000, 384_000)
    channels: int | None = key(None, "1 for mono, 2 for stereo. Null: chosen from the data.", 1, 2)
    segment_length: int | None = key(
        None, "Samples in a training example. Null: chosen from the data.", 64, 2**24
    )
    filter_length: int | None = key(
        None, "The STFT's size. Null: about 25 ms, or for bands 46 or 93.", 16, 2**16
    )
    win_length: int | None = key(None, "The STFT's window. Null: `filter_length`.", 16, 2**16)
    hop_length: int | None = key(None, "The STFT's hop. Null: a quarter of the window.", 1, 2**16)
    n_mels: int = key(80, "Mel bins.", 1, 1024)
    mel_fmin: float = key(0.0, "The lowest mel filter's lower edge, in Hz.", 0, 192_000)
    mel_fmax: float | None = key(
        None, "The highest one's upper edge. Null: half the rate.", 1, 192_000
    )
    mel_style: str = key(
        "tacotron2",
        "The mel's filters, log and padding. `mel=` sets it along with its usual sizes.",
        choices=_MEL_STYLES,
    )
    mel_path: str | None = key(
        None, "A folder with a `.npy` or `.pt` mel for each recording, to train a vocoder on."
    )
    noise_path: str | None = key(None, "A folder of noise, for a restorer to learn to remove.")
    input_path: str | None = key(
        None,
        "A folder with a damaged twin of each recording, by name, for a restorer to learn from.",
    )
    labels: str = key("auto", "`auto`, `none`, `folder`, `prefix`, or the path of a table.")
    captions: str = key(
        "auto", "A table of captions, or `names`. `auto`: a table or sidecar files, else names."
    )
    crop: str = key(
        "auto",
        "Where an example starts. `auto`: one-shots at their onset, the rest at random.",
        choices=("auto", "onset", "random"),
    )
    normalize: bool = key(True, "Scale each file to a peak of 0.9.")
    standardize: bool = key(True, "Scale the representation to unit variance over the dataset.")
    holdout: list[str] = key(
        [], "Shell patterns for the paths of validation files, in place of `validation_fraction`."
    )
    validation_fraction: float = key(0.05, "The share of files kept for validation.", 0, 0.9)

    def folder(self) -> Path:
        """`data_path`, if it is a folder."""
        path = user_path(self.data_path or "")
        if self.data_path and path.is_dir():
            return path
        cause = f"={self.data_path} is not a folder" if self.data_path else " is not set"
        raise InputError(
            f"dataset.data_path{cause}. {self.how_to_get} Then pass dataset.data_path=PATH."
        )


@dataclass(frozen=True)
class AugmentConfig:
    gain_db: float = key(0.0, "Change each example's level by up to this much, either way.", 0, 60)
    polarity: bool = key(False, "Invert half of the examples.")
    shift_seconds: float = key(0.0, "Move each example by up to this much, either way.", 0, 60)
    speed: float = key(
        0.0, "Change each example's speed and pitch by up to this share, either way.", 0, 0.5
    )
    decay: float = key(1.0, "Let each example ring up to this many times longer or shorter.", 1, 4)
    tilt_db: float = key(
        0.0, "Make each example darker or brighter, by up to this much in each octave.", 0, 6
    )
    mixup: float = key(
        0.0, "Mix pairs of examples and their labels, by Beta(mixup, mixup); 0 is off.", 0, 100
    )
    erase: float = key(0.0, "Hide a span of up to this share of each mel condition.", 0, 1)
    transpose: int | None = key(
        None,
        "For bands and loops: also learn each sound this many semitones up and down. Bands are "
        "told, so their output keeps the pitch. Null: by how little data there is.",
        0,
        MOST_SEMITONES,
    )
    repeats: int = key(1, "Examples in a row from one clip, each with its own changes.", 1, 1024)


@dataclass(frozen=True)
class ModelConfig:
    backbone: str = key(
        "frame",
        "The network; `model=` sets it.",
        choices=_FRAME + _WAVENET + _SASHIMI,
        part="backbone",
    )
    auto: bool = key(False, "Let a new run choose its model; `model=auto` sets it.")
    unconditional: bool = key(True, "False conditions the network on mels: a vocoder.")
    conditioners: list[str] = key(
        [],
        "More things to tell the network.",
        choices=("pitch", "tempo", "prompt"),
        part="conditioner",
    )
    inpainting: bool = key(
        True, "Hide spans in training, so that it learns to fill gaps and to continue.", only=_FRAME
    )
    distilled: bool = key(
        False, "Sample in a step or two, with guidance folded in. `experiment=distill` sets it."
    )
    damage: list[str] = key(
        [],
        "What a restorer learns to mend.",
        choices=("noise", "bandwidth", "clipping", "dropouts"),
    )
    representation: str = key(
        "magnitudes",
        "Where noise is added.",
        choices=("magnitudes", "bands", "harmonics", "beats", "masks", "complex", "waveform"),
    )
    exponent: float = key(
        0.25, "Spectral magnitudes are raised to this power.", 0.05, 1, only=_FRAME
    )
    width: int = key(160, "Channels in a token; a multiple of 32.", 32, 8192, only=_FRAME)
    depth: int = key(5, "Blocks.", 1, 256, only=_FRAME)
    expansion: int = key(2, "The MLP's width over the token's.", 1, 16, only=_FRAME)
    tokens: int = key(
        24,
        "The tokens to aim for in a segment. A token holds 1 to 4 frames, so long ones get more.",
        1,
        2**16,
        only=_FRAME,
    )
    res_channels: int = key(256, "Residual channels.", 1, 8192, only=_WAVENET)
    skip_channels: int = key(256, "Skip channels.", 1, 8192, only=_WAVENET)
    num_res_layers: int = key(36, "Residual layers.", 1, 1024, only=_WAVENET)
    dilation_cycle: int = key(12, "Layers until the dilation returns to 1.", 1, 20, only=_WAVENET)
    variant: str = key(
        "paper",
        "`lmnt` is the diffwave package's step embedding.",
        choices=("paper", "lmnt"),
        only=_WAVENET,
    )
    d_model: int = key(128, "Channels at the full rate.", 2, 8192, only=_SASHIMI)
    n_layers: int = key(6, "Blocks in each tier.", 1, 256, only=_SASHIMI)
    pool: list[int] = key([4, 4], "Each stage's pooling factor.", 1, 1024, only=_SASHIMI)
    expand: int = key(2, "How much each stage widens the channels.", 1, 16, only=_SASHIMI)
    ff: int = key(2, "The feed-forward width over the block's.", 1, 16, only=_SASHIMI)
    unet: bool = key(True, "False leaves out the blocks on the way down.", only=_SASHIMI)
    mel_upsample: list[int] = key(
        [16, 16],
        "Upsampling factors, whose product is the hop.",
        1,
        2**16,
        only=_WAVENET + _SASHIMI,
    )


@dataclass(frozen=True)
class DiffusionConfig:
    process: str = key("flow", "The process; `diffusion=` sets it.", choices=_DDPM + _CONTINUOUS)
    T: int = key(1000, "Steps in the training schedule.", 2, 100_000, only=_DDPM)
    beta_0: float = key(1e-4, "The first beta.", high=0.999, above=0, only=_DDPM)
    beta_T: float = key(0.02, "The last beta.", high=0.999, above=0, only=_DDPM)
    beta: list[float] | None = key(
        None,
        "A short list of betas for fast sampling. Training ignores it.",
        high=0.999,
        above=0,
        only=_DDPM,
    )
    schedule: str = key(
        "linear",
        "The training betas. `zero_snr` is `linear` rescaled to end in pure noise.",
        choices=("linear", "cosine", "zero_snr", "explicit"),
        only=_DDPM,
    )
    train_betas: list[float] | None = key(
        None, "The betas of `schedule=explicit`; they set T.", high=1, above=0, only=_DDPM
    )
    prediction: str = key("noise", "The network's target.", choices=("noise", "v"), only=_DDPM)
    noise_mean: float | None = key(
        None,
        "The mean of ln sigma in training. Null: by a segment's size.",
        -10,
        10,
        only=_CONTINUOUS,
    )
    noise_std: float = key(
        1.4, "The standard deviation of ln sigma in training.", 0.01, 4, only=_CONTINUOUS
    )
    sigma_max: float | None = key(
        None, "Where sampling starts. Null: by a segment's size.", 1e-3, 100_000, only=_CONTINUOUS
    )
    sigma_min: float = key(0.05, "Sampling's last level above zero.", 1e-5, 100, only=_CONTINUOUS)
    sigma_few: float | None = key(
        None,
        "In n steps, the last level is at least this over n squared. Null: always `sigma_min`.",
        1e-5,
        100_000,
        only=_CONTINUOUS,
    )


@dataclass(frozen=True)
class TrainConfig:
    root: str = key("exp", "The folder that holds run folders.")
    name: str | None = key(None, "The start of the run folder's name. Null: the data folder's.")
    n_iters: int | None = key(None, "Stop after this many steps in all.", 1, 10**10)
    max_minutes: float | None = key(
        None, "Stop after this much training in all, over resumes.", high=10**7, above=0
    )
    ckpt_iter: int | str = key(
        "max",
        "Where to resume: `max`, a step, or -1 for a fresh start.",
        -1,
        10**10,
        choices=("max",),
    )
    init_from: str | None = key(
        None, "A run, checkpoint or export whose network and weights to start from."
    )
    iters_per_ckpt: int = key(
        1000, "Steps between checkpoints, each with validation and previews.", 1, 10**10
    )
    keep_checkpoints: int | None = key(
        10, "Thin the checkpoints evenly to this many, and the best. Null: keep all.", 2, 10**6
    )
    iters_per_logging: int = key(50, "Steps between rows of metrics.", 1, 10**10)
    batch_size_per_gpu: int = key(32, "Examples in one pass on one device.", 1, 2**16)
    example_seconds: float = key(
        6.0, "For bands: the audio in one example, in crops of changing length.", 1, 600
    )
    accumulate: int = key(1, "Passes whose gradients add up to one step.", 1, 2**12)
    optimizer: str = key(
        "muon",
        "`muon` trains the hidden matrices with Muon and the rest with Adam.",
        choices=("muon", "adam"),
    )
    weighting: str = key(
        "process",
        "How the loss weighs noise levels. `process`: evenly, in the process's own target.",
        choices=("process",),
        part="weighting",
    )
    learning_rate: float = key(4e-3, "The peak learning rate.", high=1, above=0)
    warmup_iters: int = key(40, "Steps over which the learning rate rises.", 0, 10**9)
    decay_fraction: float = key(
        0.5, "The last share of the budget, over which the learning rate falls to zero.", 0, 1
    )
    max_grad_norm: float | None = key(
        1.0, "Clip gradients to this norm. Null: no clipping.", high=10**9, above=0
    )
    label_dropout: float = key(0.1, "How often labels are hidden, which guidance needs.", 0, 1)
    ema: str = key(
        "posthoc",
        "The weight average. `posthoc` is `karras` at each of `sigma_rels`, with snapshots.",
        choices=("posthoc", "karras", "classic"),
    )
    sigma_rels: list[float] = key(
        [0.05, 0.1],
        "The averages' widths, relative to the run. Generating uses the first.",
        0.005,
        0.28,
    )
    ema_beta: float = key(0.999, "The decay at each update of `ema=classic`.", 0, 1)
    ema_every: int = key(4, "Steps between updates of the average.", 1, 10**6)
    snapshot_gb: float | None = key(
        None,
        "The disk budget for snapshots. Null: 2, or room for 24 if that is more.",
        0.001,
        10**6,
    )
    validation_size: int | None = key(
        128,
        "The most examples in a validation pass; 0 for none. Null: the whole set, once.",
        0,
        10**7,
    )
    precision: str = key(
        "auto",
        "`auto`: bf16 where the hardware has it, else fp16 on CUDA and fp32 elsewhere.",
        choices=("auto", "fp32", "tf32", "bf16", "fp16"),
    )
    compile: bool | str = key(
        "auto",
        "`auto`: `torch.compile` for a long budget. True: always, and CUDA graphs too.",
        choices=("auto",),
    )
    activation_checkpointing: bool = key(
        False, "Recompute each block for its gradients: much less memory, and more time."
    )
    device: str = key(
        "auto", "`auto`: CUDA, else MPS, else the CPU.", choices=("auto", "cuda", "mps", "cpu")
    )
    num_workers: int | None = key(None, "Loader processes. Null: 2 on CUDA, else a thread.", 0, 256)
    seed: int = key(0, "Decides the initial weights, data order and noise.", 0, _LARGEST_SEED)


@dataclass(frozen=True)
class GenerateConfig:
    checkpoint: str | None = key(
        None, "A run, checkpoint, export or Hugging Face repository. Null: the other keys' run."
    )
    ckpt_iter: int | str = key(
        "max", "The checkpoint: `max`, `best` or a step.", 0, 10**10, choices=("max", "best")
    )
    ckpt_smooth: int | None = key(
        None,
        "Average the raw weights of the checkpoints after this step, up to `ckpt_iter`.",
        0,
        10**10,
    )
    ckpt_smooth_alpha: float | None = key(
        None, "Smooth as `avg = a * avg + (1 - a) * next`. Null: evenly.", 0, 1
    )
    sigma_rel: float | None = key(
        None, "Build an average of this width from the run's snapshots; 0 for none at all.", 0, 0.28
    )
    use_sweep: bool = key(True, "Take the settings that are not typed from this step's sweep.")
    input: str | None = key(
        None, "A recording to change, a vocoder's mel (`.npy`, `.pt`), or a folder of them."
    )
    strength: float | None = key(
        None, "How far to vary the input, or restore it. Null: 0.5 to vary, 1 to restore.", 0, 1
    )
    inpaint: str | None = key(None, "Spans of the input to replace, in seconds: `0.5-0.6,2-2.25`.")
    seconds: float | None = key(
        None,
        "The length. An input is continued to it. Null: the input's, or a segment up to 12 s.",
        0.01,
        86_400,
        takes_infinity=True,
    )
    loop: bool = key(False, "Make the end lead into the start.")
    morph_seed: int | None = key(None, "Make a series from `seed` to this one.", 0, _LARGEST_SEED)
    morph_label: str | None = key(None, "Make a series from `label` to this one.")
    format: str = key(
        "auto",
        "The files. `auto`: `wav16`, or a WAV of the input's depth.",
        choices=("auto", "wav16", "wav24", "float", "flac16", "flac24"),
    )
    export: str | None = key(
        None, "Write the model to a `.safetensors` or `.onnx` file, or an instrument to an `.sfz`."
    )
    mel_style: str | None = key(
        None, "The convention of the mel files. Null: the model's own.", choices=_MEL_STYLES
    )
    mel_axes: str = key(
        "auto", "Their axis order. `auto` goes by the number of bins.", choices=_MEL_AXES
    )
    mel_name: str | None = key(
        None, "The mel to render: a file in `mel_path`, or else a recording in `dataset.data_path`."
    )
    mel_path: str | None = key(None, "A folder of mels. Without `mel_name`, all are rendered.")
    output_dir: str | None = key(None, "Where audio goes. Null: `waveforms/<step>` in the run.")
    stdout: bool = key(False, "Write no file, but a WAV stream to standard output, for a player.")
    n_samples: int | None = key(
        None,
        "Sounds in all, or of each input or note; 0 turns previews off. Null: 1 with `input`, "
        "`note` or `seconds`, else 8, or one a label up to 32.",
        0,
        10**7,
    )
    batch_size: int = key(16, "Sounds computed at once. It does not change them.", 1, 2**16)
    seed: int = key(0, "Decides the sounds.", 0, _LARGEST_SEED)
    label: str | None = key(
        None, "The label to generate. Null: each in turn, or none for an input."
    )
    note: str | None = key(
        None, "For an instrument: `F#3`, a MIDI number or a range like `C2-C5`. C4 is middle C."
    )
    bpm: float | None = key(
        None, "A loop's tempo. Null: the input's, or the data's usual.", 30, 300
    )
    bars: int | None = key(
        None, "A loop's bars of four beats. Null: the input's, or 2.", 1, MOST_BARS
    )
    prompt: str | None = key(None, "A description of the sound, for a model of `experiment=text`.")
    negative_prompt: str | None = key(None, "A description to steer away from.")
    guidance: float = key(2.0, "How hard to push towards what is asked for; 1 is none.", 0, 100)
    guidance_max_sigma: float | None = key(
        None, "Guide only at noise levels up to this. Null: at all of them.", 1e-3, 10**12
    )
    autoguidance: float = key(
        1.0, "How hard to push away from the run's own early weights; 1 is not at all.", 0, 100
    )
    sampler: str = key(
        "dpmpp_2m", "The solver.", choices=("dpmpp_2m", "heun", "ddim", "ancestral"), part="sampler"
    )
    phase: str = key(
        "quick",
        "How magnitudes get a phase. `thorough` takes two to five times as long to decode.",
        choices=("quick", "thorough"),
    )
    steps: int | None = key(None, "Sampling steps. Null: all T for DDPM, else 32.", 1, 100_000)
    device: str = key("auto", "As `train.device`.", choices=("auto", "cuda", "mps", "cpu"))
    precision: str = key(
        "auto",
        "The network's. `auto`: bf16 where the hardware has it, else fp32.",
        choices=("auto", "fp32", "bf16", "fp16"),
    )
    compile: bool | str = key("auto", "As `train.compile`.", choices=("auto",))


@dataclass(frozen=True)
class EvaluateConfig:
    task: str = key(
        "score",
        "Score a model, find its best sampling settings, compare runs, or build the W&B dashboard.",
        choices=("score", "sweep", "compare", "dashboard"),
    )
    runs: str | None = key(None, "The run folders to compare, as a shell pattern: `'exp/abl*'`.")
    reference: str | None = key(None, "A folder of real audio. Null: the run's held-out audio.")
    samples: str | None = key(None, "A folder of audio to score, in place of generating any.")
    embedding: str = key(
        "spectral",
        "`spectral`, `log_mel`, or the hub name or folder of a Hugging Face audio model.",
    )
    max_clips: int = key(1000, "The most clips to take from each set of audio.", 2, 10_000)
    sigma_rels: list[float] = key(
        [0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25],
        "A sweep's averages; 0 is the last weights.",
        0,
        0.28,
    )
    guidances: list[float] = key([1.0, 1.5, 2.0, 3.0, 4.0], "A sweep's guidance.", 0, 100)
    autoguidances: list[float] = key([1.0, 1.5, 2.0, 3.0], "A sweep's autoguidance.", 0, 100)
    steps: list[int] | None = key(
        None, "A sweep's steps. Null: 4 to 32, or 1 to 16 for a vocoder.", 1, 100_000
    )


@dataclass(frozen=True)
class PlayConfig:
    port: int = key(7860, "The port that the playground listens on.", 1, 65_535)
    host: str = key(
        "127.0.0.1",
        "The address that it listens on. Any but this machine's own needs a password in "
        "`UNHISS_PASSWORD`.",
    )
    open: bool = key(True, "Open the playground in the browser.")


@dataclass(frozen=True)
class WandbConfig:
    mode: str = key(
        "disabled", "Whether and where to log.", choices=("disabled", "offline", "online")
    )
    project: str = key("unhiss", "The W&B project.")
    entity: str | None = key(None, "The W&B team or user. Null: your default.")
    id: str | None = key(None, "The W&B run. Null: a new one, which resuming continues.")
    job_type: str = key("training", "W&B's job type.")


@dataclass(frozen=True)
class Config:
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    diffusion: DiffusionConfig = field(default_factory=DiffusionConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    generate: GenerateConfig = field(default_factory=GenerateConfig)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
    play: PlayConfig = field(default_factory=PlayConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    added: Mapping[str, Any] = field(default_factory=dict)  # Plugins' keys, by dotted name.

    @classmethod
    def from_dict(cls, sections: Mapping[str, Any]) -> "Config":
        """Check nested plain values. Keys that are absent keep their defaults."""
        for section, values in sections.items():
            if not isinstance(values, Mapping):
                raise InputError(
                    f"`{section}: {values}` is not a section with keys under it. "
                    + suggest(section, _SECTIONS)
                )
        return cls().replace(dotted(sections))

    def replace(self, changes: Mapping[str, Any], lacks_plugins: bool = False) -> "Config":
        """A copy with these dotted keys checked and set.

        A stored config may name parts and keys of plugins that are not loaded: `lacks_plugins`.
        """
        sections: dict[str, dict[str, Any]] = {}
        added = dict(self.added)
        for name, value in changes.items():
            if name in KEYS or not lacks_plugins:
                value = find_key(name, KEYS).check(value)
            if name not in BUILT_IN_KEYS:
                added[name] = value
                continue
            if KEYS[name].rule.part and not lacks_plugins and value != self.get(name):
                _check_parts(KEYS[name], value)
            section, leaf = name.split(".")
            sections.setdefault(section, {})[leaf] = value
        changed = {x: dataclasses.replace(getattr(self, x), **sections[x]) for x in sections}
        return dataclasses.replace(self, added=added, **changed)

    def get(self, name: str) -> Any:
        if name not in BUILT_IN_KEYS:
            return self.added[name] if name in self.added else KEYS[name].default
        section, leaf = name.split(".")
        return getattr(getattr(self, section), leaf)

    def settings(self) -> Mapping[str, Any]:
        """Every key by its dotted name, read-only: the form in which parts get them."""
        names = [*BUILT_IN_KEYS, *self.added, *filter(self.uses, OPTIONS)]
        return MappingProxyType({name: self.get(name) for name in names})

    def to_dict(self) -> dict[str, dict[str, Any]]:
        sections: dict[str, dict[str, Any]] = {}
        for name, value in self.settings().items():
            section, leaf = name.split(".")
            sections.setdefault(section, {})[leaf] = copy.copy(value)
        return sections

    @property
    def has_bands(self) -> bool:
        return self.model.representation == "bands"

    @property
    def is_exact(self) -> bool:
        """Whether it makes notes of an exact pitch, or loops of an exact tempo."""
        return self.model.representation in _EXACT

    @property
    def is_compact(self) -> bool:
        """Whether it learns from frames that were computed once."""
        return self.has_bands or self.is_exact

    @property
    def is_paired(self) -> bool:
        """Whether each sound is rendered from an input, rather than made up."""
        return "mel" in self.conditioners

    @property
    def conditioners(self) -> list[str]:
        """In the order in which the network gets their values."""
        built_in = {
            "label": "prompt" not in self.model.conditioners,  # Its words stand for the labels.
            "mel": not self.model.unconditional,
            "shift": self.has_bands,
            "damage": bool(self.model.damage),
        }
        return [*filter(built_in.get, built_in), *self.model.conditioners]

    def parts(self) -> Iterator[tuple[str, str]]:
        """The kind and the name of each part that a plugin could have brought."""
        for name, kind in _KINDS_OF_PART.items():
            value = self.get(name)
            yield from ((kind, x) for x in (value if isinstance(value, list) else [value]))

    def uses(self, name: str) -> bool:
        """Whether the chosen parts and process take the key `name`."""
        if any(name in PARTS[kind][x].keys for kind, x in self.parts() if x in PARTS[kind]):
            return True
        if name == "model.exponent" and self.model.representation != "waveform":
            return True
        if name == "model.tokens" and (self.is_compact or self.is_paired or self.model.damage):
            return False  # Their tokens have a fixed duration.
        if name not in BUILT_IN_KEYS:
            return False
        only = KEYS[name].rule.only
        return not only or self.model.backbone in only or self.diffusion.process in only

    def check_together(self) -> None:
        """Refuse values that are each in range but contradict one another."""
        model, diffusion = self.model, self.diffusion
        for name in OPTIONS.keys() & BUILT_IN_KEYS.keys():
            raise InputError(f"A plugin adds the key {name}, which exists. Rename its Option.")
        if model.backbone == "frame" and model.width % 32:
            raise InputError(f"model.width={model.width} must be a multiple of 32, a head's width.")
        if model.backbone in _WAVENET + _SASHIMI and model.representation != "waveform":
            raise InputError(
                f"{model.backbone} works on samples. Set model.representation=waveform."
            )
        if self.is_compact:
            self._check_compact()
        for space, (name, experiment) in _EXACT.items():
            if (model.representation == space) != (name in model.conditioners):
                raise InputError(
                    f"model.representation={space} and model.conditioners=[{name}] need each "
                    f"other. experiment={experiment} sets both."
                )
        self._check_restorer()
        if self.generate.note is not None:
            parse_notes(self.generate.note)
        if len(set(self.conditioners)) < len(self.conditioners):
            raise InputError(f"model.conditioners={model.conditioners} repeats one. Drop that.")
        if self.is_paired:
            self._check_vocoder()
        elif self.augment.erase or self.dataset.mel_path:
            name = "augment.erase" if self.augment.erase else "dataset.mel_path"
            raise InputError(
                f"{name} is about mels, and this model takes none. Drop it, or use "
                "experiment=vocoder."
            )
        widths, fewest = self.train.sigma_rels, 2 if self.train.ema == "posthoc" else 1
        if len(set(widths)) < max(len(widths), fewest):
            raise InputError(
                "train.sigma_rels needs widths that all differ: one for train.ema=karras, "
                "and two or more for posthoc."
            )
        if self.generate.inpaint is not None:
            parse_spans(self.generate.inpaint)
        if diffusion.sigma_min >= (diffusion.sigma_max or math.inf):
            raise InputError("diffusion.sigma_min must be below diffusion.sigma_max.")
        if (diffusion.schedule == "explicit") != bool(diffusion.train_betas):
            raise InputError(
                "diffusion.schedule=explicit and diffusion.train_betas=[...] need each other. "
                "Set both or neither."
            )

    def _check_compact(self) -> None:
        usual, space = Config(), self.model.representation
        names = [f"augment.{name}" for name in vars(self.augment) if name != "transpose"]
        for name in (*names, "model.unconditional"):
            if self.get(name) != usual.get(name):
                raise InputError(f"{name} does not go with {space}, which are computed only once.")
        if space == "harmonics" and self.dataset.channels != 1:
            raise InputError("An instrument's notes are mono. Set dataset.channels=1.")
        if self.has_bands and self.dataset.crop == "onset":
            raise InputError("dataset.crop=onset does not go with bands, which have no start.")

    def _check_restorer(self) -> None:
        kinds, usual = self.model.damage, Config()
        if bool(kinds) != (self.model.representation == "masks"):
            raise InputError(
                "model.damage and model.representation=masks need each other. Use "
                "experiment=denoise, upsample or restore, with no other model or representation."
            )
        fixed = "model.backbone model.conditioners model.unconditional train.weighting".split()
        needed = {x: usual.get(x) for x in (*fixed, *(f"augment.{x}" for x in vars(self.augment)))}
        needed |= {"dataset.channels": 1, "dataset.standardize": False}
        for name, value in needed.items() if kinds else ():
            if self.get(name) != value:
                raise InputError(f"{name}={self.get(name)} does not go with a restorer. Drop it.")
        if kinds and self.dataset.labels not in ("auto", "none"):
            raise InputError("A restorer takes no labels. Drop dataset.labels.")

    def _check_vocoder(self) -> None:
        hop, factors = self.dataset.hop_length, self.model.mel_upsample
        if hop is None or self.dataset.segment_length is None:
            raise InputError(
                "A vocoder needs dataset.hop_length and dataset.segment_length. Set them, or use "
                "experiment=vocoder."
            )
        if self.model.backbone == "frame" and self.model.representation == "waveform":
            raise InputError(
                "The frame network vocodes spectra. Set model.representation to magnitudes or "
                "complex, or use model=wavenet."
            )
        if self.uses("model.mel_upsample") and hop != math.prod(factors):
            raise InputError(
                f"dataset.hop_length={hop} must be the product of model.mel_upsample={factors}. "
                "Change one of them."
            )


def _check_parts(declared: Key, value: str | list[str]) -> None:
    registered = PARTS[declared.rule.part or ""].items()
    known = [*declared.rule.choices, *(name for name, part in registered if part.plugin)]
    for name in value if isinstance(value, list) else [value]:
        if name not in known:
            raise InputError(
                f"{declared.name} cannot be {name!r}. {suggest(name, known) + ' ' if known else ''}"
                f"For a {declared.rule.part} of your own, pass its file as plugins=FILE."
            )


def options_of(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that belong to a built-in backbone or a process in particular, by their leaves."""
    names = (name for name, declared in BUILT_IN_KEYS.items() if owner in declared.rule.only)
    return {name.split(".")[1]: settings[name] for name in names}


def dotted(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{name}.{key}": x for name, values in sections.items() for key, x in values.items()}


_SECTIONS = {x.name: x.type for x in dataclasses.fields(Config) if x.name != "added"}
BUILT_IN_KEYS = {x.name: x for section in _SECTIONS.items() for x in keys_of(*section)}
_KINDS_OF_PART = {name: x.rule.part for name, x in BUILT_IN_KEYS.items() if x.rule.part}
KEYS: Mapping[str, Key] = ChainMap(BUILT_IN_KEYS, OPTIONS)
