"""Guidance: a denoiser made of two others."""

import torch
from torch import Tensor

from unhiss.diffusion.samplers import Denoiser


def guide(
    strong: Denoiser, weak: Denoiser, scale: float, max_sigma: float | Tensor | None = None
) -> Denoiser:
    """Push `strong` away from `weak`: Ho and Salimans 2022 (arXiv:2207.12598), Eq. 6.

    `scale` is the paper's 1 + w, so 1 is no guidance. Above `max_sigma` there is none either:
    guiding while the outline of a sound forms only costs variety (arXiv:2404.07724).
    """
    if scale == 1:
        return strong
    most = torch.inf if max_sigma is None else max_sigma  # A tensor has one for each row.

    def guided(x: Tensor, sigma: Tensor) -> Tensor:
        # Saves a call. On a GPU, looking at sigma would cost a wait instead.
        if max_sigma is not None and sigma.is_cpu and (sigma > most).all():
            return strong(x, sigma)
        weight = torch.where(sigma <= most, scale, 1.0).to(x.dtype)
        return weak(x, sigma).lerp(strong(x, sigma), weight[:, None, None])

    return guided
