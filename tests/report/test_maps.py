"""The maps of a field, in plots and from the commands."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import covtide as ct
from covtide.cli import main
from covtide.report.maps import distant_links


@pytest.fixture
def globe(rng):
    """Two distant cells are opposed."""
    coords = {"time": pd.date_range("2000", periods=80, freq="MS"), "lat": [30, 0, -30], "lon": np.arange(0, 360, 45)}
    values = rng.normal(size=(80, 3, 8))
    values[:, 2, 4] -= 2 * values[:, 0, 0]
    return xr.DataArray(values, coords, list(coords), "sst", {"units": "K"})


def test_a_map_is_to_scale_and_shows_its_units(globe):
    for values in (globe[0, :2], globe[0].rename(lat="y", lon="x").T):
        ax = ct.plot.field(values, ax=Figure().subplots())
        assert ax.get_aspect() == 1 and ax.figure.axes[1].get_xlabel() == "K"


def test_links_join_their_cells_by_the_shorter_way(globe):
    edges = pd.DataFrame({"source": "lat=30 lon=0", "target": ["lat=0 lon=90", "lat=-30 lon=315"], "weight": [1, -1]})
    ax = ct.plot.links(edges, globe[0].T, ax=Figure().subplots())
    expected = [[[0, 30], [90, 0]], [[0, 30], [-45, -30]], [[360, 30], [315, -30]]]
    np.testing.assert_allclose(ax.collections[-1].get_segments(), expected)
    assert ax.get_xlim() == (-22.5, 337.5)
    with pytest.raises(ValueError, match="no cell 'lat=30 lon=0'"):
        ct.plot.links(edges, globe[0, 1:], ax=ax)


def test_the_strongest_distant_link_comes_first(globe):
    first = distant_links(ct.SampleCovariance().fit(globe)).iloc[0]
    assert first.tolist() == ["lat=30 lon=0", "lat=-30 lon=180", pytest.approx(-0.89, abs=0.06)]


def run(command, globe, folder, *options):
    globe.to_netcdf(folder / "sst.nc")
    try:
        return main([command, str(folder / "sst.nc"), "--out", str(folder / "out"), *options])
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize("point", ["lon=-85,lat=2", "2 275"])
def test_the_base_point_can_be_chosen(globe, tmp_path, point):
    assert not run("fit", globe, tmp_path, "--method", "sample", "--base-point", point, "--no-report")
    assert json.loads((tmp_path / "out/summary.json").read_text())["base_point"] == "lat=0 lon=270"


def test_a_masked_base_point_is_refused_before_anything_is_written(globe, tmp_path, capsys):
    assert run("fit", globe.where(globe.lon > 0), tmp_path, "--base-point", "0,0")
    assert "masked" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_edges_maps_a_series_from_another_file(globe, tmp_path):
    globe[:, 0, 0].to_series().rename("index").to_csv(tmp_path / "index.csv")
    assert not run("edges", globe, tmp_path, "--against", str(tmp_path / "index.csv"))
    maps = xr.load_dataset(tmp_path / "out/maps.nc")
    np.testing.assert_allclose(maps["estimate"], xr.corr(globe, globe[:, 0, 0].drop_vars(["lat", "lon"]), "time"))
    assert (maps["q_value"] < 1e-4).sum() == 2 and (tmp_path / "out/report.html").exists()


def test_eof_rotates(globe, tmp_path):
    assert not run("eof", globe, tmp_path, "--modes", "2", "--rotation", "varimax")
    maps = xr.load_dataset(tmp_path / "out/patterns.nc")
    np.testing.assert_allclose(maps["patterns"], ct.EOF(2, rotation="varimax").fit(globe).maps_)
    assert maps["regression"].units == "K" and "rotated by varimax" in (tmp_path / "out/report.html").read_text()
