import pickle
import shutil
import tracemalloc
from types import SimpleNamespace

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.data.containers import unpack
from covtide.data.disk_cache import DiskCache


class Counted:
    """A chunked array that counts the reads of each chunk."""

    def __init__(self, values, chunks):
        self.values, self.chunks, self.shape, self.dtype, self.ndim = values, chunks, values.shape, values.dtype, 2
        self.reads = np.zeros(-(-np.array(values.shape) // chunks), int)

    def __getitem__(self, key):
        spans = [range(length)[each] for length, each in zip(self.shape, key, strict=True)]
        self.reads[
            np.ix_(*(np.unique(np.array(span) // size) for span, size in zip(spans, self.chunks, strict=True)))
        ] += 1
        return self.values[key]


@given(st.data(), st.lists(st.integers(1, 7), min_size=2, max_size=4), st.sampled_from(["f4", ">f8", "i1"]))
def test_any_chunks_are_read_once_and_give_any_columns(data, shape, dtype):
    values = np.random.default_rng(0).integers(100, size=shape).astype(dtype)
    source = Counted(values, [data.draw(st.integers(1, length)) for length in shape])
    axis = data.draw(st.integers(0, len(shape) - 1))
    expected = np.moveaxis(values, axis, 0).reshape(shape[axis], -1)
    columns = np.array(data.draw(st.lists(st.integers(0, expected.shape[1] - 1), min_size=1)))
    with ct.config(memory_limit=data.draw(st.integers(1, 5000))):
        table = DiskCache(source, axis)
        for key in (columns, slice(None), slice(1, 4), slice(0, 0)):
            np.testing.assert_array_equal(table[:, key], expected[:, key])
        assert (source.reads == 1).all()
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(table))[:, :], expected)


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((30, 12, 15), np.float32).cumsum(axis=2)
    values[:, :3, :4] = np.nan
    values[rng.random(values.shape) < 0.02] = np.nan
    coords = {"time": pd.date_range("2000", periods=30)[::-1], "lat": np.arange(12.0), "lon": np.arange(15.0)}
    return xr.DataArray(values, coords, name="heat")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("kind", ["netcdf", "time-last", "zarr", "dask"])
def test_a_field_on_disk_gives_the_same_fit(field, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("covtide.data.disk_cache._LOADED_BYTES", 0)
    monkeypatch.setattr("covtide.data.disk_cache._PIECE_BYTES", 2000)
    if kind == "dask":
        pytest.importorskip("dask")
        lazy = field.chunk(time=7, lat=5)
    elif kind == "zarr":
        field.to_zarr(tmp_path / "f.zarr", encoding={"heat": {"chunks": (30, 5, 4)}})
        lazy = xr.open_zarr(tmp_path / "f.zarr", chunks=None).heat
    else:
        stored = field.transpose(..., "time") if kind == "time-last" else field
        stored.to_netcdf(tmp_path / "f.nc", encoding={"heat": {"zlib": True, "chunksizes": (1, 12, 15)}})
        lazy = xr.open_dataarray(tmp_path / "f.nc")
    with lazy:
        assert isinstance(unpack(lazy).values, DiskCache)
        fitted, expected = ct.TaperedCovariance().fit(lazy), ct.TaperedCovariance().fit(field)
        np.testing.assert_allclose(fitted.covariance_, expected.covariance_, atol=1e-10)
        assert fitted.score(lazy) == pytest.approx(expected.score(field))
        assert not lazy._in_memory


def test_the_mask_of_a_bare_netcdf_variable_is_a_gap(tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("t", 2), file.createDimension("x", 2)
        variable = file.createVariable("v", "i2", ("t", "x"), fill_value=-99)
        variable[:] = [[1, -99], [3, 4]]
        np.testing.assert_array_equal(unpack(variable).values, [[1, np.nan], [3, 4]])


def test_a_dask_array_of_unknown_length(rng):
    rows = rng.standard_normal((20, 3))
    lazy = pytest.importorskip("dask.array").from_array(rows, chunks=5)
    np.testing.assert_array_equal(unpack(lazy[lazy[:, 0] > 0]).values, rows[rows[:, 0] > 0])


@pytest.mark.parametrize("kind", ["memmap", "frame", "zarr"])
def test_float32_is_never_held_whole(tmp_path, rng, kind):
    rows = rng.standard_normal((400, 50_000), np.float32)
    rows[:, 7] = 1
    if kind == "zarr":
        source = zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(10, 50_000), compressors=None)
    else:
        np.save(tmp_path / "x.npy", rows)
        source = np.load(tmp_path / "x.npy", mmap_mode="r")
        source = pd.DataFrame(source, copy=False) if kind == "frame" else source
    expected = ct.TaperedCovariance(3).fit(rows).sparse_covariance_
    with ct.config(threads=1, memory_limit="200MB"):
        tracemalloc.start()
        fitted = ct.TaperedCovariance(3).fit(source)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 0.7 * rows.nbytes and abs(fitted.sparse_covariance_ - expected).max() < 1e-12


def test_a_full_disk_is_reported_before_reading(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    source = Counted(np.ones((4, 4)), (2, 2))
    with pytest.raises(TooLargeError, match="TMPDIR"):
        DiskCache(source, 0)[:, :]
    assert not source.reads.any()
