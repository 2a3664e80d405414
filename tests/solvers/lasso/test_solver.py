import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from covtide.solvers.errors import ConvergenceError
from covtide.solvers.lasso.solver import neighborhoods


def rows(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)) + rng.standard_normal((n, 1))


def assert_optimal(gram, alpha, coefficients, allowed):
    """Check the optimality conditions of each row's lasso, on the scale of correlations."""
    beta, deviations = coefficients.toarray(), np.sqrt(gram.diagonal())
    gradient, bound = gram - beta @ gram, np.broadcast_to(alpha, gram.shape)
    slack = 1e-7 * np.outer(deviations, deviations)
    assert not beta[~allowed].any()
    assert np.all((abs(gradient) <= bound + slack)[allowed])
    assert np.all((abs(gradient - np.copysign(bound, beta)) <= slack)[beta != 0])


def test_lasso_agrees_with_scikit_learn():
    data = rows(40, 61)
    X, y = np.split(data, [60], axis=1)
    expected = Lasso(0.05, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(X, y).coef_
    assert np.count_nonzero(expected) > 10
    assert neighborhoods(data.T @ data / 40, 0.05).toarray()[-1, :-1] == pytest.approx(expected, abs=1e-8)


@given(n=st.integers(2, 50), p=st.integers(2, 40), power=st.floats(-4, 0), ordered=st.booleans(), twins=st.booleans())
def test_a_path_is_optimal_on_singular_data_in_any_units(n, p, power, ordered, twins):
    X = np.tile(rows(n, p), 1 + twins)
    scale = np.geomspace(1e-3, 1e3, X.shape[1])
    gram, units = (X * scale).T @ (X * scale) / n, np.outer(scale, scale)
    allowed = np.tri(len(gram), k=-1, dtype=bool) if ordered else ~np.eye(len(gram), dtype=bool)
    result = None
    for alpha in (10**power * units, 0.3 * units, 10**power):
        result = neighborhoods(gram, alpha, start=result, predecessors=ordered)
        assert_optimal(gram, alpha, result, allowed)


def test_large_supports_and_forbidden_predictors():
    gram = np.corrcoef(rows(400, 200).T)
    alpha = np.full((200, 200), 0.001)
    alpha[:, :5], alpha[:, 5:10] = np.inf, 0
    result = neighborhoods(gram, alpha, start=neighborhoods(gram, 0.1))
    assert result.nnz > 150 * 200
    assert_optimal(gram, alpha, result, np.isfinite(alpha) & ~np.eye(200, dtype=bool))


def test_a_constant_variable_has_no_neighbours():
    result = neighborhoods(np.array([[1, 0, 0.5], [0, 0, 0], [0.5, 0, 1]]), 0.1).toarray()
    assert result == pytest.approx(np.array([[0, 0, 0.4], [0, 0, 0], [0.4, 0, 0]]))


def test_an_indefinite_gram_matrix_is_refused():
    with pytest.raises(ConvergenceError, match="indefinite"):
        neighborhoods(np.array([[1, 2, 1], [2, 1, 0.5], [1, 0.5, 1]]), 0.1)
