import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import covtide as ct


@pytest.fixture
def table(rng):
    dates = pd.date_range("2019-01-01", periods=110, freq="7D")
    return pd.DataFrame({"date": dates, "a": rng.normal(size=110), "b": rng.normal(size=110)})


def assert_reads_as_one_file(table, keys, tmp_path, folder="parts", **options):
    table.to_parquet(tmp_path / "whole.parquet")
    table.to_parquet(tmp_path / folder, partition_cols=keys)
    got = ct.read(tmp_path / folder, **options)
    pd.testing.assert_frame_equal(got, ct.read(tmp_path / "whole.parquet", **options))
    return got


@pytest.mark.parametrize("folder", ["parts", "parts.parquet"])
@pytest.mark.parametrize("keys", [["month"], ["year"], ["year", "month"]])
def test_partitions_by_date(tmp_path, table, keys, folder):
    parted = table.assign(**{key: getattr(table.date.dt, key) for key in keys})
    got = assert_reads_as_one_file(parted, keys, tmp_path, folder)
    np.testing.assert_array_equal(got, table[["a", "b"]])


def test_partitions_by_subject_are_runs_in_numerical_order(tmp_path, table):
    runs = table[["a", "b"]].assign(subject=np.arange(1, 12).repeat(10))
    got = assert_reads_as_one_file(runs, ["subject"], tmp_path, groups="subject")
    np.testing.assert_array_equal(got, table[["a", "b"]])


def test_partitions_by_ticker_become_columns(tmp_path, table):
    got = assert_reads_as_one_file(table.melt("date", var_name="ticker"), ["ticker"], tmp_path)
    np.testing.assert_array_equal(got[["a", "b"]], table[["a", "b"]])


def test_keys_that_are_also_stored_in_each_part(tmp_path, table):
    pl.from_pandas(table.assign(month=table.date.dt.month, site="x")).write_parquet(
        tmp_path, partition_by=["site", "month"]
    )
    np.testing.assert_array_equal(ct.read(tmp_path), table[["a", "b"]])


def test_stored_row_numbers_restore_the_order(tmp_path, table):
    mixed = table[["a", "b"]].assign(kind=["u", "v"] * 55).set_axis(np.arange(110) ** 2)
    np.testing.assert_array_equal(assert_reads_as_one_file(mixed, ["kind"], tmp_path), table[["a", "b"]])


def test_a_column_that_starts_in_a_later_part_is_kept(tmp_path, table):
    table[:50].drop(columns="b").to_parquet(tmp_path / "part-9.parquet")
    table[50:].to_parquet(tmp_path / "part-10.parquet")
    np.testing.assert_array_equal(ct.read(tmp_path), table[["a", "b"]].assign(b=table.b[50:]))


@pytest.mark.parametrize("dated", [True, False])
def test_durations_are_not_data(tmp_path, table, rng, dated):
    table.insert(0, "wait", pd.to_timedelta(rng.uniform(size=110), "s"))
    table.drop(columns=[] if dated else "date").to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(ct.read(tmp_path / "t.parquet"), table[["a", "b"]])


def test_an_index_of_durations_orders_the_rows(tmp_path, table):
    timed = table[["a", "b"]].set_axis(pd.to_timedelta(np.arange(110), "ms"))
    timed[::-1].to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(ct.read(tmp_path / "t.parquet"), timed, check_freq=False)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, rng, state):
    book, values = openpyxl.Workbook(), rng.normal(size=(2, 20, 2)).round(4)
    for sheet, rows in zip([book.active, book.create_sheet("shown")], values.tolist(), strict=True):
        for row in [["a", "b"], *rows]:
            sheet.append(row)
    book["Sheet"].sheet_state, book.active = state, 1
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(ct.read(tmp_path / "t.xlsx"), values[1])
    np.testing.assert_array_equal(ct.read(tmp_path / "t.xlsx", sheet="Sheet"), values[0])


def test_column_levels_of_parquet_pick_as_header_rows_do(table, tmp_path):
    close = table.set_index("date")
    pd.concat({"Close": close, "Open": close + 1}, axis=1).to_parquet(path := tmp_path / "quotes.parquet")
    assert list(ct.read(path)) == ["Close / a", "Close / b", "Open / a", "Open / b"]
    pd.testing.assert_frame_equal(ct.read(path, variable="Close"), close)
