"""The files of a batch: their names, what DAWs read in them, and the page to choose from."""

import io
import os
import re
import shutil
import struct
import wave

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

import unhiss
from unhiss.audio.encoding import Encoding
from unhiss.audio.marks import Marks
from unhiss.conditioning.request import Request
from unhiss.inference.outputs import write_takes
from unhiss.inference.pipeline import Take
from unhiss.inference.takes_page import TakesPage


@pytest.fixture(scope="module")
def untrained(tmp_path_factory, new_project, make_tones):
    root = tmp_path_factory.mktemp("takes")
    project = new_project(root, make_tones(root / "tones"))
    project.train("train.n_iters=1")
    return project


@pytest.fixture(scope="module")
def write(untrained):
    model = unhiss.load(untrained.run(), device="cpu", precision="fp32")
    plan = model._pipeline.plan(Request.of(model._config))
    return lambda takes, folder, **more: write_takes(takes, plan, model._config, folder, 0, **more)


def take(number, label=None, hertz=440, samples=2000, **more):
    tone = 0.5 * torch.sin(2 * torch.pi * hertz * torch.arange(samples) / 8000)
    return Take(number, label, iter([tone[None]]), **more)


def chunks_of(data):
    assert struct.unpack("<4sI4s", data[:12]) == (b"RIFF", len(data) - 8, b"WAVE")
    chunks, place = {}, 12
    while place < len(data):
        name, size = struct.unpack_from("<4sI", data, place)
        chunks[name], place = data[place + 8 :][:size], place + 8 + size + size % 2
    assert place == len(data)
    return chunks


def log_of(file):
    with soundfile.SoundFile(file) as opened:
        return re.sub(r"\s+", " ", opened.extra_info)


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.wav"))


@pytest.mark.parametrize("kind", ["wav16", "wav24", "float"])
def test_other_readers_find_the_tempo_the_loop_and_the_same_audio(kind):
    audio = np.random.default_rng(0).uniform(-1, 1, (1001, 1)).astype(np.float32)  # An odd size.
    files = plain, marked, again = io.BytesIO(), io.BytesIO(), io.BytesIO()
    marks = Marks(tempo=(123.5, 8), loop=slice(None))
    for file, given in zip(files, (Marks(), marks, marks), strict=True):
        Encoding(kind, 8000, "keys", given).write(file, [audio], audio.shape)
        file.seek(0)
    assert marked.getvalue() == again.getvalue()
    before, after = chunks_of(plain.getvalue()), chunks_of(marked.getvalue())
    assert struct.unpack("<6I", after.pop(b"smpl")[36:])[1:4] == (0, 0, 1000)
    assert len(after.pop(b"acid")) == 24 and after == before
    log = log_of(marked)
    for fact in "Beats : 8 Meter : 4/4 Tempo : 123.5", "Loop,", "Start : 0 End : 1000 ":
        assert fact in log
    assert "(should be" not in log
    if kind != "float":
        assert wave.open(again).getnframes() == 1001  # noqa: SIM115


def test_a_file_too_large_for_wav_keeps_its_size_right(monkeypatch):
    monkeypatch.setattr("unhiss.audio.encoding._LARGEST_WAV", 10)
    Encoding("wav16", 8000, "", Marks(54)).write(file := io.BytesIO(), [np.ones((99, 1))], (99, 1))
    data = file.getvalue()
    assert struct.unpack_from("<4s8x4s4xQ", data) == (b"RF64", b"ds64", len(data) - 8)
    assert len(soundfile.read(io.BytesIO(data))[0]) == 99 and data[-44:-40] == b"smpl"


