"""A playable instrument: an SFZ file, with a folder of WAVs beside it."""

import filecmp
import io
import itertools
import os
import re
import shutil
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from unhiss.atomic import check_writable, naming, write_atomically
from unhiss.audio.encoding import Encoding
from unhiss.audio.marks import Marks
from unhiss.audio.notes import note_name
from unhiss.audio.sustain import faded_out, find_sustain_loop, level_held, with_loop
from unhiss.errors import InputError, abridge, printable
from unhiss.inference.keeping import keep, numbered
from unhiss.inference.pipeline import Take

_SUSTAINED_DB = -7  # Bowed, blown and sung notes hold about -3 or more, guitars -12 or less.
_REACH = 3  # Semitones beyond the lowest and the highest note.
_RELEASE_SECONDS = 0.4
_SHORTEST_SECONDS = 0.1
_LONGEST_NAME = 240  # Bytes, with room for a number.
Notes = dict[int, list[np.ndarray]]  # Each note's takes [channels, samples], from low to high.


def check_sfz_path(path: Path) -> None:
    """Find out before the notes are made."""
    if path.suffix.lower() != ".sfz" or len(os.fsencode(path.name)) > _LONGEST_NAME:
        raise InputError(
            f"generate.export={path} needs a name of up to {_LONGEST_NAME} bytes that ends in .sfz."
        )
    if path.is_dir():
        raise InputError(f"generate.export={path} is a folder. Give a file's name.")
    check_writable(path.parent, "Set generate.export to another place.")


def write_sfz(path: Path, takes: Iterable[Take], rate: int, comment: str) -> Path:
    """Returns where it is: at `path`, or under a higher number if another file has that name."""
    check_sfz_path(path)
    notes = _by_note(takes, rate)
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path), tempfile.TemporaryDirectory(".partial", ".", path.parent) as scratch:
        made = Path(scratch, "samples")
        regions = list(_write_samples(notes, rate, made))
        folder = next(x for x in _folders(path) if not os.path.lexists(x) or _holds(x, made))
        lines = [f"// {printable(line)}" for line in comment.splitlines()]
        # Streaming from disk, sfizz cuts notes short when it renders on a busy machine.
        lines += [f"<control> hint_ram_based=1 default_path={folder.name}/"]
        lines += [f"<global> ampeg_release={_RELEASE_SECONDS}", *regions, ""]
        text = io.BytesIO("\n".join(lines).encode(errors="backslashreplace"))
        names = (x.with_name(x.name + path.suffix) for x in numbered(path.with_suffix("")))
        if is_new := not folder.exists():
            made.rename(folder)
        try:
            return keep(text, names)
        except BaseException:
            if is_new:
                shutil.rmtree(folder)
            raise


def _by_note(takes: Iterable[Take], rate: int) -> Notes:
    notes, labels = defaultdict(list), set()
    for take in takes:
        labels.add(take.label or "")
        if len(labels) > 1:
            raise InputError(
                f"An SFZ holds one instrument, not {abridge(sorted(labels))}. Set generate.label."
            )
        if take.note is None:
            raise InputError("An SFZ holds notes. Train a model with experiment=instrument.")
        audio = take.joined().audio.numpy()
        if audio.shape[1] < _SHORTEST_SECONDS * rate:
            raise InputError(f"An SFZ's notes last {_SHORTEST_SECONDS} s or more. Ask for longer.")
        if not 0 < np.abs(audio).max() < np.inf:
            raise InputError(
                f"{note_name(take.note)} came out silent or not finite, so no instrument was "
                "written. Try less guidance or another checkpoint."
            )
        notes[take.note].append(audio)
    if not notes:
        raise InputError("An SFZ needs at least one note. Raise generate.n_samples.")
    return dict(sorted(notes.items()))


def _write_samples(notes: Notes, rate: int, folder: Path) -> Iterator[str]:
    """Write each take, and give its line of the SFZ."""
    # One choice for all, or a chord would hold some of its notes and lose others.
    held = [level_held(audio, rate) for takes in notes.values() for audio in takes]
    sustains = np.median(held) > _SUSTAINED_DB
    # A key halfway goes to the note above: a sample sounds more natural slowed than sped up.
    edges = [(low + high + 1) // 2 for low, high in itertools.pairwise(notes)]
    edges = [max(0, min(notes) - _REACH), *edges, min(127, max(notes) + _REACH) + 1]
    for (note, takes), (low, above) in zip(notes.items(), itertools.pairwise(edges), strict=True):
        for turn, audio in enumerate(takes, 1):
            opcodes = f"lokey={low} hikey={above - 1} pitch_keycenter={note}"
            opcodes += f" seq_length={len(takes)} seq_position={turn}" * (len(takes) > 1)
            if loop := find_sustain_loop(audio, rate) if sustains else None:
                audio = with_loop(audio, rate, loop)
                opcodes += " loop_mode=loop_continuous"
                opcodes += f" loop_start={loop.start} loop_end={loop.stop - 1}"
            else:  # It may have been cut off while it rang.
                audio = faded_out(audio, audio.shape[1] // 8)
                opcodes += " loop_mode=no_loop"
            name = note_name(note).replace("#", "s") + f"_{turn}" * (len(takes) > 1) + ".wav"
            samples = audio.T / max(1, np.abs(audio).max())
            with write_atomically(folder / name) as file:
                encoding = Encoding("wav24", rate, marks=Marks(note, loop=loop))
                encoding.write(file, [samples], samples.shape)
            yield f"<region> {opcodes} sample={name}"


def _folders(path: Path) -> Iterator[Path]:
    """SFZ has no quoting, and players disagree on all but the plainest paths."""
    letters = unicodedata.normalize("NFKD", path.stem).encode("ascii", "ignore").decode()
    name = "_".join([*re.findall("[A-Za-z0-9]+", letters[:100]), "samples"])
    return (path.with_name(name + f"_{n}" * (n > 1)) for n in itertools.count(1))


def _holds(folder: Path, made: Path) -> bool:
    names = [file.name for file in made.iterdir()]
    return len(filecmp.cmpfiles(made, folder, names, shallow=False)[0]) == len(names)
