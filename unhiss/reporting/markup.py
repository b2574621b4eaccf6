"""The parts that a run's page and a comparison's share. All text is escaped here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from unhiss.reporting.gallery import Card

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
figure { margin: 0; min-width: 0; align-self: end }
figcaption, .note { font-size: .85rem; opacity: .8 }
img, audio { display: block; width: 100% } img { height: auto; border-radius: .3rem }
audio { height: 2.4rem; margin-top: .2rem }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: .9rem }
th, td { padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #8884; text-align: left }
td { font-variant-numeric: tabular-nums; white-space: nowrap }
"""


def document(title: str, body: str) -> bytes:
    """A page that runs no script and fetches nothing. `body` is HTML."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="unhiss-format-version" content="1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>"
        f"{body}</html>\n"
    ).encode(errors="replace")


def paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def chart_grid(charts: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row and the first column are headings."""
    header, *others = ([escape(cell) for cell in row] for row in rows)
    body = "".join(f"<tr><th>{row[0]}<td>{'<td>'.join(row[1:])}" for row in others)
    return f'<div class="table"><table><tr><th>{"<th>".join(header)}{body}</table></div>'


def sound_rows(real: list[Card], made: Mapping[str, list[Card]]) -> str:
    """A row for each preview: a real clip of its label, then itself under each caption."""
    columns = {caption: _by_take(cards) for caption, cards in made.items()}
    previews, parts = {key for cards in columns.values() for key in cards}, []
    for label, take in sorted(previews):
        title = f"Sound {take}" if not label else label + f" ({take})" * ((label, 2) in previews)
        figures = (
            _figure(caption, title, cards[label, take])
            for caption, cards in [("Real", _by_take(real)), *columns.items()]
            if (label, take) in cards
        )
        parts.append(f'<h3>{escape(title)}</h3><div class="sounds">{"".join(figures)}</div>')
    note = "These are MP3 copies. The previews themselves are in the run's waveforms folder."
    return "".join(parts) + paragraph(note, "note")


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
        f"<figure><figcaption>{escape(caption)}</figcaption>"
        f'<img alt="Spectrogram of {name}" '
        f'src="data:image/jpeg;base64,{escape(card["jpeg"])}"><audio controls preload="none" '
        'controlslist="nodownload noplaybackrate" '
        f'aria-label="{name}" src="data:audio/mpeg;base64,{escape(card["mp3"])}"></audio></figure>'
    )
