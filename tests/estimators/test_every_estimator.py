"""What every covariance estimator promises, whatever its method."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import check_estimator

import covtide as ct

ORDER_FREE = {
    "threshold": ct.ThresholdedCovariance(),
    "nonlinear": ct.ShrinkageCovariance(),
    "linear": ct.ShrinkageCovariance("linear", target="constant-correlation"),
    "factor": ct.FactorCovariance(),
    "poet": ct.FactorCovariance(residual=ct.ThresholdedCovariance()),
    "glasso": ct.GraphicalLasso(),
    "clime": ct.Clime(),
    "best": ct.BestCovariance(),
}
REGULARISED = ORDER_FREE | {
    "taper": ct.TaperedCovariance(),
    "vecchia": ct.VecchiaPrecision(),
    "cholesky": ct.CholeskyPrecision(),
    "lasso cholesky": ct.CholeskyPrecision(alpha="auto"),
}
SAMPLE = {"sample": ct.SampleCovariance()}


def each(estimators):
    return pytest.mark.parametrize("estimator", list(estimators.values()), ids=list(estimators))


def fit(estimator, rows, **arguments):
    return clone(estimator).fit(rows, **arguments)


@pytest.fixture(scope="module")
def rows():
    order = np.random.default_rng(0).permutation(12)
    return ct.simulate.series(ct.simulate.design("chain", 12), 150, 0.4, random_state=1)[:, order]


def assert_sound(fitted):
    kept = np.ix_(fitted.layout_.kept, fitted.layout_.kept)
    covariance, precision = fitted.covariance_[kept], fitted.precision_[kept]
    np.testing.assert_array_equal(covariance, covariance.T)
    np.testing.assert_array_equal(precision, precision.T)
    scale = np.sqrt(covariance.diagonal())
    assert np.linalg.eigvalsh(covariance / np.outer(scale, scale))[0] > 0
    np.testing.assert_allclose(covariance @ precision * scale / scale[:, None], np.eye(len(scale)), atol=1e-5)


@each(REGULARISED | SAMPLE)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator):
    reason = "Weights scale rows and never repeat them in time."
    excused = {"check_sample_weight_equivalence_on_dense_data": reason, "check_complex_data": "Some take complex rows."}
    check_estimator(estimator, expected_failed_checks=excused)


@each(REGULARISED | SAMPLE)
def test_units_and_shifts_change_nothing(estimator, rows):
    units = 10.0 ** np.linspace(-6, 6, 12)
    plain, moved = fit(estimator, rows), fit(estimator, (rows + 100) * units)
    np.testing.assert_allclose(moved.covariance_ / np.outer(units, units), plain.covariance_, atol=1e-4)
    np.testing.assert_allclose(moved.location_ / units - 100, plain.location_, atol=1e-8)
    assert len(moved.edges()) == len(plain.edges())


@each(ORDER_FREE | SAMPLE)
def test_column_order_changes_nothing(estimator, rows, rng):
    order = rng.permutation(12)
    expected = fit(estimator, rows).covariance_[np.ix_(order, order)]
    np.testing.assert_allclose(fit(estimator, rows[:, order]).covariance_, expected, atol=1e-3)


@each(REGULARISED | SAMPLE)
def test_constant_and_empty_columns_are_set_aside(estimator, rows):
    frame = pd.DataFrame(rows).add_prefix("x").assign(flat=0.1, empty=np.nan)
    fitted, expected = fit(estimator, frame), fit(estimator, rows)
    assert fitted.excluded_ == ["flat", "empty"]
    np.testing.assert_allclose(fitted.covariance_[:12, :12], expected.covariance_, atol=1e-6)
    assert not fitted.covariance_[12, :12].any() and np.isnan(fitted.covariance_[13]).all()
    assert 0 < fitted.covariance_[12, 12] < 1e-5 * expected.covariance_.diagonal().min()
    assert fitted.location_[12] == 0.1
    assert fitted.score(frame) == pytest.approx(expected.score(rows))
    np.testing.assert_allclose(fitted.solve(np.ones(14))[:12], expected.precision_.sum(axis=1), atol=1e-5)


def factor(rng, n, p, k, noise):
    return rng.standard_normal((n, k)) @ rng.standard_normal((k, p)) + noise * rng.standard_normal((n, p))


def with_gaps(rng, rows, share):
    return np.where(rng.random(rows.shape) < share, np.nan, rows)


HARD = {
    "wide": lambda rng: factor(rng, 20, 40, 3, 0.3),
    "nearly low rank": lambda rng: factor(rng, 200, 20, 2, 0.1),
    "low rank": lambda rng: factor(rng, 60, 12, 3, 0),
    "random walks": lambda rng: rng.standard_normal((100, 30)).cumsum(axis=0),
    "duplicates": lambda rng: np.tile(rng.standard_normal((50, 4)), 2),
    "two rows": lambda rng: rng.standard_normal((2, 6)),
    "nine rows": lambda rng: rng.standard_normal((9, 15)),
    "one column": lambda rng: rng.standard_normal((40, 1)),
    "two columns": lambda rng: factor(rng, 40, 2, 1, 0.5),
    "many gaps": lambda rng: with_gaps(rng, rng.standard_normal((30, 10)), 0.4),
    "no overlap": lambda rng: np.where(np.kron(np.eye(2), np.ones((30, 3))), factor(rng, 60, 6, 1, 0.5), np.nan),
    "rare events": lambda rng: np.c_[rng.standard_normal((80, 5)), np.eye(80)[:, [3, 70]]],
}


@each(REGULARISED)
@pytest.mark.parametrize("kind", HARD)
def test_hard_input_gives_a_definite_estimate(estimator, kind, rng):
    rows = HARD[kind](rng)
    fitted = fit(estimator, rows)
    assert_sound(fitted)
    assert np.isfinite(fitted.score(rows))


@each(REGULARISED | SAMPLE)
def test_gaps_leave_variances_unbiased(estimator, rng):
    fits = [fit(estimator, with_gaps(rng, 2 * rng.standard_normal((30, 10)), 0.4)) for _ in range(6)]
    assert np.mean([fitted.covariance_.diagonal() for fitted in fits]) == pytest.approx(4, rel=0.2)
    assert_sound(fits[0])


@pytest.mark.parametrize("name", ["threshold", "glasso", "clime", "taper", "cholesky"])
def test_persistent_but_unrelated_series_give_nearly_no_edges(name):
    edges = [
        fit(REGULARISED[name], ct.simulate.series(np.eye(20), 200, 0.9, random_state=seed)).edges() for seed in range(4)
    ]
    assert np.mean([len(table) for table in edges]) <= 5


@each(REGULARISED | SAMPLE)
def test_every_container_gives_the_same_estimate(estimator, rows, rng):
    expected = fit(estimator, rows).covariance_
    times = pd.date_range("2020-01-01", periods=len(rows))
    frame = pd.DataFrame(rows, times).add_prefix("x")
    shuffled = frame.iloc[rng.permutation(len(rows))]
    dated = pl.DataFrame({"day": shuffled.index.to_numpy(), **{name: shuffled[name].to_numpy() for name in shuffled}})
    for container in (shuffled, dated, xr.DataArray(rows.T, {"time": times}, ("place", "time"))):
        np.testing.assert_allclose(fit(estimator, container).covariance_, expected, atol=1e-6)


@each(REGULARISED | SAMPLE)
def test_weightless_rows_count_for_nothing(estimator, rows):
    padded = np.vstack([np.full((5, 12), 1e6), rows])
    weighted = fit(estimator, padded, sample_weight=np.r_[np.zeros(5), np.full(len(rows), 3.0)])
    np.testing.assert_allclose(weighted.covariance_, fit(estimator, rows).covariance_, atol=1e-6)


@each(REGULARISED)
@pytest.mark.parametrize("options", [{"cv": KFold(3)}, {"loss": "portfolio"}, {"loss": "spectral"}, {"robust": True}])
def test_shared_options(estimator, options, rows):
    fitted = clone(estimator).set_params(**options).fit(rows, groups=np.arange(len(rows)) // 50)
    assert_sound(pickle.loads(pickle.dumps(fitted)))


@each(REGULARISED | SAMPLE)
def test_bad_input_is_named(estimator, rows):
    frame = pd.DataFrame(rows).add_prefix("x")
    for bad in (np.inf, "text"):
        with pytest.raises(ValueError, match="'x3'"):
            fit(estimator, frame.assign(x3=bad))
    with pytest.raises(ValueError, match="repeated"):
        fit(estimator, frame.set_axis(pd.date_range("2020", periods=75).repeat(2)))
    with pytest.raises(ValueError, match="robust"):
        clone(estimator).set_params(robust="yes").fit(rows)
    with pytest.raises(NotFittedError):
        _ = clone(estimator).covariance_
    with pytest.warns(UserWarning, match="covariance matrix"):
        fit(estimator, np.cov(rows.T))


@each(REGULARISED)
@settings(max_examples=8)
@given(n=st.integers(2, 40), p=st.integers(1, 12), gaps=st.sampled_from([0, 0.15]), seed=st.integers(0, 999))
def test_any_shape_gives_a_definite_estimate(estimator, n, p, gaps, seed):
    rng = np.random.default_rng(seed)
    rows = factor(rng, n, p, 2, 0.5)
    rows[2:] = with_gaps(rng, rows[2:], gaps)
    assert_sound(fit(estimator, rows))
