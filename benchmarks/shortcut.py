"""A shortcut model (arXiv:2410.12557), as the rival of `experiment=distill`'s reflow.

    python benchmarks/shortcut.py TEACHER OUT [--minutes 5 --count 64 --seconds 3]

It starts from the teacher, with the same optimiser and minutes, and writes OUT/1_step and
OUT/2_steps for the judges of music.py and digit_judge.py. The network is told a step's size, as
2 ** k places on a grid of 16. A quarter of each batch learns the guided teacher's estimate at the
smallest size, and the rest learn one step as two of half the size. Its clean examples are 12
batches of the teacher's own samples.
"""

import argparse
import copy
import math
import time
from pathlib import Path

import soundfile
import torch
import torch.nn.functional as F

import unhiss
from unhiss.condition import Condition
from unhiss.conditioning.request import Place
from unhiss.diffusion.samplers import sample_dpmpp_2m
from unhiss.inference.rendering import guided_denoiser
from unhiss.runtime.devices import autocast, choose_precision
from unhiss.training.objective import Objective
from unhiss.training.optimization import Optimization, learning_rate

SIZES, PLACES, POOL = 5, 16, 12
CPU = torch.device("cpu")
PRECISION = choose_precision("auto", CPU)


class Shortcut:
    def __init__(self, model: unhiss.Model, length: int) -> None:
        pipeline, self.request = model._pipeline, model._request(model._config)
        self.teacher, self.early = pipeline.diffusion, copy.deepcopy(pipeline.diffusion)
        self.early.backbone.load_state_dict(pipeline.early_weights)
        self.shape = self.teacher.representation.shape(length)
        places = [Place(x, 0, 0, self.shape[1]) for x in range(max(1, len(model.labels)))]
        self.vectors = pipeline.conditioning.of_request(self.request, places, CPU)[0].vector
        self.student = copy.deepcopy(self.teacher).requires_grad_(True)
        table = self.student.backbone.labels.detach()
        self.student.backbone.labels = torch.nn.Parameter(F.pad(table, (0, 0, 0, SIZES)))
        # Two steps meet where reflow's do.
        top = math.log(self.teacher.process.sigma_max)
        middle = top - math.log(40)
        logs = torch.linspace(top, middle, 9)[:-1], torch.linspace(middle, middle - 3, 8)
        self.grid = F.pad(torch.cat(logs).exp(), (0, 1))

    def guided(self, vectors: torch.Tensor):
        conditions = Condition(vectors), Condition(0 * vectors)
        return guided_denoiser(self.teacher, self.early, conditions, self.request, None)(None)

    def estimate(self, x, place, size, vectors):
        told = torch.cat([vectors, F.one_hot(size, SIZES)], 1)
        return self.student.denoise(x, self.grid[place], Condition(told))

    def step(self, x, place, size, vectors):
        kept = (self.grid[place + 2**size] / self.grid[place])[:, None, None]
        return self.estimate(x, place, size, vectors).lerp(x, kept)

    def train(self, config, count: int) -> int:
        start, step = time.monotonic(), 0
        optimization = Optimization(Objective(self.student), config, CPU, PRECISION)
        vectors = self.vectors[torch.randint(len(self.vectors), (POOL * count,))]
        sigmas = self.teacher.process.sampling_sigmas(8).tolist()
        with torch.no_grad(), autocast(CPU, PRECISION):
            noise = sigmas[0] * torch.randn(len(vectors), *self.shape)
            clean = sample_dpmpp_2m(self.guided(vectors), noise, sigmas, None)
        few = count // 4
        size = F.pad(1 + torch.arange(count - few) % (SIZES - 1), (few, 0))
        while (used := (time.monotonic() - start) / 60 / config.max_minutes) < 1:
            rows = torch.randint(len(clean), (count,))
            place, told = (torch.rand(count) * PLACES / 2**size).long() * 2**size, vectors[rows]
            x = clean[rows] + self.grid[place, None, None] * torch.randn(count, *self.shape)
            with torch.no_grad(), autocast(CPU, PRECISION):
                first, half = place[few:], size[few:] - 1
                end = self.step(x[few:], first, half, told[few:])
                end = self.step(end, first + 2**half, half, told[few:])
                kept = (self.grid[first + 2 * 2**half] / self.grid[first])[:, None, None]
                taught = self.guided(told[:few])(x[:few], self.grid[place[:few]])
                target = torch.cat([taught, (end - kept * x[few:]) / (1 - kept)])
            with autocast(CPU, PRECISION):
                loss = F.mse_loss(self.estimate(x, place, size, told), target)
            loss.backward()
            optimization.step(torch.tensor(learning_rate(config, step, used)))
            step += 1
        return step

    @torch.no_grad()
    def sample(self, count: int, steps: int) -> torch.Tensor:
        x, zeros = self.grid[0] * torch.randn(count, *self.shape), torch.zeros(count).long()
        vectors, span = self.vectors[torch.arange(count) % len(self.vectors)], PLACES // steps
        with autocast(CPU, PRECISION):
            for place in range(0, PLACES, span):
                x = self.step(x, zeros + place, zeros + int(math.log2(span)), vectors)
        return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher")
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3)
    asked = parser.parse_args()
    torch.manual_seed(0)
    model = unhiss.load(asked.teacher, device="cpu")
    config, rate = model._config, model.sampling_rate
    length = min(round(asked.seconds * rate), config.dataset.segment_length)
    recipe = {"max_minutes": asked.minutes, "learning_rate": 1e-3, "warmup_iters": 20}
    recipe = {f"train.{name}": value for name, value in (recipe | {"n_iters": None}).items()}
    rival = Shortcut(model, length)
    print(rival.train(config.replace(recipe).train, 16 if config.has_bands else 32), "steps")
    for steps, name in (1, "1_step"), (2, "2_steps"):
        audio = rival.teacher.representation.decode(rival.sample(asked.count, steps), length)
        for number, sound in enumerate(audio / audio.abs().amax((1, 2), keepdim=True)):
            label = model.labels[number % len(model.labels)] if model.labels else ""
            (folder := asked.out / name / label).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / f"{number}.wav", sound.T.numpy(), rate)


if __name__ == "__main__":
    main()
