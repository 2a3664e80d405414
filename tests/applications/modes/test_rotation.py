"""Varimax, against a general optimiser."""

import numpy as np
import pytest
import xarray as xr
from scipy import linalg, optimize

import covtide as ct
from covtide.applications.modes.varimax import varimax


def criterion(loadings):
    return np.var(loadings**2 / (loadings**2).sum(axis=1, keepdims=True), axis=0).sum()


def regions(rng, n=150):
    """Three regions of 10 variables each, with alike variances, so that plain modes mix them."""
    truth = np.kron(np.eye(3), np.ones(10)) / 10**0.5
    return rng.normal(size=(n, 3)) * 6 @ truth + rng.normal(size=(n, 30)) * 0.3, truth


@pytest.mark.parametrize("count", [2, 3, 4])
def test_no_nearby_rotation_is_better(rng, count):
    loadings = rng.laplace(size=(40, count))
    rotation, upper = varimax(loadings), np.triu_indices(count, 1)

    def loss(angles):
        skew = np.zeros((count, count))
        skew[upper] = angles
        return -criterion(loadings @ rotation @ linalg.expm(skew - skew.T))

    np.testing.assert_allclose(rotation.T @ rotation, np.eye(count), atol=1e-12)
    best = optimize.minimize(loss, np.full(len(upper[0]), 0.02), tol=1e-10)
    np.testing.assert_allclose(best.x, 0, atol=1e-5)


def test_two_perfect_clusters_do_not_swing_for_ever():
    loadings = np.kron(np.eye(2), np.ones((5, 1))) @ linalg.expm(np.array([[0, 0.3], [-0.3, 0]]))
    assert criterion(loadings @ varimax(loadings)) == pytest.approx(0.5)


@pytest.mark.parametrize("covariance", [None, ct.TaperedCovariance()])
def test_rotation_finds_regions_and_keeps_the_span(rng, covariance):
    X, truth = regions(rng)
    plain, rotated = (ct.EOF(3, covariance, rotation=each).fit(X) for each in (None, "varimax"))
    assert (rotated.components_ @ truth.T).max(axis=0).min() > 0.99
    assert rotated.explained_variance_.sum() == pytest.approx(plain.explained_variance_.sum())
    np.testing.assert_allclose(*(each.inverse_transform(each.transform(X)) for each in (plain, rotated)), atol=1e-9)
    assert "separated" not in rotated.summary()


def test_scores_are_uncorrelated_and_maps_are_regressions_in_units(rng, tmp_path):
    X = regions(rng)[0]
    coords = {"lat": np.arange(5) * 15.0, "lon": np.arange(6) * 10.0}
    field = xr.DataArray(X.reshape(-1, 5, 6), coords, ("time", *coords), attrs={"units": "K"})
    ct.save(ct.EOF(3, rotation="varimax").fit(field), tmp_path / "fit")
    fitted = ct.load(tmp_path / "fit")
    scores = fitted.transform(field).to_numpy()
    np.testing.assert_allclose(np.cov(scores.T), np.diag(fitted.explained_variance_), atol=1e-9)
    assert (np.diff(fitted.explained_variance_) < 0).all()
    slopes = np.linalg.lstsq(scores / scores.std(axis=0, ddof=1), X)[0]
    np.testing.assert_allclose(fitted.regression_maps_.to_numpy().reshape(3, -1), slopes, atol=1e-9)
    assert (fitted.rotation, fitted.regression_maps_.units) == ("varimax", "K")


def test_modes_beyond_the_rank_and_an_unknown_rotation(rng):
    X = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 12))
    two, four = (ct.EOF(count, rotation="varimax").fit(X) for count in (2, 4))
    np.testing.assert_allclose(four.components_[:2], two.components_, atol=1e-8)
    with pytest.raises(ValueError, match="varimax"):
        ct.EOF(2, rotation="promax").fit(X)
