"""NetCDF, HDF5 and Zarr files as their fields write them, beside netCDF4's and cftime's own reading."""

import pickle

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import covtide as ct

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
DATES = pd.date_range("2000-01-01", periods=12, freq="MS")
CUBE = ("time", "lat", "lon")
PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(20)}


def write_stored(path, values, attrs):
    """Write values as they are, and leave two more rows unwritten."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(values) + 2)
        file.createDimension("x", values.shape[1])
        variable = file.createVariable("v", values.dtype, ("time", "x"), fill_value=attrs.get("_FillValue"))
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[: len(values)] = values
    return path


@pytest.mark.parametrize("limit", [None, 1000], ids=["loaded", "on disk"])
@pytest.mark.parametrize(
    ("kind", "attrs"),
    [
        ("f4", {}),
        ("i4", {}),
        ("i2", PACKED),
        ("u1", PACKED),
        ("u1", {"valid_min": np.uint8(10)}),
        ("f4", {"valid_range": np.float32([-50, 60])}),
        ("f8", {"valid_min": -50.0, "missing_value": 3.0}),
        ("i2", {"valid_max": np.int16(60), "missing_value": np.int16(3)}),
        ("i2", PACKED | {"valid_range": np.int16([-50, 60]), "_FillValue": np.int16(3)}),
        ("i2", PACKED | {"valid_range": np.float32([-50, 6000])}),
        ("i1", {"_Unsigned": "true", "valid_range": np.int8([10, -56]), "_FillValue": np.int8(-1)}),
    ],
)
def test_gaps_are_those_of_netcdf4(tmp_path, rng, kind, attrs, limit):
    path = write_stored(tmp_path / "f.nc", rng.integers(-100, 100, (200, 5)).astype(kind), attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    with ct.config(memory_limit=limit):
        got = ct.read(path)
    assert got.variable._in_memory == (limit is None)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(got)), expected, rtol=1e-6)


def test_a_range_in_unpacked_units_is_applied_reported_and_can_be_lifted(tmp_path):
    stored = np.arange(-300, 300, dtype="i2").reshape(-1, 4)
    path = write_stored(tmp_path / "f.nc", stored, PACKED | {"valid_range": np.float32([18, 22])})
    got = ct.read(path)
    np.testing.assert_allclose(got[:-2], np.where(abs(stored) <= 200, 20 + stored / 100, np.nan), rtol=1e-6)
    assert "valid range" in got.attrs["notes"][-1]
    np.testing.assert_allclose(ct.read(path, missing="none")[:-2], 20 + stored / 100, rtol=1e-6)


def read_times(tmp_path, counts, **attrs):
    values = np.arange(2.0 * len(counts)).reshape(-1, 2)
    dataset = xr.Dataset({"v": (("n", "x"), values), "edges": (("n", "nv"), np.c_[counts, counts + 1])})
    dataset.assign_coords(n=("n", counts, attrs | {"bounds": "edges"})).isel(n=slice(None, None, -1)).transpose(
        "x", ...
    ).to_netcdf(tmp_path / "f.nc")
    got = ct.read(tmp_path / "f.nc")
    np.testing.assert_array_equal(got, values)
    fitted = ct.EOF(1).fit(got)
    assert fitted.n_features_in_ == 2
    ct.save(fitted, tmp_path / "fit")
    return list(got.get_index(got.dims[0]))


@pytest.mark.parametrize(
    ("counts", "attrs", "step"),
    [
        (np.arange(12) + 480.5, {"units": "months since 1960-01-01", "calendar": "360"}, "MS"),
        (np.float32(2000 + np.arange(12) / 12), {"units": "years since 0000-01-01"}, "MS"),
        (np.arange(12) + 10, {"units": "Years since 1990"}, "YS"),
        (np.arange(12), {"units": "weeks since 2000-01-01"}, "7D"),
        (np.arange(12), {"units": "hr since 2000-1-1 0:0:0"}, "h"),
    ],
)
def test_counted_times_become_dates(tmp_path, counts, attrs, step):
    assert read_times(tmp_path, counts, **attrs) == list(pd.date_range("2000", periods=12, freq=step))


@pytest.mark.filterwarnings("ignore:A trend")
def test_fractions_of_a_month_stay_apart(tmp_path):
    got = read_times(tmp_path, np.arange(120) / 4, units="months since 2001-02-01")
    assert got[:5] == list(pd.date_range("2001-02-01", periods=5, freq="7D"))
    assert len(set(got)) == 120


def test_other_calendars(tmp_path):
    counts = 366 + 730.485 * np.arange(12)
    got = read_times(tmp_path, counts, units="hour since 0000-01-01 00:00:00")
    assert [(date.year, date.month) for date in got] == [(0, month) for month in range(1, 13)]
    got = read_times(tmp_path, np.arange(12) + 0.5, units="months since 0001-01-01")
    assert got == [cftime.DatetimeProlepticGregorian(1, month, 1) for month in range(1, 13)]
    got = read_times(tmp_path, np.arange(12) * 30, units="days since 2000-01-01", calendar="360")
    assert got == [cftime.Datetime360Day(2000, month, 1) for month in range(1, 13)]
    assert read_times(tmp_path, counts, units="days since 1-7-15", calendar="none") == list(counts)


@pytest.mark.parametrize("name", ["time", "init"])
def test_rows_run_along_the_dates_and_not_the_lead_times(tmp_path, rng, name):
    coords = {"step": pd.to_timedelta(range(5), "D"), name: DATES, "lat": [0.0, 5], "lon": [0.0, 5]}
    field = xr.DataArray(rng.normal(size=(5, 12, 2, 2)), coords, name="v")
    field.to_netcdf(tmp_path / "f.nc")
    expected = np.cov(field.transpose(name, ...).to_numpy().reshape(12, -1).T, bias=True)
    for data in (field, ct.read(tmp_path / "f.nc")):
        np.testing.assert_allclose(ct.SampleCovariance(independent=True).fit(data).covariance_, expected)


def test_dates_in_a_variable_of_their_own_order_the_rows(tmp_path, rng):
    values = rng.normal(size=(3, 12))
    xr.Dataset({"v": (("site", "record"), values), "when": ("record", DATES[::-1])}).to_netcdf(tmp_path / "f.nc")
    np.testing.assert_array_equal(ct.read(tmp_path / "f.nc"), values.T[::-1])


@pytest.mark.parametrize("limit", [None, 1000])
def test_era5_versions_are_merged(tmp_path, rng, limit):
    field = xr.DataArray(rng.normal(size=(12, 3, 4)), {"time": DATES}, CUBE, name="t2m")
    final = field.time < DATES[-3]
    both = xr.concat([field.where(final), field.where(~final)], pd.Index([1, 5], name="expver"))
    both.transpose("time", ...).to_netcdf(tmp_path / "f.nc")
    with ct.config(memory_limit=limit):
        xr.testing.assert_equal(ct.read(tmp_path / "f.nc"), field)


@pytest.mark.parametrize("name", ["f.nc", "f.h5", "f.zarr"])
def test_fields_in_groups_inherit_coordinates(tmp_path, rng, name):
    values = rng.normal(size=(12, 2, 3))
    groups = {
        "/": xr.Dataset(coords={"time": DATES}),
        "Grid": xr.Dataset({"p": (CUBE, values)}, {"lat": [0.0, 5]}),
        "Grid/Raw": xr.Dataset({"p": (CUBE, -values), "q": (CUBE, 2 * values)}),
    }
    tree, path = xr.DataTree.from_dict(groups), tmp_path / name
    tree.to_zarr(path) if name == "f.zarr" else tree.to_netcdf(path, engine="netcdf4")
    with pytest.raises(ValueError, match="--variable with one of 'Grid/p', 'Grid/Raw/p', 'Grid/Raw/q'"):
        ct.read(path)
    for variable, factor in {"Grid/p": 1, "/Grid/Raw/p": -1, "q": 2}.items():
        expected = xr.DataArray(factor * values, {"time": DATES, "lat": [0.0, 5]}, CUBE)
        xr.testing.assert_equal(ct.read(path, variable=variable), expected)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_zeros_stay_zeros_in_a_store_written_without_xarray(tmp_path, rng, named, version):
    values = rng.poisson(1.0, (40, 3)).astype("f4")
    group = zarr.open_group(tmp_path / "f.zarr", mode="w", zarr_format=version).create_group("run")
    for name, data, dims in [("rain", values, ["time", "x"]), ("x", np.arange(3.0), ["x"])]:
        labels = {"attributes": {"_ARRAY_DIMENSIONS": dims}} if version == 2 else {"dimension_names": dims}
        group.create_array(name, data=data, fill_value=0, **labels if named else {})
    for path in (tmp_path / "f.zarr", tmp_path / "f.zarr/run/rain"):
        got = ct.read(path)
        np.testing.assert_array_equal(got, values)
        np.testing.assert_array_equal(got[got.dims[1]], range(3))


@pytest.mark.parametrize(("width", "placed"), [(4, True), (3, False)])
def test_unnamed_dimensions_get_places_only_if_their_lengths_tell(tmp_path, rng, width, placed):
    group = zarr.open_group(tmp_path / "f.zarr", mode="w")
    values = rng.normal(size=(20, 3, width))
    for name, data in {"p": values, "lat": np.arange(3.0), "lon": np.arange(width), "tr": np.array(0.7)}.items():
        group.create_array(name, data=data)
    group.create_array("names", shape=3, dtype=str)[:] = list("abc")
    got = ct.read(tmp_path / "f.zarr")
    np.testing.assert_array_equal(got, values)
    assert (ct.EOF(1).fit(got).layout_.sphere() is not None) == placed


def test_an_archive_may_hold_names_as_objects(tmp_path, rng):
    np.savez(tmp_path / "x.npz", names=np.array(["a", "b"], object), data=(values := rng.normal(size=(30, 2))))
    np.testing.assert_array_equal(ct.read(tmp_path / "x.npz"), values)
    with pytest.raises(ValueError, match="'names' holds Python objects"):
        ct.read(tmp_path / "x.npz", variable="names")


def test_a_chosen_fill_of_zarr_2_is_a_gap_without_dimension_names(rng, tmp_path):
    values = rng.normal(size=(20, 3))
    array = zarr.create_array(tmp_path / "f.zarr", shape=(30, 3), dtype=float, fill_value=-1, zarr_format=2)
    array[:20] = values
    np.testing.assert_array_equal(ct.read(tmp_path / "f.zarr"), np.r_[values, np.full((10, 3), np.nan)])


def test_a_latitude_that_is_asked_for_is_data(rng, tmp_path):
    track = {name: ("time", rng.normal(size=12)) for name in ("lat", "wind")}
    ship = xr.Dataset(track | {"current": (("time", "depth"), rng.normal(size=(12, 3)))}, {"time": DATES})
    ship.to_netcdf(path := tmp_path / "ship.nc")
    np.testing.assert_array_equal(ct.read(path, variable=["lat", "wind"]), np.c_[ship["lat"], ship["wind"]])
