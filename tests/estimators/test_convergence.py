"""No search stops short of a large gain, so with many rows every default is as good as the sample covariance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

import covtide as ct
from covtide.families.cholesky import BandedCholesky, _diagonals, _log_residuals
from covtide.families.policy import without_plateaus
from covtide.moments.rows import RowMoments

DEFAULTS = [
    ct.ThresholdedCovariance,
    ct.TaperedCovariance,
    ct.CholeskyPrecision,
    ct.VecchiaPrecision,
    ct.FactorCovariance,
    ct.GraphicalLasso,
    ct.Clime,
]


def seasonal(rng, n, p, lag):
    """Each variable depends on the one `lag` before it, and on no nearer one."""
    return signal.lfilter([0.6], np.r_[1, np.zeros(lag - 1), -0.8], rng.standard_normal((n, p + 20 * lag)))[:, -p:]


@pytest.mark.parametrize("estimator", DEFAULTS)
@pytest.mark.parametrize("kind", ["dense", "far link", "joint events", "log-normal", "crisis"])
def test_many_rows_give_the_accuracy_of_the_sample(estimator, kind, rng):
    sigma = linalg.toeplitz([1, 0, 0, 0, 0, 0.5] if kind == "far link" else 0.6 ** np.arange(6))
    if kind == "dense":
        sigma = np.corrcoef(rng.standard_normal((6, 9)))
    rows = ct.simulate.series(sigma, 40_000, random_state=rng)
    if kind == "joint events":
        jump = np.array([10.0, 0, 0, 0, 0, 10])
        rows[rng.choice(len(rows), len(rows) // 100, replace=False)] += jump
        sigma = sigma + 0.0099 * np.outer(jump, jump)
    if kind == "crisis":
        calm, storm = 0.1 + 0.9 * np.eye(6), 9 * (0.6 + 0.4 * np.eye(6))
        rows, sigma = ct.simulate.series(calm, 40_000, random_state=rng), 0.9 * calm + 0.1 * storm
        rows[20_000:24_000] = ct.simulate.series(storm, 4000, random_state=rng)
    if kind == "log-normal":
        rows, sigma = np.exp(rows), np.e * np.expm1(sigma)
    fitted = estimator(robust=False, prewhiten=False).fit(rows)
    assert np.linalg.norm(fitted.covariance_ - sigma) < 1.25 * np.linalg.norm(np.cov(rows.T) - sigma)


@pytest.mark.parametrize(
    "estimator", [ct.CholeskyPrecision(), ct.FactorCovariance(), ct.TaperedCovariance(loss="likelihood")], ids=repr
)
@pytest.mark.parametrize(("n", "p"), [(1000, 9), (1000, 40)])
def test_a_near_copy_of_the_first_column_is_found_in_the_last(estimator, n, p, rng):
    rows = ct.simulate.series(ct.simulate.design("chain", p), n, random_state=rng)
    rows[:, -1] = rows[:, 0] + 0.01 * rng.standard_normal(n)
    assert estimator.fit(rows).to_frame("correlation").iloc[0, -1] > 0.999


@pytest.mark.parametrize(("n", "p", "lag"), [(100, 120, 12), (200, 1500, 24), (500, 660, 70)])
def test_a_seasonal_lag_becomes_the_band(n, p, lag, rng):
    assert ct.CholeskyPrecision().fit(seasonal(rng, n, p, lag)).band_ == lag


def test_a_lag_among_only_the_last_of_many_variables_is_found(rng):
    rows = np.c_[rng.standard_normal((400, 700)), seasonal(rng, 400, 300, 12)]
    assert ct.CholeskyPrecision().fit(rows).band_ == 12


def test_a_taper_reaches_past_a_seasonal_lag(rng):
    fitted = ct.TaperedCovariance(loss="likelihood").fit(seasonal(rng, 100, 200, 12))
    assert fitted.covariance_.diagonal(12).mean() > 0.6


@given(p=st.integers(2, 20), band=st.integers(0, 19), seed=st.integers(0, 99))
def test_the_predicted_fit_of_a_band_is_its_determinant(p, band, seed):
    rows, band = np.random.default_rng(seed).standard_normal((60, p)).cumsum(axis=1), min(band, p - 1)
    moments = RowMoments(rows, np.ones(60)).standardized
    predicted = _log_residuals(_diagonals(moments, band + 1, p).T.copy())
    expected = [BandedCholesky(value=k).estimate(moments).matrix.log_det / p for k in range(band + 1)]
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_only_a_plateau_before_a_gain_is_left_out():
    values = list("abcdefg")
    assert without_plateaus(values, np.array([9, 5, 5.1, 5.2, 5.3, 1, 2]), 0.5) == list("abcfg")
    assert without_plateaus(values, np.array([9, 5, 5.1, 5.2, 5.3, 4.9, 6]), 0.5) == values
    assert without_plateaus(values, np.array([9, 6, 4, 3, 2.5, 3, 4]), 0.5) == values
