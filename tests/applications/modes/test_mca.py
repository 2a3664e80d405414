"""MCA, against the singular vectors of the whole cross-covariance matrix."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import covtide as ct


def pair(rng, n, p, q):
    drivers = rng.normal(size=(n, 2)) * [3, 1]
    return [drivers @ rng.normal(size=(2, size)) + rng.normal(size=(n, size)) + 5 for size in (p, q)]


@pytest.mark.parametrize("shape", [(40, 7, 5), (20, 60, 9), (20, 9, 60), (20, 50, 70), (4, 30, 30)])
@pytest.mark.parametrize("standardize", [False, True])
def test_equals_the_plain_decomposition(rng, shape, standardize):
    X, y = pair(rng, *shape)
    fitted = ct.MCA(3, standardize=standardize).fit(X, y)
    a, b = ((each - each.mean(axis=0)) / (each.std(axis=0) if standardize else 1) for each in (X, y))
    u, values, v = np.linalg.svd(a.T @ b / (len(X) - 1))
    flip = np.sign((fitted.components_ * u.T[:3]).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(fitted.components_, flip * u.T[:3], atol=1e-9)
    np.testing.assert_allclose(fitted.y_components_, flip * v[:3], atol=1e-9)
    np.testing.assert_allclose(fitted.singular_values_, values[:3])
    np.testing.assert_allclose(fitted.squared_covariance_fraction_, values[:3] ** 2 / (values @ values))
    np.testing.assert_allclose(fitted.y_scores_, b @ fitted.y_components_.T, atol=1e-9)


def test_fields_have_area_weights_units_and_matched_times(rng):
    X, y = pair(rng, 30, 12, 8)
    times, lat = pd.date_range("2000", periods=30, freq="MS"), np.array([0.0, 20, 40, 60])
    left, right = (
        xr.DataArray(
            each.reshape(30, 4, -1), {"time": times, "lat": lat}, ("time", "lat", "lon"), attrs={"units": unit}
        )
        for each, unit in ((X, "K"), (y, "m/s"))
    )
    fitted, roots = ct.MCA().fit(left, right[::-1]), np.sqrt(np.cos(np.deg2rad(lat)))
    plain = ct.MCA().fit(X * roots.repeat(3), y * roots.repeat(2))
    np.testing.assert_allclose(fitted.y_components_, plain.y_components_, atol=1e-10)
    score = fitted.scores_.sel(mode=1)
    expected = xr.cov(right, score / score.std(ddof=1), "time")
    np.testing.assert_allclose(fitted.y_regression_maps_.sel(mode=1), expected)
    assert (fitted.regression_maps_.units, fitted.y_regression_maps_.units) == ("K", "m/s")


def test_gaps_groups_and_saving(rng, tmp_path):
    X, y = pair(rng, 80, 20, 15)
    clean, groups = ct.MCA(1).fit(X, y), np.arange(80) // 40
    X, y = (np.where(rng.random(each.shape) < 0.05, np.nan, each + 50 * groups[:, None]) for each in (X, y))
    y = np.c_[y, np.ones(80)]
    ct.save(ct.MCA(1).fit(X, y, groups), tmp_path / "fit")
    fitted = ct.load(tmp_path / "fit")
    assert abs(fitted.y_components_[0, :-1] @ clean.y_components_[0]) > 0.999
    np.testing.assert_allclose(fitted.transform(X, y, groups), [fitted.scores_, fitted.y_scores_], atol=1e-6)


def test_only_new_rows_tell_unrelated_fields_from_related_ones(rng):
    X, y = rng.normal(size=(2, 230, 100))
    fitted = ct.MCA(1).fit(X[:30], y[:30])
    assert fitted.correlations_[0] > 0.8 and abs(fitted.score(X[30:], y[30:])) < 0.25


def test_bad_input_is_named(rng):
    X, y = pair(rng, 20, 6, 4)
    for model, second, message in [
        (ct.MCA(), y[1:], "same rows"),
        (ct.MCA(5), y, "n_modes must be a whole number from 1 to 4"),
        (ct.MCA(weights={"Y": None}), y, "keys of weights"),
        (ct.MCA(weights=np.ones(6)), y, "variables of y"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, second)
