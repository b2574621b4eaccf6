"""The page's HTML. Every text that is not ours goes through `text`."""

import html
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

import unhiss
from unhiss.errors import printable_lines
from unhiss.playground.library import Batch, Take
from unhiss.playground.settings import UPLOAD_MEGABYTES
from unhiss.playground.trainings import Status

_MOST_LISTED, _MOST_SPELLED = 200, 6
_STATES = {
    "starting": "Getting ready",
    "training": "Training",
    "stopping": "Saving, then stopping",
    "stopped": "Stopped",
    "finished": "Finished",
    "failed": "Failed",
    "deleted": "Its run folder is gone",
}


def text(value: object) -> str:
    return html.escape(printable_lines(str(value)).encode(errors="replace").decode())


def url(path: Path) -> str:
    return f"gradio_api/file={quote(path.as_posix())}"


def problem(message: object) -> str:
    return f'<p class="problem" role="alert">{text(message)}</p>'


def hint(message: str) -> str:
    return f'<p class="hint">{text(message)}</p>'


def empty(heading: str, message: str) -> str:
    return f'<div class="empty-state"><h2>{text(heading)}</h2><p>{text(message)}</p></div>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    return "{}:{:02} min".format(*divmod(round(seconds), 60))


def drop_zone(invitation: str, takes_folders: bool = False) -> str:
    choices = {"Choose a folder": " webkitdirectory", "Choose files": " multiple"}
    buttons = "".join(
        f'<label class="small-button">{name}<input type="file"{option}></label>'
        for name, option in (choices if takes_folders else {"Choose a file": ""}).items()
    )
    return (
        f'<div class="drop" data-megabytes="{UPLOAD_MEGABYTES}"><strong>{invitation}</strong>'
        f'<div class="buttons">{buttons}</div><span class="hint" role="status">'
        f"Up to {UPLOAD_MEGABYTES / 1000:g} GB{' each' * takes_folders}</span></div>"
    )


def words(choices: Sequence[str]) -> str:
    chips = "".join(f"<button data-word>{text(word)}</button>" for word in choices[:_MOST_LISTED])
    return (
        f'<details><summary>Words that it knows</summary><div class="chips">{chips}</div></details>'
    )


def card(
    take: Take, actions: str = "", title: str | None = None, more: str = "", is_wide: bool = False
) -> str:
    """`actions` are words: `more`, `shape`, `star` and `download`."""
    sound, folder, number = take.sound, take.batch.folder, take.number + 1
    name = text(f"take {number}, {sound.title}" if title is None else title)
    if not sound.heard:
        return hint(f"{sound.file} is a mel, which a vocoder can play.")
    buttons = {
        "more": f'<button data-event="more" aria-label="More like {name}" '
        'title="More like this">More</button>',
        "shape": f'<button data-event="shape" aria-label="Shape {name}" '
        'title="Vary, loop, continue or replace a span">Shape</button>',
        "star": f'<button class="icon star" data-event="star" aria-label="Favourite: {name}" '
        f'title="Favourite" aria-pressed="{str(take.star.exists()).lower()}"></button>',
        "download": f'<a class="icon download" href="{url(take.path)}" aria-label="Download {name}"'
        f' title="Download" download="{text(sound.file)}"></a>',
    }
    drawn = sound.seconds if is_wide else sound.drawn
    length = "loop, " * sound.is_loop + f"{drawn:.1f} of " * (drawn < 0.9 * sound.seconds)
    row = "".join(button for action, button in buttons.items() if action in actions)
    caption = f"<b>{number}</b> " * (title is None) + f"<bdi>{text(title or sound.title)}</bdi>"
    return (
        f'<figure class="take" data-id="{take.id}" data-sound="{url(folder / sound.heard)}" '
        f'data-seconds="{sound.seconds}" data-drawn="{drawn}"'
        f"{' data-loop' * sound.is_loop}>"
        f'<button class="player" aria-label="Play {name}" aria-pressed="false" draggable="true">'
        f'<img alt="" loading="lazy" draggable="false" src="{url(take.picture(is_wide))}">'
        f'<span class="span"></span><span class="length">{length}'
        f"{duration(sound.seconds)}</span></button>"
        f'<figcaption title="{text(sound.title)}">{caption}</figcaption>'
        f'<div class="actions">{row}</div>{more}</figure>'
    )


def command(line: str, files: Sequence[str] = ()) -> str:
    names = ", ".join(f"<samp>{text(file)}</samp>" for file in files)
    remark = f'<p class="hint">It makes {"these" if files[1:] else "this"} again, as {names}</p>'
    return (
        '<details class="command"><summary>Command</summary>'
        f"<pre><code>{html.escape(line)}</code></pre>"
        f'<button class="small-button" data-copy>Copy</button>{remark * bool(files)}</details>'
    )


