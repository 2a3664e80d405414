"""A fitted covariance applied to vectors and maps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.data.complex_rows import align_complex_vectors
from covtide.data.layout import Layout
from covtide.data.lookup import names_one_variable, variable_position
from covtide.data.vectors import Vectors, align_vectors
from covtide.matrices.base import Matrix
from covtide.matrices.hermitian import Hermitian


class Products:
    """The methods that take one value for each variable. None forms a p × p matrix where the estimate is structured."""

    layout_: Layout
    _fitted_matrix: Callable[[], Matrix]
    _any_matrix: Callable[[], Matrix | Hermitian]

    def _operands(self, b: Any) -> tuple[Matrix | Hermitian, Vectors]:
        matrix = self._any_matrix()
        return matrix, align_complex_vectors(b, self.layout_) if isinstance(matrix, Hermitian) else align_vectors(
            b, self.layout_
        )

    def dot(self, b: Any) -> Any:
        """Multiply by the estimated covariance Σ.

        Parameters
        ----------
        b : array-like of shape (p,) or (p, k), or DataArray
            One vector, or k as columns. The labels of a Series, DataFrame or dict are matched to the variables. A map
            lies on the fitted grid, and may have one more dimension.

        Returns
        -------
        ndarray, Series, DataFrame or DataArray
            Σb, in the order of the fitted variables, and labelled if b is.
        """
        matrix, vectors = self._operands(b)
        return vectors.labelled(matrix.dot(vectors.kept))

    def solve(self, b: Any) -> Any:
        """Solve Σx = b for the estimated covariance Σ, without forming its inverse.

        Parameters
        ----------
        b : array-like of shape (p,) or (p, k), or DataArray
            One vector, or k as columns. The labels of a Series, DataFrame or dict are matched to the variables. A map
            lies on the fitted grid, and may have one more dimension.

        Returns
        -------
        ndarray of shape (p,) or (p, k), or DataArray
            Σ⁻¹b, in the order of the fitted variables. A map gives a map.
        """
        matrix, vectors = self._operands(b)
        solved = matrix.solve(vectors.kept)
        return vectors.labelled(solved) if vectors.kind == "map" else self.layout_.expand(solved)

    def correlation_with(self, b: Any) -> Any:
        """Return the correlation of each variable with one of them, or with a weighted sum of them.

        Parameters
        ----------
        b : label, coordinates or weights
            One variable: its label, its position if no label is a number, or on a grid the coordinates of a point, as
            ``{"lat": 0, "lon": 210}`` or ``(0, 210)``, which stand for the nearest cell. Or weights, in any form that
            ``dot`` takes; labelled ones may leave variables out, and a map may be NaN or cover only a region.

        Returns
        -------
        ndarray, Series, DataFrame or DataArray
            One value for each variable and each set of weights, labelled like the fit. It is 0 for a constant variable.
        """
        matrix, layout = self._fitted_matrix(), self.layout_
        if names_one_variable(b, layout):
            vectors = Vectors(1.0 * (np.arange(layout.size) == variable_position(b, layout)), layout)
        else:
            vectors = align_vectors(b, layout, partial=True)
        weights = vectors.kept
        covariances = matrix.dot(weights)
        variances: Array = np.sum(weights * covariances, axis=0)
        if not np.all(variances > 0):
            raise ValueError(
                "b has no variance under this estimate, so it has no correlations. "
                "It must give weight to some variable that is not in excluded_."
            )
        correlations = (covariances.T / np.sqrt(matrix.diagonal())).T / np.sqrt(variances)
        return vectors.like_fit().labelled(np.clip(correlations, -1, 1))
