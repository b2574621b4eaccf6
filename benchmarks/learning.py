"""Train, then set the validation loss beside that of the best scalar-gain denoiser.

    python benchmarks/learning.py OVERRIDES_AS_FOR_TRAIN_PY

That denoiser multiplies its input by v / (v + sigma^2), where v is the mean square of the
validation audio itself. A network does better only by learning something about sound.

The overrides of docs/results.md are `experiment=fsdd dataset.data_path=FSDD diffusion=ddpm
diffusion.T=200 dataset.standardize=false dataset.segment_length=2048 train.batch_size_per_gpu=4
train.n_iters=300 generate.n_samples=0`, and then one of

    model=wavenet model.res_channels=32 model.skip_channels=32 model.num_res_layers=8
    model=sashimi model.d_model=16 model.n_layers=1
"""

import sys
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from unhiss.condition import Condition
from unhiss.configs.command_line import parse_jobs
from unhiss.diffusion.diffusion import Diffusion
from unhiss.training.command import main as train
from unhiss.training.distributed import join_world
from unhiss.training.job import prepare_trainer


class ScalarGain(nn.Module):
    def __init__(self, mean_square: Tensor) -> None:
        super().__init__()
        self.log_std = mean_square.log() / 2

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(x), self.log_std.expand_as(x)


def main() -> None:
    train(sys.argv[1:])
    (job,) = parse_jobs("", sys.argv[1:])
    with join_world(job.config.train.device) as world, ExitStack() as lock:
        trainer = prepare_trainer(job, world, lock)
        if trainer.data.validation is None:
            raise SystemExit("This dataset holds no file out. Raise dataset.validation_fraction.")
        batches = list(trainer.validation_inputs(trainer.data.validation))
        space, process = trainer.diffusion.representation, trainer.diffusion.process
        clean = torch.cat([space.encode(batch.data) for batch in batches])
        baseline = Diffusion(space, ScalarGain(clean.square().mean()), process)
        ours, gain = (
            float(torch.cat([one(*batch) for batch in batches]).mean())
            for one in (trainer.averaged, baseline)
        )
    print(
        f"After {trainer.step} steps: {ours:.4f}; scalar gain: {gain:.4f}; ratio {ours / gain:.2f}"
    )


if __name__ == "__main__":
    main()
