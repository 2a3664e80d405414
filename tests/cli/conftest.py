import json
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import covtide as ct
from covtide.cli import main

NAMES = ["=1+1", "<script>alert(1)</script>", "-north", "a,b", 'say "x"', "Zürich", "g", "h"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Daily rows of a chain, with awkward names, saved as table.csv in the working folder."""
    monkeypatch.chdir(tmp_path)
    rows = ct.simulate.series(ct.simulate.design("chain", 8), 300, 0.3, random_state=0)
    frame = pd.DataFrame(rows, pd.date_range("2020-01-01", periods=300, name="date"), NAMES)
    frame.to_csv("table.csv")
    return frame


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in this process, with results in out/, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, report=False):
        quick = not report and arguments[0] not in ("demo", "simulate", "reproduce")
        try:
            main([*map(str, arguments), "--out", "out", *["--no-report"] * quick])
            code = 0
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        summary = json.loads(Path("out/summary.json").read_bytes()) if status == 0 else None
        return SimpleNamespace(out=printed.out, err=printed.err, summary=summary)

    return run
