import random

import pytest

from unhiss import InputError
from unhiss.data.labels import assign_labels
from unhiss.data.splits import held_out_by_pattern, held_out_by_share, listed, spoken_digits

FILES = ["a/one.wav", "a/two.wav", "b/three.flac"]
LABELS = ["kick", "007", "café"]


@pytest.mark.parametrize(
    ("source", "paths", "expected"),
    [
        ("auto", "kick/1.wav kick/soft/2.wav hat/3.wav", ["kick", "kick", "hat"]),
        ("auto", "pack/kick/1.wav pack/hat/1.wav", ["kick", "hat"]),
        ("auto", "WAV/kick/1.wav WAV/hat/1.wav demo.wav", ["kick", "hat", None]),
        ("prefix", "Kick_1.wav kick_2.wav kick-a.wav hi-hat_1.wav", [*["kick"] * 3, "hi-hat"]),
        ("auto", "train/kick/1.wav test/hat/1.wav", ["kick", "hat"]),
        ("auto", "kick/1.wav hat/1.wav loose.wav", ["kick", "hat", None]),
        ("auto", "kick_1.wav kick-2.wav hat01.wav hat02.wav", ["kick", "kick", "hat", "hat"]),
        ("auto", "w/LJ001-1.wav w/LJ001-2.wav w/LJ002-1.wav w/LJ002-2.wav", [None] * 4),
        ("auto", "rain.wav wind.wav 1.wav", [None] * 3),
        ("auto", "cafe\u0301/1.wav null/1.wav", ["café", "null"]),
        ("prefix", "r/7_theo_1.wav r/p225_003.wav", ["7", "p225"]),
        ("none", "kick/1.wav hat/1.wav", [None, None]),
    ],
)
def test_labels_from_names(tmp_path, source, paths, expected):
    assert assign_labels(tmp_path, paths.split(), source, print) == expected


