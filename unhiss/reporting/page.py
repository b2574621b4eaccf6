"""`index.html`: a run's curves, sounds and scores in one file that needs nothing else."""

import time
from collections import Counter
from html import escape
from pathlib import Path

from unhiss.atomic import unless_held, write_atomically
from unhiss.errors import InputError
from unhiss.reporting.charts import curves, sweep_charts
from unhiss.reporting.gallery import Card, Gallery
from unhiss.reporting.keys import LOSS_BY_NOISE, QUALITY_TITLES
from unhiss.reporting.report import Report
from unhiss.storage.history import VERDICT, History
from unhiss.storage.results import latest_result
from unhiss.storage.run_folder import RunFolder

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 0 auto; padding: 1rem }
h1, h3, p, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.35rem; margin: 0 } h2 { font-size: 1.15rem; margin: 1.6rem 0 .4rem }
h3 { font-size: 1rem; margin: 1rem 0 .1rem } p { margin: .3rem 0 }
.charts, .sounds { display: grid; gap: .6rem }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
.sounds { grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)) }
.verdict { margin: .8rem 0; padding: .6rem; background: #8882; border-radius: .3rem }
figure { margin: 0; min-width: 0 } figcaption, .note { font-size: .85rem; opacity: .8 }
img, audio { display: block; width: 100% } img { height: auto; border-radius: .3rem }
audio { height: 2.4rem; margin-top: .2rem }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: .9rem }
th, td { padding: .3rem .6rem .3rem 0; border-bottom: 1px solid #8884; text-align: left }
td { font-variant-numeric: tabular-nums }
"""


def write_page(run: RunFolder, history: History) -> Path:
    name = escape(run.path.resolve().name)
    best = history.best_step(run.steps())
    minutes = history.series("train/minutes")
    step = max([*minutes, *run.steps()], default=0)
    facts = [f"Step {step:,}", f"{max(minutes.values(), default=0):.1f} min of training"]
    facts += [f"best checkpoint {best:,}"] if best else []
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="unhiss-format-version" content="1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1>"
        f"<p>{', '.join(facts)}. Written {time.strftime('%Y-%m-%d %H:%M %Z')}; reload for news.</p>"
        f"{_verdict(history)}{_curves(history)}{_result(run, 'scores')}"
        f"{_sounds(Gallery(run.path), best)}{_result(run, 'sweep')}</html>\n"
    )
    with unless_held(path := run.path / "index.html"), write_atomically(path) as file:
        file.write(html.encode(errors="replace"))
    return path


def _verdict(history: History) -> str:
    if not (verdicts := history.series(VERDICT)):
        return ""
    step = max(verdicts)
    return f'<p class="verdict"><b>At step {step:,}:</b> {escape(str(verdicts[step]))}</p>'


def _curves(history: History) -> str:
    losses = {"training": history.series("train/loss"), "validation": history.series("val/loss")}
    names = "least noise", "low", "high", "most noise"
    by_noise = dict(zip(names, map(history.series, LOSS_BY_NOISE), strict=True))
    charts = [curves("Loss", losses), curves("Loss by noise level", by_noise)]
    for key, title in QUALITY_TITLES.items():
        charts.append(curves(title, {"lower is better": history.series(key)}, is_log=False))
    return f'<div class="charts">{"".join(charts)}</div>'


def _result(run: RunFolder, kind: str) -> str:
    """The scores or the sweep of the latest step that has any."""
    names = (folder.name for folder in run.path.glob("evaluation/*"))
    for step in sorted((int(name) for name in names if name.isdecimal()), reverse=True):
        try:
            found = latest_result(run.evaluation(step), kind)
        except InputError as error:  # It must not stop the training that writes this page.
            return f"<p>{escape(str(error))}</p>"
        if found:
            charts = "".join(sweep_charts(found[0])) if kind == "sweep" else ""
            return (
                f'<h2>{kind.title()} of step {step:,}</h2><div class="charts">{charts}</div>'
                + _table(Report.from_record(found[0]))
            )
    return ""


def _table(report: Report) -> str:
    header, *rows = (
        [escape(cell).replace("± ", "±&nbsp;") for cell in row] for row in report.rows()
    )
    body = "".join(f"<tr><th>{row[0]}<td>{'<td>'.join(row[1:])}" for row in rows)
    return (
        f'<p>{escape(report.about)}</p><div class="table"><table><tr><th>{"<th>".join(header)}'
        f'{body}</table></div><p class="note">{escape(" ".join(report.notes))}</p>'
        f"<p>{escape(report.verdict)}</p>"
    )


def _sounds(gallery: Gallery, best: int | None) -> str:
    """A row for each preview: a real clip of its label, then itself from newest to oldest."""
    steps = sorted(gallery.steps, reverse=True)
    if not steps:
        return "<h2>Sounds</h2><p>Previews appear at each checkpoint, unless they are off.</p>"
    columns = {"Real": _by_take(gallery.real)}
    for step in steps:
        columns[f"Step {step:,}" + " (best)" * (step == best)] = _by_take(gallery.steps[step])
    newest, parts = _by_take(gallery.steps[steps[0]]), []
    for label, take in sorted(newest):
        title = f"Sound {take}" if not label else label + f" ({take})" * ((label, 2) in newest)
        figures = (
            _figure(caption, title, cards[label, take])
            for caption, cards in columns.items()
            if (label, take) in cards
        )
        parts.append(f'<h3>{escape(title)}</h3><div class="sounds">{"".join(figures)}</div>')
    note = "These are MP3 copies. The previews themselves are in the run's waveforms folder."
    return f'<h2>Sounds</h2>{"".join(parts)}<p class="note">{note}</p>'


def _by_take(cards: list[Card]) -> dict[tuple[str, int], Card]:
    takes: Counter[str] = Counter()
    numbered = {}
    for card in cards:
        takes[card["label"]] += 1
        numbered[card["label"], takes[card["label"]]] = card
    return numbered


def _figure(caption: str, title: str, card: Card) -> str:
    name = escape(f"{title}, {caption.lower()}")
    return (
        f'<figure><figcaption>{caption}</figcaption><img alt="Spectrogram of {name}" '
        f'src="data:image/jpeg;base64,{escape(card["jpeg"])}"><audio controls preload="none" '
        'controlslist="nodownload noplaybackrate" '
        f'aria-label="{name}" src="data:audio/mpeg;base64,{escape(card["mp3"])}"></audio></figure>'
    )
