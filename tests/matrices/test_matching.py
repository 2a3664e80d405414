import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import covtide as ct
from covtide.matrices import strongest
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.matrices.matching import match_modes, project_to_variances, strengthen_mode


def correlations(sigma):
    return sigma / np.sqrt(np.outer(sigma.diagonal(), sigma.diagonal()))


def unit_vectors(p, count, rng):
    return np.linalg.qr(np.c_[np.ones(p), rng.standard_normal((p, count - 1))]).Q


@given(p=st.integers(3, 12), seed=st.integers(0, 99))
def test_negative_factors_agree_with_the_dense_matrix(p, seed):
    rng = np.random.default_rng(seed)
    factors, signs = rng.standard_normal((p, 3)) * [2, 0.5 / p, 1], np.array([1.0, -1, 1])
    inner = LowRank(factors[:, 2:], Diagonal(rng.uniform(1, 2, p)))
    matrix, scale = LowRank(factors[:, :2], inner, signs[:2]).flattened(), rng.uniform(0.5, 2, p)
    sigma = (np.diag(inner.base.variances) + factors * signs @ factors.T) * np.outer(scale, scale)
    matrix, b = matrix.scaled(scale), rng.standard_normal((p, 2))
    np.testing.assert_allclose(matrix.dense(), sigma, atol=1e-12)
    np.testing.assert_allclose(matrix.dense("precision") @ sigma, np.eye(p), atol=1e-9)
    np.testing.assert_allclose(matrix.solve(matrix.dot(b)), b, atol=1e-9)
    np.testing.assert_allclose(matrix.diagonal(), sigma.diagonal())
    assert matrix.log_det == pytest.approx(np.linalg.slogdet(sigma)[1])


def test_a_negative_factor_that_takes_too_much_is_refused():
    with pytest.raises(NotDefiniteError):
        LowRank(np.ones((3, 1)), Diagonal(np.ones(3)), -np.ones(1)).solve(np.ones(3))


def test_the_strongest_edges_allow_for_negative_factors(rng, monkeypatch):
    matrix = LowRank(rng.standard_normal((40, 2)) * [1, 0.1], Diagonal(np.ones(40)), np.array([1.0, -1]))
    listed = matrix.graph().toarray()
    monkeypatch.setattr(strongest, "MOST_LISTED", 10)
    monkeypatch.setattr(strongest, "_PANEL", 16)
    np.testing.assert_allclose(matrix.graph().toarray(), listed, atol=1e-12)


def test_a_projection_is_the_nearest_matrix_that_a_general_optimiser_finds(rng):
    sigma, variances, vector = ct.simulate.design("chain", 4), rng.uniform(0.8, 1.5, 4), np.full((4, 1), 0.5)
    upper, precision = np.triu_indices(4, 1), np.linalg.inv(sigma)

    def candidate(entries):
        values = np.eye(4)
        values[upper] = values[upper[::-1]] = entries
        return values * np.sqrt(np.outer(variances, variances))

    mode = {"type": "eq", "fun": lambda entries: 1 + entries.sum() / 2 - 2.6}

    def divergence(entries):
        values = candidate(entries)
        return np.vdot(precision, values) - np.log(np.maximum(np.linalg.eigvalsh(values), 1e-9)).sum()

    best = optimize.minimize(divergence, np.full(6, 0.5), constraints=mode, tol=1e-12)
    found = project_to_variances(Explicit(sigma), variances, 0.0, vector, np.array([2.6]))
    np.testing.assert_allclose(found.dense(), candidate(best.x), atol=1e-4)
    assert found.log_det == pytest.approx(np.linalg.slogdet(found.dense())[1], abs=1e-5)


def test_a_projection_keeps_a_graph(rng):
    precision = np.linalg.inv(ct.simulate.design("chain", 20)).round(12)
    variances = rng.uniform(0.8, 1.3, 20)
    found = project_to_variances(Explicit(sparse.csr_array(precision), "precision"), variances, 1e-6)
    np.testing.assert_array_equal(found.held_sparse("precision").toarray() != 0, precision != 0)
    np.testing.assert_allclose(found.diagonal(), variances, rtol=1e-5)


@pytest.mark.parametrize("ridge", [0.0, 1e-3])
@pytest.mark.parametrize("noise", [1e-3, 1e-4, 1e-6])
def test_variances_that_are_out_of_reach_do_not_inflate_the_others(noise, ridge):
    sigma, variances = 1 - noise + noise * np.eye(45), np.r_[np.ones(37), np.geomspace(0.7, 1.6, 8)]
    found = project_to_variances(Explicit(sigma), variances, 0.1, ridge=ridge)
    assert abs(np.log(found.diagonal() / variances)).max() < 1.05 * np.log(1.6)
    assert found.log_det == pytest.approx(np.linalg.slogdet(found.dense())[1], abs=1e-4)


@given(seed=st.integers(0, 99), change=st.floats(0.4, 4))
def test_a_low_rank_term_sets_the_modes_of_the_correlations(seed, change):
    rng = np.random.default_rng(seed)
    units, vectors = rng.lognormal(size=60), unit_vectors(60, 2, rng)
    sigma = ct.simulate.design("chain", 60)
    aims = np.diag(vectors.T @ sigma @ vectors) * [change, 2]
    found, diagonal = match_modes(Explicit(sigma * np.outer(units, units)), units**2, vectors, aims)
    np.testing.assert_allclose(diagonal, found.dense().diagonal())
    np.testing.assert_allclose(np.diag(vectors.T @ correlations(found.dense()) @ vectors), aims, rtol=0.01)
    assert np.linalg.eigvalsh(found.dense())[0] > 0


def test_a_graph_is_strengthened_without_a_new_edge(rng):
    rows = ct.simulate.series(ct.simulate.design("factor", 60, rng), 300, random_state=rng)
    matrix, vector = ct.GraphicalLasso(0.2).fit(rows).matrix_, unit_vectors(60, 1, rng)
    aim = 1.4 * correlations(matrix.dense()).sum() / 60
    found, _ = strengthen_mode(matrix, matrix.diagonal(), vector, aim)
    assert correlations(found.dense()).sum() / 60 == pytest.approx(aim, rel=0.05)
    np.testing.assert_array_equal(found.dense("precision") != 0, matrix.dense("precision") != 0)
