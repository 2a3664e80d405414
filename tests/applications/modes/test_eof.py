import numpy as np
import pandas as pd
import pytest
import xarray as xr
from eofs.standard import Eof
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import covtide as ct
from covtide.applications.modes import anomalies
from covtide.applications.modes.significance import noise_edge


def planted(rng, n=80, p=72, sizes=(3, 2, 1.2)):
    return rng.normal(size=(n, len(sizes))) * sizes @ rng.normal(size=(len(sizes), p)) + rng.normal(size=(n, p)) + 280


@pytest.fixture
def field(rng):
    values = planted(rng).reshape(80, 6, 12)
    values[:, :2, 3:6] = np.nan
    coords = {
        "time": pd.date_range("2000", periods=80, freq="MS"),
        "lat": np.linspace(-75, 75, 6),
        "lon": np.arange(0, 360, 30.0),
    }
    return xr.DataArray(values, coords, list(coords), name="sst")


def cosines(first, second):
    return np.abs(np.nansum(first * second, axis=1))


@pytest.mark.parametrize("rows", [30, 80])
def test_plain_modes_equal_the_eofs_package(field, rows):
    field = field[:rows]
    model = ct.EOF(4).fit(field)
    peer = Eof(field.to_numpy(), weights=np.sqrt(np.cos(np.deg2rad(field.lat.to_numpy())))[:, None])
    signs = np.sign(np.nansum(peer.eofs(neofs=4) * model.maps_.to_numpy(), axis=(1, 2)))
    np.testing.assert_allclose(model.maps_, peer.eofs(neofs=4) * signs[:, None, None], atol=1e-10)
    np.testing.assert_allclose(model.scores_, peer.pcs(npcs=4) * signs, atol=1e-9)
    np.testing.assert_allclose(model.explained_variance_, peer.eigenvalues(4))
    np.testing.assert_allclose(model.explained_variance_ratio_, peer.varianceFraction(4))
    np.testing.assert_allclose(ct.EOF(4, independent=True).fit(field).variance_error_, peer.northTest(4))


def test_lanczos_route_agrees_with_the_gram_matrix(rng, monkeypatch):
    X = planted(rng, 70, 90)
    expected = ct.EOF(3).fit(X).components_
    monkeypatch.setattr(anomalies, "_LARGEST_GRAM", 10)
    np.testing.assert_allclose(ct.EOF(3).fit(X).components_, expected, atol=1e-9)


@given(st.integers(3, 25), st.integers(1, 25), st.integers(0, 99), st.sampled_from([1e-8, 1.0, -1e6]))
def test_all_modes_rebuild_the_data_whatever_its_sign_and_units(n, p, seed, unit):
    X = np.random.default_rng(seed).normal(size=(n, p))
    model = ct.EOF(min(n - 1, p)).fit(unit * X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(unit * X)) / unit, X, atol=1e-8)
    np.testing.assert_allclose(model.components_, ct.EOF(min(n - 1, p)).fit(X).components_, atol=1e-6)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1)


def test_labels_survive_any_order_of_dimensions_and_rows(field):
    model = ct.EOF(3).fit(field[::-1].transpose("lon", "time", "lat"))
    assert set(model.maps_.dims) == {"mode", "lat", "lon"}
    assert model.maps_.isnull().sum() == 3 * 6
    xr.testing.assert_allclose(model.transform(field), model.scores_)
    rebuilt = model.inverse_transform(model.scores_)
    assert float(((rebuilt - field) ** 2).mean()) < 1.1


@pytest.mark.parametrize("share", [0.05, 0.4])
def test_gaps_are_told_from_the_mask_and_spoil_nothing(field, rng, share):
    whole, gappy = ct.EOF(3).fit(field), ct.EOF(3).fit(field.where(rng.random(field.shape) > share))
    assert gappy.maps_.isnull().equals(whole.maps_.isnull())
    assert cosines(whole.components_, gappy.components_).min() > 0.99
    np.testing.assert_allclose(gappy.explained_variance_, whole.explained_variance_, rtol=0.05)
    np.testing.assert_allclose(gappy.scores_.std("time"), whole.scores_.std("time"), rtol=0.05)


