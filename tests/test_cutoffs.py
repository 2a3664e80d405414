"""A result is about as good on both sides of each size at which its method changes, and under any memory limit."""

import numpy as np
import pytest
from scipy import sparse

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.matrices import factorizations
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.gaussian import log_likelihood
from covtide.matrices.low_rank import LowRank
from covtide.moments.filling import filled
from covtide.moments.rows import RowMoments
from covtide.norms import scorecard

RECHECKED = ["cutoffs.MOST_CUBIC_PER_TRIAL"]
WHOLE = [*RECHECKED, "cutoffs.MOST_SCANNED"]
PAIRWISE = ["cutoffs.MOST_PAIRWISE"]
PER_FOLD = ["cutoffs.MOST_CUBIC_PER_FOLD"]


@pytest.fixture
def both_sides(monkeypatch):
    """Return the results of a call with the switches at a size, and then one below it."""

    def results(switches, size, call):
        for most in (size, size - 1):
            for name in switches:
                monkeypatch.setattr(f"covtide.{name}", most)
            yield call()

    return results


def problem(design, n, p, rng, gaps=0.0):
    sigma = ct.simulate.design(design, p, rng)
    rows = ct.simulate.series(sigma, n, 0.3, random_state=rng)
    return np.where(rng.random(rows.shape) < gaps, np.nan, rows), sigma


def assert_alike(below, above, sigma, stein=1.3, mode=0.15):
    below, above = scorecard(below, sigma), scorecard(above, sigma)
    assert above["stein"] < stein * below["stein"]
    assert above["frobenius"] < 1.3 * below["frobenius"]
    assert abs(above["leading_mode"] - 1) < abs(below["leading_mode"] - 1) + mode


@pytest.mark.parametrize(
    ("switches", "estimator", "design", "shape", "gaps", "slack"),
    [
        (RECHECKED, ct.ThresholdedCovariance, "banded", (100, 150), 0, {}),
        (WHOLE, ct.ThresholdedCovariance, "chain", (100, 150), 0, {}),
        (WHOLE, ct.ThresholdedCovariance, "factor", (60, 240), 0, {"stein": 2}),
        (WHOLE, ct.ThresholdedCovariance, "spatial", (60, 240), 0, {}),
        (["cutoffs.MOST_ALWAYS_DECOMPOSED"], ct.ThresholdedCovariance, "banded", (100, 150), 0, {}),
        (PAIRWISE, ct.ShrinkageCovariance, "factor", (160, 80), 0.3, {}),
        (PAIRWISE, ct.ShrinkageCovariance, "spatial", (160, 80), 0.3, {"stein": 1.15}),
        (PAIRWISE, ct.ShrinkageCovariance, "banded", (160, 80), 0.3, {}),
        (PAIRWISE, ct.GraphicalLasso, "chain", (60, 80), 0.2, {"stein": 1.15}),
        (PAIRWISE, ct.CholeskyPrecision, "chain", (60, 120), 0.3, {"stein": 1.15}),
        (PAIRWISE, ct.BestCovariance, "spatial", (60, 50), 0.2, {"stein": 1.45}),  # 0.98 to 1.43 over ten seeds
        (PAIRWISE, ct.FactorCovariance, "factor", (160, 80), 0.3, {"stein": 1.15}),
        (["cutoffs.MOST_DENSE"], ct.ShrinkageCovariance, "spatial", (60, 150), 0, {}),
        (PER_FOLD, ct.ShrinkageCovariance, "spatial", (150, 100), 0, {}),
        (PER_FOLD, ct.GraphicalLasso, "spatial", (100, 50), 0, {}),
        (["cutoffs.MOST_CUBIC_PER_FOLD"], ct.BestCovariance, "factor", (100, 60), 0, {}),
        (PER_FOLD, ct.TaperedCovariance, "banded", (60, 400), 0, {}),
    ],
    ids=lambda value: value[0].rpartition(".")[2] if isinstance(value, list) else None,
)
def test_an_estimate_keeps_its_quality(switches, estimator, design, shape, gaps, slack, both_sides, monkeypatch, rng):
    if switches is RECHECKED:  # a sparse matrix of that size is never decomposed
        monkeypatch.setattr("covtide.cutoffs.MOST_ALWAYS_DECOMPOSED", 0)
    rows, sigma = problem(design, *shape, rng, gaps)
    assert_alike(*both_sides(switches, shape[1], lambda: estimator().fit(rows).covariance_), sigma, **slack)


def test_a_repair_by_sparse_products_is_as_good_on_a_band(both_sides, monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_ALWAYS_DECOMPOSED", 0)
    rows, sigma = problem("banded", 100, 150, rng)
    band = ct.TaperedCovariance(width=12, kernel="band")
    below, above = both_sides(["cutoffs.MOST_DENSE"], 150, lambda: band.fit(rows).covariance_)
    assert not np.allclose(below, above)
    assert_alike(below, above, sigma)


def test_a_window_keeps_its_quality(both_sides, rng):
    rows, sigma = problem("factor", 120, 40, rng)
    tracker = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=40)
    switches = RECHECKED
    assert_alike(*both_sides(switches, 40, lambda: tracker.fit(rows).at(60).covariance_), sigma)


