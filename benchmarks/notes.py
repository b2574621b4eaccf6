"""Does an instrument play the notes that it never heard, in tune and like the real ones?

    python benchmarks/notes.py split FOLDER OUT
    python train.py experiment=instrument dataset.data_path=OUT train.max_minutes=5
    python benchmarks/notes.py score RUN FOLDER [--trained OUT]

`split` copies every third note. `score` asks for every note in each instrument's range.

in tune   The share whose median pitch over 1.2 s, by librosa's pYIN, is within 25 cents. Above
          F7 it often hears the octave below, also in real notes. `by peak` asks the same of the
          strongest frequency within a fifth of the note.
harmonic  The median share of the energy that lies within 15% of a multiple of that pitch.
distance  With --trained, for the notes that were left out: the mean difference from the real
          recording, in dB, over 64 mel bands and its first 2 s, down to 60 dB below its peak and at
          equal power. `spectrum` is the same for the mean spectrum. The sampler repitches the
          nearest trained note.
"""

import argparse
import re
import shutil
from pathlib import Path

import librosa
import numpy as np
import soxr

import unhiss
from unhiss.audio.notes import parse_notes
from unhiss.data.decode import read_mono
from unhiss.data.files import find_files

RATE = 22_050


def notes_in(folder: Path) -> dict[int, Path]:
    names = {x: re.findall(r"[A-G][#sb]?\d", x)[-1] for x in find_files(folder)}
    return dict(sorted((parse_notes(note)[0], folder / x) for x, note in names.items()))


def split(folder: Path, out: Path) -> None:
    out.mkdir(parents=True)
    for path in list(notes_in(folder).values())[::3]:
        shutil.copy(path, out)


def recorded(path: Path) -> np.ndarray:
    audio = read_mono(path, RATE)
    return audio[np.argmax(np.abs(audio) > 0.01 * np.abs(audio).max()) :]


def tuning(audio: np.ndarray, note: int) -> tuple[bool, float, bool]:
    audio, hertz = audio[: round(1.2 * RATE)], librosa.midi_to_hz(note)
    span = {"fmin": max(hertz / 2.2, 22), "fmax": np.clip(2.2 * hertz, 80, RATE / 2)}
    track = librosa.pyin(audio, sr=RATE, hop_length=1024, **span)[0]
    power = np.abs(np.fft.rfft(audio * np.hanning(len(audio)), size := 8 * len(audio))) ** 2
    bins = np.fft.rfftfreq(size, 1 / RATE)
    peak = bins[(power * (hertz / 1.5 < bins) * (bins < 1.5 * hertz)).argmax()]
    by_peak = abs(librosa.hz_to_midi(peak) - note) <= 0.25
    if np.isnan(track).all():
        return False, 0.0, by_peak
    places = bins / (heard := np.nanmedian(track))
    share = power[np.abs(places - places.round().clip(min=1)) < 0.15].sum() / power.sum()
    return abs(librosa.hz_to_midi(heard) - note) <= 0.25, share, by_peak


def distances(ours: np.ndarray, real: np.ndarray) -> list[float]:
    sounds = (librosa.util.fix_length(x, size=2 * RATE) for x in (ours, real))
    mels = [librosa.feature.melspectrogram(y=x / x.std(), sr=RATE, n_mels=64) for x in sounds]
    return [
        np.abs(
            np.diff([10 * np.log10(np.maximum(x, 1e-6 * pair[1].max())) for x in pair], axis=0)
        ).mean()
        for pair in (mels, [x.mean(1) for x in mels])
    ]


def score(run: str, folder: Path, trained: Path | None) -> None:
    model, everything = unhiss.load(run), []
    for label in model.labels or [None]:
        real = notes_in(folder / (label or ""))
        notes = range(min(real), max(real) + 1)
        sounds = model.generate(label=label, note=f"{notes[0]}-{notes[-1]}")[:, 0].numpy()
        made = {
            n: soxr.resample(x, model.sampling_rate, RATE)
            for n, x in zip(notes, sounds, strict=True)
        }
        rows = np.array([tuning(x, note) for note, x in made.items()])
        print(f"{label or folder.name}: {summary(rows)}", flush=True)
        everything += [*rows]
    if model.labels:
        print(f"All: {summary(np.array(everything))}")
    if trained:
        print(f"Real: {summary(np.array([tuning(recorded(x), n) for n, x in real.items()]))}")
        known, found = notes_in(trained), []
        for note in sorted(real.keys() - known.keys()):
            near = min(known, key=lambda x: abs(x - note))
            repitched = soxr.resample(recorded(known[near]), 2 ** ((note - near) / 12), 1)
            found.append([distances(x, recorded(real[note])) for x in (made[note], repitched)])
        for name, (distance, spectrum) in zip(("Model", "Sampler"), np.mean(found, 0), strict=True):
            print(f"{name}, {len(found)} notes: distance {distance:.2f}, spectrum {spectrum:.2f}")


def summary(rows: np.ndarray) -> str:
    in_tune, _, by_peak = rows.mean(0)
    return (
        f"{len(rows)} notes, in tune {in_tune:.1%} (by peak {by_peak:.1%}), "
        f"harmonic {np.median(rows[:, 1]):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["split", "score"])
    parser.add_argument("source")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trained", type=Path)
    arguments = parser.parse_args()
    if arguments.task == "split":
        split(Path(arguments.source), arguments.folder)
    else:
        score(arguments.source, arguments.folder, arguments.trained)


if __name__ == "__main__":
    main()