def from_table(folder, contents, paths=FILES, report=print):
    (folder / "t.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return assign_labels(folder, paths, "t.csv", report)


@pytest.mark.parametrize(
    "contents",
    [
        "file,label\na/one.wav,kick\na/two.wav,007\nb/three.flac,café\n",
        "one,kick\ntwo,007\nthree,café",
        "one,kick\ntwo,007\nthree,café\n\0",
        "My sounds\n\nKind;Name;\n kick ;ONE.WAV;\n;;\n007;two.wav;\ncafé;three.flac;\n",
        'id,path,Label\r\n1,"C:\\x\\a\\one.wav",kick\r\n2,a\\two.wav,007\r\n3,./b/three.flac,café\r\n'.encode(
            "cp1252"
        ),
        "file\tlabel\none\tkick\ntwo\t007\nthree\tcafé\n".encode("utf-16"),
        "sep=|\rone|kick\rtwo|007\rthree|café\r".encode("utf-8-sig"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
def test_tables_as_people_save_them(tmp_path, contents):
    reports = []
    assert from_table(tmp_path, contents, report=reports.append) == LABELS
    assert not reports


@pytest.mark.parametrize(
    ("contents", "paths"),
    [
        ("id,file,label\n1,2.wav,b\n2,1.wav,a", ["1.wav", "2.wav"]),
        ("id,name,label\n1,2.wav,b\n2,1.wav,a", ["1.wav", "2.wav"]),
        ("label,file\na,b\nb,a", ["b.wav", "a.wav"]),
        ("Labels\nid,file,class\n7,x.wav,a\n8,y.wav,b", ["x.wav", "y.wav"]),
        ("x.wav,a\nX.wav,b", ["x.wav", "X.wav"]),
    ],
)
def test_cells_that_look_like_other_columns_mislabel_nothing(tmp_path, contents, paths):
    assert from_table(tmp_path, contents, paths) == ["a", "b"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_a_tables_encoding_changes_no_label(tmp_path, encoding, recwarn):
    for label in ["€", "Å", "½", "œuf", "Größe", *["дыня", "太鼓"] * (encoding != "cp1252")]:
        contents = f"file,label\r\none.wav,{label}\r\n".encode(encoding)
        assert from_table(tmp_path, contents, FILES[:1]) == [label]
    assert any("Windows-1252" in str(said.message) for said in recwarn) == (encoding == "cp1252")


@pytest.mark.parametrize(
    "contents",
    [
        'file|label|text\none|kick|"One, she began\ntwo|007|two\nthree|café|and three."\n',
        'file,text,label\none,"12 inch,kick\ntwo,"a, b",007\nthree,"last,café',
        'one,"kick\ntwo,007\nthree,café\n',
        '"My sounds\nfile,label\n"one","kick"\n"two","007"\n"three","café"\n',
        'file,label,text\none,kick,"a poem\nof, two\nlines"\ntwo,007,""""\nthree,café,\n',
        'file,text,label\none,"a poem\nof, two\nlines",kick\ntwo,,007\nthree,,café\n',
    ],
)
def test_a_lone_quote_swallows_no_row_and_cells_still_hold_line_breaks(tmp_path, contents):
    reports = []
    assert from_table(tmp_path, contents, report=reports.append) == LABELS
    assert not reports


def test_rows_without_files_and_files_without_rows_are_reported(tmp_path):
    reports = []
    labels = from_table(tmp_path, "lost.wav,x\none.wav,kick\ntwo.wav,", report=reports.append)
    assert labels == ["kick", None, None]
    assert "lost.wav" in reports[0] and "a/two.wav, b/three.flac" in reports[1]


@pytest.mark.parametrize(
    ("contents", "paths", "message"),
    [
        ("one,kick\none,hat", FILES, "both 'kick' and"),
        ("1.wav,kick", ["a/1.wav", "b/1.wav"], "could be a/1.wav, b/1.wav"),
        ("one,kick,loud", FILES, "headed `label`"),
        ("file,label,notes\none,,loud", FILES, "column `label` .* is empty"),
        ("one,\ntwo,", FILES, "no labels beside"),
        ("x,y", FILES, "No row"),
        ("", FILES, "No row"),
        (b"PK\x03\x04", FILES, "workbook"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, contents, paths, message):
    with pytest.raises(InputError, match=message):
        from_table(tmp_path, contents, paths)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("KICK kick. \uff4b\uff49\uff43\uff4b kick kick\u200b", ["kick"] * 5),
        ("Hi-Hat hi_hat Hi-Hat hihat", ["Hi-Hat"] * 4),
        ("Am AM Cm7 CM7 a A C C# C-1 C1 1.5 15 . ..", None),
    ],
)
def test_spellings_of_one_label_are_merged_aloud(tmp_path, typed, expected):
    typed, reports = typed.split(), []
    paths = [f"{label}/take{number}.wav" for number, label in enumerate(typed)]
    rows = "".join(f"take{number}.wav,{label}\n" for number, label in enumerate(typed))
    assert from_table(tmp_path, rows, paths, reports.append) == (expected or typed)
    assert assign_labels(tmp_path, paths, "folder", reports.append) == (expected or typed)
    assert [typed[1] in report for report in reports] == [True, True] * bool(expected)


def test_a_mistyped_mode_gets_the_nearest_one(tmp_path):
    with pytest.raises(InputError, match="Did you mean folder"):
        assign_labels(tmp_path, FILES, "folders", print)


@pytest.mark.parametrize("seed", range(20))
def test_a_split_leaves_every_label_a_training_file(seed):
    chance = random.Random(seed)
    paths = [f"{chance.random()}.wav" for _ in range(chance.randint(9, 40))]
    labels = [chance.choice("abcdefgh") for _ in paths]
    held_out = held_out_by_share(paths, labels, chance.choice([0.01, 0.9]))
    assert any(held_out)
    assert {label for label, held in zip(labels, held_out, strict=True) if not held} == set(labels)


def test_new_files_move_no_others_across_the_split():
    paths = [f"{number}.wav" for number in range(2000)]
    few, many = (held_out_by_share(paths[:count], [None] * count, 0.1) for count in (300, 2000))
    assert many[:300] == few
    assert sum(many) == pytest.approx(200, abs=40)


def test_patterns_hold_out_takes_but_never_a_whole_label():
    paths = [f"rec/3_theo_{take}.wav" for take in (0, 4, 5, 14, 40)]
    assert held_out_by_pattern(paths, ["3"] * 5, ["*_[0-4].wav"]) == [
        True,
        True,
        False,
        False,
        False,
    ]
    with pytest.raises(InputError, match="labels x"):
        held_out_by_pattern(paths, ["x", *"3333"], ["*_0.wav"])


def test_speech_commands_gives_its_digits_without_the_test_list(tmp_path):
    (tmp_path / "testing_list.txt").write_bytes(b"\xef\xbb\xbfone\\t.wav\r\n\r\nbed/t.wav\r\n")
    paths = ["_background_noise_/n.wav", "bed/a.wav", "nine/a.wav", "one/a.wav", "one/t.wav"]
    assert spoken_digits(tmp_path, paths, print) == ["nine/a.wav", "one/a.wav"]
    with pytest.raises(InputError, match=r"data_path=.*v2"):
        spoken_digits(tmp_path, [f"v2/{path}" for path in paths], print)
    assert listed(tmp_path, "validation") == set()
