from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from sklearn.covariance import graphical_lasso as sklearn_glasso

import covtide as ct
from covtide.matrices.base import NotDefiniteError
from covtide.solvers.errors import ConvergenceError, UnboundedError
from covtide.solvers.glasso import determinant
from covtide.solvers.glasso.solver import graphical_lasso, graphical_lasso_path, solve, solve_many
from covtide.solvers.lasso import columns

AR1 = linalg.toeplitz([1, 0.5, 0.25])
INDEFINITE = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])


def factor(n, p, k=3, sd=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return np.corrcoef((rng.standard_normal((n, k)) @ rng.standard_normal((k, p)) + sd * rng.standard_normal((n, p))).T)


def noise(n, p):
    return np.random.default_rng(0).standard_normal((n, p))


def off_diagonal(alpha, p):
    return np.where(np.eye(p, dtype=bool), 0, alpha)


def assert_certified(S, penalty, fit, tol=1e-6):
    """Recompute the objective and the duality gap from their definitions."""
    p, theta = len(S), fit.precision
    penalty = penalty if np.ndim(penalty) else off_diagonal(penalty, p)
    log_det = 2 * np.log(np.linalg.cholesky(theta).diagonal()).sum()
    objective = np.vdot(S, theta) - log_det + penalty[theta != 0] @ abs(theta[theta != 0])
    dual = np.diag(S.diagonal() + penalty.diagonal())
    for members, block in fit.duals:
        dual[np.ix_(members, members)] = block
    assert np.all(abs(dual - S) <= penalty + 1e-14 * np.sqrt(np.outer(dual.diagonal(), dual.diagonal())))
    gap = objective - 2 * np.log(np.linalg.cholesky(dual).diagonal()).sum() - p
    assert np.array_equal(theta, theta.T)
    assert (fit.objective, fit.log_det) == pytest.approx((objective, log_det), abs=1e-7)
    assert -1e-8 <= gap <= fit.gap + 1e-8
    assert 0 <= fit.gap <= tol * max(1, abs(objective))


@pytest.mark.parametrize(
    ("penalize_diagonal", "expected"),
    [(True, [1.047643, -0.379147, -0.004989, 1.184834]), (False, [1.190476, -0.476190, 0, 1.380952])],
)
def test_reference_values(penalize_diagonal, expected):
    theta = graphical_lasso(AR1, 0.1, penalize_diagonal=penalize_diagonal).precision
    assert [*theta[0], theta[1, 1]] == pytest.approx(expected, abs=1e-6)
    assert (theta[0, 2] == 0) == (expected[2] == 0)


def test_agrees_with_scikit_learn():
    S = factor(200, 30, sd=2)
    expected = sklearn_glasso(S, 0.1, tol=1e-9, enet_tol=1e-11)[1]
    ours = graphical_lasso(pd.DataFrame(S), 0.1, tol=1e-12).precision
    assert ours == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(ours != 0, expected != 0)


@pytest.mark.parametrize(
    ("S", "alpha"),
    [
        (factor(20, 40), 0.05),
        (factor(20, 40), 0.1),
        (factor(200, 20, 2, 0.1), 0.01),
        (factor(200, 20, 2, 0.1), 0.1),
        (np.corrcoef(noise(100, 30).cumsum(axis=0).T), 0.01),
        (np.corrcoef(noise(100, 250).cumsum(axis=0).T), 0.001),
        (np.corrcoef(noise(2, 150).T), 0.001),
        (np.corrcoef(np.tile(noise(30, 40), 2).T), 0.001),
    ],
)
def test_ill_conditioned_input_is_certified(S, alpha):
    fit = solve(S, alpha, tol=1e-6)
    assert_certified(S, alpha, fit)
    assert fit.sparse_precision.nnz > len(S)
    assert fit.covariance @ fit.precision == pytest.approx(np.eye(len(S)), abs=1e-8)


@given(
    n=st.integers(2, 40),
    p=st.integers(2, 30),
    power=st.floats(-3, 0),
    tol=st.sampled_from([1e-2, 1e-6, 1e-9]),
    seed=st.integers(0, 999),
)
def test_any_penalty_matrix_units_and_start(n, p, power, tol, seed):
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-4, 4, p)
    units = np.outer(scale, scale)
    penalty = rng.choice([1, 0.05, 5, np.inf], (p, p)) * 10**power
    penalty = np.minimum(penalty, penalty.T) * units
    np.fill_diagonal(penalty, rng.choice([0, 0.1]) * scale**2)
    S = factor(n, p, seed=seed) * units
    S = (S + S.T) / 2
    fit = solve(S, penalty, tol=tol, start=solve(factor(n, p, seed=seed + 1), 0.3, tol=1e-3))
    assert_certified(S, penalty, fit, tol)
    assert not fit.precision[np.isinf(penalty)].any()


