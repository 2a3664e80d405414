import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.covariance import LedoitWolf

import covtide as ct
from covtide import norms, simulate
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank


def forms(p, seed):
    rng = np.random.default_rng(seed)
    band = sparse.csr_array(simulate.ma1(p, rng.uniform(0.1, 0.4)))
    plain = [Diagonal(rng.uniform(1, 2, p)), Explicit(band), Explicit(band.toarray()), Explicit(band, "precision")]
    signed = LowRank(rng.normal(size=(p, 2)) * [1, 0.2 / p**0.5], plain[0], np.array([1.0, -1.0]))
    return [*plain, *(LowRank(rng.normal(size=(p, 2)), base) for base in plain), signed]


@pytest.mark.parametrize("p", [1, 6, 310])
@pytest.mark.parametrize("form", range(9))
def test_structured_forms_agree_with_numpy(p, form, monkeypatch):
    monkeypatch.setattr("covtide.matrices.difference._BLOCK_CELLS", 100 * p)
    estimate = forms(p, 0)[form]
    for truth in (forms(p, 1)[4], forms(p, 1)[3], simulate.ar1(p, 0.3)):
        sigma = truth if isinstance(truth, np.ndarray) else truth.dense()
        error, product = estimate.dense() - sigma, estimate.dense("precision") @ sigma
        assert norms.frobenius_loss(estimate, truth) == pytest.approx(np.sum(error**2))
        assert norms.spectral_loss(estimate, truth) == pytest.approx(np.abs(np.linalg.eigvalsh(error)).max(), rel=1e-5)
        assert norms.l1_loss(estimate, truth) == pytest.approx(np.linalg.norm(error, 1))
        assert norms.max_loss(estimate, truth) == pytest.approx(np.abs(error).max())
        assert norms.stein_loss(estimate, truth) == pytest.approx(np.trace(product) - np.linalg.slogdet(product)[1] - p)
    assert norms.spectral_loss(estimate, estimate) == pytest.approx(0, abs=1e-9)


@given(rows=st.integers(1, 6), columns=st.integers(1, 6), seed=st.integers(0, 99), held_sparse=st.booleans())
def test_norms_of_any_matrix(rows, columns, seed, held_sparse):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    matrix = sparse.coo_matrix(values) if held_sparse else values
    for order in (1, 2, np.inf):
        assert norms.operator_norm(matrix, order) == pytest.approx(np.linalg.norm(values, order))
        assert norms.entrywise_norm(matrix, order) == pytest.approx(np.linalg.norm(values.ravel(), order))
    assert norms.operator_norm(matrix, 1, np.inf) == pytest.approx(np.abs(values).max())
    assert norms.operator_norm(matrix, 2, np.inf) == pytest.approx(np.linalg.norm(values, axis=1).max())


@pytest.mark.parametrize("estimator", [ct.ShrinkageCovariance(), LedoitWolf()])
def test_a_fitted_estimator_stands_for_its_covariance(estimator):
    sigma = simulate.ar1(8, 0.5)
    fitted = estimator.fit(simulate.series(sigma, 50, random_state=0))
    assert norms.frobenius_loss(fitted, sigma) == pytest.approx(np.sum((fitted.covariance_ - sigma) ** 2))
    assert norms.stein_loss(fitted, sigma) == pytest.approx(norms.stein_loss(fitted.precision_, sigma))


def test_large_structured_matrices_stay_structured(rng):
    p = 50_000
    factor = rng.normal(size=(p, 1))
    estimate = LowRank(factor, Diagonal(np.ones(p)))
    tracemalloc.start()
    losses = norms.frobenius_loss(estimate, sparse.eye_array(p)), norms.spectral_loss(estimate, sparse.eye_array(p))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert losses == pytest.approx((np.sum(factor**2) ** 2, np.sum(factor**2)))
    assert peak < 1000 * p


def test_an_indefinite_estimate_has_infinite_stein_loss():
    assert norms.stein_loss(-np.eye(2), np.eye(2)) == np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: norms.frobenius_loss(np.eye(2), np.eye(3)), "must agree"),
        (lambda: norms.operator_norm(np.eye(2), np.inf, 1), "cannot be computed"),
        (lambda: norms.entrywise_norm(np.eye(2), 0.5), "at least 1"),
        (lambda: norms.entrywise_norm([[np.nan]]), "NaN"),
        (lambda: norms.entrywise_norm([1, 2]), "a matrix"),
        (lambda: norms.stein_loss(np.eye(2), np.ones((2, 2))), "sigma must"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_scorecard_of_an_estimate_that_loses_the_correlation():
    truth, units = 0.5 + 0.5 * np.eye(4), np.outer([1, 10, 1e-4, 3], [1, 10, 1e-4, 3])
    expected = {
        "stein": 2 - np.log(2.5 * 0.5**3 / 2**4) - 4,
        "frobenius": 1,
        "variance": 2,
        "leading_mode": 2 / 2.5,
        "average": 8 / 10,
    }
    assert norms.scorecard(2 * np.eye(4), truth) == pytest.approx(expected)
    assert norms.scorecard(sparse.csr_array(2 * np.eye(4) * units), truth * units) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [ct.FactorCovariance(2), ct.GraphicalLasso(0.1)])
def test_scorecard_takes_a_fit_as_its_covariance(estimator):
    problem = ct.simulate.lifelike("student", 0, n=100, p=12)
    estimator.fit(problem.rows)
    card = norms.scorecard(estimator, problem.covariance)
    assert card == pytest.approx(norms.scorecard(estimator.covariance_, problem.covariance))
    assert card["stein"] == pytest.approx(norms.stein_loss(estimator, problem.covariance))


@pytest.mark.parametrize("seed", range(10))
def test_scorecard_gives_a_singular_estimate_an_infinite_loss(seed):
    card = norms.scorecard(np.cov(np.random.default_rng(seed).standard_normal((5, 5))), np.eye(5))
    assert card["stein"] == np.inf
    assert np.isfinite(card["frobenius"])


@pytest.mark.parametrize(
    ("truth", "message"),
    [(np.ones((2, 3)), "square"), (np.diag([1.0, 0]), "variance"), ([[1, 2], [2, 1]], "positive definite")],
)
def test_scorecard_refuses_a_truth_that_is_no_covariance(truth, message):
    with pytest.raises(ValueError, match=message):
        norms.scorecard(np.eye(*np.shape(truth)), truth)