def test_excluded_columns_are_named_and_left_out(rng):
    X = pd.DataFrame(planted(rng, p=8), columns=list("abcdefgh"))
    model = ct.EOF(2).fit(X.assign(flat=3.0, empty=np.nan))
    assert model.excluded_ == ["flat", "empty"]
    np.testing.assert_allclose(model.components_[:, :8], ct.EOF(2).fit(X).components_)
    assert (model.inverse_transform(np.ones((1, 2)))[:, 8] == 3).all()
    assert model.maps_.sel(variable="flat").sum() == 0


def test_weights_by_label_or_by_shape(field):
    expected = ct.EOF(2).fit(field).components_
    weights = np.sqrt(np.cos(np.deg2rad(field.lat)))
    for form in (weights[::-1], weights.to_numpy()[:, None]):
        np.testing.assert_allclose(ct.EOF(2, weights=form).fit(field).components_, expected, atol=1e-12)
    assert not np.allclose(ct.EOF(2, weights=None).fit(field).components_, expected, atol=0.01)


def test_several_fields_share_modes_whatever_their_units(field, rng):
    other = (field[:, 2:] + rng.normal(size=(80, 4, 12))).rename("wind")
    model = ct.EOF(2).fit([field, other])
    scaled = ct.EOF(2).fit(xr.Dataset({"sst": field, "wind": 1000 * other}))
    xr.testing.assert_allclose(model.scores_, scaled.scores_)
    assert model.maps_["wind"].shape == (2, 4, 12)
    xr.testing.assert_allclose(model.transform({"wind": other, "sst": field}), model.scores_)
    tapered = ct.EOF(2, ct.TaperedCovariance(9000)).fit([field, other]).estimator_.to_frame()["sst: lat=15.0 lon=0.0"]
    assert tapered["wind: lat=15.0 lon=0.0"] != 0 == tapered["wind: lat=15.0 lon=180.0"]
    with pytest.raises(ValueError, match="same rows"):
        ct.EOF(2).fit([field, other[1:]])


def test_regularised_modes_take_their_variance_from_the_data(field):
    model = ct.EOF(3, ct.TaperedCovariance(8000)).fit(field)
    weighted = model.estimator_.covariance_ * np.outer(model.weights_, model.weights_)
    leading = np.linalg.eigh(weighted)[1][:, -3:]
    np.testing.assert_allclose(np.linalg.norm(model.components_ @ leading, axis=1), 1)
    np.testing.assert_allclose(model.explained_variance_, model.scores_.var("time", ddof=1))


def test_a_tuned_taper_catches_more_held_out_variance(data):
    field = ct.transform(ct.read(data / "HadISST_sst_5x5.nc"), "anomalies")
    models = [ct.EOF(10, covariance).fit(field[120:180]) for covariance in (None, ct.TaperedCovariance())]
    raw, tapered = (float((model.transform(field[180:]) ** 2).sum()) for model in models)
    assert tapered > 1.02 * raw


def test_noise_edge_is_marchenko_pastur_for_white_noise():
    edge = ct.theory.MarchenkoPastur(0.25).edges[1]
    assert edge < noise_edge(np.ones(25_000), np.ones(100_000)) < 1.003 * edge


@pytest.mark.parametrize("phi", [0.0, 0.9])
def test_noise_has_no_modes_and_planted_ones_are_counted(rng, phi):
    noise = ct.simulate.series(np.diag(rng.uniform(0.5, 2, 150)), 200, phi, random_state=rng)
    assert ct.EOF(5).fit(noise).n_significant_ == 0
    assert ct.EOF().fit(noise + rng.normal(size=(200, 3)) @ rng.normal(size=(3, 150))).n_modes_ == 3


