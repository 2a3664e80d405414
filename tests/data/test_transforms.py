import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import covtide as ct


def off_the_line(column, times):
    seen = column.notna().to_numpy()
    return column - np.polyval(np.polyfit(times[seen], column[seen], 1), times)


PLAIN = {
    "log": np.log,
    "diff": lambda frame: frame.diff()[1:],
    "returns": lambda frame: (frame / frame.shift() - 1)[1:],
    "log-returns": lambda frame: np.log(frame).diff()[1:],
    "anomalies": lambda frame: frame - frame.groupby(frame.index.month).transform("mean"),
    "detrend": lambda frame: frame.apply(off_the_line, times=np.arange(len(frame))),
    "standardize": lambda frame: (frame - frame.mean()) / frame.std(ddof=0),
    "normal-scores": lambda frame: frame.apply(
        lambda x: stats.norm.ppf(stats.rankdata(x, nan_policy="omit") / (x.count() + 1))
    ),
}


@pytest.fixture
def prices(rng):
    values = rng.lognormal(size=(48, 3))
    values[5, 1] = np.nan
    return pd.DataFrame(values, pd.date_range("2001-03-31", periods=48, freq="ME", name="time"), list("abc"))


@pytest.mark.parametrize("kind", PLAIN)
def test_every_container_agrees_with_pandas(prices, kind):
    expected = PLAIN[kind](prices)
    pd.testing.assert_frame_equal(ct.transform(prices, kind), expected, check_freq=False)
    pd.testing.assert_frame_equal(ct.transform(prices[::-1], kind).sort_index(), expected, check_freq=False)
    pd.testing.assert_series_equal(ct.transform(prices.b, kind), expected.b, check_freq=False)
    np.testing.assert_allclose(
        ct.transform(prices.to_numpy(), kind, period=12 if kind == "anomalies" else None), expected
    )
    polars = ct.transform(pl.from_pandas(prices.reset_index()), kind)
    np.testing.assert_allclose(polars.drop("time").to_numpy(), expected)
    field = xr.DataArray(prices.astype("float32"), dims=["time", "cell"]).expand_dims(level=2)
    for given_field in (field, field.chunk(time=7, cell=2)):
        result = ct.transform(given_field, kind)
        assert (result.dims, result.dtype, result.chunks is None) == (field.dims, "float32", given_field.chunks is None)
        assert list(result.indexes["time"]) == list(expected.index)
        np.testing.assert_allclose(result[1], expected, atol=1e-5)


@given(st.lists(st.integers(0, 2), min_size=2, max_size=30))
def test_changes_never_cross_groups(groups):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(groups), 2)))
    pd.testing.assert_frame_equal(ct.transform(frame, "diff", groups=groups), frame.groupby(np.array(groups)).diff())


def test_each_group_has_its_own_seasons(prices):
    both = pd.concat([prices, prices + 100])
    result = ct.transform(both, "anomalies", groups=np.repeat(["north", "south"], 48))
    np.testing.assert_allclose(result, np.tile(PLAIN["anomalies"](prices), (2, 1)), atol=1e-12)


@pytest.mark.parametrize("step", ["D", "W", "6h"])
def test_frequent_rows_lose_their_cycles_and_keep_their_noise(rng, step):
    times = pd.date_range("2003", "2009", freq=step)
    noise = rng.normal(size=len(times))
    cycles = 10 * np.sin(2 * np.pi * times.day_of_year / 365.25) + 5 * np.cos(2 * np.pi * times.hour / 24)
    result = ct.transform(pd.Series(noise + cycles, times), "anomalies")
    assert np.std(result - noise) < (0.4 if step == "W" else 0.2)


@pytest.mark.parametrize("calendar", ["360_day", "noleap"])
def test_model_calendars(rng, calendar):
    times = xr.date_range("0001-01-01", periods=36, freq="MS", calendar=calendar, use_cftime=True)
    field = xr.DataArray(rng.normal(size=(36, 2)), {"time": times}, ["time", "cell"])
    np.testing.assert_allclose(
        ct.transform(field, "anomalies"), field.groupby("time.month") - field.groupby("time.month").mean()
    )


def test_errors_name_the_cause(prices):
    with pytest.raises(ValueError, match="log-returns"):
        ct.transform(prices, "logs")
    with pytest.raises(ValueError, match="need dates"):
        ct.transform(prices.to_numpy(), "anomalies")
    with pytest.raises(ValueError, match="two whole cycles"):
        ct.transform(prices[:14], "anomalies")
    prices.iloc[1, 2] = 0
    with pytest.raises(ValueError, match="'c' is 0 at 2001-04-30"):
        ct.transform(prices, "log")


@pytest.mark.parametrize("kind", ["detrend", "standardize", "normal-scores"])
def test_runs_are_rescaled_apart_and_constants_become_zero(prices, rng, kind):
    groups, order = np.repeat(["x", "y"], 24), rng.permutation(48)
    expected = pd.concat([PLAIN[kind](prices[:24]), PLAIN[kind](prices[24:])]).assign(flat=0.0, empty=np.nan)
    given = prices.assign(flat=0.1 + np.arange(48) - np.arange(48.0) if kind != "detrend" else 0.1, empty=np.nan)
    pd.testing.assert_frame_equal(ct.transform(given.iloc[order], kind, groups=groups[order]), expected.iloc[order])


def test_a_trend_follows_uneven_dates_and_a_line_leaves_nothing(rng):
    days = np.sort(rng.choice(5000, 700, replace=False))
    frame = pd.DataFrame({"a": rng.normal(size=700) + days, "line": 7 + 0.1 * days}, pd.to_datetime(days, unit="D"))
    result = ct.transform(frame, "detrend")
    np.testing.assert_allclose(result["a"], off_the_line(frame["a"], days), atol=1e-8)
    assert not result["line"].any()


def test_ties_keep_one_normal_score():
    np.testing.assert_allclose(ct.transform([5, 0, 0, 9], "normal-scores"), stats.norm.ppf([0.6, 0.3, 0.3, 0.8]))


def test_a_list_is_applied_in_order(prices):
    expected = PLAIN["standardize"](PLAIN["diff"](PLAIN["anomalies"](prices))).to_numpy()
    np.testing.assert_allclose(
        ct.transform(prices.to_numpy(), ["anomalies", "diff", "standardize"], period=12), expected
    )
    with pytest.raises(ValueError, match="no transform 'ranks'"):
        ct.transform(prices, ["log", "ranks"])


@pytest.mark.parametrize("kind", ["diff", "anomalies", "detrend"])
@pytest.mark.parametrize("arrow", [False, True])
@pytest.mark.parametrize("zoned", [False, True])
def test_polars_and_arrow_keep_their_times_and_nulls(prices, kind, arrow, zoned):
    prices.index = pd.date_range("2001", periods=48, freq="MS", tz="Europe/London", name="time")
    given = pl.from_pandas(prices[::-1].reset_index()).select("a", "time", "b", "c")
    given = given if zoned else given.with_columns(pl.col("time").dt.date())
    result = ct.transform(given.to_arrow() if arrow else given, kind)
    assert isinstance(result, pa.Table if arrow else pl.DataFrame)
    result, expected = pl.DataFrame(result).sort("time"), PLAIN[kind](prices)
    assert result.schema == given.schema
    assert result["time"].equals(given["time"].sort()[-len(expected) :])
    assert result["b"].null_count() == expected["b"].isna().sum()
    np.testing.assert_allclose(result.drop("time").to_numpy(), expected)
