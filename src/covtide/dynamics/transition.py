"""The coefficients of a vector autoregression, in a form that needs no p × p matrix, and what follows from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.dynamics.kernels import add_own_lags
from covtide.matrices.base import symmetrized
from covtide.matrices.strongest import LargestWeights
from covtide.moments.columns import blocks, strips
from covtide.solvers.errors import ConvergenceError

_POWER = 16  # of the companion matrix, which spreads out the moduli of its largest eigenvalues for Arnoldi's method
_KRYLOV_VECTORS = 40  # beyond twice the eigenvalues wanted
_NEGLIGIBLE = 1e-9  # an entry of a power of the companion matrix whose square no longer changes a covariance


def lagged(values: Array, rows: Array, lags: range) -> Array:
    """Return the rows that lie so many rows before each of `rows`, side by side."""
    earlier = values.take(rows[:, None] - np.array(lags, dtype=int), axis=0)
    return earlier.reshape(len(rows), len(lags) * values.shape[1])


@dataclass(frozen=True, eq=False)
class Transition:
    """The prediction of a row is Σ_k own[k] · x(t − k − 1) + (links + loadings @ filters) @ past.

    `own` is lags × p. `past` is the latest rows side by side, newest first, and may reach less far back than `own`.
    """

    own: Array
    links: sparse.csr_array
    loadings: Array
    filters: Array

    @classmethod
    def of(
        cls, own: Array, links: sparse.csr_array | None = None, factors: tuple[Array, Array] | None = None
    ) -> "Transition":
        """Build from the parts that are not zero."""
        p, width = own.shape[1], links.shape[1] if links is not None else factors[1].shape[1] if factors else 0
        factors = factors or (np.zeros((p, 0)), np.zeros((0, width)))
        if len(factors[1]) > p:  # their product is smaller
            factors = np.eye(p), factors[0] @ factors[1]
        return cls(own, sparse.csr_array((p, width)) if links is None else links, *factors)

    @property
    def lags(self) -> int:
        return len(self.own)

    @property
    def size(self) -> int:
        return self.own.shape[1]

    @property
    def cross_lags(self) -> int:
        """How far back a series depends on the others."""
        return self.links.shape[1] // self.size

    def require_size(self, p: int) -> None:
        """Refuse parts that do not fit p series, as in a damaged file. Compiled code trusts their shapes."""
        width, rank = self.links.shape[1], len(self.filters)
        shapes = self.own.shape[1:], self.links.shape, self.loadings.shape, self.filters.shape
        if shapes != ((p,), (p, width), (p, rank), (rank, width)) or width > self.own.size:
            raise ValueError(f"The coefficients of this autoregression do not fit {p} variables.")

    def _cross(self, past: Array) -> Array:
        result = past @ self.filters.T @ self.loadings.T
        return result + (self.links @ past.T).T if self.links.nnz else result

    def predict(self, values: Array, rows: Array) -> Array:
        """Predict some rows of a centred, complete table from the rows before them."""
        self.require_size(values.shape[1])
        result, lags = np.zeros((len(rows), self.size)), range(1, self.cross_lags + 1)
        for part in strips(result.shape) if lags else ():
            result[part] = self._cross(lagged(values, rows[part], lags))
        add_own_lags(values, rows, np.ascontiguousarray(self.own), result)
        return result

    def next(self, states: Array) -> Array:
        """Predict the row after each state. `states` is m × lags × p, newest first."""
        past = states[:, : self.cross_lags].reshape(len(states), -1)
        return np.einsum("mkj,kj->mj", states, self.own) + self._cross(past)

    def advance(self, states: Array) -> Array:
        """Return the states one row later, with no innovation."""
        return np.concatenate([self.next(states)[:, None], states[:, :-1]], axis=1)

    def responses(self, states: Array) -> Iterator[Array]:
        """Yield the newest row of each state, and then the rows that follow it with no innovation."""
        while True:
            checkpoint()
            yield states[:, 0]
            states = self.advance(states)

    def strongest(self) -> tuple[Array, Array, Array]:
        """Return the target, column and value of the largest coefficients that are not zero, largest first."""
        largest = LargestWeights()
        for part in blocks((self.own.size, self.size)):
            block = self.dense(part)
            rows, columns = np.nonzero(abs(block) > largest.least)
            largest.add(rows + part.start, columns, block[rows, columns])
        targets, columns, values = largest.entries()
        order = np.argsort(-abs(values), kind="stable")
        return targets[order], columns[order], values[order]

    def dense(self, targets: slice = slice(None)) -> Array:
        """Return the coefficients of some targets, as targets × (lags · p)."""
        p, rows = self.size, np.arange(self.size)[targets]
        remedy = "Use edges(), predict() or forecast(), which work on the structured form."
        require(24 * len(rows) * p * self.lags, f"The dense coefficients of {p:,} variables", remedy)
        result = np.zeros((len(rows), self.lags * p))
        result[:, : self.links.shape[1]] = self.links[targets].toarray() + self.loadings[targets] @ self.filters
        result.reshape(len(rows), self.lags, p)[np.arange(len(rows)), :, rows] += self.own[:, targets].T
        return result

    def companion(self) -> Array:
        """Return the matrix that takes a flattened state to the next."""
        width = self.lags * self.size
        return np.vstack([self.dense(), np.eye(width - self.size, width)])

    def padded(self, lags: int) -> "Transition":
        """Return the same process, written with at least so many lags."""
        return replace(self, own=np.pad(self.own, ((0, max(lags - self.lags, 0)), (0, 0))))

    def damped(self, factor: float) -> "Transition":
        """Multiply every eigenvalue by a factor, which keeps the periods, the patterns and the zeros."""
        powers = factor ** np.arange(1, self.lags + 1)
        columns = np.repeat(powers[: self.cross_lags], self.size)
        links = sparse.csr_array(self.links.multiply(columns[None]))
        return replace(self, own=self.own * powers[:, None], links=links, filters=self.filters * columns)

    def _arnoldi(self, count: int, power: int, tol: float) -> tuple[Array, Array]:
        def apply(vector: Array) -> Array:
            checkpoint()
            states = vector.reshape(1, *self.own.shape)
            for _ in range(power):
                states = self.advance(states)
            return states.ravel()

        width = self.own.size
        start, operator = (
            np.random.default_rng(0).standard_normal(width),
            LinearOperator((width,) * 2, apply, dtype=float),
        )
        try:
            return eigs(operator, count, v0=start, ncv=min(width, 2 * count + _KRYLOV_VECTORS), tol=tol)
        except ArpackNoConvergence as error:
            raise ConvergenceError("The leading modes lie too close together to be found. Use fewer lags.") from error

    def radius(self) -> float:
        """Return the largest modulus of an eigenvalue. The process is stable if that is below 1."""
        if self.own.size <= cutoffs.MOST_ALWAYS_DECOMPOSED:
            return float(abs(np.linalg.eigvals(self.companion())).max())
        return float(abs(self._arnoldi(2, _POWER, 1e-4)[0]).max() ** (1 / _POWER))

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        """Return the eigenvalues of largest modulus, one of each conjugate pair, and their patterns as rows."""
        if self.own.size <= max(cutoffs.MOST_CUBIC_PER_TRIAL, 8 * count):
            require(64 * self.own.size**2, f"Finding {count:,} modes", "Ask for fewer.")
            values, vectors = np.linalg.eig(self.companion())
        else:
            values, vectors = self._arnoldi(2 * count, 1, 1e-8)
        order = np.argsort(-abs(values), kind="stable")
        order = order[(values[order].imag >= 0) & (abs(values[order]) > _NEGLIGIBLE)][:count]
        return values[order].astype(complex), vectors[: self.size, order].T.astype(complex)

    def autocovariances(self, innovations: Callable[[], Array]) -> Iterator[Array]:
        """Iterate over cov(x(t + k), x(t)) from k = 0. `innovations()` returns the covariance of the innovations."""
        p, width = self.size, self.own.size
        what = f"The autocovariance of {p:,} variables at {self.lags} lags"
        require(40 * width**2, what, "Fit fewer variables, such as the scores of an EOF, or fewer lags.")
        covariance, power = np.zeros((width, width)), self.companion()
        covariance[:p, :p] = innovations()
        while abs(power).max() > _NEGLIGIBLE:  # each pass doubles the number of past innovations in the sum
            checkpoint()
            covariance += power @ covariance @ power.T
            power = power @ power
        return (rows.T for rows in self.responses(symmetrized(covariance)[:p].reshape(p, self.lags, p)))
