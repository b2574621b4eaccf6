"""The playground as a user meets it. Any request to another origin is blocked, and fails a test."""

import json
import os
import re
import shlex
import shutil
import socket
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

import unhiss
from unhiss.configs.command_line import parse_jobs
from unhiss.inference.command import main as generate
from unhiss.playground.command import read_settings
from unhiss.playground.trainings import Trainings

TINY = "model.width=32 model.depth=1 train.batch_size_per_gpu=4 train.validation_size=4".split()
TINY += "train.iters_per_ckpt=150 train.learning_rate=0.01 train.warmup_iters=2".split()
PATIENCE = 120_000  # Milliseconds, for a busy machine.
LAPTOP = {"width": 1366, "height": 768}
DROPPED = """bytes => {
    const dropped = new DataTransfer();
    dropped.items.add(new File([new Uint8Array(bytes)], 'my, ${own}.wav'));
    return dropped;
}"""
MICROPHONE = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@contextmanager
def playground(root, *overrides, port=0):
    from unhiss.playground.server import serving

    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    settings = read_settings([f"play.port={port}", f"train.root={root}", *overrides])
    with serving(settings) as address:
        yield address, settings


class User:
    def __init__(self, context, address, scratch):
        self.context, self.scratch, self.faults = context, scratch, []
        self.address = address
        context.route(re.compile(f"^(?!{re.escape(address)}/)"), self._refuse)
        context.on("weberror", lambda error: self.faults.append(error.error.message))
        context.on("console", self._note_blocked)
        self.page = self.open()

    def _refuse(self, route):
        self.faults.append(route.request.url)
        route.abort()

    def _note_blocked(self, message):
        self.faults += [message.text] * ("Content Security Policy" in message.text)

    def open(self, query=""):
        page = self.context.new_page()
        page.goto(f"{self.address}/{query}")
        return page

    def field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).filter(visible=True).first

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option).first.click()

    def model(self, name, control):
        """Choose it, and wait for a control that the one before did not have."""
        self.choose("Model", name)
        expect(self.field(control)).to_be_visible()

    def take(self, number):
        return self.page.locator("#latest .take").nth(number)

    def makes(self, act):
        """The new batch, once its first take has been decoded."""
        before = self.page.evaluate("document.querySelector('#latest .batch')?.dataset.id")
        act()
        fresh = self.page.locator(f"#latest .batch:not([data-id='{before}'])")
        problem = self.page.locator(".problem").filter(visible=True)
        expect(self.page.locator("#latest")).to_have_attribute("aria-busy", "false")
        expect(fresh.locator("[data-ready]").first).to_be_visible()
        assert not problem.all_inner_texts()
        return fresh

    def downloads(self, control):
        with self.page.expect_download() as started:
            control.click()
        started.value.save_as(file := self.scratch / started.value.suggested_filename)
        return file

    def checks(self, result):
        """The last take's audio, which the shown command must write again byte for byte."""
        file = self.downloads(result.locator(".download").last)
        program, *arguments = shlex.split(result.locator(".command code").text_content())
        assert program == "unhiss-generate"
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.scratch)
            generate(arguments)
        folder = self.scratch / arguments[-1].removeprefix("generate.output_dir=")
        again = folder / result.locator(".command samp").last.text_content()
        assert again.read_bytes() == file.read_bytes()
        audio = soundfile.read(file)[0]
        assert np.abs(audio).max() > 1e-3
        return audio, " ".join(arguments)


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=MICROPHONE)


@contextmanager
def visiting(browser, address, scratch):
    with browser.new_context(viewport=LAPTOP, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE)
        yield (user := User(context, address, scratch))
    assert not user.faults


