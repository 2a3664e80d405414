"""Norms of a structured matrix, or of a difference of two, without making it dense."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank

_BLOCK_CELLS = 2**21


def shape_of(operand: Any) -> tuple[int, int]:
    return (operand.size, operand.size) if isinstance(operand, Matrix) else operand.shape


class Difference:
    """A matrix, or a difference of two, as explicit + F·diag(signs)·Fᵀ + terms known only by their products."""

    def __init__(self, *terms: Any) -> None:
        self.shape = shape_of(terms[0])
        self.factors, self.signs = np.zeros((self.shape[0], 0)), np.zeros(0)
        self.implicit: list[tuple[int, Matrix]] = []
        explicit = []
        for sign, term in zip((1, -1), terms, strict=False):
            while isinstance(term, LowRank):
                self.factors = np.hstack([self.factors, term.factors])
                self.signs = np.append(self.signs, sign * term.factor_signs)
                term = term.base
            if isinstance(term, Diagonal):
                term = sparse.diags_array(term.variances, format="csr")
            elif isinstance(term, Explicit) and term.side == "covariance":
                term = term.values
            if isinstance(term, Matrix):
                self.implicit.append((sign, term))
            else:
                explicit.append(sign * term)
        self.explicit = reduce(add, explicit) if explicit else sparse.csr_array(self.shape)
        self.is_explicit = not self.implicit and not len(self.signs)

    def dot(self, b: Array, transpose: bool = False) -> Array:
        """Multiply by a square matrix or its transpose. Only the explicit part can be asymmetric."""
        product = (self.explicit.T if transpose else self.explicit) @ b
        product = product + self.factors @ (self.signs * (b.T @ self.factors)).T
        return sum((sign * term.dot(b) for sign, term in self.implicit), product)

    def blocks(self, transpose: bool = False) -> Iterator[tuple[slice, Array]]:
        """Yield the entries of a square matrix densely, a few columns at a time."""
        p = self.shape[0]
        explicit = self.explicit.T if transpose else self.explicit
        width = max(1, _BLOCK_CELLS // p)
        for start in range(0, p, width):
            part = slice(start, min(start + width, p))
            block = self.factors @ (self.factors[part] * self.signs).T + explicit[:, part]
            for sign, term in self.implicit:
                block += sign * term.dot(np.eye(p, part.stop - start, -start))
            yield part, block

    def dense(self) -> Array:
        return np.zeros(self.shape) + self.explicit if self.is_explicit else np.hstack([b for _, b in self.blocks()])

    def column_norms(self, order: float, transpose: bool = False) -> Array:
        if not self.is_explicit:
            return np.concatenate([np.linalg.norm(block, order, axis=0) for _, block in self.blocks(transpose)])
        norm: Any = sparse.linalg.norm if sparse.issparse(self.explicit) else np.linalg.norm
        return np.ravel(norm(self.explicit, order, axis=int(transpose)))

    def entrywise_norm(self, order: float) -> float:
        if not order >= 1:
            raise ValueError(f"order must be at least 1 to give a norm; got {order}.")
        if order == 2 and len(self.signs) and not self.implicit and sparse.issparse(self.explicit):
            # Expand the square, which takes O(p) time and not O(p²).
            basis, triangle = np.linalg.qr(self.factors)
            core = triangle * self.signs @ triangle.T
            cross = np.vdot(core, basis.T @ (self.explicit @ basis))
            return float(np.sqrt(max(0, np.sum(self.explicit.data**2) + 2 * cross + np.sum(core**2))))
        return float(np.linalg.norm(self.column_norms(order), order))

    def operator_norm(self, r: float, s: float) -> float:
        if r == 1 and s >= 1:
            return float(self.column_norms(s).max())
        if s == np.inf and r > 1:
            return float(self.column_norms(1 / (1 - 1 / r), transpose=True).max())
        if not r == s == 2:
            raise ValueError(f"The ({r}, {s}) norm cannot be computed; choose (2, 2), (1, s) or (r, inf), from 1 up.")
        if min(self.shape) <= cutoffs.MOST_ALWAYS_DECOMPOSED:
            return float(np.linalg.norm(self.dense(), 2))
        products = self.dot, partial(self.dot, transpose=True)
        operator = self.explicit if self.is_explicit else LinearOperator(self.shape, *products, dtype=float)
        start = np.random.default_rng(0).standard_normal(self.shape[1])
        if not (operator @ start).any():  # Lanczos cannot start on a zero matrix
            return 0.0
        return float(svds(operator, 1, tol=1e-3, v0=start[: min(self.shape)], return_singular_vectors=False)[0])
