"""Joins a representation, a backbone and a process, and holds the only diffusion loss."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from unhiss.belief import share_of_input
from unhiss.condition import KNOWN_SIGMA, Condition
from unhiss.diffusion.process import Process
from unhiss.diffusion.representations import Representation
from unhiss.diffusion.samplers import Denoiser
from unhiss.registry import register

Weighting = Callable[[Tensor, Tensor], Tensor]  # (sigma [B], c_out [B]) -> weight [B]


@register("weighting", "process")
def by_process(sigma: Tensor, c_out: Tensor) -> Tensor:
    """Turns the clean estimate's squared error into that of the process's own target."""
    return c_out**-2


class Diffusion(nn.Module):
    """`backbone(x, time, condition)` gives the process's target, shaped like `x`.

    It may give a pair `(mean, log_std)` instead: a Gaussian belief about each clean value, which
    is combined with `x` by Bayes' rule. Fine detail then passes around the network and not
    through it, so a network far narrower than its input can denoise.

    One that sets `estimates_clean` scales its own input and output, and is called as
    `backbone(x, sigma, condition)`. The process then only weights the loss and spaces the steps.
    """

    def __init__(self, representation: Representation, backbone: nn.Module, process: Process):
        super().__init__()
        self.representation, self.backbone, self.process = representation, backbone, process

    def denoise(self, x: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        """Estimate the clean [B, features, frames] from `x`, at noise levels `sigma` [B]."""
        if getattr(self.backbone, "estimates_clean", False):
            return self.backbone(x, sigma, condition)
        level = sigma[:, None, None]
        c_in, c_skip, c_out = self.process.scalings(level)
        if condition.known is not None:  # They are all but clean, so they need no scaling.
            c_in = torch.where(condition.known, 1, c_in)
        output = self.backbone(c_in * x, self.process.time(sigma), condition)
        if isinstance(output, Tensor):
            return c_skip * x + c_out * output.to(x.dtype)
        mean, log_std = (part.to(x.dtype) for part in output)
        samples = getattr(self.backbone, "samples", False)
        return mean.lerp(x, share_of_input(2 * (log_std - level.log()), samples))

    def denoiser(self, condition: Condition) -> Denoiser:
        """The function that samplers call."""
        return lambda x, sigma: self.denoise(x, sigma, condition)

    @property
    def takes_known_frames(self) -> bool:
        return getattr(self.backbone, "takes_known_frames", False)

    def forward(
        self,
        audio: Tensor,
        condition: Condition,
        quantile: Tensor,
        noise: Tensor,
        weighting: Weighting = by_process,
    ) -> Tensor:
        """Each clip's loss [B]."""
        with torch.autocast(audio.device.type, enabled=False):
            mel = self.representation.mel_in(condition)
            clean = self.representation.of_batch(audio, mel)
            emphasis = self.representation.emphasis(mel)
        sigma = self.process.training_sigmas(quantile)
        level = sigma[:, None, None]
        if (known := condition.known) is not None:
            level = torch.where(known, KNOWN_SIGMA, level)
            emphasis = emphasis * ~known / (~known).float().mean(-1, keepdim=True)
        error = self.denoise(clean + level * noise, sigma, condition) - clean
        # In this form the gradient keeps the error's layout, which that of a mean would not.
        loss = (error * emphasis * error).sum((1, 2)) / math.prod(error.shape[1:])
        return loss * weighting(sigma, self.process.scalings(sigma).c_out)
