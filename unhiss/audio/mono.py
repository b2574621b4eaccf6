"""Mixing channels to one, without letting a channel that was wired backwards cancel the rest."""

import torch
from torch import Tensor

_CANCELLED = 4  # The ratio of energies. Wide stereo from spaced microphones stays under it.


def polarities(covariance: Tensor) -> Tensor:
    """A sign for each channel, from [..., channels, channels]. All are 1 unless the mix cancels."""
    powers = covariance.diagonal(dim1=-2, dim2=-1)
    leader = (powers >= powers.amax(-1, keepdim=True) / _CANCELLED).int().argmax(-1)
    with_leader = covariance.take_along_dim(leader[..., None, None], -2)[..., 0, :]
    signs = torch.where(with_leader < 0, -1, 1).to(covariance.dtype)
    turned = (covariance * signs[..., None] * signs[..., None, :]).sum((-2, -1))
    return torch.where((turned > _CANCELLED * covariance.sum((-2, -1)))[..., None], signs, 1)


def signs_of(audio: Tensor) -> Tensor:
    """The polarities [..., channels, 1] of floats [..., channels, samples]."""
    centred = audio.detach() - audio.detach().mean(-1, keepdim=True)
    return polarities(centred @ centred.mT)[..., None]


def mono(audio: Tensor) -> Tensor:
    """Floats [..., channels, samples] -> [..., samples]."""
    return audio[..., 0, :] if audio.shape[-2] == 1 else (audio * signs_of(audio)).mean(-2)
