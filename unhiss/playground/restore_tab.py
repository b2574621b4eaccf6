"""Restore: mend or vocode a recording, and compare it with the original."""

from pathlib import Path
from typing import Any

import gradio as gr

from unhiss.errors import InputError
from unhiss.playground import markup
from unhiss.playground.studio import Studio
from unhiss.playground.widgets import Form, Values, choices, panel, sent_by, uploads

_KINDS = "restorer", "vocoder"


class RestoreTab:
    def __init__(self, studio: Studio) -> None:
        self._studio, self._library, self._form = studio, studio.library, Form()
        form = self._form
        with gr.Column(visible=False) as self._welcome:
            invitation = (
                "On the Train tab, give it clean recordings like yours, and choose to remove "
                "noise, bring back highs, mend everything or vocode."
            )
            panel(markup.empty("No restorer or vocoder yet", invitation))
        with gr.Row(elem_classes="split"):
            with gr.Column(elem_classes="side", visible=False) as self._side:
                self.model = gr.Dropdown([], label="Restorer or vocoder", filterable=False)
                drop = panel(markup.drop_zone("Drop a recording here"), elem_id="tape")
                microphone = gr.Audio(
                    sources="microphone",
                    type="filepath",
                    label="Or record",
                    editable=False,
                    elem_id="microphone",
                )
                form.place("recording")
                self._strength = gr.Slider(0, 1, 1, step=0.05, label="How much", buttons=[])
                self._go = gr.Button("Restore", variant="primary", elem_id="restore")
                form.place("restore")
                export = gr.Button("Download model", size="sm")
                form.place("restorer")
            with gr.Column(elem_classes="stage"):
                self._result = panel(elem_id="restored")
        self._source, self._microphone = gr.Textbox(visible=False), microphone
        self._controls, shown = [self._strength, self._go], [self._source, self._result]

        form.on(self.model.change, self._choose, [self.model], self._controls, "restore")
        form.on(
            sent_by("files", drop),
            lambda _, sent: self._bring(uploads(sent)),
            [],
            shown,
            "recording",
        )
        recorded = [*shown, microphone]
        form.on(
            microphone.stop_recording,
            self._record,
            [microphone],
            recorded,
            "recording",
            preprocess=True,
        )
        given = [self.model, self._source, self._strength]
        form.on(self._go.click, self._restore, given, shown, "restore", busy="restored")
        form.on(
            sent_by("star", self._result),
            self._star,
            [],
            [self._result],
            "restore",
            trigger_mode="multiple",
        )
        form.download(export.click, lambda x, _: studio.export(x[self.model]), given, "restorer")

    def refresh_on(self, triggers: Any, wanted: Any, inputs: Any) -> None:
        def refresh(values: Values, _: Any) -> Values:
            offers, last = (
                self._studio.offers(*_KINDS),
                next(self._library.batches("restore"), None),
            )
            models = (
                wanted(values),
                values[self.model],
                self._studio.first,
                last.model if last else None,
            )
            listed = choices(offers, *models)
            changes = {self.model: listed, self._side: gr.update(visible=bool(offers))}
            changes |= {self._welcome: gr.update(visible=not offers)}
            if offers:
                invitation = "Drop or record a sound, to hear it before and after."
                changes[self._result] = markup.empty("Bring a recording", invitation)
            if last and (before := self._library.find(last.source or last.takes[0].id)):
                result = markup.comparison(before, last if last.source else None)
                changes |= {self._source: before.id, self._result: result}
            return changes

        parts = [self.model, self._side, self._welcome, self._source, self._result]
        self._form.on(triggers, refresh, [self.model, *inputs], parts, "restore")

    def _choose(self, values: Values, _: Any) -> Values:
        mends = self._studio.model(values[self.model]).kind == "restorer"
        return {
            self._strength: gr.update(visible=mends),
            self._go: "Restore" if mends else "Vocode",
        }

    def _bring(self, files: list[tuple[Path, str]]) -> Values:
        if files[1:]:
            raise InputError("Drop one recording at a time. For a whole folder, use generate.py.")
        take = self._library.bring(*files[0], "restore")
        return {self._source: take.id, self._result: markup.comparison(take, None)}

    def _record(self, values: Values, _: Any) -> Values:
        if not (file := values[self._microphone]):
            raise InputError("Nothing was recorded. Check the microphone, and try again.")
        name = f"recording{Path(file).suffix}"
        return self._bring([(Path(file), name)]) | {self._microphone: None}

    def _restore(self, values: Values, _: Any) -> Values:
        if not values[self._source]:
            raise InputError("There is no recording yet. Drop one in, or record one.")
        path, take = values[self.model], self._library.take(values[self._source])
        mends = self._studio.model(path).kind == "restorer"
        keys = {"strength": values[self._strength]} if mends else {}
        batch = self._studio.make(path, "Restored" if mends else "Vocoded", keys, take)
        return {self._result: markup.comparison(take, batch)}

    def _star(self, _: Values, sent: Any) -> Values:
        self._library.set_favourite(sent["id"], sent["pressed"])
        batch = self._library.take(sent["id"]).batch
        return {self._result: markup.comparison(self._library.take(batch.source), batch)}
