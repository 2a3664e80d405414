from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

import covtide as ct


def test_demo_comes_close_to_the_truth(run):
    result = run("demo")
    losses = result.summary["stein_loss"]
    assert 10 * losses["covtide"] < losses["Ledoit-Wolf (scikit-learn)"]
    assert f"{losses['covtide']:.2f}" in result.out
    assert ct.read("out/data.csv").shape == (400, 100)
    assert Path("out/report.html").exists()


def test_track_follows_a_jump(run, table):
    table.iloc[150:] *= 5
    table.to_csv("table.csv")
    result = run("track", "table.csv", "--bandwidth", "40D", "--alpha", 0.1, "--times", 10, "--edges", 3, report=True)
    assert result.summary["n_rows"] == 300
    leading = ct.read("out/eigenvalue_history.csv").iloc[:, 0]
    assert (leading.index[0], len(leading)) == (table.index[0], 10)
    assert leading.iloc[-1] > 10 * leading.iloc[0]
    assert ct.read("out/edge_history.csv").shape == (10, 3)
    np.testing.assert_allclose(
        ct.read("out/covariance.csv"), ct.load("out/fit.covtide").forecast().covariance_, atol=1e-4
    )
    assert Path("out/report.html").exists()


def test_edges_finds_the_chain(run, table):
    result = run("edges", "table.csv", "--fdr", 0.01, "--confound", "h", report=True)
    tests = pd.read_csv("out/edges.csv")
    assert (len(tests), tests["significant"].sum(), result.summary["n_edges"]) == (21, 6, 6)
    chain = nx.path_graph(table.columns[:7])
    assert set(map(frozenset, nx.read_graphml("out/graph.graphml").edges)) == set(map(frozenset, chain.edges))
    assert Path("out/report.html").exists()


def test_edges_beyond_those_written_are_still_counted(run, table, monkeypatch):
    run("edges", "table.csv", "--fdr", 0.01, "--confound", "h")
    whole = pd.read_csv("out/edges.csv")
    monkeypatch.setattr("covtide.matrices.strongest.MOST_EDGES", 3)
    result = run("edges", "table.csv", "--fdr", 0.01, "--confound", "h")
    pd.testing.assert_frame_equal(pd.read_csv("out/edges.csv"), whole.head(3))
    assert (result.summary["n_pairs"], result.summary["n_edges"]) == (21, 6)


def test_eof_of_a_table_is_its_principal_components(run, table):
    run("eof", "table.csv", "--modes", 2, report=True)
    variances, vectors = np.linalg.eigh(table.cov())
    np.testing.assert_allclose(pd.read_csv("out/modes.csv")["variance"], variances[:-3:-1])
    patterns = ct.read("out/patterns.csv")
    assert list(patterns.index) == list(table.columns)
    np.testing.assert_allclose(abs(patterns), abs(vectors[:, :-3:-1]), atol=1e-8)
    assert list(ct.read("out/scores.csv").index) == list(table.index)
    assert Path("out/report.html").exists()


def test_eof_of_two_fields_gives_a_map_of_each(run, table):
    coords = {"time": table.index.to_numpy(), "lat": [0.0, 60.0], "lon": [0.0, 5.0]}
    u, v = (xr.DataArray(half.reshape(300, 2, 2), coords) for half in np.hsplit(table.to_numpy(), 2))
    (fields := xr.Dataset({"u": u, "v": 100 * v})).to_netcdf("wind.nc")
    run("eof", "wind.nc", "--variable", "u", "--variable", "v", "--modes", 2)
    expected = ct.EOF(2).fit(fields).maps_
    xr.testing.assert_allclose(xr.load_dataset("out/patterns.nc")[["u", "v"]], xr.Dataset(expected))
    xr.testing.assert_allclose(ct.load("out/fit.covtide").maps_["v"], expected["v"])


