"""One view of a module or a pytree: its tensors by name."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from unhiss.errors import InputError, abridge

HALF_PRECISION = (torch.float16, torch.bfloat16)


def named_tensors(model: Any) -> dict[str, Tensor]:
    """Parameters and persistent buffers, or tensor leaves. A tied tensor has all its names."""
    if isinstance(model, Tensor):
        return {"tensor": model}
    if not isinstance(model, nn.Module):
        leaves = pytree.tree_flatten_with_path(model)[0]
        if any(isinstance(leaf, nn.Module) for _, leaf in leaves):
            raise InputError("model is a pytree that holds modules. Put them in an nn.ModuleDict.")
        named = [(".".join(map(_key_name, path)), x) for path, x in leaves if isinstance(x, Tensor)]
        if len(dict(named)) < len(named):
            raise InputError("Two paths in model join into the same dotted name. Rename one key.")
        return dict(named)
    tensors: dict[str, Tensor] = {}
    # One walk, where named_parameters and named_buffers take two: this runs at every update.
    for path, module in model.named_modules(remove_duplicate=False):
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and name not in module._non_persistent_buffers_set:
                tensors[f"{path}.{name}" if path else name] = tensor
    return tensors


def _key_name(key: Any) -> str:
    return next((str(getattr(key, a)) for a in ("key", "idx", "name") if hasattr(key, a)), str(key))


def can_average(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def duplicate(model: Any) -> Any:
    if not isinstance(model, nn.Module):
        # Unlike deepcopy, this takes tensors that are part of an autograd graph.
        return pytree.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), model)
    try:
        return deepcopy(model)
    except Exception as error:
        raise InputError(
            f"model cannot be copied ({error}). Pass a second instance, or a function that "
            "builds one, as ema_model."
        ) from error


def move(model: Any, device: torch.device | str) -> Any:
    if isinstance(model, nn.Module):
        return model.to(device)
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), model)


def widen(tensor: Tensor) -> None:
    """Make a half-precision tensor fp32 in place: small updates would round away to nothing."""
    if tensor.dtype in HALF_PRECISION:
        tensor.data = tensor.data.float()


def check_alike(first: Mapping[str, Any], second: Mapping[str, Any], who: str, remedy: str) -> None:
    """Refuse two sets of tensors that differ in names or shapes."""
    if unmatched := sorted(first.keys() ^ second.keys()):
        raise InputError(f"{who} differ: only one has {abridge(unmatched)}. {remedy}")
    for name, value in first.items():
        one, other = (tuple(getattr(x, "shape", ())) for x in (value, second[name]))
        if one != other:
            raise InputError(f"{who} differ: {name} has shapes {one} and {other}. {remedy}")


def blend(targets: list[Tensor], sources: list[Tensor], decay: float) -> None:
    """`target = decay * target + (1 - decay) * source` for each pair, in fused kernels."""
    # A list of mixed dtypes or devices would fall back to one kernel a tensor.
    groups: dict[tuple[torch.dtype, torch.device], tuple[list[Tensor], list[Tensor]]] = {}
    for target, source in zip(targets, sources, strict=True):
        kind = target.dtype, target.device
        olds, news = groups.setdefault(kind, ([], []))
        olds.append(target)
        news.append(source if (source.dtype, source.device) == kind else source.to(target))
    for olds, news in groups.values():
        if decay == 0:
            torch._foreach_copy_(olds, news)
        else:
            torch._foreach_lerp_(olds, news, 1 - decay)
