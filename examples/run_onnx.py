"""Run a graph that `generate.export=NAME.onnx` wrote. Needs onnxruntime, numpy and soundfile.

python examples/run_onnx.py vocoder.onnx out.wav --input mel.npy
python examples/run_onnx.py denoiser.onnx out.wav --input noisy.wav
python examples/run_onnx.py drums.onnx out.wav --label kick --seed 3
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import soundfile
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf

Facts = dict[str, Any]
Feed = dict[str, np.ndarray]
# An option needs the input of its own name, or else one of these.
NEEDS = {"input": {"mel", "audio"}, "seed": {"noise"}, "bars": {"bpm"}, "seconds": {"seconds"}}
RANGES = {"note": (0, 127), "bars": (1, 1000), "seconds": (0.001, 86_400), "seed": (0, 2**63)}


def resampled(audio: np.ndarray, rate: int, wanted: int) -> np.ndarray:
    """[channels, samples], with a second of silence after it so that its ends do not meet."""
    seconds = audio.shape[1] // rate + 2
    spectrum = np.fft.rfft(audio, seconds * rate)
    result = np.fft.irfft(spectrum, seconds * wanted) * wanted / rate
    return result[:, : max(1, round(audio.shape[1] * wanted / rate))].astype(np.float32)


def for_restorer(facts: Facts, path: Path) -> Feed:
    with path.open("rb") as file:  # libsndfile calls a missing file a "system error".
        try:
            audio, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            raise ValueError(f"{path} cannot be read as audio. Convert it to WAV.") from None
    if not audio.size or not np.isfinite(audio).all():
        raise ValueError(f"{path} is empty or holds NaN. Pass another recording.")
    if rate == (wanted := facts["sampling_rate"]):
        return {"audio": audio.T[None]}
    print(f"Resampling {path} from {rate} Hz to the graph's {wanted} Hz")
    return {"audio": resampled(audio.T, rate, wanted)[None]}


def for_vocoder(facts: Facts, path: Path) -> Feed:
    with path.open("rb") as file:
        try:
            mel = np.atleast_2d(np.lib.format.read_array(file).astype(np.float32).squeeze())
        except ValueError:
            raise ValueError(f"{path} is not a .npy file. Save a mel with numpy.save.") from None
    if mel.ndim != 2 or facts["n_mels"] not in mel.shape or not mel.size:
        raise ValueError(f"{path} has shape {mel.shape}. Pass one mel of {facts['n_mels']} bins.")
    if not np.isfinite(mel).all():
        raise ValueError(f"{path} holds NaN or infinity. Clamp the mel before its logarithm.")
    return {"mel": (mel if len(mel) == facts["n_mels"] else mel.T)[None]}


def place_of(name: str | None, names: list[str], what: str) -> int:
    if name not in names:
        raise ValueError(f"Give {what} from: {', '.join(names)}.")
    return names.index(name)


def prompt_of(facts: Facts, text: str) -> np.ndarray:
    """A 1 for each of the words that it has, and then -1, 0 or 1 for each pair of traits."""
    words, traits = facts["words"], [word for pair in facts["traits"] for word in pair]
    row = np.zeros(len(words) + len(facts["traits"]), np.float32)
    for word in text.lower().split():
        if word in traits and word not in words:
            pair, is_more = divmod(traits.index(word), 2)
            row[len(words) + pair] = 1 if is_more else -1
        else:
            row[place_of(word, words + traits, "the words of --prompt")] = 1
    return row


def for_generator(facts: Facts, shape: list[Any], asked: argparse.Namespace) -> Feed:
    frames, feed, label = facts["frames"], {}, 0
    if asked.seconds:
        frames = max(2, 1 + round(asked.seconds * facts["sampling_rate"] / facts["hop_length"]))
    if "labels" in facts:
        label = place_of(asked.label, facts["labels"], "--label")
        feed["label"] = np.array([label], np.int64)
    if "words" in facts:
        feed["prompt"] = prompt_of(facts, asked.prompt or "")[None]
    if "notes" in facts:
        usual = sum(facts["notes"][label]) // 2
        feed["note"] = np.array([usual if asked.note is None else asked.note], np.float32)
    if "bpm" in facts:
        (low, high), bpm = facts["bpm_range"], facts["bpm"] if asked.bpm is None else asked.bpm
        if not low <= bpm <= high:
            raise ValueError(f"Give --bpm from {low} to {high}.")
        feed["bpm"] = np.array(bpm, np.float32)
        frames = asked.bars * facts["frames_per_bar"] if asked.bars else frames
    random = np.random.default_rng(asked.seed or 0)
    return feed | {"noise": random.standard_normal((1, *shape[1:3], frames), np.float32)}


def check(asked: argparse.Namespace) -> None:
    if asked.output.exists():
        raise ValueError(f"{asked.output} exists. Choose another name, or move it.")
    if asked.output.suffix[1:].upper() not in soundfile.available_formats():
        raise ValueError(f"{asked.output} names no audio format. End it with .wav or .flac.")
    for name, (low, high) in RANGES.items():
        if (value := getattr(asked, name)) is not None and not low <= value <= high:
            raise ValueError(f"Give --{name} from {low} to {high}.")


def run(asked: argparse.Namespace) -> None:
    check(asked)
    try:
        session = onnxruntime.InferenceSession(asked.graph.read_bytes())
    except (InvalidArgument, InvalidProtobuf):
        raise ValueError(f"{asked.graph} is not a whole ONNX graph. Export it again.") from None
    facts = json.loads(session.get_modelmeta().custom_metadata_map.get("unhiss", "{}"))
    if facts.get("format_version") != 1:
        raise ValueError(f"{asked.graph} is not from this version of Unhiss. Export it again.")
    shapes = {x.name: x.shape for x in session.get_inputs()}
    takes = {*shapes, *["seconds"] * ("noise" in shapes and "hop_length" in facts)}
    for name, value in vars(asked).items():
        if (
            name not in ("graph", "output")
            and value is not None
            and not NEEDS.get(name, {name}) & takes
        ):
            raise ValueError(f"This {facts['kind']} takes no --{name}. Drop it.")
    if facts["kind"] == "generator":
        feed = for_generator(facts, shapes["noise"], asked)
    elif asked.input is None:
        raise ValueError(f"A {facts['kind']} needs --input.")
    else:
        feed = (for_vocoder if "mel" in shapes else for_restorer)(facts, asked.input)
    (audio,) = session.run(None, feed)[0]
    asked.output.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(asked.output, audio.T / max(1, np.abs(audio).max()), facts["sampling_rate"])
    print(f"{asked.output}: {audio.shape[1] / facts['sampling_rate']:.2f} s")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("graph", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--input", type=Path, help="a recording to restore, or a mel as .npy")
    parser.add_argument("--label")
    parser.add_argument("--prompt", help="words that the model knows, such as 'bright snare'")
    parser.add_argument("--note", type=float, help="a MIDI number; 60 is middle C")
    parser.add_argument("--bpm", type=float)
    parser.add_argument("--bars", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int)
    try:
        run(parser.parse_args(argv))
    except (ValueError, OSError, soundfile.LibsndfileError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
