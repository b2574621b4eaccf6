"""Seconds from pressing Generate until every take is drawn and decoded, in a real browser.

python benchmarks/playground.py DRUM_RUN LOOPS_RUN

The playground and Chromium share this machine's cores. Each model is loaded before its first press.
"""

import argparse
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PRESS = """async count => {
    const batch = () => document.querySelector('#latest .batch')?.dataset.id;
    const [before, start] = [batch(), performance.now()];
    document.querySelector('#generate').click();
    const isReady = () => batch() !== before
        && document.querySelectorAll('#latest .take[data-ready]').length === count
        && [...document.querySelectorAll('#latest img')].every(image => image.complete);
    while (!isReady()) {
        const problem = document.querySelector('.problem');
        if (problem) throw new Error(problem.textContent);
        await new Promise(done => setTimeout(done, 20));
    }
    return (performance.now() - start) / 1000;
}"""


def measure(browser, run: str, controls: dict[str, int], presses: int) -> list[float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = Path(__file__).parent.parent / "play.py"
    with tempfile.TemporaryDirectory() as root:
        keys = [f"generate.checkpoint={run}", f"train.root={root}", f"play.port={port}"]
        command = [sys.executable, script, *keys, "play.open=false"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                page.goto(f"http://127.0.0.1:{port}")
                page.wait_for_timeout(3000)
                for label, value in controls.items():
                    page.get_by_label(label, exact=True).fill(str(value))
                seconds = []
                for _ in range(presses):
                    page.wait_for_timeout(500)
                    seconds.append(page.evaluate(PRESS, controls["Takes"]))
                page.close()
                return seconds
            finally:
                server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("drums", help="a run or an export of drum hits")
    parser.add_argument("loops", help="one of experiment=loops")
    parser.add_argument("--presses", type=int, default=8)
    asked = parser.parse_args()
    cases = {
        "8 drum hits": (asked.drums, {"Takes": 8}),
        "2 loops of 4 bars at 120 BPM": (asked.loops, {"Takes": 2, "Bars": 4, "Tempo (BPM)": 120}),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (run, controls) in cases.items():
            seconds = measure(browser, run, controls, asked.presses)
            print(
                f"{name}: first {seconds[0]:.2f} s, median {statistics.median(seconds):.2f} s, "
                f"slowest {max(seconds):.2f} s of {len(seconds)} presses",
                flush=True,
            )


if __name__ == "__main__":
    main()