@pytest.mark.parametrize("units", [1e-12, 1e-4, 1e9])
def test_units_change_nothing(units):
    S = factor(50, 40)
    expected, fit = graphical_lasso(S, 0.1, tol=1e-10), graphical_lasso(S * units, 0.1 * units, tol=1e-10)
    assert fit.precision * units == pytest.approx(expected.precision, abs=1e-3)
    assert np.array_equal(fit.precision != 0, expected.precision != 0)


def test_support_is_symmetric_where_an_edge_enters():
    S = factor(50, 12, sd=2)
    for alpha in np.sort(abs(np.triu(S, 1)), axis=None)[-12:]:
        for nudge in (1 - 1e-15, 1, 1 + 1e-15):
            assert_certified(S, alpha * nudge, solve(S, alpha * nudge, tol=1e-6))


@pytest.mark.parametrize("seed", range(4))
def test_tight_clusters_converge_in_few_sweeps(seed):
    rng = np.random.default_rng(seed)
    S = np.corrcoef(rng.standard_normal((100, 12))[:, rng.integers(12, size=30)].T)
    penalty = off_diagonal(np.where(solve(S, 0.05, tol=1e-4).precision != 0, 0.001, np.inf), 30)
    assert_certified(S, penalty, solve(S, penalty, tol=1e-8, max_iter=700), 1e-8)


def test_twins_that_are_updated_at_once(rng):
    rows = rng.standard_normal((300, 400))
    rows[:, 200:220] = rows[:, :20] + 0.05 * rows[:, 200:220]
    S = np.corrcoef(rows.T)
    penalty = off_diagonal(np.where(S > 0.9, 0.01, 0.12), 400)
    assert_certified(S, penalty, solve(S, penalty, tol=1e-8, max_iter=300), 1e-8)


def test_closed_forms():
    assert graphical_lasso([[4]], 1).precision.tolist() == [[0.25]]
    assert graphical_lasso([[4]], 1, penalize_diagonal=True).precision.tolist() == [[0.2]]
    assert np.array_equal(graphical_lasso(AR1, np.inf).precision, np.eye(3))
    S = factor(100, 20)
    assert graphical_lasso(S, 0).precision == pytest.approx(np.linalg.inv(S))


def test_a_free_band_of_a_singular_matrix():
    S = np.corrcoef(noise(6, 20).T)
    penalty = np.where(abs(np.subtract.outer(range(20), range(20))) < 3, 0, np.inf)
    fit = solve(S, penalty, tol=1e-10)
    assert_certified(S, penalty, fit, 1e-10)
    assert fit.covariance[penalty == 0] == pytest.approx(S[penalty == 0], abs=1e-3)


def test_an_indefinite_matrix_is_solved_if_the_penalty_reaches_a_definite_one():
    assert_certified(INDEFINITE, 0.41, solve(INDEFINITE, 0.41, tol=1e-6))
    S = factor(20, 40) - 0.01 * np.eye(40)
    assert_certified(S, 0.05, solve(S, 0.05, tol=1e-6))


@pytest.mark.parametrize(
    ("S", "alpha", "cause"),
    [
        (INDEFINITE, 0.05, "indefinite"),
        (INDEFINITE, 0.39, "indefinite"),
        (factor(10, 30), 0, "singular"),
        (np.diag([1, 0]), 0.1, "Variable 1 has variance 0"),
    ],
)
def test_an_unbounded_problem_is_refused(S, alpha, cause):
    with pytest.raises(UnboundedError, match=f"{cause}.*unbounded"):
        graphical_lasso(S, alpha)


@pytest.mark.parametrize(
    ("S", "options", "message"),
    [
        (np.ones((3, 2)), {}, "square"),
        (np.ones((0, 0)), {}, "square"),
        (np.triu(AR1), {}, "not symmetric"),
        (np.where(AR1 == 0.25, np.nan, AR1), {}, "not finite between variables 0 and 2"),
        (np.diag([1, np.inf]), {}, "not finite"),
        (AR1 * 1j, {}, "real numbers"),
        ([["a"]], {}, "real numbers"),
        (AR1, {"alpha": -0.1}, "zero or positive"),
        (AR1, {"alpha": np.nan}, "zero or positive"),
        (AR1, {"alpha": [0.1, 0.2]}, "3 × 3"),
        (AR1, {"alpha": np.triu(AR1)}, "alpha is not symmetric"),
        (AR1, {"tol": 0}, "tol"),
        (AR1, {"max_iter": 0}, "max_iter"),
    ],
)
def test_bad_input(S, options, message):
    with pytest.raises(ValueError, match=message):
        graphical_lasso(S, **{"alpha": 0.1} | options)


