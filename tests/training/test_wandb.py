import gzip
import json
import logging
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
import wandb
from wandb.cli.cli import cli

from unhiss.configs.schema import WandbConfig
from unhiss.evaluation.command import main as evaluate
from unhiss.reporting.dashboard import workspace
from unhiss.reporting.wandb_run import WandbRun


@pytest.fixture(autouse=True)
def fresh_wandb():
    yield
    wandb.teardown()


def offline_runs(run):
    return sorted((run / "wandb").glob("offline-run-*"))


@pytest.fixture
def records(capfd, monkeypatch):
    for name in None, "wandb":  # The command adds its own log to both.
        monkeypatch.setattr(
            logging.getLogger(name), "handlers", logging.getLogger(name).handlers[:]
        )

    def read(folder):
        capfd.readouterr()
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.main(["leet", "inspect", "--json", str(folder)])
        return [json.loads(line) for line in capfd.readouterr().out.splitlines()]

    return read


def test_an_offline_run_holds_every_key_and_resuming_continues_it(project, records):
    for steps in 1, 2:
        project.train("wandb.mode=offline", f"train.n_iters={steps}", "generate.n_samples=2")
    folders = offline_runs(project.run())
    # A folder's name is no guide: it gets a suffix when two runs start within one second.
    started = [row["run"] for folder in folders for row in records(folder) if row["type"] == "run"]
    assert len(folders) == 2 and len({run["run_id"] for run in started}) == 1
    logged = {}
    for record in records(folders[-1]):
        if record["type"] == "history" and record["history"]["item"]["step"] == 2:
            logged |= record["history"]["item"]
    for key in "loss", "log_loss", "learning_rate", "grad_norm", "examples_per_second":
        assert isinstance(logged[f"train/{key}"], float)
    local = [json.loads(row) for row in (project.run() / "metrics.jsonl").read_text().splitlines()]
    assert logged["train/loss"] == local[-2]["train/loss"]
    assert logged["val/loss"] == local[-1]["val/loss"]
    clips = logged["inference/audio.audio"]
    assert [clip["caption"] for clip in clips] == ["high", "low"]
    assert soundfile.info(folders[-1] / "files" / clips[0]["path"]).samplerate == 8000
    assert (folders[-1] / "files" / logged["inference/spectrograms.path"]).is_file()


def dashboard_keys(view):
    panels = [panel for section in view.sections for panel in section.panels]
    names = [getattr(x, "media_keys", None) or [x.x, *x.y] for x in panels]
    return {getattr(name, "name", name) for row in names for name in row}


@pytest.mark.parametrize("is_vocoder", [False, True])
def test_one_offline_run_holds_every_key_of_the_dashboard(
    project, write_audio, records, is_vocoder
):
    time = np.arange(12_000 if is_vocoder else 2000) / 8000
    for take in range(2 if is_vocoder else 80):
        audio = np.sin(2 * np.pi * (200 + take) * time) * np.sin(9 * time) ** 2 / 2
        write_audio(project.root / "more" / ("low", "high")[take % 2] / f"{take}.wav", audio)
    kind = ["experiment=vocoder", "dataset.sampling_rate=8000"] if is_vocoder else []
    steps = "train.n_iters=2", "train.batch_size_per_gpu=16"  # Enough for each range of noise.
    project.train(*kind, *steps, "wandb.mode=offline", "generate.n_samples=2")
    source = [f"generate.checkpoint={project.run()}", f"evaluate.reference={project.root}/more"]
    evaluate([*source, "generate.n_samples=80"])
    fixed = [
        f"generate.{key}" for key in ("guidance=1", "autoguidance=1", "steps=1", "n_samples=6")
    ]
    evaluate([*source, "evaluate.task=sweep", "evaluate.sigma_rels=[0]", *fixed])
    rows = [row for folder in offline_runs(project.run()) for row in records(folder)]
    ids = [row["run"]["run_id"] for row in rows if row["type"] == "run"]
    assert len(ids) == 3 and len(set(ids)) == 1
    items = [row["history"]["item"] for row in rows if row["type"] == "history"]
    logged = {key.partition(".")[0] for item in items for key in item}
    wanted = dashboard_keys(workspace("team", "unhiss", is_vocoder, not is_vocoder))
    assert len(wanted) > 15 and wanted <= logged


def test_each_job_of_a_multirun_has_its_own_folder_and_run(project, records):
    project.train("-m", "wandb.mode=offline", "train.n_iters=1", "train.learning_rate=0.01,0.02")
    ids = set()
    for rate in 0.01, 0.02:
        (folder,) = offline_runs(project.run(f"tones_learning_rate-{rate}_frame"))
        (run,) = (record["run"] for record in records(folder) if record["type"] == "run")
        assert run["config"]["update"]["train"]["learning_rate"] == rate
        ids.add(run["run_id"])
    assert len(ids) == 2


