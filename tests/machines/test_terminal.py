import io
import os
import subprocess
import sys
import warnings

import pytest

from unhiss.errors import InputError, abridge, exit_on_user_error, suggest
from unhiss.log import log

NAME, SHOWN = "\x1b[31mré\x9b\r\u202ed", r"\x1b[31mré\x9b\r\u202ed"


def test_escape_codes_are_shown_and_not_obeyed(capsys):
    log.info(f"Skipping {NAME}\nNext")
    for error in InputError(NAME), OSError(NAME):
        with pytest.raises(SystemExit), exit_on_user_error():
            warnings.warn(NAME, stacklevel=1)
            raise error
    out, err = capsys.readouterr()
    assert out == f"Skipping {SHOWN}\nNext\n"
    assert err.count(SHOWN) == 4 and "\x1b" not in err
    assert str(InputError(NAME)) == SHOWN


def test_a_listed_name_keeps_to_its_line():
    assert abridge(["line\nbreak", "b"]) == r"line\nbreak, b"
    assert suggest("linebreak", ["line\nbreak"]).count(r"line\nbreak") == 2


def test_a_program_with_an_ascii_stream_can_log_any_label(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    log.info("café \udcfc")
    assert written.getvalue() == b"caf\\xe9 \\udcfc\n"


def test_an_accented_label_gets_the_same_folder_under_an_ascii_locale(tmp_path):
    program = "from unhiss.storage.names import *; Path(path_part('caf\\xe9')).mkdir()"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | locale)
    assert [os.fsencode(path.name) for path in tmp_path.iterdir()] == ["café".encode()]
