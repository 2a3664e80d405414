"""What a fitted estimate offers, with its labels back on."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import NotFittedError

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.complex_rows import align_complex
from covtide.data.labelling import like_rows, new_rows
from covtide.data.layout import Layout
from covtide.data.table import align
from covtide.estimators.imputing import Imputing
from covtide.estimators.parameters import one_of
from covtide.estimators.products import Products
from covtide.matrices.base import Matrix, Side
from covtide.matrices.gaussian import log_likelihood, squared_distances
from covtide.matrices.hermitian import Hermitian, refuse_complex, side_by_side
from covtide.matrices.imputation import conditional_mean

if TYPE_CHECKING:
    import xarray as xr

KINDS = ("covariance", "correlation", "precision", "partial-correlation")


def edge_frame(layout: Layout, graph: sparse.coo_array, most: int | None = None) -> pd.DataFrame:
    """Return a graph on the kept variables, or `most` of its edges, as a labelled table, strongest edge first."""
    keys = -np.abs(graph.data)
    order = np.arange(len(keys)) if most is None or most >= len(keys) else np.sort(np.argpartition(keys, most)[:most])
    order = order[np.argsort(keys[order], kind="stable")]
    source, target = (layout.names(layout.kept[end[order]]).to_flat_index() for end in (graph.row, graph.col))
    weights = graph.data[order]
    columns = (
        {"weight": np.abs(weights), "phase": np.angle(weights)} if np.iscomplexobj(weights) else {"weight": weights}
    )
    return pd.DataFrame({"source": source, "target": target, **columns})


class GraphResults:
    """The graph of a fit. It rests on `matrix_`, the structured estimate for the kept variables, and `layout_`."""

    matrix_: Matrix
    layout_: Layout

    def _any_matrix(self) -> Matrix | Hermitian:
        if "matrix_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.matrix_

    def _fitted_matrix(self) -> Matrix:
        """Return the estimate, which must be real."""
        return refuse_complex(self._any_matrix())

    def _graph_matrix(self) -> Matrix:
        """Return the matrix whose graph is that of the fit."""
        return self._fitted_matrix()

    def edges(self) -> pd.DataFrame:
        """List the edges of the estimate, strongest first.

        Of a dense or low-rank estimate with over 2,000 variables, only the million strongest are listed.

        Returns
        -------
        DataFrame
            ``source``, ``target`` and ``weight`` for each edge. The weight is the partial correlation, or for
            thresholding and tapering the correlation. A factor model with a ``residual`` lists that one's edges.
            For complex rows the weight is the modulus, and ``phase`` is the angle in radians.
        """
        matrix = self._any_matrix()
        graph = (matrix if isinstance(matrix, Hermitian) else self._graph_matrix()).graph()
        return edge_frame(self.layout_, graph)


class CovarianceResults(GraphResults, Imputing, Products):
    """The attributes and methods of a fitted covariance."""

    location_: Array
    # Under scikit-learn's metadata routing, held-out rows are then scored as the others were fitted.
    __metadata_request__score: ClassVar = {"groups": True, "confounds": True}

    def _full(self, side: Side) -> Array:
        matrix = self._any_matrix()
        built = vars(self).setdefault("_dense", {})
        if side not in built:
            # A copy, so that changing it cannot change what solve and score return.
            kept, constant = matrix.dense(side).copy(), self.layout_.constant
            built[side] = self.layout_.expand(kept, axes=(0, 1))
            if side == "covariance" and len(constant):
                built[side][constant, constant] = self.layout_.constant_share * kept.diagonal().min()
        return built[side]

    def _sparse(self, side: Side) -> sparse.csr_array:
        held = self._any_matrix().held_sparse(side)
        if held is None:
            raise AttributeError(f"This {type(self).__name__} has no sparse {side} matrix; use {side}_.")
        return self.layout_.expand_sparse(held)

    @property
    def covariance_(self) -> Array:
        """The covariance matrix, of shape (p, p), built on first use. A constant's tiny variance keeps it definite."""
        return self._full("covariance")

    @property
    def precision_(self) -> Array:
        """Its inverse, built on first use."""
        return self._full("precision")

    @property
    def sparse_covariance_(self) -> sparse.csr_array:
        """The covariance as a CSR array, where the method makes it sparse."""
        return self._sparse("covariance")

    @property
    def sparse_precision_(self) -> sparse.csr_array:
        """The precision as a CSR array, where the method makes it sparse."""
        return self._sparse("precision")

    def get_precision(self) -> Array:
        """Return ``precision_``, as scikit-learn's covariance estimators do.

        Returns
        -------
        ndarray of shape (p, p)
            The precision matrix.
        """
        return self.precision_

    def _deviations(self, X: Any, groups: Any = None, confounds: Any = None) -> tuple[Array, Array]:
        """Return the deviations of the rows that can be scored, and which those are. Complex ones are in parts."""
        is_complex = isinstance(self._any_matrix(), Hermitian)
        X, confounds = (X, confounds) if is_complex else self._split_confounds(X, confounds)
        rows, index = (align_complex if is_complex else align)(X, self.layout_, type(self).__name__)
        location = self.location_[self.layout_.kept]
        deviations = self._adjusted(rows, index, location, groups, confounds) - location
        scorable = ~np.isnan(deviations).all(axis=1) | np.isnan(rows).all(axis=1)
        deviations = side_by_side(deviations) if is_complex else deviations
        return deviations if scorable.all() else deviations[scorable], scorable

    def _density_matrix(self) -> Matrix:
        """Return the covariance of what `_deviations` gives."""
        matrix = self._any_matrix()
        return matrix.real_form if isinstance(matrix, Hermitian) else matrix

    def score(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> float:
        """Return the mean Gaussian log-likelihood of the rows of X.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            New rows. One with missing values is scorable on its observed cells.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            A group of the fit keeps its fitted mean, and a new one gets its own. By default the mean is ``location_``.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are subtracted first.

        Returns
        -------
        float
            The mean over the rows, less any that lacks a confound or is the only one of a new group.
        """
        deviations, scorable = self._deviations(X, groups, confounds)
        if len(scorable) and not scorable.any():
            raise ValueError("No row can be scored: each lacks a confound, or is the only one of a new group.")
        return float(log_likelihood(self._density_matrix(), deviations).mean())

    def mahalanobis(self, X: Any, groups: Any = None, confounds: Any = None) -> Array:
        """Return the squared Mahalanobis distance of each row of X from the fitted mean.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            New rows. One with missing values is scorable on its observed cells.
        groups : array-like of shape (n,), optional
            A group of the fit keeps its fitted mean, and a new one gets its own. By default the mean is ``location_``.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are subtracted first.

        Returns
        -------
        ndarray of shape (n,)
            The squared distances. A row that lacks a confound, or is the only one of a new group, gets NaN.
        """
        deviations, scorable = self._deviations(X, groups, confounds)
        distances = np.full(len(scorable), np.nan)
        if scorable.any():
            distances[scorable] = squared_distances(self._density_matrix(), deviations)
        return distances / 2 if isinstance(self.matrix_, Hermitian) else distances  # each part has half the variance

    def whiten(self, X: Any, groups: Any = None, confounds: Any = None) -> Any:
        """Centre rows and transform them linearly, so that their covariance under the estimate is the identity.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            New rows. A missing value counts as its expectation given the rest of its row.
        groups : array-like of shape (n,), optional
            A group of the fit keeps its fitted mean, and a new one gets its own. By default the mean is ``location_``.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are subtracted first.

        Returns
        -------
        array-like, DataFrame or DataArray of shape (n, p)
            Labelled like X. The squares of a row sum to its ``mahalanobis`` distance. An empty row is NaN.

        Notes
        -----
        The transformation is the inverse of a square root of Σ: Cholesky's for a dense estimate, and otherwise one that
        keeps the structure. Any two such roots differ by a rotation.
        """
        (deviations, scorable), matrix = self._deviations(X, groups, confounds), self._fitted_matrix()
        white = np.full((len(scorable), matrix.size), np.nan)
        empty = np.isnan(deviations).all(axis=1, keepdims=True)
        white[scorable] = np.where(empty, np.nan, matrix.whiten(conditional_mean(matrix, deviations).T).T)
        return like_rows(self._split_confounds(X, confounds)[0], self.layout_.expand(white, axes=(1,)), self.layout_)

    def sample(self, n: int, random_state: Any = None) -> Any:
        """Draw independent Gaussian rows, with mean ``location_`` and the estimated covariance.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int or Generator, optional
            The seed.

        Returns
        -------
        ndarray, DataFrame or DataArray of shape (n, p)
            Labelled like the rows that were fitted. The draws of a field lie along the dimension ``sample``.
        """
        matrix, layout = self._fitted_matrix(), self.layout_
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be a whole number from 0; got {n!r}.")
        require(32 * n * layout.size, f"Drawing {n:,} rows", "Draw fewer at a time.")
        rows = matrix.draw(n, np.random.default_rng(random_state)).T
        return new_rows(layout.expand(rows, axes=(1,)) + self.location_, layout)

    def _of_kind(self, kind: str) -> Array:
        one_of("kind", kind, KINDS)
        side: Side = "covariance" if kind in KINDS[:2] else "precision"
        values = self._any_matrix().dense(side)
        if kind == side:
            return self._full(side)
        scale = np.sqrt(values.diagonal())
        values = values / np.outer(scale, scale)
        if side == "precision":
            values = 0.0 - values
        np.fill_diagonal(values, 1)
        return self.layout_.expand(values, axes=(0, 1))

    def to_frame(self, kind: str = "covariance") -> pd.DataFrame:
        """Return a matrix of the estimate as a labelled DataFrame.

        Parameters
        ----------
        kind : {"covariance", "correlation", "precision", "partial-correlation"}, default="covariance"
            Which matrix to return.

        Returns
        -------
        DataFrame of shape (p, p)
            The matrix, with the names of the variables on both axes.
        """
        values = self._of_kind(kind)
        names = self.layout_.names()
        return pd.DataFrame(values, index=names, columns=names)

    def to_xarray(self, kind: str = "covariance") -> xr.DataArray:
        """Return a matrix of the estimate as a labelled DataArray.

        Parameters
        ----------
        kind : {"covariance", "correlation", "precision", "partial-correlation"}, default="covariance"
            Which matrix to return.

        Returns
        -------
        DataArray of shape (p, p)
            The matrix over the dimensions ``source`` and ``target``, with any grid coordinates along both.
        """
        values = self._of_kind(kind)
        return self.layout_.to_square(values, kind)
