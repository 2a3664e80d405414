"""The regression of each variable on all the others, straight from the rows, for too many variables to form S.

Each lasso is solved on a few candidates, and its optimality is then checked against every other variable. Mostly that
check is nearly free: the gradient for variable k is S_jk − Σ β_m S_mk, so if k has no entry above `cut` with j or with
any of its predictors, the gradient is below cut·(1 + |β|₁). One pass over S finds those entries for all regressions.
"""

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.configuration import config
from covtide.compute.tasks import checkpoint, run_here
from covtide.matrices.products import (
    Entries,
    Vectors,
    concatenate_entries,
    large_products,
    paired_products,
    squared_norms,
)
from covtide.moments.base import Moments
from covtide.moments.columns import blocks
from covtide.moments.pairs import sampled_sizes, strong_pairs
from covtide.solvers.lasso.solver import neighborhoods

_MOST_SCREENED = 30  # entries above the cut, on average for each variable
_PART = 192  # variables in the Gram matrix that a few regressions share
_BATCH = 2048  # residuals that are checked together
_STRIP = 32  # rows of S that are formed at a time
_ALPHA_PER_CUT = 1.7  # the cheap check then covers every regression with |β|₁ ≤ 0.7; it changes only the cost
_MOST_ADDED = 16  # violators, for each regression in a round


def wide_neighborhoods(moments: Moments, variables: Array, alpha: float) -> tuple[sparse.csr_array, Array]:
    """Return what `lasso.neighborhoods` would for the moments of complete rows, and the residual variances."""
    p = moments.size
    cut = max(alpha / _ALPHA_PER_CUT, float(np.quantile(sampled_sizes(moments), max(0.0, 1 - _MOST_SCREENED / p))))
    strong = abs(strong_pairs(moments, cut)) if cut <= alpha else sparse.csr_array((p, p))
    entries = strong.tocoo()
    candidates = _matrix(_largest_per_row(entries.row, entries.col, entries.data, alpha), p)
    return _regress(variables, alpha, np.arange(p), candidates, strong, cut)


def some_neighborhoods(variables: Array, alpha: float, targets: Array, start: sparse.csr_array) -> sparse.csr_array:
    """Return the coefficients of the `targets` alone. `start` is a guess of them, which changes only the time taken."""
    return _regress(variables, alpha, targets, abs(start), None, np.inf)[0]


def as_variables(moments: Moments) -> Array:
    """Return a row for each variable, such that their products are the entries of S."""
    assert moments.weights is not None
    variables = np.empty((moments.size, len(moments.weights)))
    for part in blocks(variables.T.shape):
        variables[part] = moments.block(part).T
    return variables


def strongest_covariates(variables: Array, targets: Array, count: int) -> tuple[Array, float]:
    """Return the `count` other variables that have the largest covariances with each target, and the largest of all."""
    found, largest, count = [], 0.0, min(count, len(variables))
    for batch in _batches(targets, _STRIP):
        checkpoint()
        sizes = np.abs(variables[batch] @ variables.T)
        sizes[np.arange(len(batch)), batch] = 0
        found.append(np.argpartition(sizes, -count)[:, -count:].copy())
        largest = max(largest, float(sizes.max()))
    return np.concatenate(found), largest


