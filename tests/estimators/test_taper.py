import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics.pairwise import haversine_distances

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.families.tapering.geometry import Points
from covtide.norms import stein_loss
from covtide.selection.folds import random_splits


def gaspari_cohn(d, width):
    x = np.maximum(2 * d / width, 1e-300)
    near = 1 - 5 * x**2 / 3 + 5 * x**3 / 8 + x**4 / 2 - x**5 / 4
    far = 4 - 5 * x + 5 * x**2 / 3 + 5 * x**3 / 8 - x**4 / 2 + x**5 / 12 - 2 / (3 * x)
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


FORMULAS = {
    "gaspari-cohn": gaspari_cohn,
    "band": lambda d, k: d <= k,
    "triangular": lambda d, k: np.maximum(1 - d / (k + 1), 0),
    "exponential": lambda d, sigma: np.exp(-d / sigma),
}


def sample(rows):
    return np.cov(rows, rowvar=False, bias=True)


def lags(p):
    return np.abs(np.subtract.outer(np.arange(p), np.arange(p)))


def chords(degrees):
    return 2 * 6371 * np.sin(haversine_distances(np.radians(degrees)) / 2)


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("place", ["line", "ring", "plane", "sphere", "precomputed"])
def test_a_given_width_gives_the_textbook_estimate(rng, kernel, place):
    rows = rng.standard_normal((15, 24)) * rng.uniform(0.1, 10, 24)
    coords = rng.uniform(-1, 1, (24, 2))
    options, distances, width = {
        "line": ({}, lags(24), 3),
        "ring": ({"period": 24}, np.minimum(lags(24), 24 - lags(24)), 3),
        "plane": ({"coords": 4 * coords}, 4 * cdist(coords, coords), 3),
        "sphere": ({"coords": coords * [90, 300], "metric": "sphere"}, chords(coords * [90, 300]), 6000),
        "precomputed": ({"coords": np.sqrt(lags(24)), "metric": "precomputed"}, np.sqrt(lags(24)), 3),
    }[place]
    fitted = ct.TaperedCovariance(width, kernel, repair=None, **options).fit(rows)
    np.testing.assert_allclose(fitted.covariance_, sample(rows) * FORMULAS[kernel](distances, width), atol=1e-11)
    assert fitted.width_ == width


