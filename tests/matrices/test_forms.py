"""Every structured form against the dense matrix that it stands for."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.matrices import base, strongest
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.gaussian import log_likelihood, squared_distances
from covtide.matrices.low_rank import LowRank
from covtide.matrices.triangular import SparseCholesky

BASES = ("dense", "dense precision", "sparse", "sparse precision", "blocks", "diagonal", "constant", "cholesky")


def definite_graph(p, rng, density):
    upper = sparse.triu(sparse.random_array((p, p), density=density, rng=rng, data_sampler=rng.standard_normal), 1)
    links = upper + upper.T
    return sparse.csr_array(links + sparse.diags_array(abs(links).sum(axis=1) + rng.uniform(0.5, 2, p)))


def regressions(p, rng):
    order, neighbors, slopes, filters = rng.permutation(p), np.full((p, 3), -1), np.zeros((p, 3)), np.eye(p)
    for rank, j in enumerate(order):
        near = rng.permutation(order[:rank])[:3]
        neighbors[j, : len(near)], slopes[j, : len(near)] = near, rng.uniform(-0.4, 0.4, len(near))
        filters[j, near] = -slopes[j, : len(near)]
    residuals, scale = rng.uniform(0.5, 2, (2, p))
    root = scale[:, None] * np.linalg.inv(filters) * np.sqrt(residuals)
    return SparseCholesky(order, neighbors, slopes, residuals, scale), root @ root.T


def make(form, p, rank, rng):
    """Return a matrix and its covariance, worked out plainly."""
    values = definite_graph(p, rng, min(1, (0.6 if form == "blocks" else 5) / p))
    plain = values.toarray()
    if form in ("diagonal", "constant"):
        variances = values.diagonal() if form == "diagonal" else np.full(p, 0.7)
        matrix, sigma = Diagonal(variances), np.diag(variances)
    elif form == "cholesky":
        matrix, sigma = regressions(p, rng)
    else:
        side = "precision" if form.endswith("precision") else "covariance"
        matrix = Explicit(plain if form.startswith("dense") else values, side)
        sigma = plain if side == "covariance" else np.linalg.inv(plain)
    factors = rng.standard_normal((p, rank))
    return (LowRank(factors, matrix), sigma + factors @ factors.T) if rank else (matrix, sigma)


def check_operations(matrix, sigma, rng):
    p = len(sigma)
    b = rng.standard_normal((p, 2))
    np.testing.assert_allclose(matrix.dot(b), sigma @ b, atol=1e-9)
    np.testing.assert_allclose(sigma @ matrix.solve(b), b, atol=1e-9)
    np.testing.assert_allclose(sigma @ matrix.solve(b[:, 0]), b[:, 0], atol=1e-9)
    root = matrix.color(np.eye(p))
    np.testing.assert_allclose(root @ root.T, sigma, atol=1e-9)
    np.testing.assert_allclose(root @ matrix.whiten(b), b, atol=1e-9)
    np.testing.assert_allclose(matrix.color(matrix.whiten(b[:, 0])), b[:, 0], atol=1e-9)
    np.testing.assert_allclose(matrix.diagonal(), sigma.diagonal())
    assert matrix.log_det == pytest.approx(np.linalg.slogdet(sigma)[1])
    values, vectors = matrix.eigenpairs(count := min(p, 4))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(sigma)[::-1][:count])
    np.testing.assert_allclose(sigma @ vectors, vectors * values, atol=1e-8)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(count), atol=1e-9)


@pytest.mark.parametrize("form", BASES)
@given(p=st.integers(1, 12), rank=st.integers(0, 3), seed=st.integers(0, 99))
def test_small_matrices(form, p, rank, seed):
    rng = np.random.default_rng(seed)
    matrix, sigma = make(form, p, rank, rng)
    check_operations(matrix, sigma, rng)
    scale = rng.uniform(0.1, 10, p)
    scaled = pickle.loads(pickle.dumps(matrix)).scaled(scale)
    for side, expected in (("covariance", sigma), ("precision", np.linalg.inv(sigma))):
        dense, units = scaled.dense(side), scale if side == "covariance" else 1 / scale
        assert np.array_equal(dense, dense.T)
        np.testing.assert_allclose(dense / np.outer(units, units), expected, atol=1e-10)


@pytest.mark.parametrize("form", BASES[2:])
def test_large_matrices_are_never_made_dense(form, rng, monkeypatch):
    matrix, sigma = make(form, 650, 2, rng)
    monkeypatch.setattr(base.Matrix, "dense", None)
    check_operations(matrix, sigma, rng)


@pytest.mark.parametrize("form", BASES)
def test_a_large_dense_graph_gives_its_strongest_edges(form, rng, monkeypatch):
    matrix, sigma = make(form, 150, 3, rng)
    for name, value in (("MOST_LISTED", 9), ("MOST_EDGES", 400), ("_PANEL", 32)):
        monkeypatch.setattr(strongest, name, value)
    if form == "sparse":  # as if its components were too large to invert
        monkeypatch.setattr("covtide.matrices.explicit._MOST_INVERTED", 0)
    precision = np.linalg.inv(sigma)
    partial = np.triu(-precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())), 1)
    partial[abs(partial) < np.sort(abs(partial), axis=None)[-400]] = 0
    np.testing.assert_allclose(matrix.graph().toarray(), partial, atol=1e-12)


def test_a_sparse_covariance_gives_correlations():
    graph = Explicit(sparse.csr_array([[4.0, -3, 0], [-3, 9, 0], [0, 0, 1]])).graph()
    assert (graph.row.tolist(), graph.col.tolist(), graph.data.tolist()) == ([0], [1], [-0.5])


def test_variances_of_a_precision_whose_fill_cancels_exactly(rng):
    p = 700
    parents = sparse.csr_array((np.full(2 * p, 0.5), (np.arange(2 * p) // 2, rng.integers(p, size=2 * p))))
    root = sparse.eye_array(p) - sparse.tril(parents, -1)
    precision = sparse.csr_array(root.T @ root)
    expected = np.linalg.inv(precision.toarray()).diagonal()
    np.testing.assert_allclose(Explicit(precision, "precision").diagonal(), expected)


@pytest.mark.parametrize("p", [3, 700])
@pytest.mark.parametrize("link", [1.0, 1.5])
def test_singular_and_indefinite_matrices_do_not_solve(p, link):
    values = sparse.block_diag([[[1, link], [link, 1]], sparse.eye_array(p - 2)], format="csr")
    with pytest.raises(NotDefiniteError):
        Explicit(sparse.csr_array(values)).solve(np.ones(p))


def test_what_cannot_be_factorised_still_solves(rng):
    p = 20_000
    matrix = Explicit(definite_graph(p, rng, 12 / p)).scaled(scale := 10 ** rng.uniform(-6, 6, p))
    b = rng.standard_normal((p, 2)) * scale[:, None]
    np.testing.assert_allclose(matrix.dot(matrix.solve(b)) / scale[:, None], b / scale[:, None], atol=1e-8)
    assert (squared_distances(matrix, b.T) > 0).all()
    with pytest.raises(TooLargeError, match="too large to factorise"):
        log_likelihood(matrix, b.T)
    with ct.config(memory_limit=10**9), pytest.raises(TooLargeError, match="sparse_covariance_"):
        matrix.dense()


def test_gaps_are_marginalised(rng):
    matrix, sigma = make("sparse precision", 6, 1, rng)
    rows = rng.standard_normal((30, 6))
    rows[:, 1:][rng.random((30, 5)) < 0.3] = np.nan
    seen = ~np.isnan(rows)
    expected = [stats.multivariate_normal(cov=sigma[k][:, k]).logpdf(x[k]) for x, k in zip(rows, seen, strict=True)]
    np.testing.assert_allclose(log_likelihood(matrix, rows), expected)
