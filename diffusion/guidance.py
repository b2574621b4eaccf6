"""Guidance: a denoiser made of two others."""

import torch
from torch import Tensor

from unhiss.diffusion.samplers import Denoiser


def guide(
    strong: Denoiser,
    weak: Denoiser,
    scale: float,
    max_sigma: float | Tensor | None = None,
    ceiling: Tensor | None = None,
) -> Denoiser:
    """Push `strong` away from `weak`: Ho and Salimans 2022 (arXiv:2207.12598), Eq. 6.

    `scale` is the paper's 1 + w, so 1 is no guidance. Above `max_sigma` there is none either:
    guiding while the outline of a sound forms only costs variety (arXiv:2404.07724).

    It pushes no value above `ceiling`. Where `weak` is sure of silence, as at a rare drum's pitch,
    each step would else multiply what the last one added.
    """
    if scale == 1:
        return strong
    most = torch.inf if max_sigma is None else max_sigma  # A tensor has one for each row.

    def guided(x: Tensor, sigma: Tensor) -> Tensor:
        # Saves a call. On a GPU, looking at sigma would cost a wait instead.
        if max_sigma is not None and sigma.is_cpu and (sigma > most).all():
            return strong(x, sigma)
        weight = torch.where(sigma <= most, scale, 1.0).to(x.dtype)
        pushed = weak(x, sigma).lerp(own := strong(x, sigma), weight[:, None, None])
        return pushed if ceiling is None else pushed.minimum(own.maximum(ceiling))

    return guided
