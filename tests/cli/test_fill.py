"""`covtide fill` gives back the file's own arrangement and units."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import covtide as ct
from covtide.data.inversion import untransformed

QUICK = ("--method", "shrinkage")


def hide(data):
    return data.where(np.random.default_rng(0).random(data.shape) > 0.15)


def read(name, **options):
    return pd.read_csv(name, engine="pyarrow", **options)


def test_a_table_keeps_its_rows_columns_and_values(table, run):
    given = hide(table)[::-1].assign(note="=x", empty=np.nan).reset_index()
    given["date"] = given.date.dt.strftime("%d.%m.%Y")
    given.to_csv("gaps.csv", index=False)
    summary = run("fill", "gaps.csv", *QUICK, report=True).summary
    filled, errors = (read(f"out/{name}.csv").set_axis(given.columns, axis=1) for name in ("filled", "errors"))
    assert filled.date.equals(given.date) and (filled.note == "'=x").all() and filled["empty"].isna().all()
    values = given[table.columns]
    assert filled[table.columns].where(values.notna()).equals(values)
    assert summary["n_filled"] == values.isna().sum(axis=None) and summary["n_left_missing"] == 300
    expected = ct.load("out/fit.covtide").impute(ct.read("gaps.csv"), return_std=True)
    np.testing.assert_allclose([each[table.columns] for each in (filled, errors)], np.array(expected)[:, ::-1, :8])


@pytest.mark.parametrize("name", ["gaps.csv", "gaps.parquet"])
def test_columns_that_are_no_variables_keep_their_spelling(table, run, name):
    others = {"site": ["01", "02"], "key": [2**60 + 1, 2**60 + 3], "lead": ["1.5", "2", "<0.1"]}
    given = hide(table).assign(**{key: np.repeat(cells, 300 // len(cells)) for key, cells in others.items()})
    getattr(given, "to_" + name.removeprefix("gaps."))(name)
    run("fill", name, *QUICK, "--groups", "site", "--drop", "key", "--drop", "lead")
    filled = pd.read_csv("out/filled.csv", dtype=str)
    assert filled[list(others)].to_numpy().tolist() == given[list(others)].astype(str).to_numpy().tolist()


@pytest.mark.parametrize("form", ["bare", "transposed", "labelled transposed", "long", "npy"])
def test_other_arrangements(table, run, form):
    gappy = hide(table).set_axis(list("abcdefgh"), axis=1)
    expected = ct.ShrinkageCovariance().fit(gappy).impute(gappy)
    if form == "npy":
        np.save("gaps.npy", gappy.T)
        run("fill", "gaps.npy", "--transpose", *QUICK)
        np.testing.assert_allclose(np.load("out/filled.npy"), expected.T)
        return
    arrange, labelled = {
        "bare": (lambda frame: frame, False),
        "transposed": (lambda frame: frame.T, False),
        "labelled transposed": (lambda frame: frame.T, True),
        "long": (lambda frame: frame.melt(ignore_index=False, var_name="site"), True),
    }[form]
    for name, frame in (("gaps.csv", gappy), ("expected.csv", expected)):
        arrange(frame).to_csv(name, index=labelled, header=labelled)
    run("fill", "gaps.csv", *QUICK, *["--transpose"] * ("transposed" in form))
    header = 0 if labelled else None
    pd.testing.assert_frame_equal(read("out/filled.csv", header=header), read("expected.csv", header=header))


def test_a_field_is_written_in_its_own_units_and_dimensions(table, run):
    cycle = 10 * np.sin(np.arange(300) * np.pi / 6)[:, None] * np.arange(8) + 280
    coords = {"time": pd.date_range("1990", periods=300, freq="MS"), "lat": [5.0, 0], "lon": [0.0, 5, 10, 15]}
    truth = xr.DataArray((table + cycle).to_numpy("float32").reshape(300, 2, 4), coords, attrs={"units": "K"})
    truth = truth.expand_dims(depth=[2.0]).transpose("lat", "depth", "time", "lon").rename("heat")
    given = hide(truth).where((truth.lat > 0) | (truth.lon > 0))
    given.to_netcdf("gaps.nc")
    run("fill", "gaps.nc", "--transform", "anomalies", *QUICK)
    filled, errors = (xr.load_dataarray(f"out/{name}.nc") for name in ("filled", "errors"))
    xr.testing.assert_identical(filled.where(given.notnull()), given)
    assert filled.isnull().sum() == errors.isnull().sum() == 300 and errors.units == "K"
    assert float(((filled - truth) / errors).where(given.isnull()).std()) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("kinds", ["log-returns", "returns", "log diff", "log diff standardize", "diff normal-scores"])
def test_prices_in_runs_with_a_confound(table, run, kinds):
    truth = 100 * np.exp(0.01 * ct.simulate.series(0.6 + 0.4 * np.eye(6), 300, random_state=0).cumsum(axis=0))
    given = hide(pd.DataFrame(truth, table.index, list("abcdem"))).assign(m=truth[:, 5], era=np.repeat(["x", "y"], 150))
    given.to_csv("gaps.csv")
    transforms = [word for kind in kinds.split() for word in ("--transform", kind)]
    run("fill", "gaps.csv", "--groups", "era", "--confound", "m", *transforms, *QUICK)
    filled, errors = (read(f"out/{name}.csv")[list("abcdem")].to_numpy() for name in ("filled", "errors"))
    gaps = given.iloc[:, :6].isna().to_numpy()
    assert np.array_equal(filled[~gaps], truth[~gaps]) and not errors[~gaps].any()
    assert np.std((filled - truth)[gaps] / errors[gaps]) == pytest.approx(1, abs=0.2)
    lines = given.iloc[:, :6].interpolate(limit_direction="both").to_numpy()
    assert np.linalg.norm(filled - truth) < 0.8 * np.linalg.norm(lines - truth)


def test_a_brownian_bridge_and_a_trend():
    levels, steps = np.array([[np.nan, 0, np.nan, np.nan, 6, np.nan]]).T, np.array([[1.0, 1, 2, 0, -1]]).T
    filled, std = untransformed(steps, np.ones((5, 1)), levels, ["diff"], None, None, None)
    np.testing.assert_allclose(np.c_[filled, std**2].T, [[-1, 0, 2, 5, 6, 5], [1, 0, 2 / 3, 2 / 3, 0, 1]])
    filled, _ = untransformed(np.ones((6, 1)), np.ones((6, 1)), levels, ["detrend"], None, None, None)
    np.testing.assert_allclose(filled[:, 0], [-1, 0, 3, 5, 6, 9])


def test_refusals(table, run):
    assert "needs a covariance" in run("fill", "table.csv", "--method", "pc", status=2).err
    assert "only one of" in run("fill", "table.csv", *["--transform", "diff"] * 2, status=2).err
    assert "no gap" in run("fill", "table.csv", *QUICK).out