@given(st.sampled_from(list(FORMULAS)), st.floats(0, 9), st.booleans(), st.booleans(), st.integers(0, 99))
def test_the_estimate_is_definite_and_keeps_zeros_and_variances(kernel, width, periodic, gaps, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((12, 1)) + 0.1 * rng.standard_normal((12, 40))
    rows[:, 0] = rows[:, 1]
    rows[2:][rng.random((10, 40)) < 0.2 * gaps] = np.nan
    coords = rng.integers(6, size=(40, 2))
    coords[0] = coords[1]
    estimator = ct.TaperedCovariance(width, kernel, coords=coords, period=6 if periodic else None)
    fitted, raw = clone(estimator).fit(rows), estimator.set_params(repair=None).fit(rows)
    np.testing.assert_allclose(fitted.covariance_ @ fitted.precision_, np.eye(40), atol=1e-6)
    np.testing.assert_allclose(fitted.covariance_.diagonal(), np.nanvar(rows, axis=0))
    assert not fitted.covariance_[raw.covariance_ == 0].any()


def test_a_definite_taper_is_left_as_it_is(rng):
    rows = rng.standard_normal((5, 1)) + 0.01 * rng.standard_normal((5, 60))
    for options in ({}, {"coords": lags(60), "metric": "precomputed"}):
        fitted = ct.TaperedCovariance(30, **options).fit(rows)
        np.testing.assert_allclose(fitted.covariance_, sample(rows) * gaspari_cohn(lags(60), 30), rtol=0, atol=1e-13)
    tall = rng.standard_normal((50, 5))
    np.testing.assert_allclose(ct.TaperedCovariance(1e9).fit(tall).covariance_, sample(tall), rtol=1e-12)


def test_the_floor_raises_eigenvalues(rng):
    rows = rng.standard_normal((25, 1)) + 0.1 * rng.standard_normal((25, 30))
    fitted = ct.TaperedCovariance(2, "band", repair="floor").fit(rows * np.arange(1, 31))
    scale = np.std(rows * np.arange(1, 31), axis=0)
    least = np.linalg.eigvalsh(fitted.covariance_ / np.outer(scale, scale))[0]
    assert least == pytest.approx(fitted.effective_sample_size_**-0.5)


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_chosen_width_is_near_the_best_in_any_units(kernel, unit):
    truth = ct.simulate.ar1(80, 0.7)
    rows = ct.simulate.series(truth, 120, 0, random_state=0)
    estimator = ct.TaperedCovariance(kernel=kernel, coords=unit * np.arange(80))
    fitted = clone(estimator).fit(rows)
    errors = {
        width: ct.norms.frobenius_loss(estimator.set_params(width=width).fit(rows), truth)
        for width in fitted.selection_.width
    }
    assert errors[fitted.width_] < 1.15 * min(errors.values()) < 0.4 * ct.norms.frobenius_loss(sample(rows), truth)


@pytest.mark.parametrize("loss", ["auto", "likelihood"])
def test_the_search_reaches_both_extremes(rng, loss):
    noise = rng.standard_normal((300, 12))
    assert ct.TaperedCovariance(loss=loss).fit(noise).width_ < 2
    assert ct.TaperedCovariance(loss=loss, period=12).fit(noise + 3 * rng.standard_normal((300, 1))).width_ > 12


def test_random_splits_follow_bickel_and_levina():
    rows = ct.simulate.series(ct.simulate.ar1(20, 0.6), 45, 0, random_state=0)
    plain = {"standardize": False, "independent": True, "robust": False}
    fitted = ct.TaperedCovariance(kernel="band", cv="random-split", **plain).fit(rows)
    parts = [(sample(rows[third]), sample(rows[rest])) for third, rest in random_splits(45)]
    risks = [np.mean([np.linalg.norm(a * (lags(20) <= k) - b, 1) for a, b in parts]) for k in range(20)]
    np.testing.assert_allclose(fitted.selection_.loss, risks)
    assert fitted.width_ == np.argmin(risks)


def test_edges_are_correlations(rng):
    rows = rng.standard_normal((30, 4)) * [1, 2, 3, 4]
    edges = ct.TaperedCovariance(1, "triangular").fit(rows).edges().sort_values("source")
    np.testing.assert_allclose(edges.weight, np.corrcoef(rows.T).diagonal(1) / 2)


def test_excluded_columns_keep_their_places(rng):
    rows = rng.standard_normal((20, 8))
    rows[:, 3] = 7
    expected = sample(rows) * gaspari_cohn(lags(8), 4)
    expected[3, 3] = 1e-6 * np.delete(expected.diagonal(), 3).min()
    unplaced = np.where(np.arange(8) == 3, np.nan, np.arange(8))
    for options in ({}, {"coords": unplaced}, {"coords": Points.at(np.arange(8))}):
        np.testing.assert_allclose(ct.TaperedCovariance(4, **options).fit(rows).covariance_, expected, atol=1e-12)


def test_coordinates_are_matched_by_label(rng):
    frame = pd.DataFrame(rng.standard_normal((20, 5)), columns=list("abcde"))
    places = pd.DataFrame(rng.uniform(0, 30, (6, 2)), index=list("abcdef"), columns=["lat", "lon"])
    distances = pd.DataFrame(chords(places.to_numpy()), places.index, places.index)
    expected = sample(frame) * gaspari_cohn(distances.to_numpy()[:5, :5], 3000)
    for coords, metric in [(places.iloc[::-1, ::-1], "sphere"), (distances.iloc[::-1], "precomputed")]:
        fitted = ct.TaperedCovariance(3000, coords=coords, metric=metric).fit(frame)
        np.testing.assert_allclose(fitted.covariance_, expected, atol=1e-12)
    with pytest.raises(ValueError, match=r"no row for \['a'\]"):
        ct.TaperedCovariance(coords=places[1:]).fit(frame)


def test_a_masked_field_lies_on_the_sphere(rng):
    coords = {"lat": [-30.0, 0, 45], "lon": [0.0, 20, 180, 350]}
    field = xr.DataArray(rng.standard_normal((20, 3, 4)), coords, ("time", "lat", "lon"))
    field[:, 0, 1] = np.nan
    sea = field.stack(cell=["lat", "lon"]).dropna("cell")
    expected = sample(sea.to_numpy()) * gaspari_cohn(chords(np.c_[sea.lat, sea.lon]), 5000)
    np.testing.assert_allclose(ct.TaperedCovariance(5000).fit(field).covariance_, expected, atol=1e-12)


def test_other_fields_lie_on_their_grid(rng):
    field = xr.DataArray(rng.standard_normal((20, 2, 3)), {"x": [0, 2, 5]}, ("time", "y", "x"))
    places = [(y, x) for y in (0, 1) for x in (0, 1, 2)]
    expected = sample(field.to_numpy().reshape(20, 6)) * gaspari_cohn(cdist(places, places), 4)
    np.testing.assert_allclose(ct.TaperedCovariance(4).fit(field).covariance_, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": -1}, "width"),
        ({"width": np.inf}, "width"),
        ({"kernel": "gauss"}, "kernel"),
        ({"metric": "sphere"}, "needs coords"),
        ({"coords": np.ones(3)}, "3 rows"),
        ({"coords": list("abcd")}, "only numbers"),
        ({"coords": [0, 1, np.nan, 3]}, "2 are not finite"),
        ({"coords": np.full((4, 2), 120), "metric": "sphere"}, "latitude"),
        ({"coords": np.triu(lags(4)), "metric": "precomputed"}, "symmetric"),
        ({"coords": np.eye(4), "metric": "precomputed"}, "zero on the diagonal"),
        ({"period": 0}, "period"),
        ({"period": True}, "period"),
        ({"period": [4, 4]}, "period"),
    ],
)
def test_bad_parameters_are_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        ct.TaperedCovariance(**options).fit(rng.standard_normal((10, 4)))