@pytest.fixture(scope="module")
def served(runs, tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "my, runs"
    shutil.copytree(runs["hits"].parent, root)
    with playground(root) as (address, settings):
        yield address, settings


@pytest.fixture(scope="module")
def visitor(browser, served, tmp_path_factory):
    with visiting(browser, served[0], tmp_path_factory.mktemp("downloads")) as user:
        yield user


@pytest.fixture
def user(visitor):
    visitor.tab("Play")
    yield visitor
    assert not visitor.faults


def test_from_a_folder_to_a_wav_through_a_stop_and_a_restart(browser, folders, tmp_path):
    pack, root = shutil.copytree(folders / "plain", tmp_path / "My Pack"), tmp_path / "exp"
    (pack / "low/broken.wav").write_text("no audio")
    with ExitStack() as always, ExitStack() as first:
        address, settings = first.enter_context(playground(root, *TINY))
        always.callback(end_trainings, trainings := Trainings(settings))
        user = always.enter_context(visiting(browser, address, tmp_path))
        expect(user.button("Train the demo")).to_be_visible()
        user.button("Use my own sounds").click()
        user.field("Or name a folder").fill(str(tmp_path / "absent"))
        user.button("Read").click()
        expect(user.page.locator("#folder-place")).to_contain_text("is not a folder")
        user.page.locator("#sounds [webkitdirectory]").set_input_files(pack)
        expect(user.page.locator("#found")).to_contain_text(re.compile(r"12 files.*low \(6\)"))
        expect(user.page.locator("#found li")).to_contain_text("low/broken.wav")
        expect(user.field("Learn to")).to_have_value("Make sounds like these")
        user.button("Start training").dblclick()
        expect(user.page.locator("#previews .take").first).to_be_visible()
        expect(user.page.locator("#progress")).to_contain_text("left")
        (training,) = trainings.all()
        assert training.name == "My Pack" and os.getsid(training.pid) != os.getsid(0)

        first.close()
        always.enter_context(playground(root, *TINY, port=settings.port))
        user.page.close()
        user.page = user.open()
        user.button("Stop").click()
        expect(user.page.locator("#progress")).to_contain_text("Stopped")
        (run,) = unhiss.find_runs(root)
        assert f"Stopped, with step {run.step} saved" in trainings.status("My Pack").log
        user.page.get_by_text("Log", exact=True).click()
        record = settings.folder / "trainings/My Pack.json"
        nearly_spent = json.loads(record.read_text()) | {"minutes": run.minutes + 0.005}
        record.write_text(json.dumps(nearly_spent))
        user.button("Resume").click()
        expect(user.button("Train as long again")).to_be_visible()
        expect(user.page.locator("#log")).to_contain_text(f"resuming from step {run.step}")
        assert unhiss.find_runs(root)[0].step > run.step
        expect(user.page.locator("#log pre").last).to_be_visible()  # Each tick redraws it.

        user.button("Use this model").click()
        user.choose("Label", "low")
        user.field("Takes").fill("2")
        audio, _ = user.checks(user.makes(user.button("Generate").click))
        assert abs(np.abs(np.fft.rfft(audio, 8000)).argmax() - 310) < 60  # Hertz, as it was taught.
        shutil.rmtree(run.path)
        user.tab("Train")
        expect(user.button("Start again")).to_be_visible()


def test_the_demo_starts_once_and_a_failure_is_explained(browser, tmp_path):
    with playground(tmp_path, *TINY) as (address, settings), ExitStack() as stack:
        stack.callback(end_trainings, trainings := Trainings(settings))
        user = stack.enter_context(visiting(browser, address, tmp_path))
        user.button("Train the demo").dblclick()
        user.button("Stop").click()
        expect(user.button("Resume")).to_be_visible()
        (demo,) = trainings.all()
        assert parse_jobs("", demo.line)[0].config.dataset.source == "drums"
        trainings.start("lost", "folder", tmp_path / "absent", 1)
        user.tab("Play")
        user.tab("Train")
        user.choose("Training", "lost")
        expect(user.page.locator("#progress .problem")).to_contain_text("is not a folder")


def end_trainings(trainings):
    if active := trainings.active():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(active.pid).kill()


def test_each_way_of_shaping_gives_what_its_command_gives(user, odd_label, folders):
    user.model("hits", "Make seamless loops")
    user.choose("Label", odd_label)
    user.field("Takes").fill("2")
    batch = user.makes(user.button("Generate").click)
    assert batch.locator("bdi").all_inner_texts() == [odd_label] * 2
    original, _ = user.checks(batch)

    user.take(1).get_by_role("button", name="Shape").click()
    close, command = user.checks(user.makes(user.take(1).get_by_role("button", name="More").click))
    assert len(close) == len(original) and "generate.strength=0.4" in command

    def shaped():
        return user.checks(user.makes(user.button("Make takes").click))

    user.page.get_by_label("number input for How far").fill("0.8")
    assert "generate.strength=0.8" in shaped()[1]
    user.field("Loop").check()
    shaped()
    expect(user.take(0)).to_have_attribute("data-loop", "")
    user.field("Continue").check()
    user.field("Seconds to add").fill("0.25")
    longer, _ = shaped()
    assert len(longer) == pytest.approx(len(original) + 2000, abs=1)

    (player := user.page.locator("#source .player")).hover()
    box, mouse = player.bounding_box(), user.page.mouse
    mouse.down()
    mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 20)
    mouse.up()
    expect(user.field("To (s)")).to_have_value(f"{0.75 * len(original) / 8000:.2f}")
    mended, command = shaped()
    start = len(original) // 2 - 160
    assert np.array_equal(mended[:start], original[:start]) and "generate.inpaint=" in command
    assert not np.array_equal(mended, original)
    own = list((folders / "plain/low/0.wav").read_bytes())
    dropped = user.page.evaluate_handle(DROPPED, own)
    user.page.dispatch_event("#own-sound .drop", "drop", {"dataTransfer": dropped})
    expect(user.page.locator("#source figcaption")).to_have_text("my, ${own}")
    assert "my, " in shaped()[1]
    user.button("Close").click()

    user.choose("Morph to", "high")
    assert "generate.morph_label=high" in user.checks(user.makes(user.button("Generate").click))[1]
    user.choose("Morph to", "Nothing")
    user.field("Length (s)").fill("0.4")
    user.field("Make seamless loops").check()
    assert len(user.checks(user.makes(user.button("Generate").click))[0]) == 3200


