"""Notes as they are written, and the pitch of files by their names and their sound."""

import hashlib

import numpy as np
import pytest
import soundfile

from unhiss.audio.notes import note_name, parse_notes, spelled_notes
from unhiss.audio.pitch import find_notes, hear_pitch, looks_like_notes
from unhiss.errors import InputError

RATE = 16_000
NOISE = np.random.default_rng(0).normal(size=RATE // 2)


def tone(pitch, level=lambda harmonic: 1 / harmonic, vibrato=0.0, stiffness=0.0, seconds=0.5):
    time = np.arange(round(seconds * RATE)) / RATE
    hertz = 440 * 2 ** ((pitch + vibrato * np.sin(2 * np.pi * 5.5 * time) - 69) / 12)
    phase = 2 * np.pi * np.cumsum(hertz) / RATE
    return sum(
        level(n) * np.sin(n * np.sqrt(1 + stiffness * (n * n - 1)) * phase + n * n)
        for n in range(1, 13)
        if n * hertz.max() < 0.45 * RATE
    )


def find(files):
    """`files` maps a name to its true pitch, or to its audio."""
    sounds = [sound if np.ndim(sound) else tone(sound) for sound in files.values()]
    said = []
    return find_notes(list(files), sounds.__getitem__, RATE, said.append), said


def test_every_note_is_read_back_from_its_name():
    assert [note_name(midi) for midi in (0, 54, 60, 127)] == ["C-1", "F#3", "C4", "G9"]
    assert parse_notes(" ".join(map(note_name, range(128)))) == list(range(128))


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        ("F#3 Gb3,Fs3, f♯3 G♭3 54", [54] * 6),
        ("bb3 b3 Cb4 B#3", [58, 59, 59, 60]),
        ("C2-D2", [36, 37, 38]),
        ("38 - 36, A4", [38, 37, 36, 69]),
        ("C-1-D-1", [0, 1, 2]),
    ],
)
def test_notes_and_ranges_are_parsed(text, notes):
    assert parse_notes(text) == notes


@pytest.mark.parametrize(
    "text", ["", "H3", "C", "C#", "128", "A9", "C2-", "60.5", "-3", "C2-C3-C4"]
)
def test_what_is_no_note_is_refused_with_the_spellings(text):
    with pytest.raises(InputError, match=r"F#3, Gb3 or Fs3.*C2-C5"):
        parse_notes(text)


@pytest.mark.parametrize(
    ("name", "notes"),
    [
        ("cello_As3_0", [58]),
        ("malevoice_aa_C#4", [61]),
        ("Piano C-1", [0]),
        ("PianoDb4v2", [61]),
        ("harp c♯4", [61]),
        ("Oboe B flat 3", [58]),
        ("take3 mic2 pad1 BD1 tr808 C10", []),
    ],
)
def test_notes_are_found_inside_names(name, notes):
    assert spelled_notes(name) == notes


@pytest.mark.parametrize(
    ("timbre", "highest"),
    [
        ({}, 108),
        ({"level": lambda n: n == 1}, 108),
        ({"level": lambda n: n % 2 / n}, 108),
        ({"level": lambda n: (n > 1) / n}, 90),
        ({"vibrato": 0.5}, 108),
        ({"stiffness": 4e-4}, 108),
    ],
    ids=["saw", "sine", "square", "no fundamental", "vibrato", "stiff string"],
)
def test_pitch_is_heard_within_five_cents(timbre, highest):
    for pitch in np.linspace(21, highest, 5):
        assert hear_pitch(tone(pitch, seconds=1.5, **timbre), RATE) == pytest.approx(
            pitch, abs=0.05
        )


def test_level_offset_and_leading_silence_do_not_matter():
    late = np.pad(1e-4 * tone(57.3), (3 * RATE, 0)) + 1e-3
    assert hear_pitch(late, RATE) == pytest.approx(57.3, abs=0.02)


