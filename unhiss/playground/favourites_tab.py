"""Favourites: the starred takes, and clearing out the rest."""

import shutil
from typing import Any

import gradio as gr

from unhiss.playground import markup
from unhiss.playground.studio import Studio
from unhiss.playground.widgets import Form, Values, panel, sent_by


class FavouritesTab:
    def __init__(self, studio: Studio) -> None:
        self._library, self._form = studio.library, Form()
        self._cards = panel(elem_id="favourites")
        with gr.Row(elem_classes="buttons"):
            self._zip = gr.Button("Download favourites", variant="primary", visible=False)
            self._clear = gr.Button("Clear the other takes", visible=False)
        with gr.Column(elem_classes="box", visible=False) as self._question:
            self._warning = panel()
            with gr.Row(elem_classes="buttons"):
                delete, cancel = gr.Button("Delete them", variant="stop"), gr.Button("Cancel")
        self._form.place("favourites")
        self._parts = [self._cards, self._zip, self._clear, self._question, self._warning]

        for trigger, handler in {
            sent_by("star", self._cards)[0]: self._star,
            self._clear.click: self._ask,
            delete.click: self._delete,
        }.items():
            self._form.on(trigger, handler, [], self._parts, "favourites", trigger_mode="multiple")
        self.refresh_on(cancel.click)
        self._form.download(
            self._zip.click,
            lambda *_: studio.zip("favourites", self._library.favourites()),
            [],
            "favourites",
        )

    def refresh_on(self, triggers: Any) -> None:
        self._form.on(triggers, self._list, [], self._parts, "favourites")

    def _list(self, *_: Any) -> Values:
        takes = self._library.favourites()
        return {
            self._cards: markup.favourites(takes),
            self._zip: gr.update(visible=bool(takes)),
            self._clear: gr.update(visible=any(self._library.batches("play"))),
            self._question: gr.update(visible=False),
        }

    def _star(self, _: Values, sent: Any) -> Values:
        """The card stays until the tab is opened again, so that a slip can be undone."""
        self._library.set_favourite(sent["id"], sent["pressed"])
        return {}

    def _ask(self, *_: Any) -> Values:
        batches = self._library.disposable()
        size = sum(file.stat().st_size for batch in batches for file in batch.folder.iterdir())
        count = markup.counted(sum(len(batch.sounds) for batch in batches), "take")
        warning = (
            f"This deletes {count} ({size / 1e6:,.0f} MB) for good. Each batch that holds a "
            "favourite, or the sound that a favourite was made from, stays."
        )
        return {self._question: gr.update(visible=True), self._warning: markup.hint(warning)}

    def _delete(self, *_: Any) -> Values:
        for batch in self._library.disposable():
            shutil.rmtree(batch.folder, ignore_errors=True)
        return self._list()