@pytest.mark.parametrize(
    ("switch", "model"),
    [
        ("cutoffs.MOST_CUBIC_PER_FOLD", ct.EOF(2, covariance=ct.ThresholdedCovariance())),
        ("applications.modes.anomalies._LARGEST_GRAM", ct.EOF(2)),
        ("cutoffs.MOST_SCANNED", ct.SparsePCA(2)),
    ],
)
def test_modes_hold_as_much_variance(switch, model, both_sides, rng):
    rows, sigma = problem("banded", 100, 100, rng)
    sides = both_sides([switch], 100, lambda: np.asarray(model.fit(rows).components_))
    below, above = (np.trace(modes @ sigma @ modes.T) for modes in sides)
    assert above > 0.9 * below


@pytest.mark.parametrize(
    ("switches", "estimator"),
    [
        (["families.threshold_rules._TILE"], ct.ThresholdedCovariance()),
        (["families.tapering.products._MOST_BY_PRODUCT"], ct.TaperedCovariance(width=20)),
    ],
)
def test_cutting_the_work_changes_nothing(switches, estimator, both_sides, monkeypatch, rng):
    monkeypatch.setattr("covtide.cutoffs.MOST_SCANNED", 0)
    rows, _ = problem("banded", 60, 320, rng)
    np.testing.assert_allclose(*both_sides(switches, 320, lambda: estimator.fit(rows).covariance_), atol=1e-10)


@pytest.mark.parametrize("shape", [(80, 400), (400, 80)])
@pytest.mark.parametrize("late", [False, True])
def test_filled_rows_keep_the_variances_and_the_mode(shape, late, rng):
    whole = 3 + 5 * problem("factor", *shape, rng)[0]
    missing = rng.random(shape) < 0.4
    if late:
        missing = (np.arange(shape[0]) < 0.6 * shape[0])[:, None] & (np.arange(shape[1]) % 2 == 0)
    gappy = RowMoments(np.where(missing, np.nan, whole), np.ones(shape[0]), gappy=True)
    moments = filled(gappy)
    assert moments.variances.mean() == pytest.approx(whole.var(axis=0).mean(), rel=0.03)
    assert np.std(moments.location - whole.mean(axis=0)) < np.std(gappy.location - whole.mean(axis=0))
    assert moments.standardized.dense.sum() == pytest.approx(np.corrcoef(whole.T).sum(), rel=0.12)


@pytest.mark.parametrize("rank", [0, 3])
def test_factors_score_rows_with_gaps_without_a_dense_matrix(rank, rng, monkeypatch):
    base = Diagonal(rng.uniform(0.5, 2, 40))
    matrix = LowRank(rng.standard_normal((40, rank)), base) if rank else base
    rows = np.where(rng.random((9, 40)) < 0.3, np.nan, rng.standard_normal((9, 40)))
    rows[0], rows[1], rows[2] = np.nan, 1.0, 2 * rows[3]
    expected = log_likelihood(Explicit(matrix.dense()), rows)
    monkeypatch.setattr(type(matrix), "_dense", None)
    monkeypatch.setattr("covtide.matrices.gaussian.MOST_INVERTED", 0)
    np.testing.assert_allclose(log_likelihood(matrix, rows), expected, atol=1e-9)


@pytest.mark.parametrize("design", ["banded", "factor"])
@pytest.mark.parametrize("threshold", ["auto", 0.5])
def test_a_memory_limit_changes_no_threshold(design, threshold, rng):
    rows, _ = problem(design, 60, 200, rng)
    estimator = ct.ThresholdedCovariance(threshold)
    expected, refused = estimator.fit(rows).covariance_, []
    for limit in (10**5, 2 * 10**6, 3 * 10**6, 10**8):
        try:
            with ct.config(memory_limit=limit):
                matrix = estimator.fit(rows).matrix_
        except TooLargeError:
            refused.append(limit)
        else:
            np.testing.assert_allclose(matrix.dense(), expected, atol=1e-10)
    assert 10**5 in refused
    assert 10**8 not in refused


def chain(link, p=700):
    return sparse.diags_array([link, 1.0, link], offsets=[-1, 0, 1], shape=(p, p), format="csr")


def test_a_memory_limit_changes_no_solution(rng):
    b, free, held = rng.standard_normal(700), Explicit(chain(0.49)), Explicit(chain(0.49))
    expected = free.solve(b)
    with ct.config(memory_limit=10**4):
        np.testing.assert_allclose(held.solve(b), expected, atol=1e-7)
        np.testing.assert_allclose(held.scaled(np.full(700, 2.0)).solve(b), expected / 4, atol=1e-7)
        with pytest.raises(TooLargeError, match="too large to factorise"):
            held.log_det  # noqa: B018


@pytest.mark.parametrize("limit", [None, 10**4])
def test_an_indefinite_matrix_is_refused_under_any_limit(limit):
    with ct.config(memory_limit=limit), pytest.raises(NotDefiniteError):
        Explicit(chain(0.501)).solve(np.ones(700))


def test_slow_iteration_is_a_refusal_and_no_verdict_on_the_matrix(monkeypatch):
    monkeypatch.setattr(factorizations, "_MOST_STEPS", 5)
    with ct.config(memory_limit=10**4), pytest.raises(TooLargeError, match="Allow more memory"):
        Explicit(chain(0.49)).solve(np.ones(700))
