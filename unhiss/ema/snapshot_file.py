"""The format of a snapshot: every profile's average at one step, in one file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from unhiss.errors import InputError
from unhiss.runtime.archive import DamagedArchive, PickledObjects, load_archive, save_archive
from unhiss.versions import check_version

FORMAT = "unhiss-ema-snapshot"
VERSION = 1
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

Packed = dict[str, tuple[Tensor, float, torch.dtype]]  # name -> (stored, scale, original dtype)


@dataclass
class Snapshot:
    step: int
    lineage: list[list[int]]  # see snapshot_folder.py
    gammas: list[float]
    averages: list[Packed]  # one for each gamma
    others: dict[str, Any]  # what is not averaged, such as integer buffers, stored exactly


def pack(average: dict[str, Tensor], dtype: torch.dtype) -> Packed:
    # A tied tensor stays one object, which torch.save writes once.
    unique = {id(tensor): tensor for tensor in average.values()}
    packed = {key: (*_narrow(tensor, dtype), tensor.dtype) for key, tensor in unique.items()}
    return {name: packed[id(tensor)] for name, tensor in average.items()}


def _narrow(tensor: Tensor, dtype: torch.dtype) -> tuple[Tensor, float]:
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    scale = 1.0
    if dtype == torch.float16 and tensor.numel():
        # fp16 ends at 65504. A power of two moves the peak to just under 2^15 without rounding.
        exponent = math.frexp(tensor.abs().max().item())[1]
        scale = 2.0 ** max(exponent - 15, -100)
    return (tensor / scale).to(dtype), scale


def unpack(packed: Packed) -> dict[str, Tensor]:
    average = {}
    for name, (stored, scale, dtype) in packed.items():
        values = stored.to(dtype.to_real()) * scale
        average[name] = torch.view_as_complex(values) if dtype.is_complex else values
    return average


def rounding_error(average: dict[str, Tensor], packed: Packed) -> dict[str, Tensor]:
    """What `pack` lost, with tied tensors still tied."""
    rounded = unpack(packed)
    lost = {id(tensor): tensor - rounded[name] for name, tensor in average.items()}
    return {name: lost[id(tensor)] for name, tensor in average.items()}


def write_snapshot(path: Path, snapshot: Snapshot) -> None:
    content = {"format": FORMAT, "version": VERSION, **vars(snapshot)}
    content["others"] = pytree.tree_map_only(Tensor, lambda x: x.detach().cpu(), snapshot.others)
    save_archive(path, content)


def read_snapshot(file: BinaryIO) -> Snapshot:
    path = Path(file.name)
    remedy = "Move it out of the folder; the other snapshots work without it."
    foreign = InputError(f"{path} is not an Unhiss snapshot. {remedy}")
    try:
        content = load_archive(file)
    except PickledObjects:
        raise foreign from None
    except DamagedArchive as error:
        raise InputError(f"{path} is damaged or cut short ({error}). {remedy}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise foreign
    check_version(content.get("version"), VERSION, path)
    fields = Snapshot.__annotations__
    if lost := [name for name in fields if name not in content]:
        raise InputError(f"{path} is damaged: it has no {lost[0]}. {remedy}")
    return Snapshot(**{name: content[name] for name in fields})
