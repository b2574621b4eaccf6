"""Notes as people write them. Config checking imports this, so it needs no numpy or torch."""

import re

from unhiss.errors import InputError

_NAMES = "C C# D D# E F F# G G# A A# B".split()
_ACCIDENTALS = {"": 0, "#": 1, "♯": 1, "s": 1, "sharp": 1, "b": -1, "♭": -1, "flat": -1}
_SPELLED = r"[a-g](?:sharp|flat|[#♯sb♭])?(?:-[12]|[0-9])"
_NOTE = rf"(?:{_SPELLED}|[0-9]{{1,3}})"
# A note stands apart in a name, or is a capital after a word or a number: `CelloC4`, `60C4`.
_IN_A_NAME = re.compile(
    r"(?:(?<![^\W_])|(?<=[a-z0-9])(?=[A-G]))"
    r"(?i:([a-g])(?:[ _-]?(sharp|flat)[ _]?|([#♯sb♭])[ _]?)?)(-[12]|[0-9])(?![0-9])"
)


def note_name(midi: int) -> str:
    """Middle C, 60, is C4."""
    return f"{_NAMES[midi % 12]}{midi // 12 - 1}"


def parse_notes(text: str) -> list[int]:
    """The MIDI numbers of notes and ranges, such as `F#3, C4-E4 72`, in the order given."""
    notes: list[int] = []
    joined = re.sub(r"\s*[-\u2013]\s*", "-", text)
    for item in joined.strip("[]").replace(",", " ").split() or [""]:
        match = re.fullmatch(rf"({_NOTE})(?:-({_NOTE}))?", item, re.IGNORECASE | re.ASCII)
        ends = [_number(end) for end in match.groups() if end] if match else []
        if not ends or not 0 <= min(ends) <= max(ends) <= 127:
            raise InputError(
                f"{item or text!r} is not a note from C-1 to G9. Write a name (F#3, Gb3 or Fs3; "
                "middle C is C4), a MIDI number (54), a range (C2-C5 or 36-72), or several of "
                "these with commas or spaces between them."
            )
        step = 1 if ends[-1] >= ends[0] else -1
        notes += range(ends[0], ends[-1] + step, step)
    return notes


def spelled_notes(name: str) -> list[int]:
    """The MIDI number of each note that is spelled out in a file's or a folder's name."""
    return [
        12 * (int(octave) + 1) + _NAMES.index(letter.upper()) + _ACCIDENTALS[(word + sign).lower()]
        for letter, word, sign, octave in _IN_A_NAME.findall(name)
    ]


def _number(note: str) -> int:
    return int(note) if note.isdigit() else spelled_notes(note)[0]