def test_prompts_notes_and_tempi_have_their_own_controls_and_errors(user):
    user.model("words", "Describe it")
    user.field("Takes").fill("2")
    user.field("Describe it").fill("dark bright")
    user.button("Generate").click()
    expect(user.page.locator("#prompt-place")).to_contain_text("asks for both dark and bright")
    user.field("Describe it").fill("short, ${high}")
    batch = user.makes(lambda: user.field("Describe it").press("Enter"))
    assert "generate.prompt=" in user.checks(batch)[1]

    user.model("beats", "Tempo (BPM)")
    for absent in "Describe it", "Label", "Note", "Length (s)", "Make seamless loops":
        expect(user.field(absent)).to_have_count(0)
    for label, value in {"Takes": "1", "Bars": "1", "Tempo (BPM)": "250"}.items():
        user.field(label).fill(value)
    user.button("Generate").click()
    expect(user.page.locator("#count-place")).to_contain_text("cannot play at 250 BPM")
    user.field("Tempo (BPM)").fill("96")
    assert len(user.checks(user.makes(user.button("Generate").click))[0]) == 2.5 * 8000

    user.model("reed", "Note")
    user.choose("Note", "A4")
    user.field("Takes").fill("1")
    audio, _ = user.checks(user.makes(user.button("Generate").click))
    peak = np.abs(np.fft.rfft(audio, 8000)).argmax()
    assert abs(peak - 440 * max(1, round(peak / 440))) < 12
    names = zipfile.ZipFile(user.downloads(user.button("Download SFZ"))).namelist()
    assert {"reed.sfz", "reed_samples/Fs4.wav"} <= set(names)
    assert "note" in unhiss.load(user.downloads(user.button("Download model"))).controls


def test_restoring_and_vocoding_an_upload_or_a_recording(user, write_audio, tmp_path):
    user.tab("Restore")
    user.choose("Restorer or vocoder", "mender")
    drop, result = user.page.locator("#tape input"), user.page.locator("#restored")
    drop.set_input_files({"name": "<i>.wav", "mimeType": "audio/wav", "buffer": b"<p>no audio"})
    expect(user.page.locator("#recording-place")).to_contain_text("Cannot use")
    drop.set_input_files(tape := write_audio(tmp_path / "tape #1, 50%.aiff", seconds=0.6))
    expect(result.locator("h2")).to_have_text(tape.name)
    user.button("Restore").click()
    audio, _ = user.checks(result)
    assert len(audio) == 4800
    result.get_by_role("button", name="Play Before").click()
    result.get_by_role("button", name="Play Before", pressed=False).wait_for()
    expect(result).not_to_contain_text("cannot be played")

    user.choose("Restorer or vocoder", "voice")
    user.button("Record").click()
    expect(user.page.get_by_text("0:01").filter(visible=True).first).to_be_visible()
    user.button("Stop").click()
    expect(result.locator("h2")).to_have_text("recording.wav")
    user.button("Vocode").click()
    assert "recording.wav" in user.checks(result)[1]
    np.save(mel := tmp_path / "said.npy", np.random.default_rng(0).normal(-4, 1, (80, 30)))
    drop.set_input_files(mel)
    expect(result).to_contain_text("said.npy is a mel")
    user.button("Vocode").click()
    assert len(user.checks(result)[0]) == 30 * 64


