"""The mechanism of every running average. A subclass supplies only the schedule of decays."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from unhiss.ema.arguments import check_count
from unhiss.ema.host_state import HostState
from unhiss.ema.tensors import (
    HALF_PRECISION,
    blend,
    can_average,
    check_alike,
    duplicate,
    move,
    named_tensors,
    widen,
)
from unhiss.errors import InputError, suggest


class Options(TypedDict, total=False):
    """The keyword arguments that all running averages share.

    A rule for one name of a tied weight holds for all. A pytree's names are its dotted paths.
    """

    ema_model: Any  # An average to use in place of a copy of `model`, or a function to build one.
    frozen: bool  # Count steps, but leave the average as it is.
    param_or_buffer_names_no_ema: Iterable[str]  # Copied instead of averaged.
    ignore_names: Iterable[str]  # Left alone.
    ignore_startswith_names: Iterable[str]
    device: torch.device | str | None  # Where to keep the average, such as "cpu".
    move_ema_to_online_device: bool  # Follow the model when it changes device.


class RunningAverage(HostState):
    """Keeps `ema_model` an average of `model` over the calls to `update`, which `step` counts.

    Give it the bare model, not a DDP or compiled wrapper. The average stays in eval mode, and in
    fp32 or fp64, to which half-precision inputs are converted. Integer buffers and tensors that
    start with infinities are copied, and non-persistent buffers left alone. `state_dict` has the
    counters and `ema_model.`, but not `model`. On one device, `update` never waits for the GPU.
    """

    def __init__(
        self,
        model: Any,
        update_every: int,
        *,
        ema_model: Any = None,
        frozen: bool = False,
        param_or_buffer_names_no_ema: Iterable[str] = (),
        ignore_names: Iterable[str] = (),
        ignore_startswith_names: Iterable[str] = (),
        device: torch.device | str | None = None,
        move_ema_to_online_device: bool = False,
    ) -> None:
        super().__init__()
        if device is not None and move_ema_to_online_device:
            raise InputError(
                f"device={device} holds the average in place, and move_ema_to_online_device "
                "moves it. Give only one."
            )
        self.update_every = check_count("update_every", update_every, 1)
        self.frozen = frozen
        self.step = 0
        self._averaged_step = 0
        self._follows_device = move_ema_to_online_device
        self._online = (model,)  # boxed, or it would be a submodule and enter state_dict
        self.ema_model: Any = make_average(model, ema_model, device)

        online = named_tensors(model)
        self._takes_half = any(tensor.dtype in HALF_PRECISION for tensor in online.values())
        copied = _select("param_or_buffer_names_no_ema", param_or_buffer_names_no_ema, online)
        ignored = _select("ignore_names", ignore_names, online)
        ignored |= _select(
            "ignore_startswith_names", ignore_startswith_names, online, str.startswith
        )
        # A mask of -inf would average to NaN.
        copied |= {name for name, x in online.items() if not (x.is_meta or x.isfinite().all())}

        # A tied tensor is updated once, and a rule for any of its names holds for all.
        aliases: dict[int, list[str]] = {}
        for name, tensor in named_tensors(self.ema_model).items():
            aliases.setdefault(id(tensor), []).append(name)
        self._averaged: list[str] = []
        self._copied: list[str] = []
        for names in aliases.values():
            if ignored.isdisjoint(names):
                averaged = can_average(online[names[0]]) and copied.isdisjoint(names)
                (self._averaged if averaged else self._copied).append(names[0])

    @property
    def model(self) -> Any:
        """The model being trained."""
        return self._online[0]

    def _is_due(self) -> bool:
        raise NotImplementedError

    def _decay(self) -> float:
        """The share of the old average that survives an update at this step."""
        raise NotImplementedError

    def update(self) -> None:
        """Count one optimiser step, and take in the model's weights if an update is due."""
        self.step += 1
        if self._is_due():
            if not self.frozen:
                self._absorb(self._decay())
            self._averaged_step = self.step

    def copy_params_from_model_to_ema(self) -> None:
        """Set the average to the model, but for the ignored tensors."""
        self._absorb(0)

    @torch.no_grad()
    def copy_params_from_ema_to_model(self) -> None:
        """Set the model to the average, but for the ignored tensors."""
        online, average = named_tensors(self.model), named_tensors(self.ema_model)
        for name in self._averaged + self._copied:
            online[name].copy_(average[name])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the averaged module. For a pytree, return the averaged pytree."""
        if not isinstance(self.ema_model, nn.Module):
            return self.ema_model
        if self._takes_half:
            args, kwargs = pytree.tree_map_only(
                Tensor, lambda x: x.float() if x.dtype in HALF_PRECISION else x, (args, kwargs)
            )
        return self.ema_model(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        # The average stays in eval mode, or calling it would overwrite its batch statistics.
        self.training = mode
        return self

    @torch.no_grad()
    def _absorb(self, decay: float) -> None:
        online, average = named_tensors(self.model), named_tensors(self.ema_model)
        first = next(iter(average))
        if self._follows_device and average[first].device != online[first].device:
            self.ema_model = move(self.ema_model, online[first].device)
            average = named_tensors(self.ema_model)
        for name in self._averaged:
            widen(average[name])  # a parent module's .half() reaches the average too
        for names, kept in ((self._averaged, decay), (self._copied, 0)):
            blend([average[name] for name in names], [online[name] for name in names], kept)

    def _state_now(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The average as if an update were due now: (averaged tensors, everything else).

        It is worked out on the side, so that taking a snapshot never changes a run.
        """
        online, average = named_tensors(self.model), named_tensors(self.ema_model)
        behind = self._averaged_step < self.step and not self.frozen
        now: dict[int, Tensor] = {}
        for names, kept in ((self._averaged, self._decay()), (self._copied, 0)):
            for name in names:
                now[id(average[name])] = value = average[name].to("cpu", copy=behind)
                if behind:
                    blend([value], [online[name].detach()], kept)
        is_averaged = {id(average[name]) for name in self._averaged}
        is_module = isinstance(self.ema_model, nn.Module)
        state = self.ema_model.state_dict(keep_vars=True) if is_module else average
        return (
            {name: now[id(x)] for name, x in state.items() if id(x) in is_averaged},
            {name: now.get(id(x), x) for name, x in state.items() if id(x) not in is_averaged},
        )

    def _export(self) -> dict[str, Tensor]:
        counters = {"step": self.step, "averaged_step": self._averaged_step}
        return {name: torch.tensor(x) for name, x in counters.items()} | self._pytree_state()

    @torch.no_grad()
    def _restore(self, state: dict[str, Tensor]) -> None:
        own = self._pytree_state()
        saved = {name: state[name] for name in own}
        check_alike(own, saved, "The average and the saved state", "Load a state of this model.")
        blend(list(own.values()), list(saved.values()), 0)
        self.step, self._averaged_step = int(state["step"]), int(state["averaged_step"])

    def _pytree_state(self) -> dict[str, Tensor]:
        if isinstance(self.ema_model, nn.Module):
            return {}  # a submodule saves itself
        return {f"ema_model.{name}": x for name, x in named_tensors(self.ema_model).items()}


