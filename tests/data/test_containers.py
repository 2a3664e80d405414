import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse

from covtide.data.containers import unpack

DAYS = pd.date_range("2020", periods=3)
ROWS = np.array([[1.0, 2], [3, np.nan], [5, 6]])


@pytest.mark.parametrize(
    "X",
    [
        ROWS.tolist(),
        [[1, 2], [3, None], [5, 6]],
        np.ma.masked_equal([[1, 2], [3, -9], [5, 6]], -9),
        pd.DataFrame(ROWS).astype("Int64"),
        pd.DataFrame({"day": DAYS, "a": [1, 3, 5], "b": ROWS[:, 1]}),
        pl.DataFrame({"day": DAYS.to_numpy(), "a": [1, 3, 5], "b": [2, None, 6]}),
        xr.DataArray(ROWS.T, {"when": DAYS}, ("station", "when")),
        xr.DataArray(ROWS.T[None], dims=("y", "x", "member")),
    ],
)
def test_every_container_gives_the_same_table(X):
    np.testing.assert_array_equal(unpack(X).values, ROWS)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False), xr.DataArray])
def test_numbers_are_not_copied(dtype, wrap):
    rows = np.arange(12).reshape(4, 3).astype(dtype)
    assert np.shares_memory(unpack(wrap(rows)).values, rows)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "2 dimensions"),
        (np.ones((3, 0)), ValueError, "0 feature"),
        (np.ones((3, 2), complex), ValueError, "column 0 is complex"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), ValueError, "'b' is not numeric"),
        (pd.DataFrame({"a": DAYS, "b": DAYS}), ValueError, "times belong in the index"),
        (sparse.eye_array(3), TypeError, "toarray"),
        (xr.Dataset({"heat": ("t", [1, 2])}), TypeError, "heat"),
        (xr.DataArray([1, 2]), ValueError, "time dimension"),
    ],
)
def test_what_is_not_a_table_of_numbers_is_named(X, error, message):
    with pytest.raises(error, match=message):
        unpack(X)
