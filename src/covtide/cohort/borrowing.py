"""A subject's estimate, drawn towards the population's.

Subjects differ from their population in three ways, which are fitted in turn: in the units of each variable, in the
strengths of the population's own links, and a little in everything else.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.glasso import Glasso
from covtide.fitting.gaps import DenseCompletion
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.explicit import Explicit
from covtide.moments.base import GivenMoments, Moments
from covtide.preprocess.preparation import Prepared

_UNIT_STEPS, _UNIT_TOLERANCE = 200, 1e-4  # far below the sampling error of a standard deviation
_CG_STEPS, _CG_TOLERANCE = 40, 0.01  # the step is a noisy estimate, so a rough solution loses nothing
_DIAGONAL_SPREAD = 0.5  # of a diagonal entry of the precision; wide, so that the rows decide
# The power of the population's covariance that the ridge whitens by. At 0 it keeps strong modes as measured, and at 1
# it shrinks all directions alike. Simulated cohorts did best near 0.3, and real scans near 0.6.
_WHITENING = 0.45
_FILLING_ROWS, _FILLING_STEPS = 1.5, 5  # prior rows for each variable, which keep EM from overfitting; and its steps


def fitted_units(sample: Array, population: Matrix) -> Array:
    """Return the factor for each variable that makes a sample covariance most likely under the population.

    Standard deviations would not do: they swing with a few strong modes, and upset every tight relation.
    """
    products = population.dense("precision") * sample
    own, factors = products.diagonal(), sample.diagonal() ** -0.5
    for _ in range(_UNIT_STEPS):
        others = products @ factors - own * factors
        # Each solves its own likelihood equation. All move at once, so each goes half of the way.
        step = ((np.sqrt(others**2 + 4 * own) - others) / (2 * own) - factors) / 2
        factors = factors + step
        if np.abs(step / factors).max() < _UNIT_TOLERANCE:
            break
    return factors


def with_own_strengths(sample: Array, n_rows: float, population: Matrix, spread: float) -> Array:
    """Return the population's covariance after one Newton step to the posterior mode of the precision.

    Under the prior, each link differs between subjects by the share `spread` of its size, so absent links stay absent.
    """
    covariance, precision, p = population.dense(), population.dense("precision"), population.size
    if not spread:
        return covariance
    prior = np.sqrt(n_rows) * np.abs(precision) * np.where(np.eye(p, dtype=bool), _DIAGONAL_SPREAD, spread)
    curvature = 1 + prior**2 * (np.outer(covariance.diagonal(), covariance.diagonal()) + covariance**2)

    def hessian(change: Array) -> Array:
        return change + (prior * (covariance @ (prior * change.reshape(p, p)) @ covariance)).ravel()

    system = LinearOperator((p * p, p * p), hessian, dtype=float)
    diagonal = LinearOperator(system.shape, lambda change: change / curvature.ravel(), dtype=float)
    change = cg(system, (prior * (covariance - sample)).ravel(), rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=diagonal)[0]
    root = np.linalg.cholesky(covariance)
    values, vectors = np.linalg.eigh(root.T @ (prior * change.reshape(p, p)) @ root)
    # A fall in precision is applied as the like rise in variance, which keeps the result definite.
    root = root @ vectors * (1 + np.abs(values)) ** (-np.sign(values) / 2)
    return root @ root.T


def ridge_precisions(sample: Array, target: Array, penalties: list[float]) -> list[Array]:
    """Minimise tr(SΘ) − log det Θ + penalty·‖Θ − target⁻¹‖²/2 in partly whitened variables, for each penalty.

    The solution takes one eigendecomposition (van Wieringen and Peeters 2016).
    """
    values, vectors = np.linalg.eigh(target)
    whitener, centre = vectors * values ** (-_WHITENING / 2), values ** (_WHITENING - 1)
    whitened, found = whitener.T @ sample @ whitener, []
    for penalty in np.divide(penalties, np.median(centre) ** 2):
        shifts, axes = np.linalg.eigh(whitened - penalty * np.diag(centre))
        larger = np.abs(shifts) / 2 + np.sqrt(shifts**2 / 4 + penalty)
        root = whitener @ axes / np.sqrt(np.where(shifts > 0, larger, penalty / larger))
        found.append(root @ root.T)
    return found


def borrowed_precisions(moments: Moments, population: Matrix, spread: float, prior_rows: list[float]) -> list[Array]:
    """Return a subject's precision where the population counts as each of so many rows."""
    sample = (moments.definite if moments.indefinite else moments).dense
    units = np.outer(*[fitted_units(sample, population)] * 2)
    target = with_own_strengths(sample * units, moments.n_effective, population, spread)
    penalties = [rows / moments.n_effective for rows in prior_rows]
    return [precision * units for precision in ridge_precisions(sample * units, target, penalties)]


def completed(prepared: Prepared, weights: Array, pairwise: Moments, population: Matrix) -> Moments:
    """Return the expected moments of some gappy rows, by EM under middling borrowing, before any has been chosen."""
    rows, moments = DenseCompletion(prepared, weights, pairwise), pairwise
    for _ in range(_FILLING_STEPS):
        precision = borrowed_precisions(moments, population, 0.0, [_FILLING_ROWS * pairwise.size])[0]
        moments = rows.moments(Explicit(precision, "precision"))
    return moments


def on_graph(matrix: Matrix, graph: Array) -> Matrix:
    """Return the nearest matrix in Stein loss whose precision is zero outside a graph. It has the same variances."""
    exact = GivenMoments(matrix.dense(), np.zeros(matrix.size), np.inf)
    return Glasso(value=np.where(graph, 0.0, np.inf)).estimate(exact).matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Borrowing(Family):
    """Average a borrowed precision, with the weight `value`, and the subject's `own` estimate, as tuned for `own_rows`.

    `population` holds correlations. With a `graph`, the result is put `on_graph`.
    """

    population: Matrix
    spread: float
    prior_rows: float
    own: Family | None = None
    own_rows: float = 1.0
    graph: Array | None = None

    name = "cohort"
    setting = "weights"

    @property
    def restores(self) -> Restores:  # type: ignore[override]
        return Restores.MODES if self.graph is None else Restores.GRAPH

    @property
    def fixed_by_user(self) -> bool:
        return False

    @property
    def lacks_own(self) -> bool:
        """Whether `own` is still to be tuned, for each subject apart."""
        return self.own is None and self.value < 1

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        precision, own = np.zeros((moments.size, moments.size)), None
        if self.value > 0:
            precision += self.value * borrowed_precisions(moments, self.population, self.spread, [self.prior_rows])[0]
        if self.own is not None:
            own = self.own.for_share(moments.n_rows / self.own_rows).rough().estimate(moments, start and start.state)
            precision += (1 - self.value) * own.matrix.dense("precision")
        matrix: Matrix = Explicit(symmetrized(precision), "precision")
        if self.graph is not None:
            matrix = on_graph(matrix, self.graph)
        return Estimate(matrix, state=own)

    def settings(self) -> dict[str, Any]:
        weights = {"borrowed": self.value, "own": round(1 - self.value, 12)}
        settings = {"weights": weights, "prior_rows": self.prior_rows, "link_spread": self.spread}
        if self.own is not None:
            settings["own"] = {"method": self.own.name, **self.own.settings()}
        elif self.lacks_own:
            settings["own"] = "tuned for each subject"
        return settings | {"shared_graph": self.graph is not None}
