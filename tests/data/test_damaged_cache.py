import os

import numpy as np
import pytest

from unhiss import InputError
from unhiss.data import packed
from unhiss.data.cache import cache_folder
from unhiss.data.corpus import Corpus
from unhiss.data.drums import drum_folder
from unhiss.data.survey import survey

DAMAGE = {
    "zeroed": lambda data: bytes(len(data)),
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
}


@pytest.fixture
def open_corpus(tmp_path, write_audio):
    for hertz in 300, 500:
        write_audio(tmp_path / f"{hertz}.wav", hertz=hertz)
    return lambda: Corpus(tmp_path, survey(tmp_path, ["300.wav", "500.wav"]), 8000, 1)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["audio*.rows", "audio*.index", "survey.index"])
def test_a_damaged_file_is_named_and_rebuilt(tmp_path, open_corpus, name, damage, recwarn):
    expected = open_corpus().read(1, 0, 2000)
    (file,) = cache_folder(tmp_path).glob(name)
    before = file.stat()
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # As when the disk did it.
    for _ in range(2):
        assert np.array_equal(open_corpus().read(1, 0, 2000), expected)
    (said,) = recwarn
    assert f"{file} is damaged" in str(said.message)


def test_a_large_cache_that_was_touched_is_checked_whole(tmp_path, open_corpus, monkeypatch):
    monkeypatch.setattr(packed, "_CHUNK", 100)
    monkeypatch.setattr(packed, "_SPOT_CHECKS", 2)
    open_corpus()
    (file,) = cache_folder(tmp_path).glob("*.rows")
    file.write_bytes(DAMAGE["flipped"](file.read_bytes()))
    os.utime(file, (1, 1))
    with pytest.warns(match="damaged"):
        open_corpus()


def test_damage_is_not_copied_when_a_file_changes(tmp_path, open_corpus, write_audio):
    expected = open_corpus().read(1, 0, 2000)
    (file,) = cache_folder(tmp_path).glob("*.rows")
    file.write_bytes(bytes(file.stat().st_size))
    write_audio(tmp_path / "300.wav", seconds=0.5)
    with pytest.warns(match="damaged"):
        assert np.array_equal(open_corpus().read(1, 0, 2000), expected)


def test_a_cache_that_is_cut_during_a_run_is_named(tmp_path, open_corpus):
    corpus = open_corpus()
    os.truncate(next(cache_folder(tmp_path).glob("*.rows")), 10)
    with pytest.raises(InputError, match="cut short"):
        corpus.read(1, 0, 2000)


def test_a_damaged_drum_is_made_again():
    file = drum_folder() / "kick" / "00.wav"
    whole = file.read_bytes()
    file.write_bytes(whole[:-4000] + bytes(4000))
    with pytest.warns(match="00.wav is damaged"):
        drum_folder()
    assert file.read_bytes() == whole
