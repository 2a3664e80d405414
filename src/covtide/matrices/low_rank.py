"""A few factors on top of another matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix, Side, symmetrized
from covtide.matrices.factorizations import Cholesky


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
        return self.base.diagonal() + np.einsum("jk,jk->j", self.factors, self.factors)

    def scaled(self, scale: Array) -> "LowRank":
        return LowRank(self.factors * scale[:, None], self.base.scaled(scale))

    def _dense(self, side: Side) -> Array:
        if side == "covariance":
            return symmetrized(self.base.dense() + self.factors @ self.factors.T)
        correction = self._woodbury[0]
        return symmetrized(self.base.dense("precision") - correction @ correction.T)
