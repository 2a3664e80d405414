from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import covtide as ct
from covtide.cli.simulate import Dynamics, Model


def truth(name="true_covariance.csv"):
    return pd.read_csv(Path("out", name), index_col=0).to_numpy()


@pytest.mark.parametrize(
    "options", [[model] for model in get_args(Model)] + [["--dynamics", kind] for kind in get_args(Dynamics)[1:5]]
)
def test_rows_have_the_covariance_written_beside_them(run, options):
    run("simulate", *options, "--rows", 6000, "--variables", 4)
    assert np.cov(ct.read("out/data.csv").T) == pytest.approx(truth(), abs=0.12, rel=0.1)


def test_a_jump_has_a_truth_at_each_end(run):
    run("simulate", "ar1", "--dynamics", "jump", "--rows", 8000, "--variables", 4, "--df", 12)
    rows = ct.read("out/data.csv")
    assert np.cov(rows[:3200].T) == pytest.approx(truth(), abs=0.1)
    assert np.cov(rows[3200:].T) == pytest.approx(truth("final_covariance.csv"), abs=0.1)


def test_fit_reads_the_rows_and_their_sites(run):
    run("simulate", "matern", "--memory", 0.5, "--variables", 30)
    Path("out").rename("made")
    summary = run("fit", "made/data.csv", "--method", "taper", "--coords", "made/coords.csv").summary
    assert (summary["n_rows"], summary["n_variables"]) == (400, 30)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rows", 1], "--rows"),
        (["--memory", 1], "between -1 and 1"),
        (["chain", "--parameter", 2], "no use for --parameter"),
        (["fgn", "--parameter", 2], "hurst"),
        (["--dynamics", "folded", "--df", 5], "--df"),
        (["--variables", 10**7], "GB"),
    ],
)
def test_bad_options_write_nothing(run, options, cause):
    assert cause in run("simulate", *options, status=2).err
    assert not Path("out").exists()


def test_a_users_own_file_is_never_replaced(run):
    Path("out").mkdir()
    Path("out/data.csv").write_text("mine")
    assert "would be replaced" in run("simulate", status=2).err
    assert Path("out/data.csv").read_text() == "mine"
