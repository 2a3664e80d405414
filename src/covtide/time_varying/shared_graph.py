"""A graph that is learnt from all times, with weights that are fitted to each window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special, stats

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.glasso import FOLD_TOL, TOL, Glasso
from covtide.matrices.base import Matrix
from covtide.moments.base import Moments

_OUTSIDE_PENALTY = 3.5  # standard errors by which a pair outside the graph must stand out in a window
_FALSE_DISCOVERY_RATE = 0.04  # among the edges of the graph
_INSIDE_PENALTY, _INSIDE_FACTORS = 0.05, (1, 4, 10, 20)  # standard errors on its edges: from nearly none up to one
_ROUNDS = 3  # of testing the pairs given the last graph, from a plain graphical lasso
_TWO_TESTS = 1.5  # corrects the smaller of two p-values; below Bonferroni's 2, since the tests share a term
_DENSITY_WIDTH = 0.5  # standard errors around the cut-off, over which the density of z-scores is measured


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedGraph(Family):
    """The graphical lasso with the penalty `value` on the edges of `graph`, a boolean matrix.

    Other pairs meet a high penalty, so that an edge which is strong for a short while can still enter.
    """

    graph: Array
    tol: float = TOL

    name = "glasso"
    restores = Restores.GRAPH
    setting = "alpha"
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        return [self.formula(moments) * factor for factor in _INSIDE_FACTORS]

    def formula(self, moments: Moments) -> float:
        return float(_INSIDE_PENALTY / np.sqrt(moments.n_effective))

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        penalty = np.where(self.graph, self.value, _OUTSIDE_PENALTY / np.sqrt(moments.n_effective))
        return Glasso(value=penalty, tol=self.tol, standardize=False).estimate(moments, start)

    def rough(self) -> Self:
        return replace(self, tol=FOLD_TOL)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": True, "shared_graph": True}


def shared_graph(windows: Sequence[Moments], blocks: Sequence[Moments], n_cosines: int) -> tuple[SharedGraph, float]:
    """Find the pairs that are linked at some time, from consecutive blocks of rows and the window around each.

    Each block scores each pair, given its window's estimate. An edge moves slowly, so its scores add up along the
    first `n_cosines` cosines. The pooled precision would not do: a mixture of sparse models is dense.

    Also return the optimism, in nats, of cross-validating on the rows that chose the graph (Stein's lemma).
    """
    size, count = windows[0].size, len(blocks)
    pairs = np.triu_indices(size, 1)
    cosines = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(n_cosines)) / count)
    cosines /= np.linalg.norm(cosines, axis=0)
    family: Family = Glasso(value=1 / np.sqrt(windows[count // 2].n_effective))
    for _ in range(_ROUNDS):
        sums = np.zeros((n_cosines, len(pairs[0])))
        for window, block, heights in zip(windows, blocks, cosines, strict=True):
            estimate = family.by_formula(window).rough().estimate(window)
            sums += np.outer(heights, _z_scores(estimate.matrix, block)[pairs])
        steady, moving = special.chdtrc(1, sums[0] ** 2), special.chdtrc(n_cosines, (sums**2).sum(axis=0))
        p_values = _TWO_TESTS * np.minimum(steady, moving)
        discoveries = int(np.sum(stats.false_discovery_control(np.fmin(p_values, 1)) <= _FALSE_DISCOVERY_RATE))
        level = _FALSE_DISCOVERY_RATE * max(discoveries, 1) / len(p_values)
        graph = np.zeros((size, size), dtype=bool)
        graph[pairs] = p_values <= level
        family = shared = SharedGraph(graph=graph | graph.T)
    cut = -special.ndtri(level / 2)
    borderline = np.abs(-special.ndtri(np.minimum(p_values, 1) / 2) - cut) < _DENSITY_WIDTH / 2
    return shared, float(cut * borderline.sum() / _DENSITY_WIDTH)


def _z_scores(matrix: Matrix, block: Moments) -> Array:
    """Return each entry of the precision after one Newton step towards the block, in standard errors."""
    covariance = matrix.dense()
    information = np.outer(covariance.diagonal(), covariance.diagonal()) + covariance**2
    excess = np.where(block.dense == 0, 0, covariance - block.dense)  # a pair that is never seen together says nothing
    return (matrix.dense("precision") * information + excess) * np.sqrt(block.n_effective / information)
