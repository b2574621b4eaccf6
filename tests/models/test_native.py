import shutil
import sys

import pytest

from unhiss.runtime.native import load_library

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("c++"), reason="needs Linux and a C++ compiler"
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    path = tmp_path / "an answer; $x.cpp"
    path.write_text('extern "C" int answer() { return N; }')
    return path


def answer(source, number):
    return load_library(source, [f"-DN={number}"], "The answer").answer()


def test_it_is_built_once_for_each_source_and_flags(source, monkeypatch):
    assert (answer(source, 1), answer(source, 2)) == (1, 2)
    source.write_text(source.read_text().replace("N;", "-N;"))
    assert answer(source, 1) == -1
    monkeypatch.setenv("CXX", "false")
    assert answer(source, 1) == -1


def test_a_damaged_library_is_built_again(source, tmp_path, monkeypatch):
    answer(source, 1)
    (built,) = (tmp_path / "a cache").rglob("*.so")
    for name, content in ("cut", built.read_bytes()[:2000]), ("foreign", b"not a library"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))  # This process has the first.
        copy = tmp_path / name / built.relative_to(tmp_path / "a cache")
        copy.parent.mkdir(parents=True)
        copy.write_bytes(content)
        assert answer(source, 1) == 1 and copy.stat().st_size == built.stat().st_size


def test_it_needs_no_cache(source, tmp_path):
    (tmp_path / "a cache").write_text("A file is in the way.")
    assert answer(source, 3) == 3


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true", "c++ -UN -x c", "'"])
def test_a_compiler_that_fails_gives_a_warning(source, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    with pytest.warns(UserWarning, match="The answer cannot be built here"):
        assert load_library(source, ["-DN=1"], "The answer") is None


def test_the_warning_quotes_the_error_and_comes_once_for_a_machine(source, monkeypatch):
    source.with_name("inner.h").write_text("#error too old")
    source.write_text('#include "inner.h"')
    with pytest.warns(UserWarning, match="too old") as warned:
        for rank in "01":
            monkeypatch.setenv("LOCAL_RANK", rank)
            assert load_library(source, [], "The answer") is None
    assert len(warned) == 1