def test_a_taper_that_cannot_fit_is_refused_and_a_search_keeps_to_the_most_entries(rng, monkeypatch):
    rows = rng.standard_normal((10, 1)) + 0.1 * rng.standard_normal((10, 20_000))
    with ct.config(memory_limit="50MB"), pytest.raises(TooLargeError, match=r"A width of \d+ fits"):
        ct.TaperedCovariance(5000).fit(rows)
    monkeypatch.setattr("covtide.families.taper._MOST_CHOSEN", 0)
    with pytest.warns(UserWarning, match="still falls"):
        assert 64 < ct.TaperedCovariance().fit(rows).sparse_covariance_.nnz / 20_000 <= 130
        with ct.config(memory_limit="20MB"), pytest.raises(TooLargeError, match=r"A width of \d+ fits"):
            ct.TaperedCovariance().fit(rows)


@pytest.mark.parametrize(("width", "copy"), [(30, True), ("auto", True), (1e6, False)])
def test_a_broad_taper_with_gaps_is_definite_where_the_filled_rows_are_singular(width, copy, rng):
    rows = ct.simulate.series(ct.simulate.design("spatial", 60, rng), 40, random_state=rng)
    coords = np.arange(60.0)[:, None]
    if copy:
        rows[:, 1], coords[1] = rows[:, 0], coords[0]
    rows[:, 50:][rng.random((40, 10)) < 0.1] = np.nan
    fitted = ct.TaperedCovariance(width, coords=coords).fit(rows)
    assert np.linalg.eigvalsh(fitted.covariance_)[0] > 1e-7


@pytest.mark.parametrize("kind", ["filtered", "few rows"])
def test_a_wide_automatic_taper_of_few_rows_can_be_inverted(kind, rng):
    problem = ct.simulate.lifelike("filtered", rng)
    sigma = problem.covariance
    rows = problem.rows if kind == "filtered" else ct.simulate.series(sigma, 40, random_state=rng)
    fitted = ct.TaperedCovariance().fit(rows)
    plain = ct.TaperedCovariance(fitted.width_).fit(rows)
    assert stein_loss(fitted.precision_, sigma) < 0.1 * stein_loss(plain.precision_, sigma)
    assert np.linalg.norm(fitted.covariance_ - sigma) < 1.1 * np.linalg.norm(plain.covariance_ - sigma)
    np.testing.assert_allclose(fitted.covariance_.diagonal(), plain.covariance_.diagonal(), rtol=0.05)
    assert fitted.settings_["nugget"] > 0 and "nugget" not in plain.settings_


def test_a_smooth_field_keeps_its_small_eigenvalues(rng):
    sigma = np.exp(-np.square(np.subtract.outer(*[np.arange(200)] * 2) / 20)) + 1e-5 * np.eye(200)
    assert "nugget" not in ct.TaperedCovariance().fit(ct.simulate.series(sigma, 40, random_state=rng)).settings_
