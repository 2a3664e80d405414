import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.io import savemat

import covtide as ct

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def field(rng):
    coords = {"time": pd.date_range("2000-01-01", periods=30, freq="MS"), "lat": [0.0, 5.0], "lon": [10.0, 15, 20]}
    return xr.DataArray(rng.normal(size=(30, 2, 3)).astype(np.float32), coords, name="sst")


def store(data, path):
    data.to_zarr(path) if path.suffix == ".zarr" else data.to_netcdf(path)
    return path


@pytest.mark.parametrize("suffix", [".parquet", ".feather", ".arrow"])
def test_columnar_files_keep_times_and_single_precision(tmp_path, rng, suffix):
    frame = pd.DataFrame(rng.normal(size=(20, 2)), pd.date_range("2020", periods=20, tz="Asia/Tokyo"), ["a", "b"])
    stored, path = frame.astype("float32").assign(kind=pd.Categorical(["u", "v"] * 10))[::-1], tmp_path / f"t{suffix}"
    stored.to_parquet(path) if suffix == ".parquet" else stored.to_feather(path)
    got = ct.read(path)
    pd.testing.assert_frame_equal(got, frame.astype("float32"), check_freq=False)
    assert "'kind'" in got.attrs["notes"][0]


def test_parquet_can_be_transposed(tmp_path, rng):
    frame = pd.DataFrame(rng.normal(size=(20, 2)), pd.date_range("2020", periods=20).astype(str), ["a", "b"])
    frame.T.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="--transpose"):
        ct.read(tmp_path / "t.parquet")
    np.testing.assert_array_equal(ct.read(tmp_path / "t.parquet", transpose=True)[["a", "b"]], frame)


@pytest.mark.parametrize("name", ["f.nc", "f.zarr"])
def test_a_field_comes_with_time_first_and_in_order(tmp_path, field, name):
    awkward = field[::-1].expand_dims(depth=[0]).transpose("lat", "depth", "time", "lon")
    got = ct.read(store(awkward.to_dataset().assign(area=field[0].drop_vars("time")), tmp_path / name))
    xr.testing.assert_equal(got.drop_vars("depth"), field)
    assert got.dtype == np.float32


def test_several_fields(tmp_path, field):
    path = store(xr.Dataset({"u": field, "v": -field}), tmp_path / "wind.nc")
    with pytest.raises(ValueError, match="--variable with one of 'u', 'v'"):
        ct.read(path)
    np.testing.assert_array_equal(ct.read(path, variable="v"), -field)
    assert ct.read(path, variable=["u", "v"]).shape == (30, 2, 2, 3)


def test_another_dimension_can_hold_the_rows(tmp_path, field):
    got = ct.read(store(field, tmp_path / "f.nc"), time="lon")
    assert ct.SampleCovariance().fit(got).n_features_in_ == 60


def test_months_since_become_dates(tmp_path, field):
    counted = field.assign_coords(time=("time", np.arange(30) + 480.5, {"units": "months since 1960-01-01"}))
    assert list(ct.read(store(counted, tmp_path / "f.nc")).indexes["time"]) == list(field.indexes["time"])


@pytest.mark.parametrize("name", ["f.nc", "f.zarr"])
def test_an_undeclared_mask_stops_and_a_large_field_stays_on_disk(tmp_path, field, name):
    path = store(field.where(field.lon > 10, -9999), tmp_path / name)
    with pytest.raises(ValueError, match="--missing -9999 "):
        ct.read(path)
    with ct.config(memory_limit=1000):
        got = ct.read(path, missing=-9999)
    assert not got.variable._in_memory
    assert got.dtype == np.float32
    xr.testing.assert_equal(got, field.where(field.lon > 10))


def test_a_large_npy_file_is_mapped(tmp_path, rng):
    np.save(tmp_path / "x.npy", values := rng.normal(size=(50, 9)).astype(np.float32))
    with ct.config(memory_limit=1000):
        got = ct.read(tmp_path / "x.npy").to_numpy()
    np.testing.assert_array_equal(got, values, strict=True)
    while not isinstance(got, np.memmap | None):
        got = got.base
    assert got is not None


@pytest.mark.parametrize("name", ["x.mat", "x.npz"])
def test_arrays_are_picked_by_key(tmp_path, rng, name):
    def write(**arrays):
        savemat(tmp_path / name, arrays) if name == "x.mat" else np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    values = rng.normal(size=(30, 4))
    np.testing.assert_array_equal(ct.read(write(tc=values, tr=0.72)), values)
    with pytest.raises(ValueError, match="--variable"):
        ct.read(write(tc=values, sc=np.eye(4)))
    np.testing.assert_array_equal(ct.read(tmp_path / name, variable="tc", transpose=True), values.T)


def test_series_stored_in_rows_are_named_and_wide_data_is_not(tmp_path, rng):
    series = ct.simulate.series(np.eye(20), 300, 0.9, random_state=0)
    np.save(path := tmp_path / "x.npy", series.T)
    with pytest.raises(ValueError, match="--transpose"):
        ct.read(path)
    np.save(path, ct.simulate.series(ct.simulate.design("chain", 300, 0), 20, 0.5, random_state=0))
    assert ct.read(path).shape == (20, 300)


@pytest.mark.parametrize("suffix", [".nc", ".npy", ".npz", ".mat", ".parquet", ".xlsx", ".csv.gz", ".zip"])
@pytest.mark.parametrize("content", [b"", b"<html>404: the download failed</html>" * 9], ids=["empty", "page"])
def test_a_damaged_file_gets_a_plain_error(tmp_path, suffix, content):
    (tmp_path / f"x{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"^x{suffix}"):
        ct.read(tmp_path / f"x{suffix}")


def test_pickled_arrays_and_plain_folders_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(ValueError, match="objects"):
        ct.read(tmp_path / "x.npy")
    with pytest.raises(ValueError, match="Zarr"):
        ct.read(tmp_path)
