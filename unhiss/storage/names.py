"""The names of run folders, and users' text as parts of paths."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unhiss.configs.schema import Config
from unhiss.paths import user_path
from unhiss.registry import PARTS

_MODEL_IDS = {
    "frame": "frame_w{width}_d{depth}_{representation}",
    "wavenet": "wnet_h{res_channels}_d{num_res_layers}",
    "sashimi": "{shape}_d{d_model}_n{n_layers}_pool_{stages}_expand{expand}_ff{ff}",
}
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def path_part(text: str) -> str:
    """`text` as one name that every file system takes. Altered names stay distinct."""
    safe = re.sub(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]$', "_", text)
    safe = safe.encode()[:120].decode(errors="ignore")
    if safe != text or not text or _WINDOWS_DEVICES.fullmatch(text):
        safe = f"{safe.replace('.', '_')}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"
    try:
        os.fsencode(safe)
    except UnicodeEncodeError:  # The locale lacks a letter, so use the bytes that UTF-8 would.
        return os.fsdecode(safe.encode())
    return safe


def numbers_in(names: Iterable[str]) -> list[int]:
    """Those that are whole numbers as we write them, in order."""
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def swept_name(swept: Mapping[str, Any]) -> str:
    """A multirun job's own values, such as `learning_rate-0.001_seed-1`."""
    return "_".join(f"{name.split('.')[-1]}-{value}" for name, value in swept.items())


def name_prefix(config: Config, swept: Mapping[str, Any] | None) -> str:
    name = config.train.name
    if name is None:
        name = user_path(config.dataset.data_path or "").resolve().name
    prefix = "_".join(filter(None, [name, swept_name(swept or {})]))
    return path_part(prefix) if prefix else ""


def run_folder(config: Config, has_labels: bool, swept: Mapping[str, Any] | None = None) -> Path:
    dataset, model, diffusion = config.dataset, config.model, config.diffusion
    parts = [prefix] if (prefix := name_prefix(config, swept)) else []
    derived = {"shape": "unet" if model.unet else "snet", "stages": len(model.pool)}
    if model.backbone in _MODEL_IDS:
        parts.append(_MODEL_IDS[model.backbone].format(**vars(model), **derived))
    else:
        sizes = (
            f"{x.split('.')[1]}{config.get(x)}" for x in PARTS["backbone"][model.backbone].keys
        )
        parts.append(path_part("_".join([model.backbone, *sizes, model.representation])))
    if diffusion.process != "ddpm":
        parts.append(diffusion.process)
    elif diffusion.train_betas:
        parts.append(f"T{len(diffusion.train_betas)}_betaT{diffusion.train_betas[-1]:g}")
    elif diffusion.schedule == "linear":
        parts.append(f"T{diffusion.T}_betaT{diffusion.beta_T}")
    else:
        parts.append(f"T{diffusion.T}_{diffusion.schedule}")

    if config.is_paired:
        parts.append(f"L{dataset.segment_length}_hop{dataset.hop_length}_cond")
    elif model.damage:
        parts += sorted(model.damage)
    else:
        parts.append("class" if has_labels else "uncond")
    parts += [*model.conditioners, *["distilled"] * model.distilled]
    return user_path(config.train.root) / "_".join(parts)
