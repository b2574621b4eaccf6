"""Score a vocoder's copy synthesis beside Griffin-Lim. Needs the `speech` extra.

python benchmarks/vocoder.py RUN --clips LJ050-*.wav --other-speaker *_jackson_0.wav

PESQ is wide-band. Griffin-Lim is torchaudio's, with 32 iterations. It and our phase retrieval
alone start from the mel's pseudo-inverse. Mels are blurred over five frames. The stream is fed
one frame at a time. The profile is the median of five passes, with a call for each clip; a vocoder
has no guidance to time.

The runs of docs/results.md had 105 clips of LJ Speech (11.7 minutes), of which the 11 of LJ050
were held out. Settings were tuned on others. The 45-minute runs resume the 10-minute ones, on one
thread beside other work. The other speakers are FSDD's six, at 8 kHz: `FSDD/*_0.wav`. The run of
docs/speed.md is another of ten minutes, with the same clips.

python train.py experiment=vocoder dataset.data_path=LJ 'dataset.holdout=[LJ050*]'
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

import unhiss
from unhiss.audio.encoding import Encoding
from unhiss.audio.format import build_mel
from unhiss.audio.mel import LogMel
from unhiss.data.decode import read_mono
from unhiss.diffusion.phase import LOW_BANDS_FIRST, mel_projection, retrieve_phase
from unhiss.evaluation.copy_synthesis import griffin_lim, pseudo_inverse
from unhiss.evaluation.fidelity import available_scores

Vocoder = Callable[[Tensor, int], Tensor]  # (mel [n_mels, frames], samples) -> audio [samples]


def blur(mel: Tensor) -> Tensor:
    """Smooth log-mels over five frames, as a model trained on a mean error does."""
    kernel = torch.tensor([[[1.0, 4, 6, 4, 1]]]) / 16
    return F.conv1d(F.pad(mel[:, None], (2, 2), "replicate"), kernel)[:, 0]


def untrained(log_mel: LogMel) -> dict[str, Vocoder]:
    stft, magnitudes = log_mel.stft, pseudo_inverse(log_mel)

    def held(mel: Tensor, length: int) -> Tensor:
        estimate = magnitudes(mel)
        steer = mel_projection(log_mel, estimate, log_mel.bands(mel), held=0.4)
        return retrieve_phase(stft, estimate, length, LOW_BANDS_FIRST, steer)

    return {"Griffin-Lim": griffin_lim(log_mel), "Our phase retrieval, no network": held}


def options(model: unhiss.Model) -> dict[str, Any]:
    style = model._config.dataset.mel_style.replace("hifigan", "tacotron2")  # Centred frames.
    return {"mel_style": style, "mel_axes": "bins_first"}


def trained(model: unhiss.Model, steps: int | None) -> Vocoder:
    def vocode(mel: Tensor, length: int) -> Tensor:
        return model.generate(mel=mel, steps=steps, **options(model))[0].mean(0)[:length]

    return vocode


def streamed(model: unhiss.Model) -> Vocoder:
    def vocode(mel: Tensor, length: int) -> Tensor:
        chunks = model.stream(mel=mel.split(1, dim=1), **options(model))
        return torch.cat(list(chunks), -1)[0].mean(0)[:length]

    return vocode


def profile(model: unhiss.Model, mels: list[Tensor]) -> None:
    """Where the time goes, from a mel in memory to a 16-bit file."""
    spent: Counter[str] = Counter()

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **keys: Any) -> Any:
            start, result = time.perf_counter(), work(*arguments, **keys)
            spent[name] += time.perf_counter() - start
            return result

        return run

    def write(audio: Tensor) -> None:
        with tempfile.TemporaryFile() as file:
            Encoding("wav16", model.sampling_rate).write(file, [audio.T.numpy()], audio.T.shape)

    diffusion, space, passes = model._diffusion, model._diffusion.representation, []
    with (
        patch.object(diffusion, "denoise", timed("Network", diffusion.denoise)),
        patch.object(space, "decode", timed("Phase retrieval", space.decode)),
    ):
        for _ in range(5):
            spent.clear()
            sounds = [timed("All", model.generate)(mel=x, **options(model))[0] for x in mels]
            spent["Checks and noise"] = spent["All"] - spent["Network"] - spent["Phase retrieval"]
            for sound in sounds:
                timed("Writing", write)(sound)
            spent["All"] += spent["Writing"]
            passes.append(spent.copy())
    seconds = sum(sound.shape[1] for sound in sounds) / model.sampling_rate
    print("| Part | ms for a second of sound | Times real time |\n|---|---|---|")
    for name in "Network", "Phase retrieval", "Checks and noise", "Writing", "All":
        share = statistics.median(one[name] for one in passes) / seconds
        print(f"| {name} | {1000 * share:.2f} | {1 / share:.0f} |")
    print(flush=True)


def measure(vocode: Vocoder, mels: list[Tensor], clips: list[Tensor], rate: int) -> list[str]:
    vocode(mels[0], len(clips[0]))
    start = time.perf_counter()
    outputs = [vocode(mel, len(clip)) for mel, clip in zip(mels, clips, strict=True)]
    speed = sum(map(len, clips)) / rate / (time.perf_counter() - start)
    pairs = list(zip(clips, outputs, strict=True))
    means = [
        statistics.fmean(score(*pair, rate) for pair in pairs)
        for score in available_scores().values()
    ]
    return [*(f"{mean:.3f}" for mean in means), f"{speed:.3g}"]


def read(path: Path, rate: int) -> Tensor:
    return torch.tensor(read_mono(path, rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--clips", nargs="+", type=Path, required=True, help="held-out audio")
    parser.add_argument(
        "--other-speaker", nargs="+", type=Path, default=[], help="joined, ten files to a clip"
    )
    parser.add_argument("--steps", nargs="+", type=int, default=[1, 2, 4, 16])
    parser.add_argument("--ckpt-iter", type=int, default=None)
    arguments = parser.parse_args()

    model = unhiss.load(arguments.run, ckpt_iter=arguments.ckpt_iter or "max", device="cpu")
    rate, log_mel = model.sampling_rate, build_mel(model._config.settings())
    clips = [read(path, rate) for path in arguments.clips]
    words = [read(path, rate) for path in arguments.other_speaker]
    others = [torch.cat(words[first : first + 10]) for first in range(0, len(words), 10)]
    by_steps = {f"Unhiss, steps={steps}": trained(model, steps) for steps in arguments.steps}
    by_steps[f"Unhiss, streamed with {1000 * model.latency:.0f} ms of latency"] = streamed(model)
    as_shipped = {"Unhiss": trained(model, None)}
    trials = [
        ("Held-out clips", clips, lambda mel: mel, by_steps),
        ("Blurred mels", clips, blur, as_shipped),
        ("Another speaker", others, lambda mel: mel, as_shipped),
    ]
    profile(model, [log_mel(clip[None, None])[0] for clip in clips])
    columns = ["Input", "Method", *available_scores(), "Times real time"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for title, sounds, change, vocoders in trials:
        mels = [change(log_mel(sound[None, None])[0]) for sound in sounds]
        for name, vocode in (untrained(log_mel) | vocoders).items() if sounds else ():
            cells = [title, name, *measure(vocode, mels, sounds, rate)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
