"""Empirical orthogonal functions."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from covtide.applications.modes.anomalies import anomalies, footprint
from covtide.applications.modes.decomposition import Decomposition, is_field, mode_numbers
from covtide.applications.modes.fields import as_fields, check_same_rows, joined
from covtide.applications.modes.projection import checked_count, principal_axes, signs
from covtide.applications.modes.red_noise import RedNoise
from covtide.applications.modes.significance import (
    FEWEST_TESTED,
    MOST_AUTOMATIC,
    above_noise,
    above_red_noise,
    effective_rows,
    eigenvalue_gaps,
)
from covtide.applications.modes.varimax import rotated_modes
from covtide.applications.modes.weights import field_weights
from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import align
from covtide.estimators.parameters import is_auto, one_of


@dataclass(repr=False, eq=False)
class EOF(Decomposition):
    """Empirical orthogonal functions: principal components of a field, with area weights and significance tests.

    Parameters
    ----------
    n_modes : int or "auto", default="auto"
        The number of modes, k. "auto" keeps the significant ones: at least 1 and at most 30.
    covariance : estimator, optional
        The modes are the eigenvectors of its estimate. The default is the sample covariance.
    weights : "auto", None, array-like, DataArray or dict, default="auto"
        What each variable is multiplied by. "auto" is the root of each cell's area, on a geographic grid. For several
        fields, a dict gives each its own.
    rotation : {None, "varimax"}, default=None
        "varimax" rotates the k modes into regional patterns [3]_, with Kaiser's normalisation. They explain the same
        variance together, and are sorted by their own. Their scores stay uncorrelated, but the patterns overlap.
    standardize : bool, default=False
        Divide each variable by its standard deviation first.
    balance : bool, default=True
        Give each of several fields the same total variance, so that their units do not matter.
    independent : bool, default=False
        Whether the rows are exchangeable. If False, they are a time series, and errors allow for autocorrelation.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on ``covariance``, pools them.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        Unit patterns of the weighted field, each with its largest entry positive; orthogonal unless rotated.
    regression_maps_ : DataArray
        The change in each variable, in its own units, for one standard deviation of each score.
    explained_variance_ : ndarray of shape (k,)
        The variance of the data along each mode, with divisor n − 1.
    explained_variance_ratio_ : ndarray of shape (k,)
        Its share of the total.
    variance_error_ : ndarray of shape (k,)
        The standard error of each variance [1]_.
    effective_sample_size_ : ndarray of shape (k,)
        The number of independent rows behind each variance.
    noise_edge_ : float
        The largest variance that noise would show.
    null_hypothesis_ : str
        That noise in words: correlated by distance for a field [2]_, and independent series for a table.
    n_modes_, n_significant_ : int
        The number of modes kept, and of those that stand out from the noise before any rotation.
    weights_ : ndarray of shape (p,)
        What each variable was multiplied by, with any standardising and balancing.
    fields_ : dict or None
        The layout of each field, if there were several. The maps are then dicts too.
    maps_ : DataArray
        ``components_`` with labels.
    scores_ : DataArray of shape (n, k)
        The scores of the fitted rows.
    mean_ : ndarray of shape (p,)
        The mean of each variable.
    estimator_ : estimator or None
        The fitted copy of ``covariance``.
    group_labels_, group_means_ : Index of length g and ndarray of shape (g, p), or None
        The groups that were given their own means, and those means.
    confound_names_, confound_means_, confound_coef_ : Index, ndarrays of shapes (c,) and (c, p), or None
        The confounds, their means, and the effect of one unit of each on each variable.
    excluded_ : list
        The variables left out, such as constant or never observed ones.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were used.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables, if all are strings.

    See Also
    --------
    covtide.SparsePCA : Modes that use few variables.
    covtide.ICA : Modes with independent scores.
    covtide.MCA : Pairs of modes that covary between two fields.

    References
    ----------
    .. [1] North, G. R., Bell, T. L., Cahalan, R. F. and Moeng, F. J. (1982). Sampling errors in the estimation of
       empirical orthogonal functions. Monthly Weather Review 110, 699–706.
    .. [2] Dommenget, D. (2007). Evaluating EOF modes against a stochastic null hypothesis. Climate Dynamics.
    .. [3] Kaiser, H. F. (1958). The varimax criterion for analytic rotation in factor analysis. Psychometrika 23,
       187–200.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rng = np.random.default_rng(0)
    >>> field = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 50)) + rng.normal(size=(200, 50))
    >>> ct.EOF().fit(field).components_.shape
    (2, 50)
    """

    n_modes: int | str = "auto"
    covariance: Any = None
    weights: Any = "auto"
    _: KW_ONLY
    rotation: str | None = None
    standardize: bool = False
    balance: bool = True
    independent: bool = False
    group_means: bool = True

    def fit(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the modes of one or several fields.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p), or a Dataset, dict or list of them
            Rows are times, and NaN is a missing value. Several fields must cover the same times.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks separate runs. The mean of each is removed first, unless ``group_means`` is False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.rotation is not None:
            one_of("rotation", self.rotation, ("varimax",))
        fields = as_fields(X)
        tables = {name: self._table(field, None, groups, confounds) for name, field in (fields or {None: X}).items()}
        layouts = {name: table.layout for name, table in tables.items()}
        table = warn_if_nonstationary(joined(tables))
        n, p = table.series.shape
        automatic = is_auto(self.n_modes)
        most = min(n, p) if self.covariance is None else p
        count = min(MOST_AUTOMATIC, n - 1, p) if automatic else checked_count(self.n_modes, n, p, "n_modes", most)

        footprint(table.series.shape, count).require("Finding the modes of", table.series)
        data = anomalies(table.series, count)
        weights = self._weights(layouts, data.variances)
        red = RedNoise.of(list(layouts.values()))
        extra = min(most - count, 1 if red is None else max(1, FEWEST_TESTED - count))
        vectors, estimator = principal_axes(table, data, count, self.covariance, weights, extra)
        scores = data.times(vectors * weights[:, None])
        variances = scores.var(axis=0) + (data.unfilled * weights**2) @ vectors**2
        order = np.r_[np.argsort(-variances[:count], kind="stable"), count : len(variances)]  # then the extra ones
        rows = effective_rows(scores[:, order], table.series)
        gaps = eigenvalue_gaps(variances[order], rows)
        if red is None:
            significant, edge = above_noise(data, weights, scores[:, order[: min(count, n - 1)]])
        else:
            significant, edge = above_red_noise(data, weights, scores[:, order[:n]], red, rows[:n])
            significant = min(significant, count)
        order = order[: max(significant, 1) if automatic else count]
        vectors, scores, variances = vectors[:, order], scores[:, order], variances[order]
        filters = vectors
        if self.rotation is not None:
            vectors, mixing, variances = rotated_modes(vectors, variances)
            filters, scores = filters @ mixing, scores @ mixing
        flip = signs(vectors)
        vectors, filters, slopes = vectors * flip, filters * flip, data.slopes(scores * flip)

        inverse = np.divide(1, weights, out=np.zeros(p), where=weights > 0)
        scores = self._store_modes(table, data, vectors, filters * weights[:, None], vectors * inverse[:, None])
        self.fields_ = layouts if fields else None
        self.estimator_ = estimator
        self.n_modes_, self.n_significant_ = len(order), significant
        self.weights_ = table.layout.expand(weights)
        unbiased = n / max(n - 1 - table.series.n_regressors, 1)
        self.explained_variance_, self.noise_edge_ = variances * unbiased, edge * unbiased
        self._separated = (gaps & np.r_[True, gaps[:-1]])[: len(order)]
        self._slopes = table.layout.expand(slopes * np.sqrt(unbiased)).T
        self.explained_variance_ratio_ = variances / (data.variances @ weights**2)
        changed = table.series.gappy or self.rotation is not None
        self.effective_sample_size_ = effective_rows(scores, table.series) if changed else rows[: len(order)]
        self.variance_error_ = self.explained_variance_ * np.sqrt(2 / self.effective_sample_size_)
        return self

    @property
    def regression_maps_(self) -> Any:
        """The change in each variable, in its own units, for one standard deviation of each score; like ``maps_``."""
        check_is_fitted(self)
        if self._slopes is None:
            raise AttributeError("This fit was saved without regression maps. Fit it again.")
        maps = self._labelled(self._slopes, mode_numbers(self.n_modes_))
        if self.fields_ is None:
            return self.layout_.in_units(maps)
        return {name: layout.in_units(maps[name]) for name, layout in self.fields_.items()}

    @property
    def null_hypothesis_(self) -> str:
        """The noise against which modes are called significant, in words."""
        check_is_fitted(self)
        layouts = list(self.fields_.values()) if self.fields_ else [self.layout_]
        if self._separated is None or RedNoise.of(layouts) is None:
            return "independent series with the data's variances and persistence"
        return "noise whose correlation falls with distance alone, with the data's variances and persistence"

    def summary(self) -> pd.DataFrame:
        """Tabulate the modes.

        Returns
        -------
        DataFrame
            A row for each mode: its ``variance``, the ``ratio`` of that to the total, its standard ``error``, its
            ``effective_rows``, and whether it is ``separated`` and ``significant``. A mode is separated if Anderson's
            test tells its variance from both neighbours', kept or not, at the 5% level. Rotated modes have
            neither of the last two columns.
        """
        check_is_fitted(self)
        variances, errors = self.explained_variance_, self.variance_error_
        separated = self._separated
        if separated is None:  # saved by a release that did not look at the next mode
            gaps = np.r_[np.inf, -np.diff(variances), np.inf]
            separated = np.minimum(gaps[:-1], gaps[1:]) > errors
        columns = {
            "variance": variances,
            "ratio": self.explained_variance_ratio_,
            "error": errors,
            "effective_rows": self.effective_sample_size_,
            "separated": separated,
            "significant": np.arange(self.n_modes_) < self.n_significant_,
        }
        table = pd.DataFrame(columns, index=pd.Index(mode_numbers(self.n_modes_)["mode"], name="mode"))
        return table if self.rotation is None else table.drop(columns=["separated", "significant"])

    def _weights(self, layouts: dict[Any, Layout], variances: Array) -> Array:
        parts = []
        starts = np.cumsum([len(layout.kept) for layout in layouts.values()])[:-1]
        for (name, layout), own in zip(layouts.items(), np.split(variances, starts), strict=True):
            given = self.weights.get(name, "auto") if isinstance(self.weights, dict) else self.weights
            weights = field_weights(given, layout) / (np.sqrt(own) if self.standardize else 1)
            parts.append(weights / np.sqrt(own @ weights**2) if self.balance and len(layouts) > 1 else weights)
        return np.concatenate(parts)

    def _labelled(self, values: Array, leading: dict[str, Any]) -> Any:
        if self.fields_ is None:
            return super()._labelled(values, leading)
        parts = np.split(values, np.cumsum([layout.size for layout in self.fields_.values()])[:-1], axis=1)
        return {
            name: layout.to_map(part, leading) for (name, layout), part in zip(self.fields_.items(), parts, strict=True)
        }

    def _aligned(self, X: Any) -> tuple[Array, pd.Index | None, bool]:
        if self.fields_ is None:
            return super()._aligned(X)
        fields = as_fields(X) or {}
        if not self.fields_.keys() <= fields.keys():
            raise ValueError(f"X must hold the fields of the fit: {list(self.fields_)}.")
        parts = {name: align(fields[name], layout, "EOF") for name, layout in self.fields_.items()}
        check_same_rows({name: (len(rows), index) for name, (rows, index) in parts.items()})
        blocks, indexes = zip(*parts.values(), strict=True)
        return np.hstack(blocks), indexes[0], any(map(is_field, fields.values()))
