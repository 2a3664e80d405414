"""The vector autoregression, against plain computations on its own coefficients and against known processes."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import linalg, signal
from sklearn.linear_model import Lasso

import covtide as ct
from covtide import cutoffs
from covtide.dynamics.regression import Rows, shrunk_path
from covtide.dynamics.transition import lagged
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.lasso.solver import lassos

TRUTH = np.array([np.diag([0.5, 0.3, 0.4, 0.2]), np.zeros((4, 4))])
TRUTH[0, 1, 0], TRUTH[1, 3, 2] = 0.4, -0.4
UNITS = np.array([1, 100, 0.01, 1])


def draw(rng, n, coef=TRUTH):
    rows = rng.standard_normal((n, coef.shape[1]))
    for t in range(len(coef), n):
        rows[t] += np.hstack(coef) @ rows[t - len(coef) : t][::-1].ravel()
    return rows


def quick(lags="auto", **settings):
    return ct.VectorAutoregression(lags, ct.ShrinkageCovariance(), **settings)


def companion(coef):
    lags, p = coef.shape[:2]
    return np.vstack([np.hstack(coef), np.eye(p * (lags - 1), p * lags)])


@pytest.fixture(scope="module", params=["sparse", "shrunk", "low-rank", "separate"])
def fitted(request):
    rows = draw(np.random.default_rng(0), 300) * UNITS + 7
    return rows, quick(2, structure=request.param).fit(rows)


def test_it_finds_the_order_and_the_coefficients(rng):
    model = ct.VectorAutoregression().fit(draw(rng, 3000) * UNITS)
    assert model.lags_ == 2
    assert_allclose(model.coef_ / np.outer(UNITS, 1 / UNITS), TRUTH, atol=0.06)
    assert_allclose(model.innovations_.covariance_ / np.outer(UNITS, UNITS), np.eye(4), atol=0.1)


def test_predictions_forecasts_and_edges_follow_from_the_coefficients(fitted):
    rows, model = fitted
    centred, coef = rows - model.location_, model.coef_
    expected = centred[1:-1] @ coef[0].T + centred[:-2] @ coef[1].T + model.location_
    assert_allclose(model.predict(rows), np.r_[np.full((2, 4), np.nan), expected])
    mean, std = model.forecast(3, return_std=True)
    powers = [np.linalg.matrix_power(companion(coef), k)[:4] for k in range(4)]
    assert_allclose(mean, [power @ centred[:-3:-1].ravel() + model.location_ for power in powers[1:]])
    variances = [np.diag(power[:, :4] @ model.innovations_.covariance_ @ power[:, :4].T) for power in powers[:3]]
    assert_allclose(std**2, np.cumsum(variances, axis=0))
    edges, rebuilt = model.edges(), np.zeros_like(coef)
    rebuilt[edges["lag"] - 1, edges["target"], edges["source"]] = edges["weight"]
    assert_allclose(rebuilt, coef)


def test_covariances_solve_the_lyapunov_equation(fitted):
    model, scale = fitted[1], np.outer(UNITS, UNITS)
    step = companion(model.coef_ / np.outer(UNITS, 1 / UNITS))
    state = linalg.solve_discrete_lyapunov(step, np.pad(model.innovations_.covariance_ / scale, (0, 4)))
    expected = {lag: (np.linalg.matrix_power(step, lag) @ state)[:4, :4] for lag in range(5)}
    expected |= {-lag: values.T for lag, values in expected.items()}
    for lag in (-3, 0, 1, 4):
        assert_allclose(model.autocovariance(lag) / scale, expected[lag], atol=1e-9)
    total = sum(expected[s - t] for s in range(5) for t in range(5))
    assert_allclose(model.sum_covariance(5) / scale, total, atol=1e-8)


@pytest.mark.parametrize("n", [12, 60])
def test_the_ridge_leaves_own_lags_free(rng, n):
    values, rows = rng.standard_normal((n + 2, 15)), np.arange(2, n + 2)
    ridge, fit = next(islice(shrunk_path(Rows(values, rows, 2), 1, 2, 0.0), 9, None))
    for target in (0, 7):
        design = np.c_[lagged(values, rows, range(1, 2)), values[rows - 1, target], values[rows - 2, target]]
        slopes = np.linalg.solve(
            design.T @ design + np.diag([15 * ridge] * 15 + [0, 0]), design.T @ values[rows, target]
        )
        assert_allclose(fit().predict(values, rows)[:, target], design @ slopes, atol=1e-6)


def test_lassos_match_scikit_learn(rng):
    X, Y = rng.standard_normal((30, 40)), rng.standard_normal((30, 3))
    found = lassos(X.T @ X / 30, Y.T @ X / 30, np.full((3, 40), 0.1), Coefficients.empty((3, 40)))
    assert_allclose(found.toarray(), Lasso(0.1, fit_intercept=False, tol=1e-12).fit(X, Y).coef_, atol=1e-7)


def test_modes_give_the_period_and_the_decay_of_a_rotation(rng):
    angle = 2 * np.pi / 12
    turn = 0.9 * np.array([[[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]])
    model = quick(1).fit(draw(rng, 3000, turn) * [1, 5])
    mode = model.modes().sel(mode=1)
    assert_allclose([mode["period"], mode["decay_time"]], [12, -1 / np.log(0.9)], rtol=0.15)
    pattern = (mode["real"] + 1j * mode["imaginary"]).to_numpy()
    assert_allclose(model.coef_[0] @ pattern, mode["eigenvalue"].item() * pattern)


@pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning")
@pytest.mark.parametrize("p", [3, 160])
def test_an_explosive_series_gives_a_stable_model(rng, p):
    rows = signal.lfilter([1], [1, -1.05], rng.standard_normal((80, p)), axis=0)
    model = quick(2, structure="shrunk").fit(rows)
    assert model.settings_["damping"] < 1
    assert 0.999 < abs(np.linalg.eigvals(companion(model.coef_))).max() < 1


def test_a_wide_field_keeps_its_grid_and_needs_no_square_matrix(rng, monkeypatch):
    common = signal.lfilter([1], [1, -0.8], rng.standard_normal((50, 1)), axis=0)
    values = (common + rng.standard_normal((50, 80))).reshape(50, 8, 10)
    values[:, 0, 0] = np.nan
    times = pd.date_range("2000-01-01", periods=50, freq="MS")
    field = xr.DataArray(values, {"time": times, "lat": np.arange(8.0), "lon": np.arange(10.0)})
    exact = quick(1).fit(field)
    monkeypatch.setattr(cutoffs, "MOST_CUBIC_PER_FOLD", 60)
    monkeypatch.setattr(cutoffs, "MOST_CUBIC_PER_TRIAL", 60)
    model = quick(1).fit(field)
    mean, std = model.forecast(3, return_std=True)
    assert mean.dims == field.dims and mean.indexes["time"][0] == pd.Timestamp("2004-03-01")
    assert np.isnan(mean[:, 0, 0]).all() and model.skill_["skill"].mean() > 0.2
    assert_allclose(std, exact.forecast(3, return_std=True)[1], rtol=0.1)
    assert_allclose(model.modes(1)["eigenvalue"], np.linalg.eigvals(model.coef_[0]).real.max())


def test_missing_values_leave_the_coefficients_and_innovations_right(rng):
    rows = draw(rng, 2000)
    rows[rng.random(rows.shape) < 0.15], rows[100:103], rows[-1, 0] = np.nan, np.nan, np.nan
    model = quick(2).fit(rows)
    assert_allclose(model.coef_, TRUTH, atol=0.1)
    assert_allclose(model.innovations_.covariance_, np.eye(4), atol=0.16)
    assert np.isfinite(model.predict(rows)[2:]).all() and np.isfinite(model.forecast(2)).all()


def test_short_runs_keep_their_own_means_and_bias_nothing(rng):
    groups, levels = np.arange(3000) // 12, 50 * rng.standard_normal((250, 4))
    rows = draw(rng, 3000) + levels[groups]
    model = quick(2).fit(rows, groups=groups)
    assert_allclose(model.coef_, TRUTH, atol=0.09)  # the means alone would take 0.15 from the first
    predictions = model.predict(rows, groups)
    assert (np.isnan(predictions[:, 0]) == (np.arange(3000) % 12 < 2)).all()
    assert np.nanstd(rows - predictions) < 1.05
    assert_allclose(model.forecast(100)[-1], rows[-12:].mean(axis=0))
    extended = model.predict(np.r_[rows[-12:], rows[:1]], np.full(13, 249))
    assert_allclose(model.forecast()[0], extended[-1])


def test_a_late_half_gives_the_variance_of_a_hedge(rng):
    news, rows = rng.standard_normal((2501, 1)), rng.standard_normal((2500, 10))
    rows += np.repeat(np.c_[news[1:], news[:-1]], 5, axis=1)
    hedge = np.repeat([0.2, -0.2], 5)
    assert_allclose(hedge @ quick().fit(rows).sum_covariance(10) @ hedge, 2 + 10 * hedge @ hedge, rtol=0.1)


def test_labels_times_constants_and_outliers(rng):
    frame = pd.DataFrame(draw(rng, 200), pd.bdate_range("2021-01-04", periods=201).delete(50), list("abcd"))
    frame.iloc[20, 1] = 1e6
    frame = frame.assign(flat=3.0)
    with pytest.warns(ct.OutlierWarning):
        model = quick(1).fit(frame.sample(frac=1, random_state=0))
    assert model.outliers_["value"].tolist() == [1e6] and model.excluded_ == ["flat"]
    pd.testing.assert_frame_equal(model.predict(frame.iloc[::-1, ::-1]), model.predict(frame)[::-1])
    ahead = model.forecast(6)
    assert ahead.index.equals(pd.bdate_range(frame.index[-1], periods=7)[1:]) and (ahead["flat"] == 3).all()
    assert model.sum_covariance(2).columns.equals(frame.columns)


@pytest.mark.parametrize("large", [False, True])
def test_missing_last_rows_widen_a_forecast_as_further_steps_do(rng, monkeypatch, large):
    if large:
        monkeypatch.setattr(cutoffs, "MOST_CUBIC_PER_FOLD", 3)
    rows = signal.lfilter([1], [1, -0.8], draw(rng, 500), axis=0) * UNITS
    late = quick(2, structure="sparse").fit(np.r_[rows, np.full((5, 4), np.nan)]).forecast(3, return_std=True)
    further = quick(2, structure="sparse").fit(rows).forecast(8, return_std=True)
    assert_allclose(late[0] / UNITS, further[0][5:] / UNITS, atol=1e-6)
    assert_allclose(late[1], further[1][5:], rtol=0.1 if large else 1e-6)


def test_a_series_that_ends_early_is_as_uncertain_as_its_filling(rng, tmp_path):
    rows = signal.lfilter([1], [1, -0.9], rng.standard_normal((400, 3)) + rng.standard_normal((400, 1)), axis=0)
    rows[-12:, 0] = np.nan
    ct.save(quick(1, structure="separate").fit(rows), tmp_path / "fit.covtide")
    model = ct.load(tmp_path / "fit.covtide")
    slope, covariance = model.coef_[0, 0, 0], model.innovations_.covariance_
    expected = np.diag(covariance).copy()
    expected[0] += (slope ** (2 * np.arange(1, 13))).sum() / np.linalg.inv(covariance)[0, 0]
    assert_allclose(model.forecast(return_std=True)[1][0] ** 2, expected)


def test_working_days_as_periods_go_on_past_the_weekend(rng):
    days = pd.bdate_range("2021-01-04", periods=62).to_period("D")
    assert quick(1).fit(pd.DataFrame(draw(rng, 60), days[:60])).forecast(2).index.equals(days[60:])


def test_one_skipped_time_is_a_missing_row(rng):
    frame = pd.DataFrame(draw(rng, 120), pd.date_range("2000-01-31", periods=120, freq="ME"))
    skipped = frame.drop(frame.index[60])
    assert_allclose(quick(1).fit(skipped).coef_, quick(1).fit(skipped.reindex(frame.index)).coef_)


@pytest.mark.parametrize("call", [lambda X, lags, **more: quick(lags).fit(X, **more), ct.lag_test])
def test_bad_input_is_named(rng, call):
    rows = draw(rng, 100)
    with pytest.raises(ValueError, match="too few rows for lags=40"):
        call(rows, 40)
    with pytest.raises(ValueError, match="too few rows for lags=4"):
        call(rows, 4, groups=np.arange(100) // 4)
    with pytest.raises(ValueError, match="too few consecutive rows"):
        call(np.where(np.arange(100)[:, None] % 2, rows, np.nan), 1)
    with pytest.raises(ValueError, match="whole number from 1"):
        call(rows, 0)
    for days in (np.cumsum(rng.exponential(size=100)), np.r_[:50, 80:130]):
        frame = pd.DataFrame(rows, pd.Timestamp("2020") + pd.to_timedelta(days, "D"))
        with pytest.raises(ValueError, match="uneven"):
            call(frame, 1)
    call(frame, 1, groups=np.arange(100) // 50)
