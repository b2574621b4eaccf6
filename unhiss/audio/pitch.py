"""Each file's pitch, from its name checked against its sound."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np

from unhiss.audio.notes import note_name, spelled_notes
from unhiss.audio.partials import REACH, hear_pitch
from unhiss.errors import abridge

__all__ = ["find_notes", "hear_pitch", "looks_like_notes"]

_SHIFTS = (0, 12, -12, 24, -24)


def find_notes(
    names: Sequence[str],
    sounds: Callable[[int], np.ndarray],
    rate: int,
    report: Callable[[str], None],
) -> list[float | None]:
    """Each file's fractional MIDI pitch, or None for one without.

    `names` are POSIX paths within the data folder, and `sounds(i)` is file i in mono. A name
    settles what the sound leaves in doubt, such as the octave; the tuning is always the sound's.
    """
    pitches = [hear_pitch(sounds(index), rate) for index in range(len(names))]
    shifted, wrong = defaultdict(list), []
    for folder, files in _packs(names).items():
        heard = {index: pitch for index in files if (pitch := pitches[index]) is not None}
        named, shift = _read_names({index: names[index] for index in files}, heard)
        if shift:
            shifted[shift].append(folder)
        for index, note in named.items():
            if index in heard and _agree(heard[index], note):
                continue
            if (pitch := hear_pitch(sounds(index), rate, near=note)) is not None:
                pitches[index] = pitch
            elif index in heard:
                wrong.append(f"{names[index]} ({note_name(round(heard[index]))})")
    for shift, folders in shifted.items():
        report(
            f"The notes in {abridge(folders)} sound "
            f"{'an octave' if abs(shift) == 12 else 'two octaves'} "
            f"{'above' if shift > 0 else 'below'} their names, so their "
            f"{note_name(60 - shift)} is taken as C4, middle C."
        )
    if wrong:
        report(f"These do not sound as they are named, and go by their sound: {abridge(wrong)}.")
    return pitches


def looks_like_notes(names: Sequence[str]) -> bool:
    """Whether most of the names give a note, and not the same few."""
    # A checksum is full of letters with a digit after them.
    names = [re.sub("[0-9a-fA-F-]{16,}", "", name) for name in names]
    notes = [found[-1] for name in names if (found := _spelled(name)[1] or _numbered(name))]
    ends = [re.search("[0-9]+$", PurePosixPath(name).stem) for name in names]
    numbers = [int(end[0]) for end in ends if end]
    # Plain numbers are notes if they span an octave of a piano's; a counter starts lower.
    if len(set(numbers)) >= 6 and 21 <= min(numbers) <= max(numbers) - 12 <= 108 - 12:
        notes = max(notes, numbers, key=len)
    # Takes are named A1, A2, B1 too, but they count from 1.
    varied = len({note % 12 for note in notes}) >= 3 or (len({*notes}) >= 3 and min(notes) >= 36)
    return varied and 2 * len(notes) > len(names)


def _numbered(name: str) -> list[int]:
    """A MIDI number that no counter would be written as: `midi60`, `60_v127` or NSynth's."""
    match = re.search(
        r"(?:midi|note|pitch|key)[ _-]?(\d{2,3})(?!\d)"
        r"|(?<!\d)(\d{2,3})[ _-]v(?:el)?\d{2,3}(?!\d)"
        r"|_\d{3}-(\d{3})-\d{3}$",
        PurePosixPath(name).stem.lower(),
    )
    return [int(n) for n in match.groups() if n and 21 <= int(n) <= 108] if match else []


def _spelled(name: str) -> tuple[str, list[int]]:
    """A file's pack, and the notes in its name or else in its folder's, as in `C4/loud.wav`."""
    path = PurePosixPath(name)
    if not (notes := spelled_notes(path.stem)) and (above := spelled_notes(path.parent.name)):
        return str(path.parent.parent), above
    return str(path.parent), notes


def _packs(names: Sequence[str]) -> dict[str, list[int]]:
    packs = defaultdict(list)
    for index, name in enumerate(names):
        folder = _spelled(name)[0]
        packs["the data folder" if folder == "." else folder].append(index)
    return packs


def _read_names(names: dict[int, str], heard: dict[int, float]) -> tuple[dict[int, int], int]:
    """The notes that one pack's names give, and the semitones that were added to them all.

    A name may hold several notes and numbers, so each place in the names is tried as the note.
    """
    places: dict[tuple[bool, int], dict[int, int]] = defaultdict(dict)
    for index, name in names.items():
        numbers = [int(digits) for digits in re.findall("[0-9]+", PurePosixPath(name).stem)]
        for is_spelled, notes in ((True, _spelled(name)[1]), (False, numbers)):
            for place in range(-len(notes), len(notes)):
                if is_spelled or 12 <= notes[place] <= 127:
                    places[is_spelled, place][index] = notes[place]

    best: tuple[dict[int, int], int] = ({}, 0)
    most = -1
    for (is_spelled, _), named in sorted(places.items(), key=lambda item: not item[0][0]):
        checked = [index for index in named if index in heard]
        for shift in _SHIFTS:
            agreed = [named[i] for i in checked if _agree(heard[i], named[i] + shift)]
            believed = 2 * len(agreed) > len(checked)
            if not is_spelled:  # A velocity or a counter meets a pitch or two by chance.
                believed = believed and len(set(agreed)) >= 3
            if (believed or (is_spelled and not shift)) and len(agreed) > most:
                best, most = ({i: note + shift for i, note in named.items()}, shift), len(agreed)
    return best


def _agree(pitch: float, note: int) -> bool:
    return abs(pitch - note) <= REACH