def test_backtest_compares_methods(run, table):
    methods = ["--method=sample", "--method=shrinkage", "--method=equal"]
    result = run("backtest", "table.csv", "--window", 6, "--step", 100, *methods, report=True)
    assert "Left out sample" in result.out
    comparison = pd.read_csv("out/comparison.csv", index_col="method")["annual_volatility"]
    np.testing.assert_allclose(comparison["equal"], table[6:].mean(axis=1).std() * 365**0.5)
    expected = ct.backtest(table, ct.ShrinkageCovariance(), 6, 100)
    np.testing.assert_allclose(ct.read("out/returns.csv")["shrinkage"], expected.returns)
    assert list(ct.read("out/weights_shrinkage.csv").columns) == list(table.columns)
    assert Path("out/report.html").exists()


def test_backtest_charges_costs_and_follows_a_time_varying_method(run, table):
    (returns := table.iloc[:160, :4] / 100).to_csv("returns.csv")
    run("backtest", "returns.csv", "--window", 100, "--step", 30, "--cost", 0.01, "--method=time-varying-shrinkage")
    expected = ct.backtest(returns, ct.TimeVarying(ct.ShrinkageCovariance(), horizon=30), 100, 30, cost=0.01)
    for name in ("returns", "predicted"):
        np.testing.assert_allclose(ct.read(f"out/{name}.csv").iloc[:, 0], getattr(expected, name))
    np.testing.assert_allclose(pd.read_csv("out/comparison.csv")["bias"], expected.bias)


def test_track_gives_times_as_the_file_has_them(run, rng):
    rows = rng.standard_normal((400, 5))
    rows[200:] += 3 * rows[200:, :1]
    pd.DataFrame(rows, pd.RangeIndex(1601, 2001, name="year"), list("abcde")).to_csv("years.csv")
    (change,) = run("track", "years.csv", "--method", "shrinkage").summary["changes"]
    assert abs(int(change) - 1801) < 10
    assert pd.read_csv("out/history.csv")["time"].iloc[[0, -1]].tolist() == [1601, 2000]


def test_transforms_repeat(run, table):
    kinds = ["detrend", "diff", "normal-scores"]
    result = run("eof", "table.csv", "--modes", 1, *(f"--transform={kind}" for kind in kinds), report=True)
    assert result.summary["transform"] == kinds
    expected = np.linalg.eigvalsh(ct.transform(table, kinds).cov())[-1]
    np.testing.assert_allclose(pd.read_csv("out/modes.csv")["variance"], expected)
    assert "then differences, then normal scores" in Path("out/report.html").read_text(encoding="utf-8")


def test_patterns_come_in_the_units_of_each_field_too(run, table):
    coords = {"time": table.index.to_numpy(), "lat": [0.0, 90.0], "lon": [0.0, 5.0]}
    t, p = (xr.DataArray(half.reshape(300, 2, 2), coords) for half in np.hsplit(table.to_numpy(), 2))
    xr.Dataset({"t": t.assign_attrs(units="K"), "p": p.assign_attrs(units="Pa")}).to_netcdf("air.nc")
    run("eof", "air.nc", "--variable", "t", "--modes", 1, "--transform", "detrend")
    maps, scores = xr.load_dataset("out/patterns.nc"), ct.read("out/scores.csv").iloc[:, 0]
    assert (maps["regression"].units, "weight" in maps["patterns"].comment) == ("K", True)
    at_pole = np.cov(t[:, 1, 0], scores)[0, 1] / scores.std()
    np.testing.assert_allclose(maps["regression"][0, 1, 0], at_pole)
    run("eof", "air.nc", "--variable", "t", "--variable", "p", "--modes", 1)
    maps = xr.load_dataset("out/patterns.nc")
    assert (maps["t_regression"].units, maps["p_regression"].units) == ("K", "Pa")


def test_backtest_names_a_frozen_price(run, table):
    table.iloc[100:, -1] = 0
    table.to_csv("table.csv")
    result = run("backtest", "table.csv", "--window", 200, "--step", 50, "--method=sample", "--method=equal")
    assert result.out.count("(frozen price): 'h'") == 1
    assert pd.read_csv("out/excluded.csv")["asset"].tolist() == ["h", "h"]
    assert not ct.read("out/weights_sample.csv")["h"].any()
