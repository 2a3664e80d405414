"""Generalised least squares, against its formula and the exact variance of its weights."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal, stats

import covtide as ct
from covtide.applications.fingerprinting.errors import held_out_variance
from covtide.moments.series import Series

PLACES = np.linspace(0, 1, 60)
TRUTH = np.exp(-abs(PLACES[:, None] - PLACES) / 0.1) + 4 * np.outer(PLACES, PLACES)
PATTERNS = np.c_[np.ones(60), np.sign(PLACES - 0.5) + np.sin(40 * PLACES)]


def red(rng, n, p, phi):
    return signal.lfilter([(1 - phi**2) ** 0.5], [1, -phi], rng.normal(size=(n + 50, p)), axis=0)[50:]


def control(rng, n=48, phi=0.5):
    return red(rng, n, 60, phi) @ np.linalg.cholesky(TRUTH).T


def test_a_given_covariance_gives_the_textbook_estimate_and_a_wider_interval(rng):
    noise, y = control(rng, 90, 0), rng.normal(size=60)
    solved = np.linalg.solve(np.cov(noise.T), PATTERNS)
    plugged = np.linalg.inv(PATTERNS.T @ solved)
    result = ct.gls(y, PATTERNS, noise, ct.SampleCovariance(), independent=True)
    np.testing.assert_allclose(result["estimate"], plugged @ solved.T @ y)
    assert (result["se"] > 2 * np.sqrt(plugged.diagonal())).all()


@pytest.mark.parametrize("missing", [0, 0.1])
def test_intervals_cover_with_more_variables_than_rows(rng, missing):
    estimator, chances = ct.VecchiaPrecision(5, alpha=1.0), []
    for _ in range(3 if missing else 8):
        noise = np.where(rng.random((48, 60)) < missing, np.nan, control(rng))
        solved = estimator.fit(noise).solve(PATTERNS)
        weights = solved @ np.linalg.inv(PATTERNS.T @ solved)
        result = ct.gls(np.zeros(60), PATTERNS, noise, estimator)
        chances.append(2 * stats.norm.cdf(result["high"] / np.sqrt(np.diag(weights.T @ TRUTH @ weights))) - 1)
    assert 0.85 < np.mean(chances) < 0.96


@pytest.mark.parametrize(("phi", "runs"), [(0, 1), (0.8, 1), (0.6, 6)])
def test_the_variance_of_persistent_errors_gives_intervals_that_cover(rng, phi, runs):
    length = 120 // runs
    series = Series(np.empty((120, 0)), np.ones(120), np.arange(120) // length, n_regressors=runs - 1)
    errors = (red(rng, length, runs, phi) for _ in range(300))
    variance, dof = np.array([held_out_variance((e - e.mean(axis=0)).T.ravel(), series) for e in errors]).T
    assert np.mean(2 * stats.norm.cdf(stats.t.ppf(0.95, dof) * variance**0.5) - 1) == pytest.approx(0.9, abs=0.015)


def test_the_default_is_unbiased_and_beats_ordinary_least_squares(rng):
    result = ct.gls(PATTERNS @ [2, -1], PATTERNS, control(rng, 100))
    np.testing.assert_allclose(result["estimate"], [2, -1])
    ordinary = np.linalg.pinv(PATTERNS)
    exact = np.sqrt(np.diag(ordinary @ TRUTH @ ordinary.T))
    np.testing.assert_allclose(result.attrs["ols_se"], exact, rtol=0.3)
    assert (result["se"] < 0.8 * exact).all()


def test_labels_are_matched_and_unobserved_cells_are_left_out(rng):
    noise, y, estimator = control(rng), rng.normal(size=60), ct.ShrinkageCovariance()
    expected = ct.gls(y[2:], PATTERNS[2:], noise[:, 2:], estimator)
    noise[:, 0], y[1] = 3.0, np.nan
    coords = {"lat": np.arange(6) * 5, "lon": np.arange(10) * 5}
    field = xr.DataArray(noise.reshape(-1, 6, 10), coords, ("time", *coords))
    observed, flat, wavy = (xr.DataArray(each.reshape(6, 10), coords) for each in (y, *PATTERNS.T))
    result = ct.gls(observed[::-1].T, {"flat": flat, "wavy": wavy}, field, estimator)
    np.testing.assert_allclose(result, expected)
    assert list(result.index) == ["flat", "wavy"] and result.attrs["excluded"] == ["lat=0 lon=0", "lat=0 lon=5"]


def test_several_maps_get_what_each_gets_alone(rng):
    noise, maps = control(rng), pd.DataFrame(rng.normal(size=(60, 2)), columns=["early", "late"])
    both, alone = (ct.gls(y, PATTERNS, noise, ct.ShrinkageCovariance()) for y in (maps, maps["late"]))
    pd.testing.assert_frame_equal(both.loc["late"], alone)


def test_each_run_has_its_own_mean_and_a_cell_may_vary_only_once(rng):
    noise, groups, y = control(rng), np.arange(48) // 24, rng.normal(size=60)
    noise[:, 0] = np.arange(48) == 5
    results = [ct.gls(y, PATTERNS, noise + step * groups[:, None], groups=groups) for step in (0, 64)]
    np.testing.assert_allclose(*results, rtol=1e-4)


def test_bad_input_is_named(rng):
    noise = pd.DataFrame(control(rng)).add_prefix("x")
    y, patterns = noise.iloc[0], pd.DataFrame(PATTERNS, noise.columns, ["a", "b"])
    for arguments, message in [
        ((y.drop("x3"), patterns, noise), "lacks 'x3'"),
        ((y, patterns.assign(c=patterns.a - patterns.b), noise), "Pattern 'c' is zero, or a combination"),
        ((y, patterns.mask(patterns.b == patterns.b["x7"]), noise), "missing at 'x7'"),
        ((y * np.nan, patterns, noise), "0 variable"),
        ((y, patterns, noise[:9]), "at least 16 control rows"),
        ((y, patterns, noise, None, 90), "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            ct.gls(*arguments)


def test_cells_that_seldom_move_do_not_take_the_weight():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((480, 40))
    rows[:, :4] *= np.where(rng.random((480, 4)) < 0.03, 1, 1e-4)
    result = ct.gls(rows[80:].T, np.ones(40), rows[:80])
    assert result["se"].iloc[0] == pytest.approx(result["estimate"].std(), rel=0.25)
    assert ct.gls(np.r_[np.zeros(4), np.ones(36)], np.ones(40), rows[:80])["estimate"].iloc[0] > 0.9
    # A pattern that lies in those cells alone still has an estimate.
    pattern = 1.0 * (np.arange(40) < 4)
    assert ct.gls(2 * pattern, pattern, rows[:80])["estimate"].iloc[0] == pytest.approx(2)
