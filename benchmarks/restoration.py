"""How well do the restorers mend what they have never heard, and how do other tools do?

    python train.py experiment=denoise dataset.data_path=CLEAN dataset.noise_path=NOISE
    python benchmarks/restoration.py denoise RUN --pairs FOLDER   # with clean/ and noisy/
    python benchmarks/restoration.py upsample RUN [--cutoff 4000]
    python benchmarks/restoration.py declip RUN

denoise   PESQ, STOI and SI-SDR on the pairs, beside pyrnnoise and noisereduce if they are
          installed. `clean` is the model on the clean files.
upsample  The run's held-out audio is resampled to twice the cutoff. `low` is the ratio of the band
          below 90% of the cutoff to its error. `high` is the mean error in the level of 16 mel
          bands from 4.2 to 10.5 kHz, frame by frame (1,024 samples every 256 at 22,050 Hz), down
          to 80 dB below their peak.
declip    That audio is clipped at a quarter of each clip's peak, and scored by its SDR. The spline
          is a cubic one through the samples that are left. `first guess` has no network.

`streamed` is the model fed chunks of 10 ms.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import soundfile
import soxr
import torch
from scipy.interpolate import CubicSpline

import unhiss
from unhiss.audio.holes import bounds_of, fill_holes
from unhiss.evaluation.copy_synthesis import recordings
from unhiss.evaluation.fidelity import intelligibility, si_sdr, wide_band_pesq
from unhiss.evaluation.real_audio import run_audio
from unhiss.storage.run_folder import open_checkpoint

Method = Callable[[np.ndarray, int], np.ndarray]


def restored(
    model: unhiss.Model, audio: np.ndarray, rate: int, steps: int | None = None
) -> np.ndarray:
    return model.generate(input=audio, input_rate=rate, steps=steps)[0, 0].numpy()


def streamed(
    model: unhiss.Model, audio: np.ndarray, rate: int, steps: int | None = None
) -> np.ndarray:
    chunks = torch.tensor(audio).split(rate // 100)
    return torch.cat(list(model.stream(input=chunks, input_rate=rate, steps=steps)), -1)[
        0, 0
    ].numpy()


def by_rnnoise(audio: np.ndarray, rate: int) -> np.ndarray:
    from pyrnnoise import RNNoise

    delay = 960  # Samples at its own rate.
    samples = (np.pad(soxr.resample(audio, rate, 48_000), (0, 2 * delay)) * 32_767).astype(np.int16)
    frames = [x for _, x in RNNoise(48_000).denoise_chunk(samples[None], partial=True)]
    return soxr.resample(np.concatenate(frames, 1)[0, delay:] / np.float32(32_767), 48_000, rate)


def by_noisereduce(audio: np.ndarray, rate: int) -> np.ndarray:
    import noisereduce

    return noisereduce.reduce_noise(audio, rate, prop_decrease=0.8)


def denoise(model: unhiss.Model, folder: Path, steps: int | None) -> None:
    def ours(audio: np.ndarray, rate: int, by: Callable[..., np.ndarray] = restored) -> np.ndarray:
        return soxr.resample(result := by(model, audio, rate, steps), len(result), len(audio))

    peers = {"pyrnnoise": by_rnnoise, "noisereduce": by_noisereduce}
    methods: dict[str, Method] = {"input": lambda x, _: x, "model": ours, "clean": ours}
    methods["streamed"] = lambda *x: ours(*x, by=streamed)
    methods |= {name: x for name, x in peers.items() if importlib.util.find_spec(name)}
    for name, method in methods.items():
        rows, spent, seconds = [], 0.0, 0.0
        for path in sorted((folder / "clean").iterdir()):
            clean, rate = soundfile.read(path, dtype="float32")
            given = (
                clean
                if name == "clean"
                else soundfile.read(folder / "noisy" / path.name, dtype="float32")[0]
            )
            if not rows:
                method(given, rate)  # Imports are not timed.
            start = time.perf_counter()
            result = librosa.util.fix_length(method(given, rate), size=len(clean))
            spent, seconds = spent + time.perf_counter() - start, seconds + len(clean) / rate
            pair = torch.tensor(clean), torch.tensor(result, dtype=torch.float32)
            rows.append([score(*pair, rate) for score in (wide_band_pesq, intelligibility, si_sdr)])
        pesq, stoi, ratio = np.mean(rows, 0)
        speed = f", {seconds / spent:.0f} times real time" * (name != "input")
        print(f"{name}: PESQ {pesq:.2f}, STOI {stoi:.3f}, SI-SDR {ratio:.1f} dB{speed}", flush=True)


def sdr(clean: np.ndarray, result: np.ndarray) -> float:
    return 10 * np.log10(np.sum(np.abs(clean) ** 2) / np.sum(np.abs(clean - result) ** 2))


def upsample(model: unhiss.Model, clips: list[np.ndarray], cutoff: int, steps: int | None) -> None:
    rate = model.sampling_rate

    def scores(clean: np.ndarray, result: np.ndarray) -> tuple[float, float]:
        pair = [clean, librosa.util.fix_length(result, size=len(clean))]
        is_low = np.fft.rfftfreq(len(clean), 1 / rate) < 0.9 * cutoff
        bands = {"n_fft": 1024, "hop_length": 256, "n_mels": 16, "fmin": 4200, "fmax": 10_500}
        mels = [
            librosa.feature.melspectrogram(y=soxr.resample(x, rate, 22_050), **bands) for x in pair
        ]
        real, ours = (10 * np.log10(np.maximum(x, 1e-8 * mels[0].max())) for x in mels)
        return sdr(*(np.fft.rfft(x)[is_low] for x in pair)), np.abs(real - ours).mean()

    methods: dict[str, Method] = {
        "input": lambda x, own: soxr.resample(x, own, rate),
        "model": lambda x, own: restored(model, x, own, steps),
        "streamed": lambda x, own: streamed(model, x, own, steps),
    }
    for name, method in methods.items():
        rows = [scores(x, method(soxr.resample(x, rate, 2 * cutoff), 2 * cutoff)) for x in clips]
        low, high = np.mean(rows, 0)
        print(f"{name}: low {low:.1f} dB, high {high:.2f} dB, over {len(clips)} clips", flush=True)


def declip(model: unhiss.Model, clips: list[np.ndarray], steps: int | None) -> None:
    def spline(audio: np.ndarray, _: int) -> np.ndarray:
        places, is_whole = np.arange(len(audio)), np.abs(audio) < np.abs(audio).max()
        return CubicSpline(places[is_whole], audio[is_whole])(places)

    def first_guess(audio: np.ndarray, rate: int) -> np.ndarray:
        sound, top = torch.tensor(audio), float(np.abs(audio).max())
        return fill_holes(sound, *bounds_of(sound, rate, (-top, top), False), rate, 60).numpy()

    methods: dict[str, Method] = {
        "input": lambda x, _: x,
        "spline": spline,
        "first guess": first_guess,
        "model": lambda *x: restored(model, *x, steps),
        "streamed": lambda *x: streamed(model, *x, steps),
    }
    for name, method in methods.items():
        tops = [np.abs(x).max() / 4 for x in clips]
        ratios = [
            sdr(x, method(x.clip(-top, top), model.sampling_rate))
            for x, top in zip(clips, tops, strict=True)
        ]
        print(f"{name}: SDR {np.mean(ratios):.1f} dB, over {len(clips)} clips", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["denoise", "upsample", "declip"])
    parser.add_argument("run", type=Path)
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--cutoff", type=int, default=4000)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    model = unhiss.load(arguments.run)
    print(f"Streamed with {1000 * model.latency:.0f} ms of latency")
    if arguments.task == "denoise":
        return denoise(model, arguments.pairs, arguments.steps)
    _, held_out = run_audio(open_checkpoint(arguments.run, "max", "")[0])
    clips = [x.numpy() for x in recordings(held_out, 24, held_out.rate)]
    if arguments.task == "upsample":
        return upsample(model, clips, arguments.cutoff, arguments.steps)
    return declip(model, clips, arguments.steps)


if __name__ == "__main__":
    main()