def test_it_is_off_by_default(trained):
    assert not (trained.run() / "wandb").exists()


class FakeServer(BaseHTTPRequestHandler):
    """Just enough of W&B's API for the real client to create, resume and stream a run."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body)
        rows, runs = self.server.rows, self.server.runs
        chunk = request.get("files", {}).get("wandb-history.jsonl", {})
        for number, line in enumerate(chunk.get("content", []), chunk.get("offset", 0)):
            self.server.lines[number] = line  # A line that is sent again replaces the first.
            rows.append((self.path.split("/")[-2], json.loads(line)))
        project = {"name": "unhiss", "entity": {"name": "team"}}
        data = {"viewer": {"id": "1", "entity": "team", "flags": "{}", "teams": {"edges": []}}}
        data["serverInfo"] = {"features": []}
        data["createRunFiles"] = {"runID": "1", "uploadHeaders": [], "files": []}
        if "upsertBucket" in request.get("query", "") and (
            name := request["variables"].get("name")
        ):
            runs.add(name)
            data["upsertBucket"] = {"bucket": {"id": name, "name": name, "project": project}}
        if "RunResumeStatus" in request.get("query", "") and runs:
            bucket = {
                "historyLineCount": len(rows),
                "historyTail": json.dumps([json.dumps(rows[-1][1])]),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "eventsTail": "[]",
                "summaryMetrics": "{}",
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            data["model"] = project | {"bucket": bucket}
        if "upsertView" in request.get("query", ""):
            self.server.views.append(request["variables"])
            data["upsertView"] = {"view": {"id": "1", "name": request["variables"]["name"]}}
        reply = json.dumps({"data": data}).encode()
        self.send_response(403 if self.server.refuses and "upsertBucket" in data else 200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeServer) as server:
        server.rows, server.views, server.runs, server.refuses = [], [], set(), False
        server.lines = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        wandb.teardown()
        server.shutdown()


def test_online_a_resume_continues_the_run_even_from_an_earlier_step(project, server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    common = [
        "wandb.mode=online",
        "train.iters_per_ckpt=1",
        "train.iters_per_logging=1",
        "train.ema=karras",
    ]
    project.train(*common, "train.n_iters=2")
    project.train(*common, "train.n_iters=3", "train.ckpt_iter=1")
    assert len(server.runs) == 1 and {name for name, _ in server.rows} == server.runs
    assert [row["step"] for _, row in server.rows if "train/loss" in row] == [1, 2, 2, 3]
    assert [row["_step"] for _, row in server.rows] == list(range(8))


def test_syncing_the_parts_of_an_offline_run_keeps_them_all(tmp_path, server, monkeypatch):
    for steps in (1, 2), (3, 4):
        part = WandbRun(WandbConfig(mode="offline"), tmp_path, "abc")
        for step in steps:
            part.log(step, {"train/loss": 1 / step})
        part.close()
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    command = [sys.executable, "-m", "wandb", "sync", *offline_runs(tmp_path)]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=90)
    assert [(row["_step"], row["step"]) for _, row in server.rows] == [(n, n + 1) for n in range(4)]
    assert len(server.lines) == 4


def test_the_dashboard_is_saved_to_the_project(server, monkeypatch, refusal, capsys):
    assert "wandb login" in refusal(evaluate, ["evaluate.task=dashboard"])
    wandb.teardown()
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    evaluate(["evaluate.task=dashboard", "experiment=vocoder", "wandb.project=voices"])
    (view,) = server.views
    assert (view["entityName"], view["projectName"]) == ("team", "voices")
    assert "eval/pesq" in view["spec"] and "/team/voices?nw=" in capsys.readouterr().out


def test_a_server_that_refuses_the_run_leaves_an_offline_one(project, server, monkeypatch, records):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    server.refuses = True
    project.train("wandb.mode=online", "train.n_iters=1")
    (folder,) = offline_runs(project.run())
    assert any(record["type"] == "history" for record in records(folder))


def test_online_without_a_key_never_prompts_and_logs_offline(project, server):
    terminal, keyboard = pytest.importorskip("pty").openpty()
    process = project.start("wandb.mode=online", "train.n_iters=1", stdin=keyboard, stderr=keyboard)
    try:
        output = process.communicate(timeout=90)[0]
    finally:
        process.kill()
        os.close(terminal)
        os.close(keyboard)
    assert process.returncode == 0 and "wandb login" in output
    assert offline_runs(project.run()) and not server.runs