def least_squares(variables: Array, graph: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """Regress each variable on those in its row of `graph`. Return the coefficients and the residual variances."""
    degrees, data, residual_variances = np.diff(graph.indptr), np.empty(graph.nnz), squared_norms(variables)
    for degree in np.unique(degrees[degrees > 0]):
        for batch in _batches(np.flatnonzero(degrees == degree), max(1, _PART // degree)):
            checkpoint()
            places = graph.indptr[batch, None] + np.arange(degree)
            predictors = variables[graph.indices[places]]
            products = predictors @ variables[batch, :, None]
            slopes = np.linalg.pinv(predictors @ predictors.transpose(0, 2, 1), 1e-12, hermitian=True) @ products
            data[places] = slopes[..., 0]
            residual_variances[batch] -= (slopes * products).sum(axis=(1, 2))
    return sparse.csr_array((data, graph.indices, graph.indptr), graph.shape), residual_variances


def _regress(
    variables: Array,
    alpha: float,
    unsolved: Array,
    candidates: sparse.csr_array,
    strong: sparse.csr_array | None,
    cut: float,
) -> tuple[sparse.csr_array, Array]:
    p = len(variables)
    coefficients, residual_variances = sparse.csr_array((p, p)), np.empty(p)
    with config(device="cpu"):  # what is left is many small problems
        while len(unsolved):
            sizes = 1 + np.diff(candidates.indptr)[unsolved]
            parts = np.split(unsolved, 1 + np.flatnonzero(np.diff(np.cumsum(sizes) // _PART)))
            solved = _matrix(
                concatenate_entries(run_here(_solve, parts, variables, candidates, alpha, label="Regressing")), p
            )
            coefficients = sparse.diags_array(1.0 - np.isin(np.arange(p), unsolved)) @ coefficients + solved
            covered = cut * (1 + abs(coefficients).sum(axis=1)[unsolved]) <= alpha
            jobs = [(batch, strong) for batch in _batches(unsolved[covered])]
            jobs += [(batch, None) for batch in _batches(unsolved[~covered])]
            found = run_here(
                _violators, jobs, variables, coefficients, alpha, residual_variances, label="Checking optimality"
            )
            # A candidate cannot truly violate, so each round adds a new one or is the last.
            added = _matrix(concatenate_entries(found), p).astype(bool) > candidates.astype(bool)
            candidates = candidates + abs(solved) + added
            unsolved = np.flatnonzero(np.diff(added.indptr))
    coefficients.eliminate_zeros()
    coefficients.sort_indices()
    return coefficients, residual_variances


def _batches(rows: Array, size: int = _BATCH) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _matrix(entries: Entries, p: int) -> sparse.csr_array:
    return sparse.csr_array((entries[2], entries[:2]), shape=(p, p))


def _largest_per_row(rows: Array, columns: Array, sizes: Array, alpha: float) -> Entries:
    """Keep the few largest entries above alpha in each row."""
    order = np.flatnonzero(sizes > alpha)
    order = order[np.lexsort((-sizes[order], rows[order]))]
    order = order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < _MOST_ADDED]
    return rows[order], columns[order], sizes[order]


def _solve(targets: Array, variables: Array, candidates: sparse.csr_array, alpha: float) -> Entries:
    members = np.union1d(targets, candidates[targets].indices)
    block = variables[members]
    penalty = np.where(np.isin(members, targets), alpha, np.inf)[:, None].repeat(len(members), axis=1)
    found = neighborhoods(block @ block.T, penalty).tocoo()
    return members[found.row], members[found.col], found.data


def _violators(
    job: tuple[Array, sparse.csr_array | None],
    variables: Array,
    coefficients: sparse.csr_array,
    alpha: float,
    residual_variances: Array,
) -> Entries:
    """Return the largest gradients above alpha, among the `strong` neighbours or else all; set `residual_variances`."""
    targets, strong = job
    own = coefficients[targets]
    residuals = variables[targets] - own @ variables
    residual_variances[targets] = np.einsum("ij,ij->i", residuals, residuals)
    least = alpha * (1 + 1e-9)
    if strong is None:
        batches = large_products(Vectors(residuals), Vectors(variables), least)
    else:
        i, k = (strong[targets] + abs(own) @ strong).nonzero()
        batches = iter([(i, k, paired_products(residuals, variables, i, k))])
    worst = concatenate_entries([])
    for i, k, gradients in batches:
        checkpoint()
        other = targets[i] != k
        worst = _largest_per_row(
            *concatenate_entries([worst, (targets[i[other]], k[other], abs(gradients[other]))]), least
        )
    return worst
