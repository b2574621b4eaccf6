"""Play: ask a model for takes, and shape the ones that you like."""

import itertools
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

import unhiss
from unhiss.errors import InputError
from unhiss.playground import markup
from unhiss.playground.library import LONGEST_SECONDS, Take
from unhiss.playground.studio import Studio
from unhiss.playground.widgets import Form, Values, choices, panel, sent_by, uploads

_CONDITIONS = "label", "prompt", "negative_prompt", "note", "bpm", "bars", "guidance", "steps"
_SHAPES = {"Vary": "strength", "Loop": "loop", "Continue": "inpaint", "Replace a span": "inpaint"}
_MOST_TAKES, _MOST_SECONDS_A_PRESS = 32, 1800
_CLOSE_STRENGTH, _EARLIER, _BATCHES_RECALLED = 0.4, 3, 200
_SHORT_SECONDS, _FEW_STEPS = 5, 8  # Hits and loops are tried by the dozen.
_KEYS = "Keys: G generate, 1 to 9 play, M more, S shape, F favourite, D download, Esc stop."
_ANOTHER_SEED, _A_LABEL = "seed", "label:"


class PlayTab:
    def __init__(self, studio: Studio) -> None:
        self._studio, self._library, self._form = studio, studio.library, Form()
        with gr.Column(visible=False, elem_id="welcome") as self._welcome:
            invitation = "Teach it a drum kit in a minute and a half, or bring sounds of your own."
            panel(markup.empty("No model yet", invitation))
            with gr.Row():
                self.demo = gr.Button("Train the demo", variant="primary", min_width=220)
                self.own = gr.Button("Use my own sounds", min_width=220)
        with gr.Row(elem_classes="split"):
            with gr.Column(elem_classes="side", visible=False) as self._side:
                self._lay_out_controls()
            with gr.Column(elem_classes="stage"):
                self._latest = panel(elem_id="latest")
                self._form.place("takes")
                self._lay_out_shaping()
                self._earlier = panel(elem_id="earlier")
                self._older = gr.Button("Show earlier takes", visible=False, size="md")
                self._shown = gr.Number(_EARLIER, visible=False)
        self._lists = [self._latest, self._earlier, self._older]
        self._listen()

    def _lay_out_controls(self) -> None:
        form, fields = self._form, dict[str, Any]()
        self.model = gr.Dropdown([], label="Model", filterable=False)
        form.place("model")
        fields["prompt"] = gr.Textbox(label="Describe it", max_lines=1, elem_id="prompt")
        self._words = panel()
        form.place("prompt")
        with gr.Row():
            fields["label"] = gr.Dropdown(
                [], label="Label", min_width=110, scale=2, filterable=False
            )
            fields["note"] = gr.Dropdown([], label="Note", min_width=90)
        form.place("label", "note")
        with gr.Row():
            fields["bpm"] = gr.Number(label="Tempo (BPM)", min_width=80, step=0.5)
            fields["bars"] = gr.Number(label="Bars", min_width=80, precision=0)
            fields["seconds"] = gr.Number(label="Length (s)", min_width=80, step=0.01)
            fields["count"] = gr.Number(8, label="Takes", min_width=80, precision=0)
        form.place("count", "n_samples", "bpm", "bars", "seconds")
        with gr.Row(elem_classes="level"):
            self._seed = gr.Number(0, label="Seed", min_width=110, precision=0)
            self.lock = gr.Checkbox(label="Lock seed", min_width=110)
        form.place("seed")
        self._generate = gr.Button("Generate", variant="primary", elem_id="generate")
        form.place("generate")
        fields["morph"] = gr.Dropdown([], label="Morph to", filterable=False)
        form.place("morph_label", "morph_seed")
        fields["loop"] = gr.Checkbox(label="Make seamless loops")
        fields["negative_prompt"] = gr.Textbox(label="Steer away from", max_lines=1)
        form.place("negative_prompt")
        fields["guidance"] = gr.Slider(0, 8, step=0.1, label="Guidance", buttons=[])
        fields["steps"] = gr.Slider(1, 64, step=1, label="Steps (more is finer)", buttons=[])
        with gr.Row():
            self._sfz = gr.Button("Download SFZ", size="sm", min_width=110)
            self._export = gr.Button("Download model", size="sm", min_width=110)
        form.place("export")
        panel(markup.hint(_KEYS), elem_id="keys")
        self._fields = fields

    def _lay_out_shaping(self) -> None:
        with gr.Column(elem_id="shaping", elem_classes="box", visible=False) as self._shaping:
            self._source = gr.Textbox(visible=False)
            self._source_card = panel(elem_id="source")
            self._shape = gr.Radio([], label="Shape it", elem_classes="segments")
            with gr.Row(elem_classes="level"):
                self._strength = gr.Slider(0, 1, 0.5, step=0.05, label="How far", buttons=[])
                self._added = gr.Number(2, label="Seconds to add", step=0.1, visible=False)
                self._start = gr.Number(0, label="From (s)", step=0.01, min_width=90, visible=False)
                self._end = gr.Number(0, label="To (s)", step=0.01, min_width=90, visible=False)
                self._apply = gr.Button("Make takes", variant="primary", scale=0, min_width=140)
                self._close = gr.Button("Close", scale=0, min_width=90)
            self._form.place("shape")
        invitation = markup.drop_zone("Drop a sound of your own here, to shape it")
        self._drop = panel(invitation, elem_id="own-sound", visible=False)
        self._form.place("own")

    def _listen(self) -> None:
        on, fields, lists = self._form.on, self._fields, self._lists
        self._controls = [*fields.values(), self._words, self._sfz, self._shape, self._seed]
        asked = [self.model, *fields.values(), self._seed, self.lock, self._shown]
        made = [*lists, self._seed, self.model]

        def of_cards(event: str) -> list[Any]:
            return sent_by(event, self._latest, self._earlier)

        latest = {"trigger_mode": "always_last"}
        choice = [self.model, self._seed, self.lock]
        on(self.model.change, self._choose, choice, self._controls, "model", **latest)
        enter = [fields[name].submit for name in "prompt negative_prompt bpm bars seconds".split()]
        press = [self._generate.click, self._seed.submit, fields["count"].submit, *enter]
        on(press, self._or_relist(self._press), asked, made, "generate", busy="latest")
        self._seed.input(None, None, self.lock, js="() => true")
        on(of_cards("more"), self._or_relist(self._more), asked, made, "takes", busy="latest")
        on(of_cards("star"), self._star, [self._shown], lists, "takes", trigger_mode="multiple")
        on(self._older.click, self._show_older, [self._shown], [*lists, self._shown], "takes")

        numbers = [self._strength, self._added, self._start, self._end]
        chosen = [self._shaping, self._source, self._source_card, self._start, self._end]
        selected = on(of_cards("shape"), self._select, [], chosen, "takes")
        brought = on(
            sent_by("files", self._drop), self._bring, [self._shown], [*chosen, *lists], "own"
        )
        for event in selected, brought:
            event.then(None, js="() => unhiss.showShaping()")
        on(self._close.click, lambda *_: {self._shaping: gr.update(visible=False)}, [], chosen)
        on(self._shape.change, self._show_numbers, [self._shape], numbers, **latest)
        on(
            sent_by("span", self._source_card),
            self._mark,
            [self.model],
            [self._shape, *numbers],
            "shape",
        )
        span: list[Any] = [self._shape, self._start, self._end]
        marking = "(shape, start, end) => unhiss.showSpan(shape == 'Replace a span', start, end)"
        gr.on([x.change for x in (*span, self._source_card)], None, span, js=marking)
        given = [*asked, self._source, self._shape, *numbers]
        on(self._apply.click, self._or_relist(self._reshape), given, made, "shape", busy="latest")

        download = self._form.download
        download(of_cards("zip"), self._zip, [], "takes")
        download(self._sfz.click, self._instrument, asked, "export")
        download(
            self._export.click, lambda x, _: self._studio.export(x[self.model]), asked, "export"
        )

    def refresh_on(
        self, triggers: Any, wanted: Callable[[Values], str | None], inputs: Any
    ) -> None:
        """Find the models and takes again, and go to the model that `wanted` names, if any."""

        def refresh(values: Values, _: Any) -> Values:
            last = next((x.model for x in self._library.batches("play") if x.model), None)
            offers, before = self._studio.offers("generator"), values[self.model]
            listed = choices(offers, wanted(values), before, self._studio.first, last)
            changes = {self.model: listed, **self._list(values)}
            changes |= {x: gr.update(visible=bool(offers)) for x in (self._side, self._drop)}
            changes[self._welcome] = gr.update(visible=not offers)
            return changes

        parts = [self.model, self._side, self._drop, self._welcome, *self._lists]
        self._form.on(triggers, refresh, [self.model, self._shown, *inputs], parts, "takes")

    def _choose(self, values: Values, _: Any) -> Values | None:
        """Show the model's controls, as they were when it was last played."""
        if not (path := values[self.model]):
            return None
        controls = self._studio.model(path).controls
        batches = itertools.islice(self._library.batches("play"), _BATCHES_RECALLED)
        last = next((x for x in batches if x.model == path and x.form), None)
        labels, notes = (controls.get(x, unhiss.Control()).choices for x in ("label", "note"))
        lists = {
            "label": [
                ("Any" if "prompt" in controls else "Each in turn", ""),
                *zip(labels, labels, strict=True),
            ],
            "note": [("Any", ""), *zip(notes, notes, strict=True)],
            "morph": [("Nothing", ""), ("Another seed", _ANOTHER_SEED)]
            + [(label, _A_LABEL + label) for label in labels],
        }
        usual: dict[str, Any] = {x: controls[x].usual for x in controls if x != "seconds"}
        usual |= {"count": 8, "loop": False}
        seconds = controls.get("seconds")
        if seconds:
            usual["seconds"] = int(100 * (seconds.usual or 0)) / 100
        if seconds and usual["seconds"] > _SHORT_SECONDS:
            usual["count"] = 4
        elif "steps" in usual:
            usual["steps"] = min(usual["steps"], _FEW_STEPS)
        usual["count"] = 2 if "bpm" in controls else usual["count"]
        changes = {}
        for name, field in self._fields.items():
            value, more = (usual | (last.form if last else {})).get(name), dict[str, Any]()
            if name in lists:
                value = value if value in dict(lists[name]).values() else ""
                more = {"choices": lists[name]}
            is_shown = name in controls or name in ("count", "morph")
            if isinstance(field, gr.Slider):  # It must reach the model's own value.
                value = field.minimum if value is None else value
                more = {"maximum": max(field.maximum, value)}
            changes[field] = gr.update(value=value, visible=is_shown, **more)
        words = controls["prompt"].choices if "prompt" in controls else ()
        shapes = [name for name, key in _SHAPES.items() if key in controls]
        is_held = values[self.lock] and values[self._seed]  # It is 0 just after a reload.
        return changes | {
            self._words: gr.update(value=markup.words(words), visible=bool(words)),
            self._sfz: gr.update(visible=bool(notes)),
            self._shape: gr.update(choices=shapes, value=shapes[0]),
            self._seed: last.keys["seed"] if last and not is_held else gr.skip(),
        }

    def _list(self, values: Values) -> Values:
        count = int(values[self._shown])
        batches = list(itertools.islice(self._library.batches("play"), count + 2))
        first = markup.empty("Press Generate", "Click a take to hear it, or press its number.")
        return {
            self._latest: markup.batch(batches[0]) if batches else first,
            self._earlier: "".join(map(markup.batch, batches[1 : count + 1])),
            self._older: gr.update(visible=len(batches) > count + 1),
        }

    def _or_relist(self, handler: Callable[[Values, Any], Values]) -> Callable[..., Values]:
        """If the model's run has been deleted, say so beside a list that no longer has it."""

        def handle(values: Values, sent: Any) -> Values:
            try:
                self._studio.model(values[self.model])
            except InputError as error:
                listed = choices(self._studio.offers("generator")) | {"value": None}
                return {self.model: listed} | self._form.report("model", error)
            return handler(values, sent)

        return handle

    def _asked(self, values: Values) -> dict[str, Any]:
        """The conditions that the controls set, as far as they differ from the model's own."""
        controls = self._studio.model(values[self.model]).controls
        given = {name: values[self._fields[name]] for name in _CONDITIONS if name in controls}
        keys = {name: value for name, value in given.items() if value not in ("", None)}
        own: dict[str, Any] = {
            name: x.usual for name, x in controls.items() if name in {"guidance", "steps"}
        }
        return {name: value for name, value in keys.items() if value != own.get(name)}

    def _press(self, values: Values, _: Any) -> Values:
        form = {name: values[field] for name, field in self._fields.items()}
        keys, controls = self._asked(values), self._studio.model(values[self.model]).controls
        seconds = 240 * (keys.get("bars") or 0) / (keys.get("bpm") or 120)
        if "seconds" in controls:
            usual = controls["seconds"].usual or 0
            seconds = usual if form["seconds"] is None else form["seconds"]
            keys |= {"seconds": seconds} if abs(seconds - usual) >= 0.01 else {}
        keys |= {"loop": True} if form["loop"] and "loop" in controls else {}
        keys["seed"], morph = self._next_seed(values), form["morph"] or ""
        if morph == _ANOTHER_SEED:
            keys["morph_seed"] = keys["seed"] + 1
        elif morph:
            keys["morph_label"] = morph.removeprefix(_A_LABEL)
        heading = "Morph" if morph else "New takes"
        return self._make(values, values[self.model], heading, keys, seconds, form=form)

    def _more(self, values: Values, sent: Any) -> Values:
        """As the take was asked for, by the model that made it."""
        take = self._library.take(sent["id"])
        asked = take.batch.keys if take.batch.model else self._asked(values)
        keys = {name: value for name, value in asked.items() if name in _CONDITIONS}
        keys |= {"label": take.sound.label} if take.sound.label and "prompt" not in keys else {}
        keys |= {"strength": _CLOSE_STRENGTH, "seed": self._next_seed(values)}
        keys |= {"loop": True} if asked.get("loop") else {}
        path, heading = take.batch.model or values[self.model], f"More like {_name(take)}"
        return self._make(values, path, heading, keys, take.sound.seconds, take)

    def _reshape(self, values: Values, _: Any) -> Values:
        """By the chosen model, with the controls as they stand."""
        take, shape = self._library.take(values[self._source]), values[self._shape]
        keys, seconds = self._asked(values), take.sound.seconds
        if take.sound.label in self._studio.model(values[self.model]).labels:
            keys = keys if "prompt" in keys else {"label": take.sound.label} | keys
        if shape == "Loop":
            keys["loop"], heading = True, "Loops of"
        elif shape == "Continue":
            if (added := values[self._added] or 0) <= 0:
                raise InputError("There is nothing to add. Give more than 0 seconds.")
            keys["seconds"], heading = (seconds := round(seconds + added, 4)), "Continuations of"
        elif shape == "Replace a span":
            start, end = sorted([values[self._start] or 0, values[self._end] or 0])
            keys["inpaint"], heading = [(start, end)], f"{start:g} to {end:g} s replaced in"
        else:
            keys["strength"], heading = values[self._strength], "Variations of"
        keys["seed"] = self._next_seed(values)
        return self._make(
            values, values[self.model], f"{heading} {_name(take)}", keys, seconds, take
        )

    def _next_seed(self, values: Values) -> int:
        return (values[self._seed] or 0) if values[self.lock] else secrets.randbelow(1_000_000)

    def _make(
        self,
        values: Values,
        path: str,
        heading: str,
        keys: dict[str, Any],
        seconds: float,
        source: Take | None = None,
        form: dict[str, Any] | None = None,
    ) -> Values:
        count = values[self._fields["count"]] or 0
        if not 1 <= count <= _MOST_TAKES:
            raise InputError(f"A press makes 1 to {_MOST_TAKES} takes. Change Takes.")
        if seconds >= LONGEST_SECONDS or count * seconds > _MOST_SECONDS_A_PRESS:
            raise InputError(
                f"Here a take lasts under {LONGEST_SECONDS // 60} minutes, and a press makes up to "
                f"{_MOST_SECONDS_A_PRESS // 60}. Ask for fewer or shorter ones, or use generate.py."
            )
        if "note" in keys and "label" not in keys and not heading.startswith("Morph"):
            count = max(1, count // (len(self._studio.model(path).labels) or 1))  # Each plays it.
        self._studio.make(path, heading, keys | {"n_samples": count}, source, form)
        return {self._seed: keys["seed"], **self._list(values)}

    def _star(self, values: Values, sent: Any) -> Values:
        self._library.set_favourite(sent["id"], sent["pressed"])
        return self._list(values)

    def _show_older(self, values: Values, _: Any) -> Values:
        more = {self._shown: values[self._shown] + 3 * _EARLIER}
        return more | self._list(more)

    def _select(self, _: Values, sent: Any) -> Values:
        take = self._library.take(sent["id"])
        quarter, card = take.sound.seconds / 4, markup.card(take, title=_name(take), is_wide=True)
        return {
            self._shaping: gr.update(visible=True),
            self._source: take.id,
            self._source_card: markup.grid([card], "wide"),
            self._start: round(quarter, 2),
            self._end: round(2 * quarter, 2),
        }

    def _bring(self, values: Values, sent: Any) -> Values:
        takes = [self._library.bring(*file, "play") for file in uploads(sent)]
        return self._select(values, {"id": takes[-1].id}) | self._list(values)

    def _show_numbers(self, values: Values, _: Any) -> Values:
        owners = {self._strength: "Vary", self._added: "Continue"}
        owners |= dict.fromkeys([self._start, self._end], "Replace a span")
        return {x: gr.update(visible=values[self._shape] == shape) for x, shape in owners.items()}

    def _mark(self, values: Values, sent: Any) -> Values:
        if "inpaint" not in self._studio.model(values[self.model]).controls:
            raise InputError("This model makes whole notes or loops, so it replaces no span.")
        return {self._shape: "Replace a span", self._start: sent["start"], self._end: sent["end"]}

    def _zip(self, _: Values, sent: Any) -> Path:
        batch = self._library.take(sent["id"]).batch
        return self._studio.zip(f"{batch.model_name} {batch.keys.get('seed')}", batch.takes)

    def _instrument(self, values: Values, _: Any) -> Path:
        label = values[self._fields["label"]] or None
        return self._studio.instrument(values[self.model], label, values[self._seed])


def _name(take: Take) -> str:
    return f"take {take.number + 1}, {take.sound.title}" if take.batch.model else take.sound.title
