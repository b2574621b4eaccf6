"""Is generated music like the real thing, in tune, moving, wide and new?

    python benchmarks/music.py split FOLDER OUT [--by minute|file|end]
    python train.py experiment=folder dataset.data_path=OUT/train
    python benchmarks/music.py score RUN OUT [--count 64 --seconds 3]
    python benchmarks/music.py round-trip OUT [--window 4096]

Everything is measured on clips of 3 s at 16 kHz and one level. No listener takes part.

distance  100 times the kernel distance to OUT/reference, averaged over the layers of a Whisper
          encoder. A clip is each channel's mean, deviation and change over 0.1 s.
in tune   The magnitudes from 110 to 3,520 Hz, weighted by the cosine of their pitch in semitones.
movement  Half of the summed change in the pitch classes' shares, over half a second.
width     The median level of the side against the middle, in dB.
copies    The share of clips that Unhiss's own search finds in OUT/train.

For docs/results.md, settings were tuned against OUT/train. Flare was split by minute, and scored
on 64 clips of 3 s, on 8 pieces of 30 s, and for `model=frame_small` on 32 clips. The other folders
were scored on 32: four pieces (5 min, by minute), seven ambiences (3 min, by end), drum loops
(5 min, by file) and read speech (9 min, by file). The round trip took 12 s from each of 8 files
of Flare, and at `--window 2048` from 11 loops and 24 clips of speech. The built-in KAD is from

    python evaluate.py evaluate.samples=FOLDER evaluate.reference=OUT/reference \\
        dataset.labels=none evaluate.max_clips=96

The sounds in docs/music are the first 8 s of three of those pieces.
"""

import argparse
from pathlib import Path

import soundfile
import soxr
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import unhiss
from unhiss.audio.stft import Stft
from unhiss.data.files import find_files
from unhiss.diffusion.bands import Bands
from unhiss.evaluation.copies import OF_PASSAGES, likeness
from unhiss.evaluation.distances import kernel_distance, median_bandwidth

RATE, CLIP = 16_000, 48_000
LISTENER = "openai/whisper-tiny"


def read(folder: Path) -> dict[str, tuple[Tensor, int]]:
    files = {
        x: soundfile.read(folder / x, dtype="float32", always_2d=True) for x in find_files(folder)
    }
    return {name: (torch.tensor(audio.T), rate) for name, (audio, rate) in files.items()}


