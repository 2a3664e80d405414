"""Testing each variable against one series."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal, stats

import covtide as ct


def red(rng, shape, phi):
    return signal.lfilter([(1 - phi**2) ** 0.5], [1, -phi], rng.normal(size=(shape[0] + 50, *shape[1:])), axis=0)[50:]


def test_independent_rows_get_the_t_test_and_the_regression_slope(rng):
    X, index = rng.normal(size=(40, 5)) * np.arange(1, 6), rng.normal(size=40)
    tests = ct.edge_test(X, against=index, independent=True, robust=False)
    fits = [stats.linregress(index, column) for column in X.T]
    expected = [(fit.rvalue, fit.slope, fit.pvalue) for fit in fits]
    np.testing.assert_allclose(tests[["estimate", "slope", "p_value"]], expected)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_equals_its_rows_of_all_pairs(rng, missing):
    frame = pd.DataFrame(red(rng, (120, 7), 0.6)).add_prefix("x").mask(rng.random((120, 7)) < missing)
    extras = {"groups": np.arange(120) // 60, "confounds": rng.normal(size=120), "prewhiten": False}
    tests, pairs = ct.edge_test(frame, against="x0", **extras), ct.edge_test(frame, "correlation", **extras)
    shared = ["source", "target", "estimate"]
    pd.testing.assert_frame_equal(tests[shared], pairs[shared].head(6))
    np.testing.assert_allclose(tests["se"], pairs["se"].head(6), rtol=0.1)  # cokurtosis is pooled over fewer pairs


@pytest.mark.parametrize(("field", "series"), [(0.8, 0.8), (0.5, 0.95), (0.8, 0.0)])
def test_holds_its_level(rng, field, series):
    X = red(rng, (200, 300), field)
    rates = [(ct.edge_test(X, against=red(rng, (200,), series))["p_value"] < 0.05).mean() for _ in range(10)]
    assert 0.03 < np.mean(rates) < 0.065


def test_a_filter_that_does_not_suit_the_series_is_not_used(rng):
    X, index = red(rng, (300, 800), 0.8), rng.normal(size=300)
    X[:, 0] += index
    assert ct.edge_test(X, against=index)["estimate"][0] == pytest.approx(np.corrcoef(X[:, 0], index)[0, 1])
    assert ct.edge_test(X, against=red(rng, (300,), 0.8)).attrs["prewhiten"]


def test_a_field_gives_maps_and_times_are_matched(rng):
    times = pd.date_range("2000", periods=70, freq="MS")
    index = pd.Series(rng.normal(size=70), times, name="nino")
    field = xr.DataArray(rng.normal(size=(60, 3, 4)), {"time": times[5:65], "lat": [0, 5, 10], "lon": range(4)})
    field[:, 0, 0], field[:, 1, 1] = np.nan, 2.0
    tests = ct.edge_test(field, against=index[::-1])
    assert len(tests) == 11 and set(tests["source"]) == {"nino"} and tests.attrs["excluded"] == ["lat=5 lon=1"]
    expected = xr.corr(field.where(field != 2), index.rename_axis("time").to_xarray(), "time")
    np.testing.assert_allclose(tests.set_index(["lat", "lon"]).to_xarray()["estimate"], expected)


def test_memory_is_linear_in_the_variables(rng):
    X = rng.normal(size=(30, 20_000))
    with ct.config(memory_limit="100MB"):
        assert len(ct.edge_test(X, against=X[:, 0] + X[:, 1])) == 20_000


def test_bad_input_is_named(rng):
    X = rng.normal(size=(30, 4))
    for against, kind, message in [
        (X[:, 0], "partial-correlation", "confounds"),
        (X[1:, 0], None, "same rows"),
        (X[:, :2], None, "one series"),
        (np.ones(30), None, "against does not vary"),
        ("nino", None, "does not have: 'nino'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ct.edge_test(X, kind, against=against)
