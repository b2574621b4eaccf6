import json
import sys
import warnings

import numpy as np
import pytest
import torch

from unhiss.conditioning import reading, sentences
from unhiss.conditioning.reading import Reader
from unhiss.conditioning.traits import measure
from unhiss.data.captions import read_captions
from unhiss.data.words import words_of, words_of_path
from unhiss.errors import InputError

LABELS = ["Kicks", "Open Hats", "Closed Hats", "Low Toms", "Cowbells", "Bass"]
PATHS = ["a/one.wav", "a/two.wav", "b/Big_Bell 03.wav"]
WORDS = [["deep", "kick"], ["snare", "dry"], ["b", "big", "bell"]]


@pytest.fixture
def reader():
    captions = [words_of(label) for label in LABELS]
    return Reader(list(dict.fromkeys(x for words in captions for x in words)), captions, LABELS)


@pytest.fixture
def no_encoder(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    sentences.load_encoder.cache_clear()


@pytest.fixture
def encoder(monkeypatch):
    """Each known name has an axis of its own, and each of `likeness` leans towards one."""
    likeness = {"thud": ("kick", 0.8), "gong": ("cowbell", 0.55), "ajar": ("open", 0.65)}
    axes = {}

    def axis(text):
        return torch.eye(200)[axes.setdefault(text, len(axes))]

    def one(text):
        name, cosine = likeness.get(text, (text, 0))
        return cosine * axis(name) + (1 - cosine**2) ** 0.5 * axis(text)

    monkeypatch.setattr(reading, "load_encoder", lambda: lambda x: torch.stack([*map(one, x)]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("OpenHiHats", "open hat"),
        ("OPEN_hi-hat", "open hat"),
        ("The sound of two crashes.", "two crash"),
        ("Cafe\u0301 \uff22\uff41\uff53\uff53", "café bass"),
        ("808Kicks #2 in C#", "808 kick 2 c#"),
        ("तबला", "तबला"),
        ("A", "a"),
    ],
)
def test_spellings_give_the_same_words(text, words):
    assert words_of(text) == words.split()


def test_a_name_loses_its_take_number_and_a_denied_word_is_another_word():
    assert words_of_path("Kicks/7/BD0025_808.WAV") == ["kick", "7", "bd", "808"]
    assert words_of("snare without any reverb, isn't dry") == ["snare", "no reverb", "no dry"]


@pytest.mark.parametrize(
    "files",
    [
        {"a/one.txt": "A deep kick\n", "a/two.wav.TXT": "snare, dry".encode("utf-16")},
        {"a/one.json": '{"Text": "deep kick", "bpm": "x"}', "a/two.json": '["snare", "dry"]'},
        {"metadata.csv": "file_name,label,text\na/one.wav,x,deep kick\na/two.wav,y,snare, dry"},
        {"metadata.csv": "one|deep kick\ntwo|snare, dry\n"},
        {"a/metadata.csv": "\ufeffCaption;File\r\ndeep;one.wav\r\nkick;one\r\nsnare dry;two\r\n"},
        {"captions.json": json.dumps({"one.wav": "deep kick", "two": {"tags": ["snare", "dry"]}})},
        {
            "metadata.jsonl": '{"file_name": "a/one.wav", "prompt": "deep kick"}\n\n',
            "a/one.txt": "outranked by the table",
            "a/two.txt": "snare dry",
            "b/Big_Bell 03.txt": "",
        },
    ],
)
def test_captions_as_people_save_them(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    said = []
    assert read_captions(tmp_path, PATHS, "auto", said.append) == WORDS
    assert "1 from folder and file names: b/Big_Bell 03.wav" in said[-1]
    assert read_captions(tmp_path, PATHS, "names", said.append)[1] == ["a", "two"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.csv", "file,bpm,key\none.wav,120,C", "none is headed `caption`"),
        ("metadata.jsonl", '{"file": "one.wav", "text": "kick"}\n{oops', "Line 2 of .* not JSON"),
        ("metadata.json", '{"version": 2}', "describes no audio file"),
    ],
)
def test_a_bad_table_is_refused_if_named_and_reported_if_found(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_captions(tmp_path, PATHS, name, print)
    said = []
    assert read_captions(tmp_path, PATHS, "auto", said.append)[2] == WORDS[2]
    assert f"Taking no captions from {name}" in said[0]


def test_measures_match_their_closed_forms():
    rate, time = 16000, torch.arange(32000) / 16000
    tones = [
        torch.sin(2 * torch.pi * x * time) * torch.exp(-y * time) for x, y in [(500, 5), (2000, 20)]
    ]
    noise = torch.randn(32000, generator=torch.Generator().manual_seed(0))
    audio = torch.stack([*tones, noise])[:, None]
    centroid, seconds, flatness, pitch = measure(audio, rate).exp().T
    # The energy left after t is exp(-2 * decay * t).
    expected = [np.log(0.98 / 0.05) / (2 * decay) for decay in (5, 20)] + [0.93 * 2]
    np.testing.assert_allclose(seconds, expected, rtol=0.03)
    np.testing.assert_allclose(pitch[:2], [500, 2000], rtol=0.01)
    assert centroid[0] < centroid[1] < centroid[2] == pytest.approx(rate / 4, rel=0.02)
    assert flatness[:2].max() < 0.3 < 0.9 < flatness[2]
    torch.testing.assert_close(measure(0.01 * audio, rate), measure(audio, rate), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("prompt", "read"),
    [
        ("KICKS: dark, and short", "dark short kick"),
        ("a very muffled bass drum", "very dark kick"),
        ("longer kickdrum, not bright", "long dark kick"),
        ("less noisy bass", "tonal bass"),
        ("open high-hat", "open hat"),
        ("closedhat", "closed hat"),
        ("high pitched cow bell", "high cowbell"),
    ],
)
def test_known_words_need_no_encoder(reader, no_encoder, prompt, read):
    with warnings.catch_warnings(action="error"):
        assert str(reader.read(prompt, "key")) == read


def test_a_measured_word_is_a_name_only_where_the_captions_use_it(reader):
    assert reader.read("low tom", "key") == (("tom", "low"), {})
    assert reader.read("low kick", "key") == (("kick",), {3: -1})
    assert reader.read("low", "key") == ((), {3: -1})


def test_without_the_extra_other_words_are_named(reader, no_encoder):
    with pytest.warns(UserWarning, match=r'read as "kick".*like thud.*pip install \.\[text\]'):
        reader.read("kick thud", "key")
    with pytest.raises(InputError, match=r"far from everything.*mean cowbell\?.*It takes.*kick"):
        reader.read("cowbel", "key")
    with pytest.warns(UserWarning, match="generate.negative_prompt"):
        assert str(reader.read("hat, not open", "key")) == "hat"
    with pytest.raises(InputError, match="both dark and bright"):
        reader.read("dull bright kick", "key")


def test_the_encoder_places_other_words_and_doubts_far_ones(reader, encoder, capsys):
    assert [str(reader.read(x, "key")) for x in ["dark thud"] * 2] == ["dark kick"] * 2
    assert capsys.readouterr().out == 'key="dark thud" is read as "dark kick".\n'
    assert str(reader.read("hat ajar", "key")) == "hat open"
    with pytest.warns(UserWarning, match="nothing like ajar"):
        assert str(reader.read("kick ajar", "key")) == "kick"
    with pytest.warns(UserWarning, match='read as "cowbell". It is far from everything'):
        reader.read("gong", "key")
    with pytest.raises(InputError, match="far from everything"):
        reader.read("violin", "key")
