import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covtide.io.results.folders import ResultFolder
from covtide.io.results.formulas import escape, unescape


def write(path, command="fit", inputs=(), **files):
    with ResultFolder(path, command, inputs).writing({"alpha": np.float32(0.5), "width": np.inf}) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)


def contents(path):
    return {file.name: file.read_text() for file in path.iterdir() if file.name != "summary.json"}


def test_a_result_replaces_an_earlier_one_and_spares_everything_else(tmp_path):
    (tmp_path / "mine").write_text("mine")
    write(tmp_path, a="1", b="1")
    write(tmp_path, "eof", c="1")
    write(tmp_path, a="2")
    assert contents(tmp_path) == {"mine": "mine", "a": "2", "c": "1"}
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["alpha"], summary["width"], list(summary["files"])) == (0.5, "inf", ["a", "c"])


@pytest.mark.parametrize("name", ["a", "b", "summary.json"])
def test_other_files_and_edited_results_are_never_replaced(tmp_path, name):
    write(tmp_path, a="1")
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        write(tmp_path, a="2", b="2")
    assert contents(tmp_path) == before
    assert (tmp_path / name).read_text() == "{}"


def test_an_input_is_kept_even_if_it_was_a_result(tmp_path):
    write(tmp_path, a="1")
    write(tmp_path, inputs=[tmp_path / "a"], b="1")
    assert contents(tmp_path) == {"a": "1", "b": "1"}


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), ResultFolder(tmp_path / "new" / "out", "fit").writing({}) as scratch:
        (scratch / "half").write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@given(st.text("'=+-@\t a1"))
def test_escaping_disarms_formulas_and_can_be_undone(label):
    assert not escape(label).lstrip(" ").startswith(tuple("=+-@\t"))
    assert unescape(escape(label)) == label


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_writing_leaves_nothing_and_still_ends_the_process(name, tmp_path):
    script = f"""
import pathlib, signal, sys
from covtide.io.results.folders import ResultFolder
signal.signal(signal.{name}, signal.SIG_DFL)
with ResultFolder(pathlib.Path(sys.argv[1], "new", "out"), "fit").writing({{}}) as scratch:
    (scratch / "edges.csv").write_text("half")
    signal.raise_signal(signal.{name})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -getattr(signal, name)
    assert not list(tmp_path.iterdir())
