"""The quickstart's dataset: drum hits made from sines and filtered noise."""

import io
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio.functional import bandpass_biquad, highpass_biquad

from unhiss.data.cache import CACHE_VERSION, read_index, warn_of_damage, write_index, writing_cache
from unhiss.paths import cache_root

RATE = 16_000
HITS_PER_LABEL = 48
_TIME = np.arange(RATE // 2) / RATE
Random = np.random.Generator


def _decay(seconds: float, delay: float = 0.0) -> np.ndarray:
    return np.where(delay <= _TIME, np.exp(-np.abs(_TIME - delay) / seconds), 0)


def _tone(hertz: float | np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * np.cumsum(np.broadcast_to(hertz, _TIME.shape)) / RATE)


def _noise(
    random: Random, biquad: Callable[..., torch.Tensor], hertz: float, q: float
) -> np.ndarray:
    filtered = biquad(torch.from_numpy(random.normal(0, 0.1, len(_TIME))), RATE, hertz, q).numpy()
    return filtered / filtered.std()


def _kick(random: Random) -> np.ndarray:
    pitch = random.uniform(48, 70) + random.uniform(120, 260) * _decay(0.02)
    return _tone(pitch) * _decay(random.uniform(0.06, 0.11))


def _snare(random: Random) -> np.ndarray:
    shell = _tone(random.uniform(170, 250)) * _decay(0.035)
    wires = _noise(random, highpass_biquad, random.uniform(700, 1500), 0.7)
    return shell + 0.3 * wires * _decay(random.uniform(0.04, 0.075))


def _hat(random: Random) -> np.ndarray:
    hiss = _noise(random, highpass_biquad, random.uniform(5500, 6800), 1.2)
    return hiss * _decay(random.uniform(0.012, 0.035))


def _clap(random: Random) -> np.ndarray:
    gap = random.uniform(0.014, 0.022)
    hands = _decay(0.004) + _decay(0.004, gap) + _decay(random.uniform(0.025, 0.045), 2 * gap)
    return _noise(random, bandpass_biquad, random.uniform(1100, 1700), 2.5) * hands


def _cowbell(random: Random) -> np.ndarray:
    pitch = random.uniform(520, 600)
    partials = sum(_tone(pitch * ratio) / ratio for ratio in (1, 1.48, 3, 4.44))
    return partials * _decay(random.uniform(0.06, 0.1))


_DRUMS = {"kick": _kick, "snare": _snare, "hat": _hat, "clap": _clap, "cowbell": _cowbell}


def drum_folder() -> Path:
    """A folder with a subfolder of hits for each drum, written on first use."""
    folder = cache_root() / f"v{CACHE_VERSION}" / "drums"
    fade = np.minimum(1, _TIME[::-1] / 0.05)
    written, checksums = read_index(folder / "drums.index") or {}, {}
    for number, (label, synthesise) in enumerate(_DRUMS.items()):
        for take in range(HITS_PER_LABEL):
            path = folder / (name := f"{label}/{take:02d}.wav")
            found = checksums[name] = zlib.crc32(path.read_bytes()) if path.exists() else None
            if found is None or found != written.get(name):
                hit, wav = synthesise(np.random.default_rng([number, take])) * fade, io.BytesIO()
                soundfile.write(wav, 0.9 * hit / np.abs(hit).max(), RATE, format="WAV")
                checksums[name] = zlib.crc32(wav.getvalue())
                if found not in (None, checksums[name]):
                    warn_of_damage(path)
                if found != checksums[name]:  # Another process may have just written it.
                    with writing_cache(path) as file:
                        file.write(wav.getvalue())
    if checksums != written:
        write_index(folder / "drums.index", checksums)
    return folder
