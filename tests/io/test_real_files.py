import numpy as np
import pytest

import covtide as ct
from covtide.io.tables.coordinates import read_coordinates

SHAPES = {
    "huge_stockdata_prices.csv": (1258, 452),
    "pypfopt_stock_prices.csv": (7126, 20),
    "30_Industry_Portfolios.CSV": (1138, 30),
    "fredmd_2019-10_current.csv": (729, 128),
    "HadISST_sst_5x5.nc": (372, 513),
    "sst_ndjfm_anom.nc": (50, 450),
    "nitime_fmri_timeseries.csv": (250, 31),
    "sachs.2005.continuous.txt": (7466, 11),
    "Khan_xtrain.csv": (63, 2308),
    "Khan_xtest.csv": (20, 2308),
    "sonar.all-data": (208, 60),
    "callcenter_1999_wide.csv": (365, 240),
    "irish_wind.csv": (6574, 12),
    "ozone2.csv": (89, 153),
}


def shape(data):
    values = data.to_numpy().reshape(len(data), -1)
    return len(values), np.isfinite(values).any(axis=0).sum()


@pytest.mark.parametrize("name", SHAPES)
def test_shape(data, name):
    assert shape(ct.read(data / name)) == SHAPES[name]


@pytest.mark.parametrize(
    ("name", "option", "value", "expected"),
    [("NCEP_wind10m_5x5.nc", "variable", "u", (372, 286)), ("bold_94_regions.mat", "transpose", True, (355, 94))],
)
def test_the_one_option_needed_is_named(data, name, option, value, expected):
    with pytest.raises(ValueError, match=f"--{option}"):
        ct.read(data / name)
    assert shape(ct.read(data / name, **{option: value})) == expected


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("30_Industry_Portfolios.CSV", "1926-07-01", "2021-04-01"),
        ("fredmd_2019-10_current.csv", "1959-01-01", "2019-09-01"),
        ("irish_wind.csv", "1961-01-01", "1978-12-31"),
        ("ozone2.csv", "1987-06-03", "1987-08-31"),
    ],
)
def test_dates(data, name, first, last):
    assert list(ct.read(data / name).index[[0, -1]].astype(str)) == [first, last]


def test_stations_are_matched_by_name(data):
    names = ct.read(data / "irish_wind.csv").columns
    coords, metric = read_coordinates(data / "irish_wind_stations.csv", names, [])
    assert metric == "sphere"
    np.testing.assert_allclose(coords[names.get_loc("VAL")], [51 + 56 / 60, -10.25])
    np.testing.assert_allclose(coords[names.get_loc("ROS")], [52.28244, -6.35696], atol=1e-5)
    names = ct.read(data / "ozone2.csv").columns[::-1]
    assert read_coordinates(data / "ozone2_stations.csv", names, [])[0][-1].tolist() == [39.933, -91.404]
