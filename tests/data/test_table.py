import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.data.table import align, ingest


@given(arrays(np.float32, (5, 6), elements=st.sampled_from([0.0, 1.0, np.nan, 2.0**127, -(2.0**127)])))
def test_columns_are_sorted_into_kept_constant_and_unobserved(rows):
    rows[:, 0] = np.arange(5)
    table, distinct = ingest(rows), pd.DataFrame(rows).nunique().to_numpy()
    layout = table.layout
    for found, expected in [
        (layout.kept, distinct > 1),
        (layout.constant, distinct == 1),
        (layout.unobserved, distinct == 0),
    ]:
        np.testing.assert_array_equal(found, np.flatnonzero(expected))
    np.testing.assert_array_equal(table.series.values, rows[:, layout.kept])
    assert table.series.gappy == np.isnan(rows[:, layout.kept]).any()


def test_rows_are_ordered_by_group_and_time_and_a_weightless_row_ends_a_run():
    days = pd.to_datetime(["2020-01-03", "2020-01-02", "2020-01-01", "2020-01-01", "2020-01-02"])
    table = ingest(pd.DataFrame({"a": np.arange(5.0)}, days), [1, 1, 1, 2, 0], groups=list("xyyxx"))
    assert table.order.tolist() == [3, 0, 2, 1] and table.series.runs.tolist() == [0, 1, 2, 2]
    assert table.series.weights.tolist() == [1, 0.5, 0.5, 0.5]
    cell = table.cells(np.array([0]), np.array([0]), np.array([3.0]))
    assert (cell["row"][0], cell["time"][0], cell["variable"][0]) == (3, days[3], "a")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((1, 3)), {}, "at least 2 rows"),
        (np.ones((4, 3)), {}, "constant or empty"),
        (pd.DataFrame({"a": [1, 2], "b": [0, -np.inf]}), {}, "'b' contains infinity"),
        (pd.DataFrame({"a": [1, 2]}, pd.to_datetime(["2020", "2020"])), {}, "is repeated"),
        (pd.DataFrame({"a": [1, 2]}, pd.to_datetime(["2020", None])), {}, "Row 1 has no time"),
        (np.eye(3, 2), {"sample_weight": [1, -1, 1]}, "not negative"),
        (np.eye(3, 2), {"sample_weight": [0, 0, 0]}, "weight is zero"),
        (np.eye(3, 2), {"groups": [0, 1]}, "groups has shape"),
        (np.eye(3, 2), {"groups": ["a", None, "a"]}, "no label for row 1"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        ingest(X, **options)


def test_new_rows_are_matched_by_label(rng):
    frame = pd.DataFrame(rng.standard_normal((5, 3)), columns=list("abc"))
    np.testing.assert_array_equal(align(frame[list("cab")], ingest(frame).layout)[0], frame)
    with pytest.raises(ValueError, match="unmatched"):
        align(frame.rename(columns={"a": "z"}), ingest(frame).layout)

    field = xr.DataArray(rng.standard_normal((5, 2, 3)), {"y": [1, 2]}, ("time", "y", "x"))
    field[:, 0, 0] = np.nan
    table = ingest(field)
    np.testing.assert_array_equal(
        align(field[:, ::-1].transpose("x", "y", "time"), table.layout)[0], table.series.values
    )


def test_a_job_that_cannot_fit_is_refused_before_the_data_are_read():
    def unread(block):
        raise AssertionError("the data were read")

    lazy = pytest.importorskip("dask.array").ones((500, 10**6)).map_blocks(unread, meta=np.empty((0, 0)))
    with ct.config(memory_limit="4GB"):
        for estimator in (ct.ShrinkageCovariance(), ct.TaperedCovariance(10**4)):
            with pytest.raises(TooLargeError, match="variables"):
                estimator.fit(lazy)


def test_a_large_grid_that_is_mostly_masked_is_not_refused(rng, monkeypatch):
    monkeypatch.setattr("covtide.data.table._QUICK_CELLS", 0)
    field = xr.DataArray(np.full((30, 300, 300), np.nan, np.float32))
    field[:, 0, :20] = rng.standard_normal((30, 20))
    with ct.config(memory_limit="10MB"):
        assert ct.ShrinkageCovariance().fit(field).covariance_.shape == (20, 20)