def is_factory(supplied: Any) -> bool:
    return callable(supplied) and not isinstance(supplied, nn.Module)


def make_average(model: Any, supplied: Any, device: torch.device | str | None) -> Any:
    online = named_tensors(model)
    if not online:
        raise InputError("model holds no tensors. Pass a module with weights, or a pytree of them.")
    if is_factory(supplied):
        supplied = supplied()
    average = duplicate(model) if supplied is None else supplied
    tensors = named_tensors(average)
    if any(map(nn.parameter.is_lazy, [*online.values(), *tensors.values()])):
        raise InputError("model or ema_model has lazy layers with no weights yet. Run it once.")
    check_alike(online, tensors, "model and ema_model", "Build both with the same settings.")
    for name, tensor in tensors.items():
        if tensor is online[name] or 0 != tensor.data_ptr() == online[name].data_ptr():
            raise InputError(f"ema_model shares {name} with model. Give it weights of its own.")

    if isinstance(average, Tensor):
        average = average.detach()  # a bare Parameter would be registered, and saved twice
    if device is not None:
        average = move(average, device)
    is_module = isinstance(average, nn.Module)
    if is_module:
        average.eval()
    for tensor in [*named_tensors(average).values(), *(average.buffers() if is_module else ())]:
        if tensor.requires_grad:
            tensor.detach_()
        tensor.grad = None
        widen(tensor)
    return average


def _select(
    argument: str, given: Iterable[str], known: Iterable[str], matches: Callable = operator.eq
) -> set[str]:
    """The `known` names that `given` picks. A pattern that picks none is a typing mistake."""
    selected: set[str] = set()
    for pattern in [given] if isinstance(given, str) else given:
        if not (found := {name for name in known if matches(name, pattern)}):
            raise InputError(
                f"{argument} has {pattern!r}, which matches no parameter or saved buffer. "
                + suggest(pattern, known, most=8)
            )
        selected |= found
    return selected