def test_any_layout_is_accepted_and_left_alone():
    S = factor(50, 20)
    expected = graphical_lasso(S, 0.1).precision
    frozen = S.copy()
    frozen.flags.writeable = False
    for given_as in (frozen, np.asfortranarray(S), S.astype(np.float32), np.repeat(S, 2, axis=1)[:, ::2]):
        assert graphical_lasso(given_as, 0.1).precision == pytest.approx(expected, abs=1e-3)
    assert np.array_equal(S, frozen)


def test_an_unfinished_solve_raises():
    with pytest.raises(ConvergenceError, match="2 sweeps"):
        graphical_lasso(factor(20, 40), 0.05, max_iter=2)


def test_a_path_matches_separate_solves_in_fewer_sweeps():
    S, alphas = factor(60, 200, sd=2), [*np.geomspace(0.8, 0.03, 24), 0.5]
    path, separate = graphical_lasso_path(S, alphas), solve_many([S] * len(alphas), alphas, tol=1e-6)
    for warm, cold in zip(path, separate, strict=True):
        assert abs(warm.objective - cold.objective) <= max(warm.gap, cold.gap) + 1e-9
    assert sum(fit.n_iter for fit in path) < sum(fit.n_iter for fit in separate)


def test_components_whose_objectives_cancel(rng):
    blocks = [factor(50, size, seed=size) for size in (150, 140, 60, 50, 40, 3, 2)]
    S = linalg.block_diag(*blocks, np.eye(30))
    order = rng.permutation(len(S))
    S = S[np.ix_(order, order)]
    units = np.exp(-solve(S, 0.2, tol=1e-8).objective / len(S))
    fit = solve(S * units, 0.2 * units, tol=1e-6)
    assert len(fit.duals) > 2
    assert abs(fit.objective) < 1
    assert_certified(S * units, 0.2 * units, fit)


@pytest.mark.parametrize("alpha", [0.3, 0.02])
def test_threads_change_no_bit(alpha):
    S = factor(200, 450, sd=2)

    def fit(threads):
        with ct.config(threads=threads):
            return solve(S, alpha, tol=1e-4)

    with ThreadPoolExecutor(3) as pool:
        one, *others = pool.map(fit, [1, 2, 2])
    assert_certified(S, alpha, one, 1e-4)
    assert all(np.array_equal(one.precision, other.precision) for other in others)


@pytest.mark.parametrize(
    ("design", "units", "tol"), [("spatial", 1e-6, 1e-9), ("chain", 1, 1e-3), ("chain", 1e-60, 1e-6)]
)
def test_large_problems_end_in_double_precision(design, units, tol):
    rows = ct.simulate.series(ct.simulate.design(design, 725), 300, 0.0, random_state=0)
    S = np.corrcoef(rows.T) * units
    fit = solve(S, 0.2 * units, tol=tol)
    assert fit.duals[0][1].dtype == float
    assert_certified(S, 0.2 * units, fit, tol)


def test_a_long_sweep_returns_to_python_and_can_be_interrupted(monkeypatch):
    sweep = columns.sweep

    def interrupting(*arguments):
        status = sweep(*arguments)
        if status == columns.PAUSED:
            raise KeyboardInterrupt
        return status

    monkeypatch.setattr(columns, "sweep", interrupting)
    with ct.config(threads=1), pytest.raises(KeyboardInterrupt):
        graphical_lasso(np.corrcoef(noise(600, 300).T), 0.001)


@pytest.mark.parametrize("p", [1, 7, 8, 9, 61, 203, 333])
def test_log_determinant_of_bands_of_any_width(p, rng):
    distance = abs(np.subtract.outer(np.arange(p), np.arange(p)))
    for width in (0, 2, 7, 8, 9, 30, p):
        half = rng.standard_normal((p, p)) * (distance <= rng.integers(0, width + 1, p))
        matrix = half + half.T + np.diag(1 + 2 * abs(half + half.T).sum(axis=1))
        assert determinant.log_det(sparse.csr_array(matrix)) == pytest.approx(np.linalg.slogdet(matrix)[1])


@pytest.mark.parametrize("p", [5, 32, 77])
def test_an_asymmetry_is_found_wherever_it_lies(p, rng):
    for j, k in [(0, p - 1), (p - 2, p - 1), *(rng.choice(p, 2, replace=False) for _ in range(10))]:
        S = np.eye(p)
        S[j, k] = 0.01
        with pytest.raises(ValueError, match="not symmetric"):
            graphical_lasso(S, 0.1)


@pytest.mark.parametrize(("p", "degree"), [(50, 8), (300, 1), (1600, 3)])
def test_log_determinant(p, degree, rng):
    half = sparse.random_array((p, p), density=degree / p, rng=rng)
    matrix = sparse.csr_array(half + half.T + 4 * degree * sparse.eye_array(p))
    assert determinant.log_det(matrix) == pytest.approx(np.linalg.slogdet(matrix.toarray())[1])
    with pytest.raises(NotDefiniteError):
        determinant.log_det(sparse.csr_array(matrix - 3.5 * degree * sparse.eye_array(p)))
