"""Train: from a folder to a model, with its progress and previews."""

import hashlib
import os
import shutil
import threading
from pathlib import Path, PurePosixPath
from typing import Any

import gradio as gr

import unhiss
from unhiss.errors import InputError
from unhiss.inference.keeping import keep, numbered
from unhiss.paths import user_path
from unhiss.playground import markup
from unhiss.playground.library import Library, worth_drawing
from unhiss.playground.studio import Studio
from unhiss.playground.trainings import Status, Trainings
from unhiss.playground.widgets import DIRECT, Form, Values, panel, sent_by, uploads
from unhiss.storage.names import path_part

_EXPERIMENTS = {
    "folder": "Make sounds like these",
    "text": "Make sounds that I describe",
    "instrument": "Play any note",
    "loops": "Make loops at any tempo",
    "denoise": "Remove noise",
    "upsample": "Bring back highs",
    "restore": "Mend noise, highs, clipping and dropouts",
    "vocoder": "Vocode mels",
}
_RESUMING = {"finished": "Train as long again", "deleted": "Start again", "failed": "Try again"}
_DEMO_MINUTES, _MOST_PREVIEWS = 1.5, 9


class TrainTab:
    def __init__(self, studio: Studio, trainings: Trainings) -> None:
        self._studio, self._trainings, self._form = studio, trainings, Form()
        self._previews = Library(studio.scratch / "previews")
        self._drawn: dict[object, str] = {}
        self._drawing = threading.Lock()
        with gr.Row(elem_classes="split"):
            with gr.Column(elem_classes=["side", "broad"]):
                self._lay_out_start()
            with gr.Column(elem_classes="stage"):
                self._lay_out_progress()
        self._listen()

    def _lay_out_start(self) -> None:
        invitation = markup.drop_zone("Drop sounds or a folder here", takes_folders=True)
        self._drop = panel(invitation, elem_id="sounds")
        with gr.Row(elem_classes="level"):
            self.folder = gr.Textbox(label="Or name a folder", max_lines=1, placeholder="~/Samples")
            self._read = gr.Button("Read", scale=0, min_width=80)
        self._form.place("folder")
        self._found = panel(elem_id="found")
        with gr.Column(visible=False) as self._plan:
            goals = [(goal, name) for name, goal in _EXPERIMENTS.items()]
            self._experiment = gr.Dropdown(goals, label="Learn to", filterable=False)
            with gr.Row():
                self._name = gr.Textbox(label="Name", max_lines=1, scale=2)
                self._minutes = gr.Number(10, label="Minutes", min_width=90, step=0.5)
            self._form.place("name", "max_minutes")
            self._start = gr.Button("Start training", variant="primary")
        self._form.place("start")

    def _lay_out_progress(self) -> None:
        self.chosen = gr.Dropdown([], label="Training", filterable=False, visible=False)
        self._progress = panel(elem_id="progress")
        with gr.Row(elem_classes="buttons"):
            self.play = gr.Button("Use this model", variant="primary", visible=False)
            self._stop = gr.Button("Stop", visible=False)
            self._resume = gr.Button("Resume", visible=False)
        self._form.place("training")
        self._heard, self._log = panel(elem_id="previews"), panel(elem_id="log")
        self._seen, self.timer = gr.Textbox(visible=False), gr.Timer(1, active=False)
        self._status = [self._progress, self.play, self._stop, self._resume, self._heard, self._log]
        self._status += [self._seen, self.timer]

    def _listen(self) -> None:
        on, listed = self._form.on, [self.chosen, *self._status]
        found = [self.folder, self._found, self._plan, self._experiment, self._name]
        reading = [self.folder.submit, self._read.click]
        on(
            reading,
            lambda x, _: self._survey(x[self.folder]),
            [self.folder],
            found,
            "folder",
            busy="found",
        )
        on(sent_by("files", self._drop), self._gather, [], found, "folder", busy="found")
        plan = [self.folder, self._experiment, self._name, self._minutes]
        started = on(self._start.click, self._begin, plan, [*listed, self._name], "start")
        started.then(None, js="() => unhiss.show('#progress')")
        on(
            self.chosen.input,
            lambda x, _: self._list(x[self.chosen]),
            listed[:1],
            listed,
            "training",
        )
        on(self._stop.click, self._halt, [self.chosen], listed, "training")
        on(self._resume.click, self._go_on, [self.chosen], listed, "training")
        # Not through the form, as a tick must leave its errors standing.
        watched = [self.chosen, self._seen]
        self.timer.tick(self._tick, watched, self._status, **DIRECT)

    def refresh_on(self, triggers: Any) -> None:
        parts = [self.chosen, *self._status]
        self._form.on(
            triggers, lambda x, _: self._list(x[self.chosen]), parts[:1], parts, "training"
        )

    def demo_on(self, trigger: Any) -> Any:
        def begin(*_: Any) -> Values:
            if not self._trainings.active():
                name = self._trainings.free_name("quickstart")
                self._trainings.start(name, "quickstart", None, _DEMO_MINUTES)
            return self._list(None)

        return self._form.on(trigger, begin, [], [self.chosen, *self._status], "training")

    def run_of(self, values: Values) -> unhiss.Run | None:
        return self._trainings.status(values[self.chosen]).run

    def _gather(self, _: Values, sent: Any) -> Values:
        """Store dropped files as a folder, with the subfolders that they came in."""
        files = [(x, PurePosixPath(name.strip("/") or "sound").parts) for x, name in uploads(sent)]
        tops = {parts[0] if parts[1:] else None for _, parts in files}
        top = tops.pop() if len(tops) == 1 else None
        wanted = self._studio.settings.folder / "sounds" / path_part(top or "sounds")
        folder = next(path for path in numbered(wanted) if not path.exists())
        for upload, parts in files:
            *inner, name = parts[1:] if top else parts
            stem, suffix = os.path.splitext(name)  # noqa: PTH122
            stems = numbered(folder.joinpath(*map(path_part, [*inner, stem])))
            ending = f".{path_part(suffix[1:])}" if suffix else ""
            with upload.open("rb") as contents:
                keep(contents, (x.with_name(x.name + ending) for x in stems))
        changes = self._survey(str(folder))
        if self._name not in changes:
            shutil.rmtree(folder)
        return changes

    def _survey(self, folder: str) -> Values:
        try:
            if not (folder := folder.strip().strip("\"'")):
                raise InputError("No folder is named yet. Type its path, or drop it above.")
            found = unhiss.survey(folder)
        except InputError as error:
            nothing = {self._found: "", self._plan: gr.update(visible=False)}
            return nothing | self._form.report("folder", error)
        return {
            self.folder: folder,
            self._found: markup.survey(found),
            self._plan: gr.update(visible=True),
            self._experiment: found.experiment,
            self._name: self._trainings.free_name(user_path(folder).resolve().name),
        }

    def _begin(self, values: Values, _: Any) -> Values:
        name, folder = values[self._name].strip(), user_path(values[self.folder]).absolute()
        if not (values[self.folder] and folder.is_dir()):
            raise InputError(f"{values[self.folder]!r} is not a folder. Check the path.")
        if not ((active := self._trainings.active()) and active.name == name):  # A double click.
            self._trainings.start(name, values[self._experiment], folder, values[self._minutes])
        return self._list(name)

    def _halt(self, values: Values, _: Any) -> Values:
        self._trainings.stop(values[self.chosen])
        return self._list(values[self.chosen])

    def _go_on(self, values: Values, _: Any) -> Values:
        if not self._trainings.status(values[self.chosen]).is_active:
            self._trainings.resume(values[self.chosen])
        return self._list(values[self.chosen])

    def _list(self, wanted: str | None) -> Values:
        names = [training.name for training in self._trainings.all()]
        name = wanted if wanted in names else next(iter(names), None)
        listed = gr.update(choices=names, value=name, visible=len(names) > 1)
        return {self.chosen: listed} | self._tick(name, "")

    def _tick(self, name: str | None, seen: str) -> Values:
        """`seen` stands for the previews that this tab has, which are not sent again."""
        try:
            status = self._trainings.status(name or "")
        except InputError:
            invitation = "Its progress and previews appear here. It goes on if you close the page."
            buttons = self.play, self._stop, self._resume
            nothing: Values = {button: gr.update(visible=False) for button in buttons}
            nothing |= {self._heard: "", self._log: "", self.timer: gr.update(active=False)}
            return nothing | {self._progress: markup.empty("No training yet", invitation)}
        previews, is_active = self._draw(status), status.is_active
        digest = hashlib.sha256(previews.encode()).hexdigest()
        resuming = _RESUMING.get(status.state, "Resume")
        return {
            self._progress: markup.progress(status),
            self.play: gr.update(visible=bool(status.run and status.run.step)),
            self._stop: gr.update(visible=is_active),
            self._resume: gr.update(value=resuming, visible=not is_active),
            self._heard: gr.skip() if digest == seen else previews,
            self._log: markup.log(status),
            self._seen: digest,
            self.timer: gr.update(active=is_active),
        }

    def _draw(self, status: Status) -> str:
        """Copies of the last previews, since nothing in a run folder is served."""
        if not (status.run and (files := status.run.previews)):
            return markup.hint("The first previews are on their way.") * status.is_active
        top = Path(os.path.commonpath([file.parent for file in files]))
        with self._drawing:
            if (key := (status.training.started_at, files)) not in self._drawn:
                try:
                    with self._previews.new_batch("train", "Previews") as batch:
                        drawn = worth_drawing(shown := _of_each_folder_in_turn(files))
                        for number, file in enumerate(shown):
                            copy = shutil.copy(file, batch.folder / f"{number}{file.suffix}")
                            title = file.stem if file.parent == top else file.parent.name
                            batch.add(Path(copy), title, drawn)
                except (InputError, OSError):  # The run is being deleted.
                    return ""
                cards = markup.grid(markup.card(take) for take in batch.takes)
                self._drawn[key] = (
                    f'<section class="batch"><h2>Latest previews</h2>{cards}</section>'
                )
            return self._drawn[key]


def _of_each_folder_in_turn(files: tuple[Path, ...]) -> list[Path]:
    turn = {x: [other for other in files if other.parent == x.parent].index(x) for x in files}
    return sorted(files, key=turn.__getitem__)[:_MOST_PREVIEWS]
