"""The weight average that a run tracks."""

from pathlib import Path

from torch import nn

from unhiss.configs.schema import TrainConfig
from unhiss.ema import EMA, KarrasEMA, PostHocEMA

SNAPSHOTS_PER_BUDGET = 20


def build_average(
    backbone: nn.Module, train: TrainConfig, snapshot_folder: Path
) -> PostHocEMA | KarrasEMA | EMA:
    if train.ema == "classic":
        return EMA(backbone, beta=train.ema_beta, update_every=train.ema_every)
    if train.ema == "karras":
        return KarrasEMA(backbone, train.sigma_rels[0], update_every=train.ema_every)
    snapshot_bytes = 2 * len(train.sigma_rels) * sum(p.numel() for p in backbone.parameters())
    budget = 1e9 * train.snapshot_gb if train.snapshot_gb else max(2e9, 24 * snapshot_bytes)
    return PostHocEMA(
        backbone,
        train.sigma_rels,
        snapshot_folder=snapshot_folder,
        snapshot_every=None,
        max_bytes=int(budget),
        update_every=train.ema_every,
    )
