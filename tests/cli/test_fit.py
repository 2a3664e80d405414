import csv
import subprocess
import sys
from pathlib import Path
from typing import get_args

import networkx as nx
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import covtide as ct
from covtide.cli.options import Method
from covtide.cli.terminal import compile_notice
from covtide.io.results import writing
from covtide.io.results.writing import MOST_CSV_VARIABLES, write_estimate


def test_the_default_is_the_librarys_best_estimate(run, table):
    result = run("fit", "table.csv", report=True)
    expected = ct.BestCovariance().fit(table)
    assert [result.summary[key] for key in ("n_rows", "n_variables", "method")] == [300, 8, "best"]
    assert "300 rows of 8 variables, from 2020-01-01" in result.out
    assert result.summary["diagnosis"] in result.out
    for kind in ("covariance", "precision"):
        pd.testing.assert_frame_equal(ct.read(f"out/{kind}.csv"), expected.to_frame(kind), rtol=1e-9)
    np.testing.assert_array_equal(ct.load("out/fit.covtide").covariance_, ct.read("out/covariance.csv"))
    assert "<script>alert" not in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("method", get_args(Method))
def test_every_method_finds_the_chain_and_keeps_names_as_text(run, table, method):
    run("fit", "table.csv", "--method", method, report=method == "pc")
    edges = pd.read_csv("out/edges.csv").head(7)
    ends = [table.columns.get_indexer(edges[end].str.removeprefix("'")) for end in ("source", "target")]
    assert list(abs(ends[0] - ends[1])) == [1] * 7
    for path in Path("out").glob("*.csv"):
        cells = {cell for row in csv.reader(path.read_text(encoding="utf-8").splitlines()) for cell in row}
        assert {"'=1+1", "'-north"} <= cells and not {"=1+1", "-north"} & cells
    assert Path("out/covariance.csv").exists() == (method not in ("neighborhood", "pc"))


def test_settings_reach_the_estimator(run, table):
    result = run("fit", "table.csv", "--alpha", 0.2, "--set", "standardize=false", "--independent", "--drop", "h")
    fitted = ct.load("out/fit.covtide")
    assert (result.summary["method"], fitted.alpha, fitted.standardize, fitted.independent) == (
        "glasso",
        0.2,
        False,
        True,
    )
    graph = nx.read_graphml("out/graph.graphml")
    assert (set(graph), graph.number_of_edges()) == (set(table.columns[:7]), result.summary["n_edges"])


def test_nested_estimators_are_named_by_method(run, table):
    run("fit", "table.csv", "--set", "candidates=glasso,shrinkage")
    assert set(ct.load("out/fit.covtide").ranking_["candidate"]) == {"glasso", "shrinkage"}


def test_a_covariance_passed_as_data_draws_one_warning(run, table):
    table.cov().to_csv("matrix.csv")
    assert run("fit", "matrix.csv", "--method", "shrinkage").err.count("like a covariance matrix") == 1


def test_coordinates_are_matched_by_name(run, table):
    places = pd.DataFrame({"lon": np.arange(8.0) ** 1.5, "lat": 50.5, "name": table.columns})
    places.sample(frac=1, random_state=0).to_csv("places.csv", index=False)
    run("fit", "table.csv", "--width", 900, "--coords", "places.csv")
    expected = ct.TaperedCovariance(900, coords=places[["lat", "lon"]].to_numpy(), metric="sphere").fit(table)
    np.testing.assert_allclose(ct.read("out/covariance.csv"), expected.covariance_)
    places[1:].to_csv("places.csv", index=False)
    assert "No row is named '=1+1'" in run("fit", "table.csv", "--coords", "places.csv", status=2).err


def test_runs_have_their_own_means_and_confounds_are_regressed_out(run, table):
    site = np.arange(len(table)) % 2
    rows = table.add(9 * site, axis=0)
    rows.assign(site=np.where(site, "north", "south")).to_csv("runs.csv")
    for options, expected in [
        ((), rows - rows.groupby(site).transform("mean")),
        (("--no-group-means",), rows),
        (
            ("--no-group-means", "--confounds", "h"),
            rows.drop(columns="h") - np.outer(rows.h, rows.cov().h[:-1] / rows.h.var()),
        ),
    ]:
        run("fit", "runs.csv", "--groups", "site", "--method", "sample", *options)
        np.testing.assert_allclose(pd.read_csv("out/covariance.csv", index_col=0), expected.cov(ddof=0), rtol=1e-5)


def test_a_symptom_is_named_once(run, table):
    table.add(np.linspace(0, 4, len(table)), axis=0).to_csv("trend.csv")
    result = run("fit", "trend.csv", "--method", "sample")
    assert (result.out + result.err).count("A trend in") == 1


def test_changes_are_taken_within_groups(run, table):
    runs = pd.concat([table.cumsum().assign(site="u"), (table.cumsum() + 500).assign(site="v")])
    runs.to_csv("runs.csv")
    result = run("fit", "runs.csv", "--groups", "site", "--transform", "diff", "--method", "sample")
    assert result.summary["n_rows"] == 598
    np.testing.assert_allclose(ct.read("out/covariance.csv"), table[1:].cov(ddof=0), atol=1e-10)


@pytest.mark.parametrize(("drift", "n"), [(0, 300), (1, 300), (0, 50)])
def test_random_walks_stop_unless_the_user_insists(run, table, drift, n):
    (table[:n] + drift).cumsum().to_csv("walks.csv")
    message = run("fit", "walks.csv", status=2).err
    assert all(word in message for word in ("prices or random walks", "log-returns", "--transform none"))
    run("fit", "walks.csv", "--transform", "none", "--method", "shrinkage")


