"""Do variation, long sounds and loops do what they should, on a run's held-out files?

    python benchmarks/shaping.py RUN [--labels LABEL ...]

Distances are multi-resolution STFT distances. A join's `change` is the mean difference in dB
between the mel bands of the frames before and after it, and its `drift` is that between the 0.3 s
before and after. Its `click` is the largest second difference of the samples within 1 ms, over
their RMS within 50 ms. In brackets are the same at random places. gaps.py scores repairs.

docs/results.md has `--labels ambi loop`, and a run on the Sonic Pi samples with 7 held-out files:

    python train.py experiment=folder dataset.data_path=sonicpi dataset.channels=2 \\
        dataset.segment_length=49152 model.inpainting=false

Its joins number 40 in long sounds, 14 between separate sounds, 24 in loops and 3 in recordings.
"""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator
from statistics import median

import numpy as np
import torch
from torch import Tensor

import unhiss
from unhiss.assembly.recordings import Recordings
from unhiss.audio.mel import LogMel
from unhiss.audio.stft import Stft, usual_window
from unhiss.conditioning.request import Request
from unhiss.data.decode import read_conformed
from unhiss.evaluation.fidelity import stft_distance

STRENGTHS = 0.1, 0.3, 0.5, 0.7, 0.9, 1.0


def recordings(model: unhiss.Model, held_out: bool) -> Iterator[Tensor]:
    dataset, found = model._config.dataset, Recordings(model._config, lambda _: None)
    for clip in itertools.compress(found.clips, found._held_out == held_out):
        blocks = read_conformed(found.root / clip.path, model.sampling_rate, dataset.channels)
        audio = torch.tensor(np.concatenate(list(blocks), axis=1))[:, : 2 * dataset.segment_length]
        yield 0.9 * audio / audio.abs().max()


def distance(one: Tensor, other: Tensor) -> float:
    return stft_distance(one.mean(0), other.mean(0), 0)


def image(audio: Tensor) -> Tensor:
    """In dB: side over mid, down to -30, and left over right."""
    left, right = audio
    side, mid, *each = (x.square().sum() for x in (left - right, left + right, left, right))
    return 10 * torch.stack([side / mid + 1e-3, each[0] / each[1]]).log10()


def variation(model: unhiss.Model, clips: list[Tensor]) -> None:
    print("\n| Strength | Distance | Further than the row above | Change of width, balance |")
    print("|---|---|---|---|")
    last = None
    for strength in STRENGTHS:
        pairs = [(clip, model.generate(input=clip, strength=strength)[0]) for clip in clips]
        distances = np.array([distance(*pair) for pair in pairs])
        rises = "" if last is None else f"{(distances > last).sum()} of {len(clips)}"
        shifts = [(image(a) - image(b)).abs() for a, b in pairs if len(a) == 2]
        stereo = "{:.1f}, {:.1f} dB".format(*torch.stack(shifts).median(0).values) if shifts else ""
        print(
            f"| {strength} | {np.median(last := distances):.2f} | {rises} | {stereo} |", flush=True
        )


def abruptness(audio: Tensor, places: list[int], rate: int) -> list[tuple[float, ...]]:
    size, mono = usual_window(rate), audio.mean(0)
    filters = LogMel(Stft(size, size, size), rate, 40, 0, rate / 2, "vocos").filters
    bend, frames = mono.diff(n=2).abs(), round(0.3 * rate / size)

    def change(place: int, count: int) -> float:
        sides = mono[place - count * size : place + count * size].view(2, count, size)
        power = torch.fft.rfft(sides * torch.hann_window(size)).abs().square().mean(1)
        return float((10 * (power @ filters.T + 1e-5).log10()).diff(dim=0).abs().mean())

    def click(place: int) -> float:
        near, around = (bend[place - reach : place + reach] for reach in (rate // 1000, rate // 20))
        return float(near.max() / (around.square().mean().sqrt() + 1e-7))

    inside = (x for x in places if frames * size <= x <= len(mono) - frames * size)
    return [(change(x, 1), change(x, frames), click(x)) for x in inside]


def joins(model: unhiss.Model, clips: list[Tensor], labels: list[str | None]) -> None:
    rate, random = model.sampling_rate, np.random.default_rng(0)
    segment = model._config.dataset.segment_length

    def long(label: str | None, seed: int) -> tuple[Tensor, list[int]]:
        request = dataclasses.replace(
            Request.of(model._config), label=label, seed=seed, seconds=8 * segment / rate
        )
        chunks = list(next(model._pipeline.run(request)).chunks)
        return torch.cat(chunks, -1), np.cumsum([x.shape[1] for x in chunks])[:-1].tolist()

    def twice(audio: Tensor) -> tuple[Tensor, list[int]]:
        return audio.repeat(1, 2), [audio.shape[1]]

    def loop(label: str | None, seed: int, is_loop: bool) -> tuple[Tensor, list[int]]:
        return twice(model.generate(label=label, seed=seed, seconds=2, loop=is_loop)[0])

    def continued(clip: Tensor) -> tuple[Tensor, list[int]]:
        return model.generate(input=clip, seconds=(clip.shape[1] + segment) / rate)[0], [
            clip.shape[1]
        ]

    takes = list(itertools.product(labels, range(12)))
    middles = [x[:, segment // 4 : segment] for x in clips if x.shape[1] >= segment]
    kinds = {
        "Long sounds": (long(*take) for take in takes[::6]),
        "Separate sounds, end to end": (
            (
                torch.cat([*model.generate(8, label=label)], -1),
                [*range(segment, 8 * segment, segment)],
            )
            for label in labels
        ),
        "Loops": (loop(*take, True) for take in takes),
        "The same without `loop`": (loop(*take, False) for take in takes),
        "Recordings, continued": map(continued, middles),
        "Recordings, looped": (twice(model.generate(input=x, loop=True)[0]) for x in middles),
    }
    print("\n| Joins of | Count | Change | Drift | Click |\n|---|---|---|---|---|")
    for kind, sounds in kinds.items():
        at_joins, elsewhere = [], []
        for audio, places in sounds:
            at_joins += abruptness(audio, places, rate)
            elsewhere += abruptness(audio, random.integers(audio.shape[1], size=100).tolist(), rate)
        if at_joins:
            cells = map("{:.1f} ({:.1f}) |".format, np.mean(at_joins, 0), np.mean(elsewhere, 0))
            print(f"| {kind} | {len(at_joins)} |", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--labels", nargs="+", default=[None], help="for long sounds and loops")
    arguments = parser.parse_args()
    model = unhiss.load(arguments.run)
    clips = list(recordings(model, held_out=True))
    unrelated = median(
        distance(a[:, : b.shape[1]], b[:, : a.shape[1]])
        for a, b in itertools.permutations(clips, 2)
    )
    print(f"{len(clips)} held-out files. Two of them are {unrelated:.2f} apart, in the median.")
    variation(model, clips)
    joins(model, clips, arguments.labels)


if __name__ == "__main__":
    main()