@pytest.mark.parametrize("audio", [NOISE, NOISE.cumsum(), np.zeros(99), np.ones(99), np.zeros(0)])
def test_noise_and_silence_have_no_pitch(audio):
    assert hear_pitch(audio, RATE) is None
    assert hear_pitch(audio, RATE, near=60) is None


def test_near_finds_a_pitch_only_where_there_is_one():
    audio = tone(60.4)
    assert hear_pitch(audio, RATE, near=60) == pytest.approx(60.4, abs=0.02)
    assert [hear_pitch(audio, RATE, near) for near in (48, 53, 59, 62, 67, 72)] == [None] * 6


def test_packs_that_are_octaves_off_are_corrected_and_reported_once():
    files = {f"low/{note_name(note - 12)}.wav": note + 0.2 for note in (50, 55, 60)}
    files |= {f"right/{note_name(note)}.wav": note for note in (50, 55)}
    files |= {f"high/{note_name(note + 24)}/loud.wav": note for note in (40, 45)}
    pitches, said = find(files)
    assert pitches == pytest.approx(list(files.values()), abs=0.02)
    assert len(said) == 2
    assert "low sound an octave above" in said[0] and "C3 is taken as C4" in said[0]
    assert "high sound two octaves below" in said[1]


@pytest.mark.parametrize("name", ["{note}.wav", "{midi:03}.wav", "a1_033-{midi:03}-100.wav"])
def test_a_misnamed_file_goes_by_its_sound_and_is_reported(name):
    names = [name.format(note=note_name(midi), midi=midi) for midi in (50, 55, 60, 62, 64)]
    pitches, said = find(dict(zip(names, [50, 55, 60, 67, NOISE], strict=True)))
    assert pitches == pytest.approx([50, 55, 60, 67, None], abs=0.02)
    assert len(said) == 1 and said[0].endswith(f": {names[3]} (G4).")


def test_a_name_settles_the_octave_that_the_sound_leaves_open():
    hollow = tone(48, level=lambda n: {1: 0.15, 2: 1, 4: 0.7, 6: 0.4}.get(n, 0))
    assert find({"a.wav": hollow})[0] == pytest.approx([60], abs=0.02)
    pitches, said = find({"C3.wav": hollow, "E3.wav": 52, "G3.wav": 55})
    assert pitches == pytest.approx([48, 52, 55], abs=0.02) and not said


def test_counters_and_velocities_are_not_believed():
    files = {f"take_{59 + n}_v{64 + n}.wav": note for n, note in enumerate((45, 60, 66, 52, 70))}
    pitches, said = find(files)
    assert pitches == pytest.approx(list(files.values()), abs=0.02) and not said


def test_names_alone_tell_notes_from_other_sounds():
    for name in ("cello/{1}.wav", "{1}/soft.wav", "{0:03}.wav", "piano_{0}_v127.wav"):
        assert looks_like_notes([name.format(n, note_name(n)) for n in range(40, 70, 5)])
    for name in ("take_{0}.wav", "Snare A{0}.wav", "{0}_george_{0}.wav", "{1}.wav"):
        sums = [hashlib.sha256(bytes(n)).hexdigest().upper() for n in range(40)]
        assert not looks_like_notes([name.format(n, sums[n]) for n in range(40)])
    assert not looks_like_notes([])


def test_real_notes_are_heard_without_their_names(shared_data):
    paths = sorted((shared_data / "notes").glob("*/*"))[::13]
    sounds = [soundfile.read(path, 100_000, always_2d=True)[0].mean(1) for path in paths]
    hidden = [f"{index}.wav" for index in range(len(paths))]
    pitches = find_notes(hidden, sounds.__getitem__, 44_100, pytest.fail)
    assert pitches == pytest.approx([spelled_notes(path.stem)[0] for path in paths], abs=0.5)


@pytest.mark.parametrize("folder", ["notes", "fsdd", "oneshots", "ljspeech", "music", "loops"])
def test_of_the_real_folders_only_notes_look_like_notes(shared_data, folder):
    root = shared_data / folder
    names = [path.relative_to(root).as_posix() for path in root.rglob("*.*")]
    assert looks_like_notes(names) == (folder == "notes")
