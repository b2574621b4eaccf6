"""Tracking a few averages in training, so that any other can be built afterwards."""

import os
import secrets
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor, nn

from unhiss.atomic import remove_file
from unhiss.ema.arguments import check_count
from unhiss.ema.host_state import HostState
from unhiss.ema.karras import KarrasEMA
from unhiss.ema.profiles import choose_gamma, gamma_to_sigma_rel
from unhiss.ema.running import Options, is_factory, make_average
from unhiss.ema.snapshot_file import DTYPES, Snapshot, pack, rounding_error, write_snapshot
from unhiss.ema.snapshot_folder import (
    SUPERSEDED,
    Lineage,
    adopt,
    belongs,
    list_snapshots,
    remainder_path,
    snapshot_path,
    thin,
)
from unhiss.ema.synthesis import synthesize
from unhiss.ema.tensors import HALF_PRECISION, duplicate, named_tensors
from unhiss.errors import InputError


class PostHocEMA(HostState):
    """Two or more KarrasEMAs, with snapshots from which any width can be synthesised.

    A snapshot is taken every `snapshot_every` steps (never, if None) and on `snapshot()`. Beyond
    `max_bytes` they are thinned. `update_every` and `options` go to each KarrasEMA in
    `ema_models`, so the option `ema_model` must be a function. With several processes, set
    `snapshot_every=None` and call `snapshot()` in one.

    A snapshot takes 2 bytes a weight for each profile, and any can be deleted. Those of a history
    that this run does not continue move to `superseded/`, outside the budget, until it is resumed.
    """

    def __init__(
        self,
        model: Any,
        sigma_rels: Iterable[float] | None = None,
        gammas: Iterable[float] | None = None,
        *,
        snapshot_folder: str | os.PathLike[str],
        snapshot_every: int | None = 1000,
        snapshot_dtype: torch.dtype = torch.float16,
        max_bytes: int | None = None,
        update_every: int = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        self.gammas = _choose_gammas(sigma_rels, gammas)
        self.snapshot_folder = Path(snapshot_folder)
        if self.snapshot_folder.is_file():
            raise InputError(f"snapshot_folder={snapshot_folder} is a file. Give a folder.")
        if snapshot_dtype not in DTYPES:
            choices = ", ".join(map(str, DTYPES))
            raise InputError(f"snapshot_dtype={snapshot_dtype!r} is not valid. Give {choices}.")
        for name, count in (("snapshot_every", snapshot_every), ("max_bytes", max_bytes)):
            if count is not None:
                check_count(name, count, 1)
        self.snapshot_every = snapshot_every
        self.snapshot_dtype = snapshot_dtype
        self.max_bytes = max_bytes

        self._factory = options.get("ema_model")
        if not (self._factory is None or is_factory(self._factory)):
            raise InputError(
                "ema_model is one model, but each profile needs its own. "
                "Pass a function that builds one."
            )
        profile = partial(KarrasEMA, model, update_every=update_every, **options)
        self._profiles = [profile(gamma=gamma) for gamma in self.gammas]
        self.ema_models = nn.ModuleList(self._profiles)
        self._lineage: Lineage = []
        self._has_branched = False

    @property
    def model(self) -> Any:
        """The model being trained."""
        return self._profiles[0].model

    @property
    def ema_model(self) -> Any:
        """The first profile's average."""
        return self._profiles[0].ema_model

    @property
    def step(self) -> int:
        return self._profiles[0].step

    def update(self) -> None:
        """Count one optimiser step, update each profile, and take a snapshot if one is due."""
        if not self._has_branched:
            # Not from torch's generator: that would disturb training, and repeat with the seed.
            self._lineage.append([self.step + 1, secrets.randbits(32)])
            self._has_branched = True
        for profile in self._profiles:
            profile.update()
        if self.snapshot_every and self.step % self.snapshot_every == 0:
            self.snapshot()

    def snapshot(self) -> Path:
        """Store every profile as of this step, keep the folder in budget, and return the file."""
        if not self._lineage:
            raise InputError("There is no average to snapshot yet. Call update() first.")
        dtype, averages, remainders = self.snapshot_dtype, [], []
        for profile in self._profiles:
            averaged, others = profile._state_now()
            averages.append(pack(averaged, dtype))
            if dtype in HALF_PRECISION:
                remainders.append(pack(rounding_error(averaged, averages[-1]), dtype))

        adopt(self.snapshot_folder, self._lineage, self.step)
        path = snapshot_path(self.snapshot_folder, self.step, self._lineage[-1][1])
        header = self.step, self._lineage, list(self.gammas)
        remove_file(remainder_path(path))  # it would not match a second take
        write_snapshot(path, Snapshot(*header, averages, others))
        if remainders:
            write_snapshot(remainder_path(path), Snapshot(*header, remainders, {}))
        thin(self.snapshot_folder, self.max_bytes)
        return path

    def synthesize_ema_model(
        self, sigma_rel: float | None = None, gamma: float | None = None, step: int | None = None
    ) -> Any:
        """A new model like `ema_model`, with the average of this width at `step`.

        `step` defaults to that of this run's newest snapshot.
        """
        gamma, folder = choose_gamma(sigma_rel, gamma), self.snapshot_folder
        found = list_snapshots(folder) + list_snapshots(folder / SUPERSEDED)
        entries = sorted(entry for entry in found if belongs(entry, self._lineage, self.step))
        state = synthesize(folder, entries, gamma, step)
        device = next(iter(named_tensors(self.ema_model).values())).device
        if self._factory is None:
            average = duplicate(self.ema_model)
        else:
            average = make_average(self.model, self._factory, device)
        if isinstance(average, nn.Module):
            average.load_state_dict(state)
        else:
            for name, tensor in named_tensors(average).items():
                tensor.copy_(state[name])
        return average

    def copy_params_from_model_to_ema(self) -> None:
        """Set every profile's average to the model."""
        for profile in self._profiles:
            profile.copy_params_from_model_to_ema()

    def copy_params_from_ema_to_model(self) -> None:
        """Set the model to the first profile's average."""
        self._profiles[0].copy_params_from_ema_to_model()

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run each profile's average."""
        return tuple(profile(*args, **kwargs) for profile in self._profiles)

    def _export(self) -> dict[str, Tensor]:
        return {
            "gammas": torch.tensor(self.gammas, dtype=torch.float64, device="cpu"),
            "lineage": torch.tensor(self._lineage, dtype=torch.int64).reshape(-1, 2),
        }

    def _restore(self, state: dict[str, Tensor]) -> None:
        saved, own = state["gammas"].cpu().double(), self._export()["gammas"]
        if saved.shape != own.shape or not saved.allclose(own):
            were = [round(gamma_to_sigma_rel(gamma), 4) for gamma in saved.tolist()]
            are = [round(gamma_to_sigma_rel(gamma), 4) for gamma in self.gammas]
            raise InputError(
                f"The saved averages have sigma_rels={were}, and these have {are}. Keep the "
                "saved ones to resume: any other width can be synthesised afterwards."
            )
        self._lineage = state["lineage"].tolist()
        self._has_branched = False


def _choose_gammas(
    sigma_rels: Iterable[float] | None, gammas: Iterable[float] | None
) -> tuple[float, ...]:
    chosen: tuple[float, ...] = ()
    if gammas is None and isinstance(sigma_rels, Iterable):
        chosen = tuple(choose_gamma(sigma_rel, None) for sigma_rel in sigma_rels)
    elif sigma_rels is None and isinstance(gammas, Iterable):
        chosen = tuple(choose_gamma(None, gamma) for gamma in gammas)
    if len(set(chosen)) < max(len(chosen), 2):
        raise InputError(
            f"Got sigma_rels={sigma_rels} and gammas={gammas}. Give exactly one of them, with two "
            "or more values that all differ, such as sigma_rels=(0.05, 0.1)."
        )
    return chosen