def test_named_takes_get_their_names_and_replace_nothing(write, tmp_path):
    def batch(hertz):
        notes = [take(x, "cello", hertz + x, name="F#3", note=54) for x in range(2)]
        return [*notes, take(2, name="../124bpm", tempo=(124, 8)), take(3)]

    assert not write(batch(185), tmp_path).tally.notes()
    first = {name: (tmp_path / name).read_bytes() for name in names(tmp_path)}
    plain, loop, *notes = first
    assert [plain, *notes] == ["0k_3.wav", "cello/F#3 (2).wav", "cello/F#3.wav"]
    assert "Midi Note : 54" in (log := log_of(tmp_path / notes[0])) and "Loop Count : 0" in log
    assert "Tempo : 124" in (log := log_of(tmp_path / loop)) and "End : 1999 " in log
    assert not {b"smpl", b"acid"} & set(chunks_of(first[plain]))
    for _ in range(2):
        assert write(batch(190), tmp_path).tally.renamed == 2
    assert set(names(tmp_path)) - set(first) == {"cello/F#3 (3).wav", "cello/F#3 (4).wav"}
    assert all((tmp_path / name).read_bytes() == data for name, data in first.items())


def test_a_named_preview_is_not_doubled_by_rounding(write, tmp_path):
    write([take(0, name="A4", note=69)], tmp_path)
    write([take(0, hertz=440.01, name="A4", note=69)], tmp_path, has_previews=True)
    assert names(tmp_path) == ["A4.wav"]


def test_any_loop_says_so_in_its_file(untrained, tmp_path, write_audio):
    source = write_audio(tmp_path / "a.wav", rate=16_000)
    untrained.generate(
        f"generate.input={source}", "generate.loop=true", f"generate.output_dir={tmp_path}/out"
    )
    log = log_of(tmp_path / "out" / "a.wav")
    assert "Start : 0 End : 3999 " in log and "Period : 62500 nsec" in log and "acid" not in log


def test_tiles_of_one_title_differ_in_their_captions(write, tmp_path):
    takes = [take(x, title="a very long description " * 9) for x in range(2)]
    sheet = np.array(Image.open(write(takes, tmp_path).sheet))
    first, second = sheet[:160, :206], sheet[:160, 206:412]
    assert (first[:20] != second[:20]).any() and (first[20:] == second[20:]).all()


def test_each_batch_has_a_page_of_its_own_up_to_a_limit(write, tmp_path, monkeypatch):
    monkeypatch.setattr("unhiss.inference.takes_page.MOST_ON_PAGE", 2)

    def batch(hertz, count=3, with_page=True):
        return write([take(x, hertz=hertz) for x in range(count)], tmp_path, with_page=with_page)

    assert batch(300, count=1).page is None and batch(300, with_page=False).page is None
    pages = [batch(hertz).page.name for hertz in (300, 400, 300)]
    assert pages == ["takes.html", "takes_2.html", "takes.html"]
    text = (written := batch(400)).page.read_text()
    assert str(written.page) in written.summary()
    assert text.count("<audio") == 2 and "3 takes" in text and "the first 2" in text


def test_the_page_plays_each_very_file_from_the_keyboard_on_a_phone(tmp_path):
    browsers = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := next(filter(None, browsers), None)):
        pytest.skip("needs Chromium or Chrome on the PATH")
    files = ["F#3.wav", "100%25 a?b/é&amp;" + "x" * 80 + ".wav", os.fsdecode(b"http:caf\xe9.wav")]
    takes, title = TakesPage(tmp_path / "made"), '<b>&"x'
    for number, name in enumerate(files):
        encoding = Encoding("wav16", 8000, marks=Marks(loop=slice(None) if number == 1 else None))
        (path := tmp_path / "made" / name).parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            encoding.write(file, [np.zeros((800 * (number + 1), 1))], (800 * (number + 1), 1))
        takes.add(number, title, path, encoding)
    takes.write()
    moved = (tmp_path / "made").rename(tmp_path / "moved #1")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 320, "height": 700}, offline=True)
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((moved / "takes.html").as_uri())
        for key in "Tab", "Tab", "Space":
            page.keyboard.press(key)
        players = page.locator("audio")
        players.first.evaluate("x => x.ended || new Promise(done => x.onended = done)")
        played = [
            x.evaluate("x => x.play().then(() => [x.duration, x.loop])") for x in players.all()
        ]
        assert played == [[0.1, False], [0.2, True], [0.3, False]]
        assert page.locator("figcaption").first.inner_text() == f"0 {title}\nF#3.wav"
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320 and not complaints