def test_a_persistent_but_stationary_series_is_fitted(run):
    np.save("slow.npy", ct.simulate.series(np.eye(20), 200, 0.9, random_state=0))
    assert run("fit", "slow.npy", "--method", "shrinkage").summary["n_variables"] == 20


def test_a_singular_estimate_and_a_constant_column_are_explained(run, table):
    table[:5].assign(flat=1).to_csv("short.csv")
    result = run("fit", "short.csv", "--method", "sample", report=True)
    assert "singular" in result.out and "Left out 'flat'" in result.out
    assert not Path("out/precision.csv").exists()


@pytest.mark.parametrize("method", ["glasso", "taper", "factor", "sample"])
def test_a_large_estimate_is_written_in_the_form_it_is_held(run, table, monkeypatch, method):
    monkeypatch.setattr(writing, "MOST_CSV_VARIABLES", 5)
    run("fit", "table.csv", "--method", method)
    out = Path("out")
    assert not (out / "covariance.csv").exists()
    assert pd.read_csv(out / "variables.csv")["variable"].tolist()[-3:] == ["Zürich", "g", "h"]
    if (out / "covariance.nc").exists():
        covariance = xr.load_dataarray(out / "covariance.nc").to_numpy()
    else:
        (part,) = out.glob("*.npz")
        covariance = sparse.load_npz(part).toarray()
        covariance = np.linalg.inv(covariance) if "precision" in part.name else covariance
    if (out / "factors.npy").exists():
        covariance += np.load(out / "factors.npy") @ np.load(out / "factors.npy").T
    np.testing.assert_allclose(covariance, ct.load(out / "fit.covtide").covariance_, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "no file nowhere.csv"),
        (["table.csv", "--method", "magic"], "glasso"),
        (["table.csv", "--bogus"], "--bogus"),
        (["table.csv", "--alpha", "-1"], "alpha must be"),
        (["table.csv", "--method", "sample", "--width", "3"], "no use for --width"),
        (["table.csv", "--set", "colour=red"], "NAME is one of"),
        (["table.csv", "--method", "factor", "--set", "residual=3"], "choose from best"),
        (["table.csv", "--transform", "log"], "needs positive values"),
        (["table.csv", "--memory-limit", "1kB"], "limit"),
        (["table.csv", "--threads", "0"], "threads"),
    ],
)
def test_wrong_input_gets_one_message_and_writes_nothing(run, table, arguments, message):
    error = run("fit", *arguments, status=2).err
    assert error.startswith("Error: ") and error.count("\n") == 1 and message in error
    assert not Path("out").exists()


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_a_failure_while_writing_keeps_the_earlier_result(run, table, monkeypatch, failure, status):
    def fail(*_):
        raise failure

    run("fit", "table.csv", "--alpha", 0.1)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(ct, "save", fail)
    assert len(run("fit", "table.csv", "--alpha", 0.3, status=status).err.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_users_file_stops_the_command_before_the_work(run, table):
    Path("out").mkdir()
    Path("out/edges.csv").write_text("mine")
    result = run("fit", "table.csv", status=2)
    assert "edges.csv" in result.err and not result.out
    assert Path("out/edges.csv").read_text() == "mine"


def test_a_scheduler_does_the_work(run, table):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        run("backtest", "table.csv", "--method", "glasso", "--scheduler", cluster.scheduler_address)
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0
    np.testing.assert_allclose(ct.read("out/weights_glasso.csv"), ct.backtest(table, ct.GraphicalLasso()).weights)


def test_a_gpu_that_is_not_there_is_an_error(run, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "cuda" in run("fit", "table.csv", "--device", "cuda", status=2).err


def test_compiling_is_announced_once(capsys):
    with compile_notice():
        assert numba.njit(lambda x: x + 1)(1) + numba.njit(lambda x: x + 2)(1) == 5
    printed = capsys.readouterr().err
    assert printed.count("compiling") == 1
    assert "NUMBA_CACHE_DIR" in printed  # these functions are not cached, so later runs would be no quicker


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "covtide", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--transform" in result.stdout
    assert not {"numpy", "pandas"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    ("name", "transform", "method", "shape"),
    [
        ("huge_stockdata_prices.csv", "log-returns", "glasso", (1257, 452)),
        ("HadISST_sst_5x5.nc", "anomalies", "threshold", (372, 513)),
    ],
)
def test_real_files_give_definite_labelled_matrices(run, data, name, transform, method, shape):
    summary = run("fit", data / name, "--transform", transform, "--method", method).summary
    assert (summary["n_rows"], summary["n_variables"]) == shape
    covariance, precision = ct.read("out/covariance.csv"), ct.read("out/precision.csv")
    assert covariance.index[0] == covariance.columns[0] in ("MMM", "lat=-30 lon=35")
    assert np.linalg.eigvalsh(covariance).min() > 0
    np.testing.assert_allclose(covariance @ precision, np.eye(shape[1]), atol=1e-8)


def test_real_prices_stop(run, data):
    assert "prices or random walks" in run("fit", data / "huge_stockdata_prices.csv", status=2).err


def test_a_wide_singular_estimate_is_written_as_factors(rng, tmp_path):
    rows, notes = rng.standard_normal((10, MOST_CSV_VARIABLES + 1)), []
    assert write_estimate(ct.SampleCovariance().fit(rows), tmp_path, notes) is None
    np.testing.assert_allclose((np.load(tmp_path / "factors.npy") ** 2).sum(axis=1), rows.var(axis=0))
    assert "singular" in notes[0]
