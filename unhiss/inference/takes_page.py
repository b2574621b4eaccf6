"""`takes.html`: a numbered player and a spectrogram for each file of a batch."""

import base64
import io
import itertools
import os
from html import escape
from pathlib import Path
from urllib.parse import quote

import soundfile
import torch

from unhiss.audio.encoding import Encoding
from unhiss.audio.spectrograms import SECONDS_DRAWN, spectrogram
from unhiss.inference.keeping import keep
from unhiss.webpage import webpage

MOST_ON_PAGE = 200
_STYLE = """
.takes { display: grid; gap: 1.2rem .8rem; margin-top: 1rem }
.takes { grid-template-columns: repeat(auto-fill, minmax(min(15rem, 100%), 1fr)) }
figcaption a { display: block; font-size: .85rem; margin-bottom: .2rem }
strong { margin-right: .4rem } img { aspect-ratio: 2 }
"""


class TakesPage:
    """It plays the files themselves, which lie in `folder` or below it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder, 0
        self._shown: list[tuple[int, str, Path, bool]] = []

    def add(self, number: int, title: str, file: Path, encoding: Encoding) -> None:
        self._count += 1
        if len(self._shown) < MOST_ON_PAGE:
            self._shown.append((number, title, file, encoding.marks.loop is not None))

    def write(self) -> Path | None:
        """Beside the pages of other batches. One take leaves nothing to choose, and gets none."""
        if self._count < 2:
            return None
        notes = [f"A spectrogram shows up to {SECONDS_DRAWN} s."]
        if self._count > len(self._shown):
            notes.insert(0, f"These are the first {len(self._shown)}; the folder has the others.")
        if any(is_loop for *_, is_loop in self._shown):
            notes.append("Loops repeat. A browser may pause at the join, where a DAW does not.")
        figures = "".join(itertools.starmap(self._figure, self._shown))
        body = f'<p class="note">{" ".join(notes)}</p><div class="takes">{figures}</div>'
        page = webpage(f"{self._count:,} takes", body, _STYLE, media="'self' file:")
        endings = (f"_{n}" if n > 1 else "" for n in itertools.count(1))
        return keep(io.BytesIO(page), (self._folder / f"takes{end}.html" for end in endings))

    def _figure(self, number: int, title: str, file: Path, is_loop: bool) -> str:
        name = os.fsencode(file.relative_to(self._folder).as_posix())
        link, spoken = quote(name), escape(f"take {number}, {title}".removesuffix(", "))
        return (
            f"<figure><figcaption><strong>{number}</strong> <bdi>{escape(title)}</bdi>"
            f'<a href="{link}">{escape(name.decode(errors="replace"))}</a></figcaption>'
            f'<img alt="Spectrogram of {spoken}" src="data:image/jpeg;base64,{_picture(file)}">'
            f'<audio controls preload="none"{" loop" * is_loop} aria-label="{spoken}" '
            f'src="{link}"></audio></figure>'
        )


def _picture(path: Path) -> str:
    jpeg = io.BytesIO()
    with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
        audio = file.read(SECONDS_DRAWN * file.samplerate, dtype="float32", always_2d=True)
        spectrogram(torch.from_numpy(audio.T), file.samplerate).save(jpeg, "JPEG", quality=75)
    return base64.b64encode(jpeg.getvalue()).decode()
