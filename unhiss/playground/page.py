"""The page: its four tabs, and the ways between them."""

from typing import Any

import gradio as gr

from unhiss.playground.favourites_tab import FavouritesTab
from unhiss.playground.play_tab import PlayTab
from unhiss.playground.restore_tab import RestoreTab
from unhiss.playground.studio import Studio
from unhiss.playground.train_tab import TrainTab
from unhiss.playground.trainings import Trainings
from unhiss.playground.widgets import DIRECT, Values, panel

_TABS = "play", "favourites", "restore", "train"


def build_page(studio: Studio) -> gr.Blocks:
    trainings = Trainings(studio.settings)
    with gr.Blocks(title="Unhiss", analytics_enabled=False, fill_width=True) as page:
        panel("<h1>Unhiss</h1>", elem_id="brand")
        with gr.Tabs(elem_id="tabs") as tabs:
            with gr.Tab("Play", id="play") as playing:
                play = PlayTab(studio)
            with gr.Tab("Favourites", id="favourites") as keeping:
                favourites = FavouritesTab(studio)
            with gr.Tab("Restore", id="restore") as restoring:
                restore = RestoreTab(studio)
            with gr.Tab("Train", id="train") as training:
                train = TrainTab(studio, trainings)

        def go_to(trigger: Any, choose: Any, inputs: Any = None) -> None:
            trigger(choose, inputs, tabs, **DIRECT)

        def first_tab(request: gr.Request) -> Any:
            """The one that was open before a reload, or else the one that has the model."""
            if (asked := request.query_params.get("tab")) in _TABS:
                return gr.update(selected=asked)
            if studio.first:
                return tab_of(studio.model(studio.first).kind)
            return gr.update(selected="train") if trainings.active() else gr.skip()

        def tab_of(kind: str) -> Any:
            return gr.update(selected="play" if kind == "generator" else "restore")

        def trained(values: Values) -> str | None:
            return str(run.path) if (run := train.run_of(values)) else None

        def tab_of_training(name: str) -> Any:
            run = trainings.status(name).run
            return tab_of(run.kind) if run else gr.skip()

        play.refresh_on([page.load, playing.select], lambda _: None, [])
        restore.refresh_on([page.load, restoring.select], lambda _: None, [])
        favourites.refresh_on([page.load, keeping.select])
        train.refresh_on([page.load, training.select])
        for tab in play, restore:
            tab.refresh_on(train.play.click, trained, [train.chosen])
        go_to(page.load, first_tab)
        go_to(train.play.click, tab_of_training, train.chosen)
        go_to(play.own.click, lambda: gr.update(selected="train"))
        go_to(train.demo_on(play.demo.click).then, lambda: gr.update(selected="train"))
        kept_over_a_reload: dict[str, Any] = {"lock": play.lock, "folder": train.folder}
        for name, field in kept_over_a_reload.items():
            field.change(None, field, js=f"x => unhiss.remember('{name}', x)")
            page.load(None, field, field, js=f"x => unhiss.recall('{name}', x)")
        for name, each in zip(_TABS, (playing, keeping, restoring, training), strict=True):
            each.select(None, js=f"() => unhiss.enter('{name}')")
    return page
