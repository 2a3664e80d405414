"""Series that are seen in only a few rows."""

import numpy as np
import pytest

import covtide as ct
from covtide.data.table import ingest
from covtide.fitting.histories import Regressions, with_short_histories
from covtide.norms import stein_loss

ESTIMATORS = [
    ct.BestCovariance,
    ct.ShrinkageCovariance,
    ct.FactorCovariance,
    ct.GraphicalLasso,
    ct.CholeskyPrecision,
    ct.Clime,
    ct.ThresholdedCovariance,
    ct.TaperedCovariance,
]


def late(rows, seen, columns):
    rows = rows.copy()
    rows[:-seen, columns] = np.nan
    return rows


def problem(design, p, n, rng, phi=0.0):
    sigma = ct.simulate.design(design, p, rng)
    return ct.simulate.series(sigma, n, phi, random_state=rng), sigma


def regressed(rows):
    return with_short_histories(ingest(rows).series.moments(), centered=False)


def mean_correlation(fitted, left, right):
    scale = np.sqrt(fitted.covariance_.diagonal())
    return (fitted.covariance_ / np.outer(scale, scale))[np.ix_(left, right)].mean()


def risk_ratio(fitted, sigma):
    """The true variance of the minimum-variance portfolio over the predicted one."""
    weights = fitted.precision_.sum(axis=0)
    return weights @ sigma @ weights / weights.sum()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_short_history_makes_a_series_look_no_safer(estimator, rng):
    rows, sigma = problem("factor", 32, 300, rng)
    short, long = np.arange(0, 32, 8), np.flatnonzero(np.arange(32) % 8)
    whole, fitted = estimator().fit(rows), estimator().fit(late(rows, 15, short))
    assert 0.95 < np.mean(fitted.covariance_.diagonal()[short] / rows[-15:, short].var(axis=0)) < 1.6
    assert np.mean(whole.precision_.diagonal()[short] / fitted.precision_.diagonal()[short]) > 0.85
    assert mean_correlation(fitted, short, long) > 0.7 * mean_correlation(whole, short, long)
    assert risk_ratio(fitted, sigma) < 1.3 * risk_ratio(whole, sigma)


@pytest.mark.parametrize("design", ["factor", "chain", "spatial", "er"])
@pytest.mark.parametrize("seen", [8, 30])
def test_the_residual_variance_is_that_of_new_rows(design, seen, rng):
    ratios = []
    for _ in range(40):
        rows, sigma = problem(design, 30, 300, rng)
        found = regressed(late(rows, seen, rng.permutation(30)[:4])).regressions
        errors = np.eye(30)[found.columns] - found.slopes
        ratios += list(np.einsum("jk,kl,jl->j", errors, sigma, errors) / found.variances)
    assert 0.7 < np.mean(ratios) < 1.35


@pytest.mark.parametrize("kind", ["copy", "hedge", "unrelated"])
def test_a_few_rows_can_overrule_the_prior(kind, rng):
    rows, sigma = problem("factor", 40, 400, rng)
    slopes = {"copy": np.eye(40)[7], "hedge": np.full(40, -1 / 20), "unrelated": np.zeros(40)}[kind]
    noise = {"copy": 0.03, "hedge": 0.5, "unrelated": 1}[kind]
    values = regressed(late(np.c_[rows, rows @ slopes + noise * rng.standard_normal(400)], 40, 40)).standardized.dense
    truth = sigma @ slopes / np.sqrt(slopes @ sigma @ slopes + noise**2)
    assert np.abs(values[40, :40] - truth).mean() < 0.12
    assert kind != "copy" or values[40, 7] > 0.998


def test_the_mean_allows_for_what_the_others_did_meanwhile(rng):
    market = rng.standard_normal((400, 1))
    market[-20:] += 2
    rows = 100 + market + 0.3 * rng.standard_normal((400, 12))
    fitted = ct.ShrinkageCovariance(independent=True, robust=False).fit(late(rows, 20, 0))
    assert fitted.location_[0] == pytest.approx(rows[:, 0].mean(), abs=0.5)


def test_units_and_levels_do_not_matter(rng):
    rows, units = late(problem("spatial", 12, 200, rng)[0], 12, [2, 7]), np.geomspace(1e-4, 1e4, 12)
    plain, mixed = ct.ShrinkageCovariance().fit(rows), ct.ShrinkageCovariance().fit((rows + 50) * units)
    np.testing.assert_allclose(mixed.covariance_ / np.outer(units, units), plain.covariance_, atol=1e-6)


def test_moments_move_smoothly_into_pairwise_ones(rng):
    rows = problem("factor", 20, 200, rng)[0]
    for seen, most in (90, 0.04), (99, 0.005), (100, 0):
        gappy = late(rows, seen, 3)
        assert np.abs(regressed(gappy).dense - ingest(gappy).series.moments().dense).max() <= most + 1e-12


@pytest.mark.parametrize("shortfall", [0, 1])
def test_imposing_regressions_leaves_the_other_series_alone(shortfall, rng):
    sigma, slopes = ct.simulate.design("spatial", 5), rng.standard_normal((2, 5))
    slopes[0, 3] = slopes[1, [1, 3]] = 0
    regressions = Regressions(np.array([3, 1]), slopes, np.array([0.5, 2.0]), np.full(2, shortfall))
    result, long = np.linalg.inv(regressions.imposed_on(np.linalg.inv(sigma))), [0, 2, 4]
    np.testing.assert_allclose(result[np.ix_(long, long)], sigma[np.ix_(long, long)])
    if shortfall:
        errors = np.eye(5)[[3, 1]] - slopes
        np.testing.assert_allclose(errors @ result[:, long], 0, atol=1e-12)
        np.testing.assert_allclose(errors @ result @ errors.T, np.diag([0.5, 2.0]), atol=1e-12)
    else:
        np.testing.assert_allclose(result, sigma)


@pytest.mark.parametrize(("design", "phi"), [("chain", 0.0), ("spatial", 0.6)])
def test_neighbours_in_order_make_up_for_few_rows(design, phi, rng):
    rows, sigma = problem(design, 30, 400, rng, phi)
    whole, fitted = ct.GraphicalLasso().fit(rows), ct.GraphicalLasso().fit(late(rows, 20, [5, 12, 20]))
    assert stein_loss(fitted.precision_, sigma) < stein_loss(whole.precision_, sigma) + 3 * 8 / 20


@pytest.mark.parametrize("seed", range(12))
def test_any_pattern_of_histories_gives_a_definite_estimate(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([12, 40, 150]), rng.choice([2, 5, 30])
    rows = problem("factor", p, n, rng, rng.choice([0, 0.7]))[0]
    rows[rng.random(rows.shape) < rng.choice([0, 0.2])] = np.nan
    for column in range(1, p):
        start = rng.integers(n - 2)
        rows[:start, column] = rows[start + rng.integers(2, n) :, column] = np.nan
        rows[start : start + 2, column] = rng.standard_normal(2)
    estimator = (ct.ShrinkageCovariance, ct.FactorCovariance, ct.ThresholdedCovariance)[seed % 3]
    fitted = estimator(assume_centered=seed > 8).fit(rows, sample_weight=rng.uniform(0.2, 1, n))
    assert np.linalg.eigvalsh(fitted.covariance_)[0] > 1e-6


def test_textbook_estimates_stay_pairwise(rng):
    rows = late(problem("factor", 6, 200, rng)[0], 15, 0)
    assert ct.SampleCovariance().fit(rows).covariance_[0, 0] == pytest.approx(np.nanvar(rows[:, 0]))
