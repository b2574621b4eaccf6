"""Gradio's parts, as all tabs use them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from unhiss.errors import InputError
from unhiss.playground import markup
from unhiss.playground.studio import Offer

Values = dict[Any, Any]  # By component: what a handler gets, and what it changes.
# The second argument is what `page.js` sent. A result of None leaves even the errors as they are.
Handler = Callable[[Values, Any], Values | None]
# Gradio's queue would add its polling to each press, and the studio has a queue of its own.
# Its checks of values would refuse a tab from before a restart, and the API's say more.
DIRECT: dict[str, Any] = {
    "queue": False,
    "preprocess": False,
    "show_progress": "hidden",
    "api_visibility": "private",
}
# Ours travel under Gradio's own names, as `gr.on` takes no others.
_EVENTS = {
    "more": "submit",
    "shape": "edit",
    "star": "like",
    "zip": "download",
    "span": "select",
    "files": "upload",
}


def panel(value: str = "", **options: Any) -> gr.HTML:
    """HTML of ours, from which `page.js` can send events."""
    link = f"element.gradio = {{ upload, send: (name, data) => trigger({_EVENTS}[name], data) }};"
    return gr.HTML(value, js_on_load=link, apply_default_css=False, **options)


def sent_by(name: str, *panels: gr.HTML) -> list[Any]:
    return [getattr(each, _EVENTS[name]) for each in panels]


def choices(offers: dict[str, Offer], *wanted: str | None) -> Any:
    """A list of models, at the first of `wanted` that it has."""
    names = [(" · ".join(filter(None, [x.name, x.detail])), path) for path, x in offers.items()]
    return gr.update(
        choices=names, value=next((x for x in (*wanted, *offers) if x in offers), None)
    )


def uploads(sent: Any) -> list[tuple[Path, str]]:
    """Each file from a drop zone, with the name that it had there."""
    if "problem" in sent:
        raise InputError(sent["problem"])
    files = [(Path(file["path"]).resolve(), str(file["name"])) for file in sent["files"]]
    if not files or not all(
        x.is_relative_to(Path(get_upload_folder()).resolve()) for x, _ in files
    ):
        raise InputError("No file arrived. Drop it again.")
    return files


class Form:
    """Controls, each with a place beside it for what went wrong."""

    def __init__(self) -> None:
        self._places: dict[str, gr.HTML] = {}
        self._link = gr.Textbox(visible=False)

    def place(self, *names: str) -> None:
        """For the errors of these buttons, and those that name one of these keys."""
        self._places |= dict.fromkeys(
            names, panel(elem_classes="place", elem_id=f"{names[0]}-place")
        )

    def report(self, name: str, error: Exception) -> Values:
        keys = re.findall(r"\b(?:generate|train)\.(\w+)", str(error))
        name = next((key for key in keys if key in self._places), name)
        return {self._places[name]: markup.problem(error)}

    def on(
        self,
        triggers: Any,
        handler: Handler,
        inputs: Iterable[Any] = (),
        outputs: Iterable[Any] = (),
        place: str = "",
        busy: str = "",
        **options: Any,
    ) -> Any:
        """While the handler works, a second press is ignored, and the panel `busy` says so."""
        given, places = list(inputs), list(dict.fromkeys(self._places.values()))

        def handle(event: gr.EventData, *values: Any) -> Values:
            cleared: Values = dict.fromkeys(places, "") | {self._link: ""}
            try:
                changes = handler(dict(zip(given, values, strict=True)), event._data)
            except (InputError, OSError) as error:
                changes = self.report(place, error)
            return {self._link: ""} if changes is None else cleared | changes

        # Gradio would run a stopwatch in each output, on the cores that the model needs.
        options = DIRECT | {"trigger_mode": "once", "show_progress_on": self._link} | options
        changed = [*dict.fromkeys([*outputs, *places, self._link])]
        if busy:  # Listeners run in turn, so this one comes first.
            gr.on(triggers, None, js=f"() => unhiss.setBusy('{busy}', true)")
        handled = gr.on(triggers, handle, given, changed, **options)
        if busy:
            handled.then(None, js=f"() => unhiss.setBusy('{busy}', false)")
        return handled

    def download(
        self, triggers: Any, make: Callable[[Values, Any], Path], inputs: Sequence[Any], place: str
    ) -> None:
        def link(values: Values, sent: Any) -> Values:
            return {self._link: markup.url(make(values, sent))}

        made = self.on(triggers, link, inputs, place=place)
        made.then(None, self._link, js="link => unhiss.download(link)")
