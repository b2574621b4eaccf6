import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from playwright.sync_api import sync_playwright

from unhiss.inference.pipeline import Sample
from unhiss.reporting.charts import curves, sheet, sweep_charts
from unhiss.reporting.gallery import Gallery
from unhiss.reporting.page import write_page
from unhiss.storage.history import History
from unhiss.storage.run_folder import RunFolder

LABEL = '<b>&"x'
LINES = "g[id^=axes] > g[id^=line2d] > path"
PLAY = """async audio => {
    await audio.play();
    await new Promise(done => audio.onended = done);
    const bytes = Uint8Array.from(atob(audio.src.split(',')[1]), c => c.charCodeAt(0));
    const sound = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(bytes.buffer);
    const peak = Math.max(...sound.getChannelData(0));
    const samples = sound.getChannelData(0).filter(x => Math.abs(x) > peak / 50);
    return samples.filter((x, n) => x > 0 && samples[n - 1] < 0).length;
}"""


def luminance(rgb):
    """As WCAG defines it, for channels above 10."""
    linear = [((int(x) / 255 + 0.055) / 1.055) ** 2.4 for x in rgb]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.fixture
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def test_the_page_works_from_disk_on_a_phone(project, browser, tmp_path):
    (project.data / "low").rename(project.data / LABEL)
    name = "train.name=" + "a&amp;b" * 12
    project.train(
        name,
        "train.n_iters=6",
        "train.iters_per_ckpt=3",
        "generate.n_samples=2",
        "train.iters_per_logging=1",
    )
    alone = shutil.copy(project.run() / "index.html", tmp_path / "alone.html")
    page = browser.new_page(viewport={"width": 360, "height": 700}, is_mobile=True, offline=True)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(alone.as_uri())

    assert page.locator("h3").all_inner_texts() == [LABEL, "high"] and not page.locator("b").count()
    assert page.locator("h1").inner_text() == project.run().name
    captions = [text.split(" (")[0] for text in page.locator("figcaption").all_inner_texts()]
    assert captions == ["Real", "Step 6", "Step 3"] * 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    cycles = [audio.evaluate(PLAY) for audio in page.locator("audio").all()]
    assert cycles[0] == pytest.approx(300 / 4, rel=0.25) and min(cycles) > 0

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    charts = page.get_by_role("img").and_(page.locator("svg")).all()
    titles = [chart.get_attribute("aria-label") for chart in charts]
    assert titles == ["Loss", "Loss by noise level", "KAD of the previews"]
    for chart in charts:
        assert chart.locator(LINES).first.bounding_box()["width"] > 100
        assert chart.locator("text").last.bounding_box()["height"] >= 11
    colours = charts[1].locator(LINES).evaluate_all("lines => lines.map(x => x.style.stroke)")
    assert len(set(colours)) == len(colours) == 4
    for scheme, ink, paper in ("light", (0, 0, 0), 255), ("dark", (255, 255, 255), 18):
        page.emulate_media(color_scheme=scheme)
        fills = page.locator("text").evaluate_all("all => all.map(x => getComputedStyle(x).fill)")
        assert set(fills) == {f"rgb{ink}"}
        for colour in colours:
            low, high = sorted([luminance(re.findall(r"\d+", colour)), luminance([paper] * 3)])
            assert (high + 0.05) / (low + 0.05) >= 3
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert not complaints


def test_the_page_stays_small_on_a_long_run(tmp_path):
    rows = ({"step": 50 * n, "train/loss": 1 / n} for n in range(1, 40_001))
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sounds, sizes = [Sample(0, None, torch.rand(2, 4000) - 0.5)] * 2, {}
    for step in range(1, 41):
        Gallery(tmp_path).add(step, sounds, sounds, 96_000, best=7)
        if step in (7, 40):
            sizes[step] = write_page(RunFolder(tmp_path), History(tmp_path)).stat().st_size
    assert sizes[40] < 1.1 * sizes[7] < 200_000
    assert {1, 7, 40} < set(Gallery(tmp_path).steps)


@pytest.mark.filterwarnings("error")
def test_many_lines_keep_their_own_look_and_their_names_stay_text():
    names = ["_hidden", "$x^$", "<b>&", "太鼓", *map(str, range(16))]
    with pytest.importorskip("matplotlib").rc_context({"text.usetex": True}):
        chart = ElementTree.fromstring(curves("T", {name: {1: 0.0, 2: -1.0} for name in names}))
    assert [text.text for text in chart.findall(".//{*}text")][-20:] == names
    assert len({x.get("style") for x in chart.findall(".//{*}g[@id='axes_1']/{*}g/{*}path")}) == 20


def test_a_sweeps_sheet_rings_the_choice_among_trials_that_failed():
    trials = [
        {"setting": "1", "value": None, "error": None},
        {"setting": "2", "value": 3.0, "error": None, "chosen": True},
    ]
    record = {"figure": "kad", "curves": {"generate.steps": trials, "generate.x": trials[:1]}}
    assert (
        len(ElementTree.fromstring(sheet(sweep_charts(record))).findall(".//*[@id='chosen']")) == 1
    )


def test_matplotlib_waits_for_a_chart_and_needs_no_notebooks_backend():
    program = (
        "import sys; from unhiss.reporting.charts import curves; curves('T', {'a': {}});"
        "assert 'matplotlib' not in sys.modules; assert curves('T', {'a': {1: 2}})"
    )
    backend = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    assert subprocess.run([sys.executable, "-c", program], env=os.environ | backend).returncode == 0


def test_going_back_takes_later_steps_off_the_page(project):
    common = ["train.iters_per_ckpt=2", "generate.n_samples=2", "train.ema=karras"]
    project.train(*common, "train.n_iters=4")
    project.train(*common, "train.n_iters=3", "train.ckpt_iter=2")
    assert list(Gallery(project.run()).steps) == [2, 3]