def command_of(batch: Batch, takes: Sequence[Take]) -> str:
    if not batch.command:
        return ""
    return command(batch.command, [str(take.sound.written_as) for take in takes])


def grid(cards: Iterable[str], kind: str = "") -> str:
    return f'<div class="takes {kind}">{"".join(cards)}</div>'


def batch(shown: Batch) -> str:
    seed = f"seed {shown.keys['seed']}" if "seed" in shown.keys else ""
    about = " · ".join(filter(None, [shown.model_name, seed]))
    everything = '<button class="small-button" data-event="zip">Download all</button>'
    return (
        f'<section class="batch" data-id="{shown.takes[0].id}"><header><h2>{text(shown.heading)}'
        f'</h2><span class="hint">{text(about)}</span>{everything * bool(shown.takes[1:])}</header>'
        + "".join(map(hint, shown.notes))
        + grid(card(take, "more shape star download") for take in shown.takes)
        + f"{command_of(shown, shown.takes)}</section>"
    )


def favourites(takes: Sequence[Take]) -> str:
    if not takes:
        return empty("No favourites yet", "Star a take, and it stays here across restarts.")
    cards = grid(card(x, "star download", x.sound.title, command_of(x.batch, [x])) for x in takes)
    return f"{cards}<!-- {time.time_ns()} -->"  # Gradio would skip a redraw, and keep a stale star.


def comparison(before: Take, after: Batch | None) -> str:
    cards = [card(before, title="Before", is_wide=True)]
    cards += [card(x, "star download", "After", is_wide=True) for x in after.takes] if after else []
    remark = "While one plays, press the other to switch at the same moment."
    notes = [*after.notes, *[remark] * bool(before.sound.heard)] if after else []
    return (
        f'<section class="batch"><header><h2>{text(before.sound.file)}</h2>'
        f'<span class="hint">{text(after.model_name if after else "")}</span></header>'
        f"{grid(cards, 'wide pair')}{''.join(map(hint, notes))}"
        f"{command_of(after, after.takes) if after else ''}</section>"
    )


def survey(found: unhiss.Survey) -> str:
    def chips(items: Sequence[str]) -> str:
        rest = [f"and {len(items) - _MOST_LISTED} more"] * (len(items) > _MOST_LISTED)
        spans = "".join(f"<span>{text(item)}</span>" for item in [*items[:_MOST_LISTED], *rest])
        return f'<div class="chips">{spans}</div>' if items else ""

    def spread(values: Sequence[str]) -> str:
        if len(values) <= _MOST_SPELLED:
            return chips(values)
        summary = f"<summary>{len(values)}, from {values[0]} to {values[-1]}</summary>"
        return f"<details>{summary}{chips(values)}</details>"

    reasons = "".join(f"<li><b>{text(x)}</b>: {text(why)}</li>" for x, why in found.skipped.items())
    skipped = f"<summary>{counted(len(found.skipped), 'file')}</summary><ul>{reasons}</ul>"
    rows = {
        "Audio": f"{counted(len(found.files), 'file')}, {duration(60 * found.minutes)}",
        "Labels": chips([f"{label} ({count})" for label, count in found.labels.items()])
        or "None. Subfolders would give some.",
        "Notes": spread(found.notes),
        "Tempi": spread([f"{bpm:g} BPM" for bpm in found.tempi]),
        "Skipped": f"<details{' open' * (len(found.skipped) < 6)}>{skipped}</details>"
        * bool(reasons),
    }
    listed = "".join(f"<dt>{name}</dt><dd>{value}</dd>" for name, value in rows.items() if value)
    return f'<dl class="survey">{listed}</dl>'


def progress(status: Status) -> str:
    run, name = status.run, text(status.training.name)
    share, about = (run.progress, duration(60 * run.minutes) + " trained") if run else (0, "")
    if run and 0 < share < 1:
        about += f", {duration(60 * run.minutes * (1 - share) / share)} left"
    value = "" if status.state == "starting" else f' value="{share:.3f}"'
    verdict = run.verdict if run and run.verdict and status.state == "finished" else ""
    verdict = re.sub(r"raise train\.max_minutes.*train on", "train as long again", verdict)
    return (
        f'<section class="batch" data-state="{status.state}"><header><h2>{name}</h2>'
        f'<span role="status">{_STATES[status.state]}</span></header>'
        f'<progress aria-label="Progress of {name}"{value}></progress>{hint(about)}'
        f"{status.problem and problem(status.problem)}{verdict and hint(verdict)}</section>"
    )


def log(status: Status) -> str:
    details = f"<details><summary>Log</summary><pre>{text(status.log)}</pre></details>"
    return command(status.command) + details
