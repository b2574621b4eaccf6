import csv
import json
import shutil
from html.parser import HTMLParser

import pytest
import torch
import yaml

import unhiss
from unhiss.evaluation.command import main as evaluate
from unhiss.inference.pipeline import Sample
from unhiss.reporting.gallery import Gallery
from unhiss.storage.history import History
from unhiss.storage.patterns import matching_paths
from unhiss.storage.results import write_result


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.charts = [], [], {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "svg":
            self.texts = self.charts[dict(attributes)["aria-label"]] = []

    def handle_endtag(self, tag):
        self.texts = [] if tag == "svg" else self.texts

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def new_run(trained, tmp_path, monkeypatch):
    """Makes a run in `exp/` from the trained one's last checkpoint, with other keys."""
    monkeypatch.chdir(tmp_path)

    def make(name, changes=None, values=None, version=None):
        (run := tmp_path / "exp" / name / "checkpoint").mkdir(parents=True)
        shutil.copy(trained.run() / "checkpoint/300.pkl", run)
        record = yaml.safe_load((trained.run() / "config.yaml").read_bytes())
        for key, value in (changes or {}).items():
            record[key.split(".")[0]][key.split(".")[1]] = value
        record["format_version"] = version or record["format_version"]
        (run.parent / "config.yaml").write_text(yaml.safe_dump(record))
        if values:
            History(run.parent).append(300, values)
        return run.parent

    return make


@pytest.fixture
def compare(tmp_path, capsys):
    def run(pattern="exp/*", *more, stem="exp/comparisons/comparison_1"):
        capsys.readouterr()
        evaluate(["evaluate.task=compare", f"evaluate.runs={pattern}", *more])
        with (tmp_path / f"{stem}.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return capsys.readouterr().out, rows, Page(tmp_path / f"{stem}.html")

    return run


def store_scores(run, step, kad, embedding="spectral", verdict=""):
    figures = {"kad": {"model": {"value": kad, "error": 0.5}, "real": {"value": 0, "error": 1}}}
    record = {"about": "", "embedding": embedding, "figures": figures, "verdict": verdict}
    write_result(run / "evaluation" / str(step), "scores", record)


def test_a_trained_run_is_listed_as_it_was_stored(trained, compare, tmp_path):
    _, (row,), page = compare(
        trained.run(), f"generate.output_dir={tmp_path}/to", stem="to/comparison_1"
    )
    history, network = History(trained.run()), unhiss.load(trained.run())._diffusion.backbone
    assert (row["run"], row["steps"]) == (trained.run().name, "300")
    assert int(row["parameters"]) == sum(x.numel() for x in network.parameters())
    assert float(row["val/loss"]) == history.series("val/loss")[300]
    assert float(row["minutes"]) == history.series("train/minutes")[300]
    assert list(page.charts) == ["Training loss", "Val. loss"]


def test_runs_are_set_side_by_side_with_the_keys_that_differ(new_run, compare, tmp_path):
    for number in 10, 2:
        changes = {"train.learning_rate": number / 1000, "train.name": f"abl{number}"}
        values = {"val/loss": number / 8, "val/kad": number, "verdict": "It is still improving."}
        run = new_run(f"abl{number}_frame", changes, values)
        sounds = [Sample(0, "low", torch.rand(1, 2000))]
        Gallery(run).add(300, sounds, sounds, 8000, None)
        store_scores(run, 100, 99.0)
        store_scores(run, 300, -number, verdict="It has levelled off." * (number == 2))
    new_run("other")
    text, rows, page = compare("exp/abl*")
    assert rows[0] | {"parameters": "", "format_version": ""} == {
        "run": "abl2_frame",
        "train.learning_rate": "0.002",
        "steps": "300",
        "parameters": "",
        "val/loss": "0.25",
        "val/kad": "2",
        "scored_step": "300",
        "eval/kad": "-2",
        "eval/kad_error": "0.5",
        "verdict": "levelled off",
        "format_version": "",
    }
    assert len(rows) == 2 and rows[1]["verdict"] == "still improving"
    table = [line.split() for line in text.splitlines()]
    assert ["Run", "abl2", "abl10"] in table and ["train.learning_rate", "0.002", "0.01"] in table
    assert "same letter" not in text
    assert {"abl2", "abl10"} < set(page.charts["Val. loss"]) and page.tags.count("audio") == 3

    (earlier := tmp_path / "exp/comparisons/comparison_1.html").write_text("mine")
    text, rows, _ = compare("exp/*", stem="exp/comparisons/comparison_2")
    assert earlier.read_text() == "mine" and len(rows) == 3 and "not runs" not in text


def test_figures_that_cannot_be_compared_are_kept_apart(new_run, compare):
    changes = {
        "a": {},
        "b": {"dataset.data_path": "/moved", "model.depth": 2, "diffusion.sigma_min": 0.1},
        "c": {"diffusion.process": "edm"},
        "d": {"model.representation": "complex"},
        "e": {},
    }
    for name, changed in changes.items():
        run = new_run(name, changed, {"val/loss": 1.0, "val/kad": 1.0})
        store_scores(run, 300, 1.0, "log_mel" if name == "b" else "spectral")
    checkpoint = torch.load(run / "checkpoint/300.pkl")
    checkpoint["training"]["files"] += 1
    torch.save(checkpoint, run / "checkpoint/300.pkl")
    text, rows, page = compare()
    groups = [
        "".join(x[f"{key}_group"] for x in rows) for key in ("val/loss", "val/kad", "eval/kad")
    ]
    assert groups == ["aabcd", "aaaab", "abaac"]
    for note in "data, representation, process.", "differ in data.", "data, embedding.":
        assert note in text
    assert {"a", "b", "c"} & set(page.charts["Val. loss (a)"]) == {"a", "b"}


def test_a_loss_weighting_keeps_only_the_training_losses_apart(new_run, compare):
    for name in "default", "min_snr":
        new_run(name, {"train.weighting": name}, {"train/loss": 1.0, "val/loss": 1.0})
    text, rows, page = compare()
    assert "val/loss_group" not in rows[0] and "Training loss: compare only" in text
    assert list(page.charts) == ["Training loss (a)", "Training loss (b)", "Val. loss"]


def test_old_damaged_and_unfinished_runs_and_those_of_plugins(new_run, compare, tmp_path):
    new_run("a_now", values={"val/kad": 3.0, "train/loss": 1.0})
    old = new_run("b_old", version=1)
    record = yaml.safe_load((old / "config.yaml").read_text())
    del record["model"]["auto"], record["augment"]["transpose"], record["train"]["example_seconds"]
    (old / "config.yaml").write_text(yaml.safe_dump(record))
    (old / "metrics.jsonl").write_text(json.dumps({"step": 300, "val/kad": 7.0}) + "\n")
    new_run("c_plugin", {"model.backbone": "absent", "model.taps": 5})
    damaged = new_run("d_damaged")
    (damaged / "config.yaml").write_text("[")
    (damaged / "checkpoint/400.pkl").write_text("cut")
    shutil.rmtree(new_run("e_begun", values={"train/loss": 2.0}) / "checkpoint")
    new_run("f_newer", version=99)
    (tmp_path / "exp/notes").mkdir()
    text, rows, _ = compare()
    assert [row["run"][0] for row in rows] == list("abcde")
    differing = [key for key in rows[0] if "." in key]
    assert differing == ["model.backbone", "model.inpainting", "generate.phase", "model.taps"]
    assert (rows[1]["val/kad"], rows[1]["val/kad_log_mel"]) == ("", "7.0")
    assert [row["model.taps"] for row in rows] == ["", "", "5", "", ""]
    assert {row["parameters"] for row in rows[:4]} == {rows[0]["parameters"]} != {""}
    for note in "400.pkl cannot be read", "f_newer is left out", "not runs: exp/notes", "a column":
        assert note in text
    assert "same letter" not in text


def test_names_stay_text(new_run, compare):
    names = ["<img src=x>&amp;", "=1+1", '@a,"b"', "\x1b[31m\nred"]
    for name in names:
        new_run(name, {"dataset.how_to_get": f"-{name}"}, {"val/loss": 1.0})
    text, rows, page = compare()
    assert [row["run"] for row in rows] == [r"\x1b[31m\nred", names[0], "'=1+1", '\'@a,"b"']
    assert all(row["dataset.how_to_get"].startswith("'-") for row in rows)
    assert "img" not in page.tags and {*names[:3]} < {*page.charts["Val. loss"]}
    assert "\x1b" not in text and "\nred" not in text


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("my [x]/abl[1]*", ["abl[1]"]),
        ("my [x]/abl[12]", ["abl1", "abl2"]),
        ("my [x]/{abl2,abl1}/", ["abl2", "abl1"]),
        ("my [x]/{a,b}", ["{a,b}"]),
        ("**/abl?", ["abl1", "abl2"]),
        ("my [x]/../*/abl1", ["abl1"]),
        ("my [x]/none*", []),
    ],
)
def test_brackets_are_text_where_a_name_has_them(tmp_path, pattern, names):
    for name in "abl[1]", "abl1", "abl2", "{a,b}":
        (tmp_path / "my [x]" / name).mkdir(parents=True)
    assert [path.name for path in matching_paths(f"{tmp_path}/{pattern}")] == names


def test_bad_requests_are_refused(new_run, refusal, tmp_path):
    new_run("a")
    (tmp_path / "file").touch()
    for keys, message in {
        "task=compare": "needs run folders",
        "runs=exp/*": "is for evaluate.task=compare",
        "task=compare runs=exp/x*": "matches no folder",
        "task=compare runs=exp": "not runs: exp",
    }.items():
        assert message in refusal(evaluate, [f"evaluate.{key}" for key in keys.split()])
    typed = "evaluate.task=compare evaluate.runs=exp/a generate.output_dir=file generate.seed=1"
    message = refusal(evaluate, typed.split())
    assert "Cannot write to file" in message and "ignores generate.seed" in message
