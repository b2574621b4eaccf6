"""The W&B workspace that shows what Unhiss logs. Needs the `dashboard` extra."""

import importlib.util
from typing import Any

from unhiss.configs.schema import WandbConfig
from unhiss.errors import InputError
from unhiss.reporting.keys import LOSS_BY_NOISE, PREVIEW_KAD, PREVIEW_STFT_DISTANCE, QUALITY_TITLES
from unhiss.reporting.wandb_run import no_prompts


def save_dashboard(settings: WandbConfig, is_vocoder: bool, has_labels: bool) -> str:
    """Add it to the project as a new view, and return its address."""
    if importlib.util.find_spec("wandb_workspaces") is None:
        raise InputError(
            "The dashboard needs wandb-workspaces. Run `pip install .[dashboard]` in the checkout."
        )
    import wandb

    try:
        with no_prompts():
            entity = settings.entity or wandb.Api().default_entity
            return workspace(entity or "", settings.project, is_vocoder, has_labels).save().url
    except Exception as error:  # Logins, networks and servers fail in many ways.
        raise InputError(
            f"W&B did not take the dashboard: {error}\nRun `wandb login`, and check that "
            f"wandb.project={settings.project} exists and that wandb.entity is its owner."
        ) from None


def workspace(entity: str, project: str, is_vocoder: bool, has_labels: bool) -> Any:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    def lines(title: str, *keys: str, log_y: bool = False) -> Any:
        return panels.LinePlot(title=title, x="step", y=list(keys), log_y=log_y)

    def media(title: str, key: str) -> Any:
        return panels.MediaBrowser(title=title, media_keys=[key])

    quality = PREVIEW_STFT_DISTANCE if is_vocoder else PREVIEW_KAD
    figures = {"kad": "KAD", "frechet": "Fréchet distance", "variety": "Variety"}
    figures |= {"copies": "Near-copies"} | ({"agreement": "Label agreement"} if has_labels else {})
    if is_vocoder:
        figures = {"pesq": "PESQ", "stoi": "STOI", "stft_distance": "STFT distance"}
    sections = {
        "Listen": [
            media("Previews", "inference/audio"),
            media("Spectrograms", "inference/spectrograms"),
            lines(QUALITY_TITLES[quality], quality),
        ],
        "Learning": [
            lines("Loss", "train/loss", "val/loss", log_y=True),
            lines("Loss by noise level, from least (1) to most (4)", *LOSS_BY_NOISE, log_y=True),
            lines("Learning rate", "train/learning_rate"),
        ],
        "Health": [
            lines("Gradient norm", "train/grad_norm", log_y=True),
            lines("Skipped steps", "train/skipped_steps"),
            lines("Examples a second", "train/examples_per_second"),
        ],
        "Evaluation": [
            *(lines(title, f"eval/{figure}") for figure, title in figures.items()),
            media("Sweep", "sweep/plot"),
        ],
    }
    return views.Workspace(
        entity=entity,
        project=project,
        name="Unhiss vocoder" if is_vocoder else "Unhiss",
        settings=views.WorkspaceSettings(x_axis="step"),
        sections=[views.Section(name=x, panels=sections[x], is_open=True) for x in sections],
    )
