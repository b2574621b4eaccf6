import os
import re

import pytest
import torch

import unhiss
from unhiss.assembly import backbones
from unhiss.condition import Sizes
from unhiss.configs.command_line import parse_jobs
from unhiss.storage.names import run_folder


@pytest.mark.parametrize(
    ("overrides", "name", "millions"),
    [
        ("experiment=sc09", "wnet_h256_d36_T200_betaT0.02_uncond", 24.07),
        ("experiment=sc09 model=wavenet_small", "wnet_h128_d30_T200_betaT0.02_uncond", 6.83),
        (
            "experiment=sc09 model=sashimi",
            "unet_d128_n6_pool_2_expand2_ff2_T200_betaT0.02_uncond",
            23.47,
        ),
        (
            "experiment=sc09 model=sashimi_small",
            "unet_d64_n6_pool_2_expand2_ff2_T200_betaT0.02_uncond",
            7.73,
        ),
        (
            "experiment=ljspeech model=sashimi model.d_model=32",
            "unet_d32_n6_pool_2_expand2_ff2_T50_betaT0.05_L16000_hop256_cond",
            None,
        ),
        (
            "experiment=sc09 model=sashimi model.unet=false diffusion=edm train.name=x",
            "x_snet_d128_n6_pool_2_expand2_ff2_edm_uncond",
            None,
        ),
        ("experiment=sc09 diffusion.beta=[0.1,0.2]", "wnet_h256_d36_T200_betaT0.02_uncond", None),
    ],
)
def test_run_names_and_sizes_are_those_of_diffwave_sashimi(overrides, name, millions):
    (job,) = parse_jobs("", overrides.split())
    assert run_folder(job.config, has_labels=False).as_posix() == f"exp/{name}"
    if millions:
        build = getattr(backbones, job.config.model.backbone)
        with torch.device("meta"):
            backbone = build(Sizes(1, 16_000, 0, 80 * job.config.is_paired), job.config.settings())
        assert sum(p.numel() for p in backbone.parameters()) == pytest.approx(
            millions * 1e6, rel=0.04
        )


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_foreign_newer_and_pickled_files_are_refused_and_nothing_runs(trained, tmp_path):
    ours = trained.checkpoint(100)
    cases = {
        "pickled objects": ours | {"labels": Trap(tmp_path / "ran")},
        "neither Unhiss nor": {"weight": torch.zeros(1)},
        "Upgrade Unhiss": ours | {"format_version": 99},
        "do not fit": ours | {"conditioners": {"label": {"labels": ["one"]}}},
    }
    for message, contents in cases.items():
        torch.save(contents, tmp_path / "file.pkl")
        with pytest.raises(unhiss.InputError, match=message):
            unhiss.load(tmp_path / "file.pkl")
    assert not (tmp_path / "ran").exists()


def test_imports_point_one_way(repo):
    independent = ["data", "models", "diffusion", "ema"]
    order = [
        "runtime",
        "audio",
        "onnx",
        "configs",
        *independent,
        "editing",
        "conditioning",
        "storage",
    ]
    order += ["assembly", "inference", "reporting", "evaluation", "training", "playground"]
    package = repo / "unhiss"
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(order)
    for place, folder in [(0, ""), *enumerate(order)]:
        banned = [*order[place:], *(independent if folder in independent else [])]
        banned += ["configs", "hydra", "omegaconf", "wandb"] if folder in independent else []
        files = (package / folder).rglob("*.py") if folder else package.glob("[!_]*.py")
        for file in files:
            imported = re.findall(r"^\s*(?:from|import) (?:unhiss\.)?(\w+)", file.read_text(), re.M)
            assert set(imported) & set(banned) <= {folder}, file
