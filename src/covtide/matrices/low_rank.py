"""A few factors on top of another matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix, Side, symmetrized
from covtide.matrices.explicit import Diagonal
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.products import squared_norms
from covtide.matrices.strongest import by_tiles


@dataclass(frozen=True, eq=False)
class LowRank(Matrix):
    """Σ = FFᵀ + base, with `factors` F of shape (p, k). Solves cost O(pk), by Woodbury's identity."""

    factors: Array
    base: Matrix

    @cached_property
    def _woodbury(self) -> tuple[Array, float]:
        """G with Σ⁻¹ = base⁻¹ − GGᵀ, and log det(I + Fᵀ base⁻¹ F)."""
        solved = self.base.solve(self.factors)
        core = Cholesky(np.eye(solved.shape[1]) + self.factors.T @ solved)
        return solved @ np.linalg.inv(core.lower).T, core.log_det

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def log_det(self) -> float:
        return self.base.log_det + self._woodbury[1]

    def dot(self, b: Array) -> Array:
        return self.base.dot(b) + self.factors @ (self.factors.T @ b)

    def solve(self, b: Array) -> Array:
        correction = self._woodbury[0]
        return self.base.solve(b) - correction @ (correction.T @ b)

    def diagonal(self) -> Array:
        return self.base.diagonal() + squared_norms(self.factors)

    def scaled(self, scale: Array) -> "LowRank":
        return LowRank(self.factors * scale[:, None], self.base.scaled(scale))

    def _strongest(self) -> sparse.coo_array:
        precision = self.base.sparse_inverse()
        return super()._strongest() if precision is None else by_tiles(precision, self._woodbury[0])

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        level = self.base.diagonal() if isinstance(self.base, Diagonal) else None
        if level is None or np.ptp(level) > 1e-14 * level.max() or not 0 < self.factors.shape[1] < self.size:
            return super().eigenpairs(count)
        # A constant diagonal shifts the spectrum of FFᵀ, which is that of the small FᵀF.
        strengths, rotation = np.linalg.eigh(self.factors.T @ self.factors)
        leading = np.flatnonzero(strengths > 1e-13 * strengths[-1])[::-1][:count]
        others = np.random.default_rng(0).standard_normal((self.size, count - len(leading)))
        vectors = np.linalg.qr(np.c_[self.factors @ rotation[:, leading], others])[0]
        return np.pad(strengths[leading], (0, others.shape[1])) + level[0], vectors

    def _dense(self, side: Side) -> Array:
        if side == "covariance":
            return symmetrized(self.base.dense() + self.factors @ self.factors.T)
        correction = self._woodbury[0]
        return symmetrized(self.base.dense("precision") - correction @ correction.T)