def split(folder: Path, out: Path, by: str) -> None:
    """The reference is a fifth: of each minute, of the files, or of each file."""
    for number, (name, (audio, rate)) in enumerate(read(folder).items()):
        length = audio.shape[1]
        cuts = {
            "minute": [(at, at + 48 * rate, at + 60 * rate) for at in range(0, length, 60 * rate)],
            "file": [(0, length * (number % 5 < 4), length)],
            "end": [(0, length - max(3 * rate, length // 5), length)],
        }[by]
        for count, (start, cut, end) in enumerate(cuts):
            for side, part in ("train", audio[:, start:cut]), ("reference", audio[:, cut:end]):
                if part.shape[1] >= (3 * rate if by == "minute" else 1):
                    ending = f"-{count}" * (by == "minute")
                    path = out / side / f"{name.rpartition('.')[0]}{ending}.flac"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    soundfile.write(path, part.T.clamp(-1, 1).numpy(), rate)


def resampled(audio: Tensor, rate: int) -> Tensor:
    return torch.tensor(soxr.resample(audio.T.contiguous().numpy(), rate, RATE).T).expand(2, -1)


def clips_of(sounds: list[tuple[Tensor, int]]) -> Tensor:
    padded = [F.pad(resampled(*sound), (0, RATE // 50)) for sound in sounds]
    clips = torch.stack([x for one in padded for x in one.split(CLIP, 1) if x.shape[1] == CLIP])
    return clips * 0.05 / clips.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-5)


@torch.no_grad()
def hear(clips: Tensor) -> Tensor:
    """[layers, clips, statistics]. The encoder's positions are cut to the clips' 3 s."""
    extract = transformers.AutoFeatureExtractor.from_pretrained(LISTENER)
    encoder = transformers.AutoModel.from_pretrained(LISTENER).encoder
    places = encoder.config.max_source_positions = CLIP // 320
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(
        encoder.embed_positions.weight[:places]
    )
    heard: list[list[Tensor]] = [[] for _ in encoder.layers]
    for layer, rows in zip(encoder.layers, heard, strict=True):

        def keep(module: object, inputs: object, output: Tensor, rows: list[Tensor] = rows) -> None:
            states = output if isinstance(output, Tensor) else output[0]
            change = (states[:, 5:] - states[:, :-5]).abs()
            rows.append(torch.hstack([states.mean(1), states.std(1), change.mean(1)]))

        layer.register_forward_hook(keep)
    for batch in clips.mean(1).split(16):
        encoder(
            extract(
                batch.numpy(), sampling_rate=RATE, max_length=CLIP, return_tensors="pt"
            ).input_features
        )
    return torch.stack([torch.cat(rows) for rows in heard])


def distance(clips: Tensor, reference: Tensor) -> float:
    total = []
    for ours, theirs in zip(hear(clips), hear(reference), strict=True):
        unit = theirs.std(0).clamp(min=1e-6)
        total.append(
            kernel_distance(theirs / unit, ours / unit, median_bandwidth(theirs / unit)).value
        )
    return sum(total) / len(total)


def musical(clips: Tensor) -> str:
    magnitudes = Stft(4096, 1000, 4096, "reflect")(clips.mean(1)).abs()[:, 29:902]
    pitches = 12 * (torch.arange(29, 902) * RATE / 4096 / 440).log2()
    spectra = F.normalize(magnitudes.sum(2), p=1)
    in_tune = (spectra @ (2 * torch.pi * pitches).cos()).mean()
    classes = torch.zeros(len(clips), 12, magnitudes.shape[2])
    classes = F.normalize(classes.index_add(1, pitches.round().long() % 12, magnitudes**2), p=1)
    movement = (classes[..., 8:] - classes[..., :-8]).abs().sum(1).mean() / 2
    left, right = clips.unbind(1)
    side, middle = (x.square().mean(1) / 4 + 1e-9 for x in (left - right, left + right))
    width = 10 * (side / middle).log10().median()
    return f"in tune {in_tune:.2f}, movement {movement:.2f}, width {width:.1f} dB"


def score(run: Path, out: Path, count: int, seconds: float, keep: Path | None) -> None:
    """`run` may also be a folder of sounds that were made already."""
    if run.is_dir() and not (run / "checkpoint").is_dir():
        sounds = list(read(run).values())
    else:
        model = unhiss.load(run)
        sounds = [(x, model.sampling_rate) for x in model.generate(count, seconds=seconds)]
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        for number, (sound, rate) in enumerate(sounds):
            sound = sound / sound.abs().max().clamp(min=1)
            soundfile.write(keep / f"{number}.wav", sound.T.numpy(), rate)
    made = clips_of(sounds)
    real = clips_of(list(read(out / "reference").values()))
    courses = [
        OF_PASSAGES.outline(resampled(*x).mean(0), RATE) for x in read(out / "train").values()
    ]

    def copies(clips: Tensor) -> str:
        found = likeness([OF_PASSAGES.template(x, RATE) for x in clips.mean(1)], lambda: courses)
        return f"copies {(found >= OF_PASSAGES.least).float().mean():.0%}"

    print(f"Model:     distance {distance(made, real):.1f}, {musical(made)}, {copies(made)}")
    print(f"Reference: {musical(real)}, {copies(real)}")


def round_trip(out: Path, window: int) -> None:
    """Training audio through the bands and back: what no model of them can pass."""
    real, back = [], []
    for audio, rate in read(out / "train").values():
        audio = audio[:, : 12 * rate]
        bands = Bands(len(audio), Stft(window, window // 4, window), rate, 0.2)
        real.append((audio, rate))
        back.append((bands.decode(bands.encode(audio[None]), audio.shape[1])[0], rate))
    made, clips = clips_of(back), clips_of(real)
    # A set is not at zero from itself, as the estimate takes the two to be independent.
    print(
        f"Decoded: distance {distance(made, clips) - distance(clips, clips):.1f}, {musical(made)}"
    )
    print(f"Real:    {musical(clips)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["split", "score", "round-trip"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--by", choices=["minute", "file", "end"], default="minute")
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the sounds that were scored")
    parser.add_argument("--window", type=int, default=4096)
    asked = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    if asked.task == "split":
        split(*asked.paths, asked.by)
    elif asked.task == "score":
        score(*asked.paths, asked.count, asked.seconds, asked.keep)
    else:
        round_trip(*asked.paths, asked.window)


if __name__ == "__main__":
    main()
