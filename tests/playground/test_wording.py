"""The page's own names and sentences."""

from pathlib import Path

import unhiss
from unhiss.evaluation.verdict import Verdict
from unhiss.playground import markup
from unhiss.playground.command import read_settings
from unhiss.playground.studio import Studio
from unhiss.playground.trainings import Status, Training, Trainings


def _run(folder, verdict=None):
    return unhiss.Run(Path(folder), folder.split("_")[0], "generator", 9, 5, 1, (), verdict)


def test_a_distilled_model_is_told_from_its_teacher_in_a_word(tmp_path, monkeypatch):
    folders = "kit_frame_w160_class_distilled", "kit_frame_w160_class", "cello_frame_w192"
    monkeypatch.setattr(unhiss, "find_runs", lambda _: [_run(x) for x in folders])
    offers = Studio(read_settings([f"train.root={tmp_path}"]), tmp_path).offers("generator")
    assert [offer.name for offer in offers.values()] == ["kit distilled", "kit", "cello"]


def test_a_folder_gives_a_tidy_name(tmp_path):
    trainings = Trainings(read_settings([f"train.root={tmp_path}"]))
    assert trainings.free_name("Jo's 808s, (wet) & dry") == "Jos 808s wet dry"


def test_the_verdict_names_the_button_that_trains_on():
    run = _run("kit", Verdict.IMPROVING.sentence())
    shown = markup.progress(Status(Training("kit", [], 5, "."), "finished", run, "", "", ""))
    assert "train as long again" in shown and "train.max_minutes" not in shown