def test_norths_errors_match_the_spread_of_persistent_samples(rng):
    sigma = np.diag([9.0, 1.0])
    models = [ct.EOF(1).fit(ct.simulate.series(sigma, 500, 0.8, random_state=rng)) for _ in range(60)]
    spread = np.std([model.explained_variance_ for model in models])
    assert np.mean([model.summary().error for model in models]) == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_modes": 0}, "n_modes"),
        ({"n_modes": 500}, "from 1 to 66"),
        ({"weights": -1.0}, "not negative"),
        ({"weights": np.ones(5)}, "match the variables"),
        ({"covariance": "taper"}, "covariance estimator"),
        ({"covariance": ct.PCAlgorithm()}, "does not estimate a covariance"),
    ],
)
def test_bad_settings_are_named(field, settings, message):
    with pytest.raises(ValueError, match=message):
        ct.EOF(**settings).fit(field)


@pytest.mark.parametrize("covariance", [None, ct.SampleCovariance()])
def test_the_last_mode_is_compared_with_the_next(rng, covariance):
    def share_separated(second):
        tables = rng.normal(size=(40, 400, 8)) * np.sqrt([9, second, 1, 1, 1, 1, 1, 1])
        return np.mean([ct.EOF(1, covariance).fit(X).summary().separated[1] for X in tables])

    assert share_separated(9) <= 0.125
    assert share_separated(4) == 1


def red_noise(rng, n, width):
    values = ndimage.gaussian_filter(rng.normal(size=(n, 20, 30)), (0, width, width))
    return xr.DataArray(values / values.std(), dims=["time", "y", "x"])


@pytest.mark.parametrize(("n", "width"), [(100, 0), (100, 1), (100, 3), (600, 1), (600, 3)])
def test_red_noise_has_no_modes_and_planted_ones_are_counted(rng, n, width):
    noise = red_noise(rng, n, width)
    assert ct.EOF().fit(noise).n_significant_ == 0
    y, x = np.meshgrid(np.linspace(0, np.pi, 20), np.linspace(0, np.pi, 30), indexing="ij")
    modes = np.tensordot(2.5 * rng.normal(size=(n, 3)), [np.sin(y) * np.sin(k * x) for k in (1, 2, 3)], 1)
    assert ct.EOF().fit(noise + modes).n_modes_ == 3
    assert ct.EOF(1).fit(noise + modes).n_significant_ == 1


def test_the_null_is_stated(field, rng):
    assert "distance" in ct.EOF(1).fit(field).null_hypothesis_
    assert "independent" in ct.EOF(1).fit(planted(rng)).null_hypothesis_


@pytest.mark.parametrize("name", ["HadISST_sst_5x5.nc", "ERSST_v5_sst.mnmean.nc"])
def test_sea_temperature_has_a_few_modes(data, name):
    assert 1 <= ct.EOF().fit(ct.transform(ct.read(data / name), "anomalies")).n_significant_ <= 5


def test_regression_maps_are_covariances_with_the_standardised_scores(field):
    model = ct.EOF(3).fit(field.assign_coords(lat=np.linspace(-90, 90, 6)).astype(float))
    scores = model.scores_ / model.scores_.std("time", ddof=1)
    expected = np.einsum("tk,tij->kij", scores, field - field.mean("time")) / 79
    np.testing.assert_allclose(model.regression_maps_, expected)


def test_noise_that_is_smooth_over_a_third_of_the_field_seldom_has_modes(rng):
    fields = (ndimage.gaussian_filter(rng.normal(size=(n, 28, 40)), (0, 4, 4), mode="wrap") for n in [50, 500] * 6)
    counts = [ct.EOF().fit(xr.DataArray(each[:, :12, :20], dims=["time", "y", "x"])).n_significant_ for each in fields]
    assert np.count_nonzero(counts) <= 3


def test_el_nino_stands_out_though_the_next_mode_is_a_trend(data):
    assert ct.EOF().fit(ct.read(data / "sst_ndjfm_anom.nc")).n_significant_ == 1
