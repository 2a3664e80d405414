"""Places and cell areas, beside grids whose areas are known exactly."""

import numpy as np
import pytest
import xarray as xr

import covtide as ct

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
YX = ("y", "x")


def noise(shape, dims=YX, **coords):
    return xr.DataArray(np.random.default_rng(0).normal(size=(20, *shape)), coords, ("time", *dims), name="v")


def assert_areas(field, expected, rtol=1e-6):
    areas = ct.EOF(1).fit(field).weights_ ** 2
    expected = np.broadcast_to(expected, field.shape[1:]).ravel()
    np.testing.assert_allclose(areas / areas.mean(), expected / expected.mean(), rtol=rtol)


def through_file(dataset, tmp_path):
    dataset.to_netcdf(tmp_path / "f.nc")
    return ct.read(tmp_path / "f.nc")


def polar(steps, equal_area=True):
    """Return the latitudes and longitudes of a square grid in Lambert's or the stereographic projection."""
    x, y = np.meshgrid(steps, steps)
    half = np.arcsin(np.hypot(x, y) / 2) if equal_area else np.arctan(np.hypot(x, y) / 2)
    return 90 - 2 * np.rad2deg(half), np.rad2deg(np.arctan2(y, x))


@pytest.mark.parametrize("attrs", [(NORTH, EAST), ({"standard_name": "latitude"}, {"standard_name": "longitude"})])
def test_places_are_found_by_their_attributes(tmp_path, attrs):
    north, east = np.arange(-60.0, 80, 20), np.arange(0.0, 100, 20)
    field = noise((7, 5), y=("y", north, attrs[0]), x=("x", east, attrs[1]))
    for data in (field, through_file(field, tmp_path)):
        ct.save(ct.EOF(1).fit(data), tmp_path / "fit")
        fitted = ct.load(tmp_path / "fit")
        np.testing.assert_allclose(fitted.weights_**2, np.cos(np.deg2rad(north)).repeat(5))
        np.testing.assert_array_equal(fitted.layout_.sphere(), np.c_[north.repeat(5), np.tile(east, 7)])


def test_the_fields_own_latitude_is_taken(tmp_path):
    north, east = polar(np.linspace(-0.5, 0.5, 6))
    dims = ("lat", "lon")
    indexed = noise((6, 6), dims, lat=range(6), lon=range(6)).to_dataset()
    unlisted = through_file(indexed.assign(latitude=(dims, north), longitude=(dims, east)), tmp_path)
    staggered = noise((6, 6), ULAT=(YX, north - 1, NORTH), TLAT=(YX, north, NORTH), TLONG=(YX, east, EAST))
    staggered.encoding["coordinates"] = "TLONG TLAT"
    cube = ("time", *YX)
    wrf = noise((6, 6), XLAT=(cube, [north] * 20, {"units": "degree_north"}), XLONG=(cube, [east] * 20, EAST))
    radians = noise((6, 6), lat=(YX, np.deg2rad(north), {"units": "radian"}), lon=(YX, east))
    for field in (unlisted, staggered, wrf, radians):
        np.testing.assert_allclose(ct.EOF(1).fit(field).layout_.sphere(), np.c_[north.ravel(), east.ravel()])
    assert ct.EOF(1).fit(noise((6, 6), dims)).layout_.sphere() is None


@pytest.mark.parametrize("equal_area", [True, False])
def test_areas_of_a_polar_grid_are_worked_out(equal_area):
    north, east = polar(np.linspace(-0.6, 0.6, 31), equal_area)
    expected = 1 if equal_area else (1 + np.sin(np.deg2rad(north))) ** 2
    assert_areas(noise((31, 31), lat=(YX, north), lon=(YX, east)), expected, rtol=0.03)


def test_areas_follow_a_stretched_axis_but_not_a_band_left_out():
    steps = np.linspace(-1, 1, 41)
    north = np.rad2deg(np.arctan(np.sinh(steps)))  # Mercator's rows, whose cells are squares
    east = [340, 350, 0, 10]
    assert_areas(noise((41, 4), ("lat", "lon"), lat=north, lon=east), np.cos(np.deg2rad(north))[:, None] ** 2, 0.03)
    north = np.array([-50, -40, -30, 30, 40, 50])
    assert_areas(noise((6, 4), ("lat", "lon"), lat=north, lon=east), np.cos(np.deg2rad(north))[:, None])


def test_areas_given_by_cell_measures(tmp_path, rng):
    areas = rng.uniform(1, 5, (3, 4))
    field = noise((3, 4), y=("y", [0, 10, 20], NORTH)).assign_attrs(cell_measures="area: tarea volume: absent")
    read = through_file(xr.Dataset({"v": field, "tarea": (YX, areas)}), tmp_path)
    for data in (read, field.assign_coords(tarea=(YX, areas))):
        assert_areas(data, areas)
    with pytest.raises(ValueError, match="tarea lacks the area"):
        ct.EOF(1).fit(field.assign_coords(tarea=(YX, areas * np.nan)))


def test_areas_given_by_bounds(tmp_path):
    edges = np.array([0.0, 10, 40, 85, 90])
    field = noise(
        (4, 3), y=("y", [5, 20, 60, 90], NORTH | {"bounds": "a"}), x=("x", [0, 20, 40], EAST | {"bounds": "b"})
    )
    bounds = {"a": (("y", "nv"), np.c_[edges[:-1], edges[1:]]), "b": (("x", "nv"), [[355, 5], [5, 35], [35, 45]])}
    expected = np.outer(np.diff(np.sin(np.deg2rad(edges))), [10, 30, 10])
    assert_areas(through_file(xr.Dataset({"v": field, **bounds}), tmp_path), expected)


def test_areas_given_by_the_corners_of_unstructured_cells(tmp_path):
    steps = np.array([-0.1, -0.09, -0.05, 0.02, 0.04])
    north, east = (np.stack([a[:-1, :-1], a[:-1, 1:], a[1:, 1:], a[1:, :-1]], -1).reshape(16, 4) for a in polar(steps))
    coords = {
        "clat": ("cell", north[:, 0], NORTH | {"bounds": "a"}),
        "clon": ("cell", east[:, 0], EAST | {"bounds": "b"}),
    }
    dataset = xr.Dataset(
        {"v": noise((16,), ["cell"], **coords), "a": (("cell", "nv"), north), "b": (("cell", "nv"), east)}
    )
    assert_areas(through_file(dataset, tmp_path), np.outer(np.diff(steps), np.diff(steps)).ravel(), rtol=0.005)
