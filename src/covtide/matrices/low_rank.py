"""A low-rank update of another matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.matrices import strongest
from covtide.matrices.base import Matrix, NotDefiniteError, Side, symmetrized
from covtide.matrices.explicit import Diagonal
from covtide.matrices.factorizations import Cholesky


@dataclass(frozen=True, eq=False)
class LowRank(Matrix):
    """Σ = FJFᵀ + base, with `factors` F of shape (p, k). Solves cost O(pk), by Woodbury's identity.

    J is the diagonal of `signs`, each 1 or −1; None means all 1.
    """

    factors: Array
    base: Matrix
    signs: Array | None = None

    @property
    def factor_signs(self) -> Array:
        """The diagonal of J."""
        return np.ones(self.factors.shape[1]) if self.signs is None else self.signs

    def flattened(self) -> "LowRank":
        """Return the same matrix with the factors of a low-rank base among its own."""
        factors, signs, base = self.factors, self.factor_signs, self.base
        if isinstance(base, LowRank):
            factors, signs, base = np.c_[base.factors, factors], np.r_[base.factor_signs, signs], base.base
        return LowRank(factors, base, signs if (signs < 0).any() else None)

    @cached_property
    def _woodbury(self) -> tuple[Array, Array, float]:
        """G and signs K with Σ⁻¹ = base⁻¹ − GKGᵀ, and log |det(J + Fᵀ base⁻¹ F)|."""
        solved = self.base.solve(self.factors)
        core = np.diag(self.factor_signs) + self.factors.T @ solved
        if self.signs is None:
            factor = Cholesky(core)
            return solved @ np.linalg.inv(factor.lower).T, self.factor_signs, factor.log_det
        scale = np.sqrt(np.abs(core.diagonal()) + 1)
        values, vectors = np.linalg.eigh(core / np.outer(scale, scale))
        if not values.all() or np.sign(values).sum() != self.signs.sum():  # Haynsworth's inertia formula
            raise NotDefiniteError
        log_det = np.log(np.abs(values)).sum() + 2 * np.log(scale).sum()
        return solved / scale @ (vectors / np.sqrt(np.abs(values))), np.sign(values), float(log_det)

    def inverse_factors(self) -> tuple[Array, Array]:
        """Return G and the signs K with Σ⁻¹ = base⁻¹ − GKGᵀ."""
        return self._woodbury[:2]

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def log_det(self) -> float:
        return self.base.log_det + self._woodbury[2]

    def dot(self, b: Array) -> Array:
        return self.base.dot(b) + self.factors @ (b.T @ self.factors * self.factor_signs).T

    def solve(self, b: Array) -> Array:
        correction, signs, _ = self._woodbury
        return self.base.solve(b) - correction @ (b.T @ correction * signs).T

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        """Orthonormal U and positive s, such that I + U(s² − 1)Uᵀ is Σ after the base has whitened it."""
        basis, triangle = np.linalg.qr(self.base.whiten(self.factors))
        values, rotation = np.linalg.eigh(triangle * self.factor_signs @ triangle.T)
        if (values <= -1).any():
            raise NotDefiniteError
        return basis @ rotation, np.sqrt(1 + values)

    def color(self, b: Array) -> Array:
        vectors, stretches = self._whitened
        return self.base.color(b + vectors @ (b.T @ vectors * (stretches - 1)).T)

    def whiten(self, b: Array) -> Array:
        (vectors, stretches), b = self._whitened, self.base.whiten(b)
        return b + vectors @ (b.T @ vectors * (1 / stretches - 1)).T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        if (self.factor_signs < 0).any():
            return super().draw(count, rng)
        return self.base.draw(count, rng) + self.factors @ rng.standard_normal((count, self.factors.shape[1])).T

    def diagonal(self) -> Array:
        return self.base.diagonal() + np.einsum("jk,jk,k->j", self.factors, self.factors, self.factor_signs)

    def scaled(self, scale: Array) -> "LowRank":
        return LowRank(self.factors * scale[:, None], self.base.scaled(scale), self.signs)

    def graph(self) -> sparse.coo_array:
        precision = self.base.sparse_inverse() if self.size > strongest.MOST_LISTED else None
        return super().graph() if precision is None else strongest.by_tiles(precision, *self.inverse_factors())

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        level = self.base.diagonal() if isinstance(self.base, Diagonal) and self.signs is None else None
        if level is None or np.ptp(level) > 1e-14 * level.max() or not 0 < self.factors.shape[1] < self.size:
            return super().eigenpairs(count)
        # A constant diagonal shifts the spectrum of FFᵀ, which is that of the small FᵀF.
        eigenvalues, rotation = np.linalg.eigh(self.factors.T @ self.factors)
        leading = np.flatnonzero(eigenvalues > 1e-13 * eigenvalues[-1])[::-1][:count]
        others = np.random.default_rng(0).standard_normal((self.size, count - len(leading)))
        vectors = np.linalg.qr(np.c_[self.factors @ rotation[:, leading], others])[0]
        return np.pad(eigenvalues[leading], (0, others.shape[1])) + level[0], vectors

    def _dense(self, side: Side) -> Array:
        if side == "covariance":
            return symmetrized(self.base.dense() + self.factors * self.factor_signs @ self.factors.T)
        correction, signs, _ = self._woodbury
        return symmetrized(self.base.dense("precision") - correction * signs @ correction.T)