def test_the_keyboard_a_double_click_a_second_tab_and_a_reload_lose_nothing(user, served):
    user.model("beats", "Tempo (BPM)")
    for label, value in {"Takes": "2", "Bars": "1", "Tempo (BPM)": "104", "Seed": "7"}.items():
        user.field(label).fill(value)
    expect(user.field("Lock seed")).to_be_checked()
    takes, keyboard = served[1].folder / "takes", user.page.keyboard
    count = len(list(takes.glob("*")))
    first, _ = user.checks(user.makes(user.button("Generate").dblclick))
    assert len(list(takes.glob("*"))) == count + 1
    user.field("Bars").press("Escape")
    assert np.array_equal(user.checks(user.makes(lambda: keyboard.press("g")))[0], first)
    user.field("Model").focus()
    keyboard.press("Tab")
    expect(user.field("Tempo (BPM)")).to_be_focused()
    expect(user.page.get_by_role("listbox")).to_have_count(0)
    user.field("Model").focus()
    keyboard.press("2")
    expect(user.take(1).locator(".player")).to_have_attribute("aria-pressed", "true")
    keyboard.press("f")
    keyboard.press("Escape")
    expect(user.take(1).locator(".player")).to_have_attribute("aria-pressed", "false")
    user.take(0).locator(".star").dblclick()

    user.page.reload()
    expect(user.field("Seed")).to_have_value("7")
    expect(user.field("Lock seed")).to_be_checked()
    user.field("Seed").fill("8")
    user.model("reed", "Note")
    user.model("beats", "Tempo (BPM)")
    expect(user.field("Seed")).to_have_value("8")
    before, user.page = user.page, user.open()
    expect(user.page.locator("#latest .star[aria-pressed=true]")).to_have_count(2)
    expect(user.field("Tempo (BPM)")).to_have_value("104")
    before.close()
    assert len(zipfile.ZipFile(user.downloads(user.button("Download all"))).namelist()) == 2
    user.take(0).locator(".star").click()
    user.tab("Favourites")
    user.button("Clear the other takes").click()
    user.button("Delete them").click()
    expect(user.button("Delete them")).to_have_count(0)
    user.page.reload()
    archive = zipfile.ZipFile(user.downloads(user.button("Download favourites")))
    assert archive.namelist() == ["104 BPM, take 7-2.wav"]
    assert np.array_equal(user.checks(user.page.locator("#favourites"))[0], first)
    assert len(list(takes.glob("*/*BPM*.wav"))) == 2


def test_a_deleted_run_leaves_its_takes_and_the_other_models(user, served, runs):
    doomed = shutil.copytree(runs["reed"], served[1].root / "doomed")
    user.tab("Train")
    user.tab("Play")
    user.model("beats", "Tempo (BPM)")
    user.model("doomed", "Note")
    user.field("Takes").fill("1")
    user.makes(user.button("Generate").click)
    shutil.rmtree(doomed)
    user.button("Generate").click()
    expect(user.page.locator("#model-place")).to_contain_text("no longer exists")
    assert soundfile.info(user.downloads(user.take(0).locator(".download"))).frames
    user.model("words", "Describe it")
    user.makes(user.button("Generate").click)


def test_no_screen_is_wider_than_a_phone(user):
    user.page.set_viewport_size({"width": 390, "height": 800})
    for tab in "Play", "Favourites", "Restore", "Train":
        user.tab(tab)
        expect(user.page.get_by_role("tab", name=tab)).to_have_attribute("aria-selected", "true")
        assert user.page.evaluate("document.documentElement.scrollWidth") <= 390
    user.page.set_viewport_size(LAPTOP)


def test_it_serves_only_its_own_results_to_this_machine(served, runs):
    address, settings = served
    (own := settings.folder / "takes/own.txt").parent.mkdir(exist_ok=True)
    own.write_text("a result")
    config = settings.root / runs["hits"].name / "config.yaml"
    with httpx.Client(base_url=address, trust_env=False) as client:

        def status(path, **headers):
            return client.get(f"/gradio_api/file={quote(str(path))}", headers=headers).status_code

        assert status(own) == 200
        assert (
            status(config) == status(own.parent / "../.." / config.parent.name / config.name) == 403
        )
        assert status(Path(__file__)) == 403
        assert client.get(f"/gradio_api/file={address}/theme.css").text == "Not served."
        assert status(own, Host="elsewhere.invalid") == 403
        assert status(own, Origin="http://elsewhere.invalid") == 403
    own.unlink()
    port = int(address.rpartition(":")[2])
    listening = [x.laddr for x in psutil.Process().net_connections() if x.status == "LISTEN"]
    assert [x.ip for x in listening if x.port == port] == ["127.0.0.1"]


def test_a_password_guards_the_page_and_an_export_opens(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("UNHISS_PASSWORD", "sesame")
    unhiss.load(runs["mender"]).export(export := tmp_path / "mine.safetensors")
    with (
        playground(tmp_path, f"generate.checkpoint={export}") as (address, settings),
        httpx.Client(base_url=address, trust_env=False) as client,
    ):
        for password, status in ("wrong", 401), ("sesame", 200):
            client.post("/login", data={"username": "me", "password": password})
            assert client.get("/config").status_code == status
        assert "sesame" not in client.get("/config").text + repr(settings)
