"""A sparse precision matrix, one connected component at a time, so that memory is set by the largest."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special
from scipy.sparse.csgraph import connected_components

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.memory import require
from covtide.compute.tasks import run
from covtide.families.base import Estimate
from covtide.families.levels import chance_level, percolation_errors, percolation_level
from covtide.matrices.base import symmetrized
from covtide.matrices.explicit import Explicit
from covtide.moments.base import GivenMoments, Moments
from covtide.moments.pairs import strong_pairs, upper_pairs
from covtide.solvers.glasso.components import assemble, group_components

_MOST_CLUSTERED = 500  # variables; clusters this large cost about 5% in Stein loss on random graphs, and are quick
_SURE = 4.0  # times log(p) / n: the square of the largest chance correlation in all of S
_MOST_CUT = 0.02  # real edges for each variable, which clusters may cut


def component_labels(moments: Moments, alpha: float) -> Array:
    """Return the component of |S| > alpha in which each variable lies."""
    return moments.memo(("components", alpha), lambda: connected_components(strong_pairs(moments, alpha), False)[1])


def cluster_labels(moments: Moments) -> Array:
    """Return the components of the entries that are surely real, merged along smaller ones, the largest first.

    No merger makes a cluster of more than `_MOST_CLUSTERED` variables.
    """

    def merge() -> Array:
        error = percolation_level(moments) / percolation_errors(moments.size)
        pairs = upper_pairs(moments, error * chance_level(moments.size))
        labels = component_labels(moments, error * np.sqrt(_SURE * np.log(moments.size))).astype(np.int64)
        order = np.argsort(-np.abs(pairs.values), kind="stable")
        left, right = labels[pairs.rows[order]], labels[pairs.columns[order]]
        merged = _single_linkage(left, right, np.bincount(labels), _MOST_CLUSTERED)
        return np.unique(merged[labels], return_inverse=True)[1]

    return moments.memo("clusters", merge)


def falls_into_clusters(moments: Moments) -> bool:
    """Whether no cluster holds most variables, and few more large entries lie between clusters than chance gives."""
    p, labels = moments.size, cluster_labels(moments)
    if 2 * np.bincount(labels).max() > p:
        return False
    pairs = upper_pairs(moments, percolation_level(moments))
    by_chance = p**2 * special.ndtr(-percolation_errors(p))
    return bool(np.count_nonzero(labels[pairs.rows] != labels[pairs.columns]) <= by_chance + _MOST_CUT * p)


@kernel
def _single_linkage(left: Array, right: Array, sizes: Array, max_size: int) -> Array:
    """Join groups of these `sizes` along each link in turn, up to the size `max_size`. Return the root of each."""
    parents = np.arange(len(sizes))
    for link in range(len(left)):
        a, b = left[link], right[link]
        while parents[a] != a:
            a = parents[a]
        while parents[b] != b:
            b = parents[b]
        if a != b and sizes[a] + sizes[b] <= max_size:
            if sizes[a] < sizes[b]:
                a, b = b, a
            parents[b] = a
            sizes[a] += sizes[b]
    for group in range(len(sizes)):
        while parents[parents[group]] != parents[group]:
            parents[group] = parents[parents[group]]
    return parents


def by_components(
    moments: Moments, labels: Array, alpha: float, solve: Callable[[Moments], Estimate], variances: Array
) -> Estimate:
    """Apply `solve`, whose penalty is `alpha`, to the variables of each label, and put zeros between them.

    A variable on its own gets its entry of `variances`.
    """
    alone, groups = group_components(labels)
    groups.sort(key=len, reverse=True)
    largest = len(groups[0]) if groups else 1
    require(3 * 8 * largest**2, f"At alpha = {alpha:.3g}, a component of {largest:,} variables", "Raise alpha.")
    parts = run(_solve_part, groups, moments, solve, label="Solving components")
    precision = assemble(alone, variances, groups, [part.matrix.held_sparse("precision") for part in parts])
    log_det = sum(part.matrix.log_det for part in parts) + float(np.log(variances[alone]).sum())
    details = {
        "gap": float(sum(part.details["gap"] for part in parts)),
        "n_iter": max((part.details["n_iter"] for part in parts), default=0),
        "largest_component": largest,
    }
    return Estimate(Explicit(precision, "precision", log_det), details)


def _solve_part(members: Array, moments: Moments, solve: Callable[[Moments], Estimate]) -> Estimate:
    values = symmetrized(moments.tile(members, members))
    if moments.floored:
        np.fill_diagonal(values, moments.variances[members])
    part = GivenMoments(
        values, moments.location[members], moments.n_rows, moments.variance_inflation, moments.indefinite
    )
    return replace(solve(part.definite if part.indefinite and part.size <= cutoffs.MOST_REPAIRED else part), state=None)
