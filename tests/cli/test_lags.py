"""`covtide lags`."""

from pathlib import Path

import networkx as nx
import pandas as pd
import xarray as xr
from numpy.testing import assert_allclose

import covtide as ct


def test_lags_writes_links_forecasts_and_a_report(run, table):
    table["h"] += table.iloc[:, 1].shift(2).fillna(0)
    table.to_csv("table.csv")
    result = run("lags", "table.csv", "--steps", 3, "--method", "shrinkage", "--fdr", 0.001, report=True)
    assert result.summary["settings"]["lags"] == 2 and result.summary["notes"] == []
    assert list(nx.read_graphml("out/graph.graphml").edges(data="lag")) == [(table.columns[1], "h", 2)]
    forecast = pd.read_csv("out/forecast.csv", index_col=0, parse_dates=True)
    assert forecast.index[0] == table.index[-1] + pd.Timedelta(days=1)
    assert_allclose(forecast, ct.load("out/fit.covtide").forecast(3))
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "and not cause" in page and "persistence" in page and "<script>alert" not in page


def test_lags_forecasts_a_field(run, table):
    coords = {"time": table.index.to_numpy(), "lat": [0.0, 5.0], "lon": [0.0, 5.0, 10.0, 15.0]}
    xr.DataArray(table.to_numpy().reshape(-1, 2, 4), coords, name="sst").to_netcdf("field.nc")
    run("lags", "field.nc", "--lags", 1, "--method", "shrinkage")
    assert xr.load_dataset("out/forecast.nc")["forecast_std"].shape == (10, 2, 4)


def test_lags_refuses_uneven_times(run, table):
    table.sample(frac=0.6, random_state=0).sort_index().to_csv("table.csv")
    assert "uneven" in run("lags", "table.csv", status=2).err
