"""`experiment=distill`: what a student's config takes from its teacher's."""

from collections.abc import Set

from unhiss.configs.identity import GUIDANCE_KEYS
from unhiss.configs.schema import BUILT_IN_KEYS, Config
from unhiss.errors import InputError

_INHERITED = (
    *(name for name in BUILT_IN_KEYS if name.startswith(("dataset.", "augment."))),
    *(f"train.{x}" for x in ("name", "batch_size_per_gpu", "example_seconds", "label_dropout")),
    *GUIDANCE_KEYS,
)
_SECOND_STEP = 1 / 40  # Its noise level, as a share of the first's.


def check_teacher(teacher: Config, path: object) -> None:
    obstacles = {
        "is distilled already. Pass the run that taught it": teacher.model.distilled,
        "is a restorer, which takes one step already. Use it as it is": teacher.model.damage,
        "is a vocoder. experiment=vocoder trains one that takes a single step": teacher.is_paired,
        "has diffusion=ddpm. Train with another process, or shorten its schedule with "
        "diffusion.beta": teacher.diffusion.process == "ddpm",
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise InputError(f"train.init_from={path} cannot be distilled, as it {obstacle}.")


def as_student(config: Config, teacher: Config, said: Set[str]) -> Config:
    """`config`, which has the teacher's network, with its data and guidance too, unless `said`."""
    values = {name: teacher.get(name) for name in _INHERITED}
    if teacher.dataset.how_to_get == Config().dataset.how_to_get:
        values["dataset.how_to_get"] = "Distilling reads the folder that the teacher learnt from."
    if teacher.has_bands:  # Only music at its own pitch is ever asked for.
        values["augment.transpose"] = 0
    highest = config.diffusion.sigma_max if "diffusion.sigma_max" in said else None
    highest = highest or teacher.diffusion.sigma_max or 0
    values["diffusion.sigma_max"] = highest
    values["diffusion.sigma_min"] = teacher.diffusion.sigma_min
    values["diffusion.sigma_few"] = 2**2 * _SECOND_STEP * highest
    unsaid = {name: value for name, value in values.items() if name not in said}
    return config.replace(unsaid | {"model.distilled": True})
