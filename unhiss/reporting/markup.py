"""The parts that a run's page and a comparison's share. All text is escaped here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from unhiss.reporting.gallery import Card
from unhiss.webpage import webpage

_STYLE = """
h2 { font-size: 1.15rem; margin: 1.6rem 0 .4rem } h3 { font-size: 1rem; margin: 1rem 0 .1rem }
.charts, .sounds { display: grid; gap: .6rem }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
.sounds { grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)) }
.verdict { margin: .8rem 0; padding: .6rem; background: #8882; border-radius: .3rem }
figcaption { font-size: .85rem; opacity: .8 }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: .9rem }
th, td { padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #8884; text-align: left }
td { font-variant-numeric: tabular-nums; white-space: nowrap }
"""


def document(title: str, body: str) -> bytes:
    """A page that runs no script and fetches nothing. `body` is HTML."""
    return webpage(title, body, _STYLE, media="data:")


def paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def chart_grid(charts: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row and the first column are headings."""
    header, *others = ([escape(cell) for cell in row] for row in rows)
    body = "".join(f"<tr><th>{row[0]}<td>{'<td>'.join(row[1:])}" for row in others)
    return f'<div class="table"><table><tr><th>{"<th>".join(header)}{body}</table></div>'


def sound_rows(real: list[Card], made: Mapping[str, list[Card]], truth: str = "Real") -> str:
    """A row for each preview: a real clip of its label, then itself under each caption."""
    columns = {caption: _by_take(cards) for caption, cards in made.items()}
    previews, parts = {key for cards in columns.values() for key in cards}, []
    for label, take in sorted(previews):
        title = f"Sound {take}" if not label else label + f" ({take})" * ((label, 2) in previews)
        figures = (
            _figure(caption, title, cards[label, take])
            for caption, cards in [(truth, _by_take(real)), *columns.items()]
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
