import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import covtide as ct
from covtide.solvers.clime import solver as module
from covtide.solvers.clime.solver import clime_path, solve


def optima(S, alpha):
    """Each column's least norm by HiGHS, on the program written with bounds |β| ≤ u; None where it is infeasible."""
    p = len(S)
    eye, zero = np.eye(p), np.zeros((p, p))
    rows = np.block([[S, zero], [-S, zero], [eye, -eye], [-eye, -eye]])
    cost = np.r_[np.zeros(p), np.ones(p)]
    return [linprog(cost, rows, np.r_[alpha + e, alpha - e, np.zeros(2 * p)], bounds=(None, None)).fun for e in eye]


def sample(design, p, n, seed=0):
    return np.corrcoef(ct.simulate.series(ct.simulate.design(design, p, seed), n, random_state=seed).T)


def assert_optimal(S, alpha):
    solution = ct.clime(S, alpha)
    columns = solution.columns.toarray()
    assert abs(columns @ S - np.eye(len(S))).max() <= alpha + 1e-8
    np.testing.assert_allclose(abs(columns).sum(axis=1), optima(S, alpha), rtol=1e-6, atol=1e-9)
    assert 0 <= solution.gap < 1e-7


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(module, "_by_simplex", lambda *_: pytest.fail("the homotopy gave up"))


def test_reference_values():
    precision = ct.clime(ct.simulate.ar1(3, 0.5), 0.1).precision
    np.testing.assert_allclose(precision[[0, 0, 1], [0, 1, 1]], [1.133333, -0.466667, 1.366667], atol=1e-6)
    assert precision[0, 2] == 0


@pytest.mark.parametrize("design", ["chain", "er", "factor", "spatial"])
@pytest.mark.parametrize("alpha", [0.15, 0.01])
def test_same_optimum_as_a_general_solver(design, alpha, no_fallback):
    assert_optimal(sample(design, 25, 60), alpha)


@pytest.mark.parametrize("S", [0.5 + 0.5 * np.eye(12), ct.simulate.ar1(12, 0.9), np.eye(3), np.array([[4.0]])])
def test_exact_ties(S, no_fallback):
    assert_optimal(S, 0.1)


@given(st.integers(0, 10_000), st.integers(2, 9), st.integers(3, 20), st.floats(0.01, 0.9))
def test_any_covariance_is_solved_or_rightly_refused(seed, p, n, alpha):
    rng = np.random.default_rng(seed)
    S = np.cov((rng.standard_normal((n, p)) * np.exp(rng.standard_normal(p))).T)
    if None in optima(S, alpha):
        with pytest.raises(ValueError, match=r"infeasible.*ridge"):
            ct.clime(S, alpha)
    else:
        assert_optimal(S, alpha)


@pytest.mark.parametrize(("design", "n", "alpha"), [("factor", 80, 0.17), ("spatial", 600, 0.07), ("er", 40, 0.3)])
def test_working_sets_reach_the_optimum_of_all_variables(design, n, alpha, no_fallback):
    units = np.exp(0.1 * np.random.default_rng(0).standard_normal(450))
    S = (sample(design, 450, n) + 0.05 * np.eye(450)) * np.outer(units, units)
    for solution in (ct.clime(S, alpha), clime_path(S, [1.3 * alpha, alpha])[1]):
        columns, dual = solution.columns.toarray(), solution.dual.toarray()
        # Feasible points of the two programs with equal objectives are both optimal.
        assert abs(columns @ S - np.eye(450)).max() <= alpha + 1e-8 and abs(dual @ S).max() <= 1 + 1e-8
        np.testing.assert_allclose(abs(columns).sum(axis=1), dual.diagonal() - alpha * abs(dual).sum(axis=1), 1e-8)


def test_working_sets_with_ties_and_without_a_solution(no_fallback):
    assert ct.clime(np.kron(np.eye(10), 0.5 + 0.5 * np.eye(40)), 0.1).gap < 1e-7
    with pytest.raises(ValueError, match="infeasible"):
        ct.clime(sample("chain", 400, 20), 0.1)


def test_a_ridge_cures_a_singular_matrix():
    S = np.ones((2, 2))
    assert ct.clime(S, 0.5).objective == pytest.approx(1)
    with pytest.raises(ValueError, match="infeasible"):
        ct.clime(S, 0.49)
    assert ct.clime(S, 0.1, ridge=0.05).objective == pytest.approx(sum(optima(S + 0.05 * np.eye(2), 0.1)))


def test_zero_alpha_inverts():
    S = sample("er", 20, 100)
    np.testing.assert_allclose(ct.clime(S, 0).precision, np.linalg.inv(S), atol=1e-8)


def test_the_smaller_entry_of_each_pair_is_kept():
    solution = ct.clime(sample("er", 20, 50), 0.1)
    sizes = abs(solution.columns.toarray())
    assert (sizes != sizes.T).any()
    np.testing.assert_array_equal(solution.precision, solution.precision.T)
    np.testing.assert_array_equal(abs(solution.precision), np.minimum(sizes, sizes.T))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units(unit, no_fallback):
    S = sample("factor", 15, 50)
    np.testing.assert_allclose(ct.clime(S * unit, 0.1).precision * unit, ct.clime(S, 0.1).precision, atol=1e-8)


def test_warm_starts_change_nothing(no_fallback):
    S, alphas = sample("spatial", 30, 60), [0.05, 1.5, 0.3, 0.1]
    for alpha, solution in zip(alphas, clime_path(S, alphas), strict=True):
        np.testing.assert_allclose(solution.precision, ct.clime(S, alpha).precision, atol=1e-8)
    stranger = ct.clime(sample("er", 30, 60), 0.2)
    np.testing.assert_allclose(solve(S, 0.1, stranger).precision, ct.clime(S, 0.1).precision, atol=1e-8)


def test_a_wrong_column_fails_its_certificate_and_is_solved_again(monkeypatch):
    exact = module.solve_columns

    def spoilt(S, columns, start, goal, betas, ys):
        exact(S, columns, start, goal, betas, ys)
        betas[0], betas[1] = np.linalg.inv(S)[0], 0.9 * betas[1]  # one not optimal, one not feasible

    monkeypatch.setattr(module, "solve_columns", spoilt)
    assert_optimal(sample("chain", 8, 40), 0.1)


@pytest.mark.parametrize(("S", "alpha"), [(np.eye(2), -1), (np.eye(2), np.nan), (np.eye(2), "auto"), ([[1, 2]], 0.1)])
def test_bad_input(S, alpha):
    with pytest.raises(ValueError, match="must be"):
        ct.clime(S, alpha)
