"""Regression on the principal components of the variables that matter."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from covtide.applications.estimates import ScoresByLabel, narrowed, targets_of
from covtide.applications.modes.anomalies import Anomalies, anomalies
from covtide.applications.modes.decomposition import Decomposition
from covtide.applications.modes.projection import checked_count, principal_axes, signs, subset_sizes
from covtide.compute.arrays import Array
from covtide.estimators.parameters import auto_or_number
from covtide.moments.footprint import Footprint
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.dependence import with_dependence
from covtide.selection.folds import FEWEST_ROWS, blocked_splits
from covtide.selection.search import grid_search

_FOLDS = 10  # the usual number for regression, which leaves nine tenths of the rows to screen on
_SIZE_RATIO = 1.4  # between the numbers of variables tried: about two for each doubling


@dataclass(repr=False, eq=False)
class SupervisedPCA(ScoresByLabel, RegressorMixin, Decomposition):
    """Regression on supervised principal components.

    It keeps the variables that correlate with y, and regresses y on their leading components [1]_.

    Parameters
    ----------
    n_components : int, default=1
        The number of components, k.
    covariance : estimator, optional
        It is fitted to the kept variables, and the components are its eigenvectors. By default the sample covariance.
    threshold : "auto" or float from 0 to 1, default="auto"
        The absolute correlation with y that a variable needs. "auto" cross-validates, screening anew in each fold.
    standardize : bool, default=True
        Take the components of the correlations, so that units do not matter.
    independent : bool, default=True
        Whether the rows are exchangeable. If False, they are a time series, and folds are blocks of time.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on ``covariance``, pools them.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        The loadings, which are zero for the variables that were screened out.
    support_ : ndarray of bool, of shape (p,)
        Which variables were kept.
    threshold_ : float
        The least absolute correlation with y among them.
    selection_ : DataFrame
        The cross-validated mean squared error, ``loss``, for each ``n_variables``; empty if none was needed.
    coef_ : ndarray of shape (p,)
        The slopes of the prediction as a linear function of the variables.
    intercept_ : float
        Its constant term.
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
    covtide.SparsePCA : Sparse components without a target.
    covtide.CCA : Directions for several targets.

    References
    ----------
    .. [1] Bair, E., Hastie, T., Paul, D. and Tibshirani, R. (2006). Prediction by supervised principal components.
       Journal of the American Statistical Association 101, 119–137.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.normal(size=(100, 300)), rng.normal(size=100)
    >>> X[:, :5] += 2 * y[:, None]
    >>> np.flatnonzero(ct.SupervisedPCA().fit(X, y).support_)
    array([0, 1, 2, 3, 4])
    """

    n_components: int = 1
    covariance: Any = None
    _: KW_ONLY
    threshold: float | str = "auto"
    standardize: bool = True
    independent: bool = True
    group_means: bool = True

    _footprint = Footprint(copies=11, vectors=16, gap_copies=20)

    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Screen the variables, and regress y on their components.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like of shape (n,)
            The target, without missing values. Labels are matched to the rows of X.
        groups : array-like of shape (n,), optional
            Marks separate runs. The mean of each is removed first, in y too, unless ``group_means`` is False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first, in y too.

        Returns
        -------
        self
            The fitted estimator.
        """
        threshold = auto_or_number("threshold", self.threshold, most=1)
        table = self._ingest(X, groups=groups, confounds=confounds)
        y = targets_of(self, y, table).astype(float)
        if table.means is not None and table.design is not None:
            y = table.design.residuals(y[:, None])[:, 0] + y.mean()
        n, p = table.series.shape
        count = checked_count(self.n_components, n, p)
        data = anomalies(table.series, count)
        weights = data.variances**-0.5 if self.standardize else np.ones(p)
        rows = data.block() * weights
        correlations = _absolute_correlations(rows, y - y.mean())
        curve = pd.DataFrame(columns=["n_variables", "loss"])
        if threshold is None and n >= FEWEST_ROWS:
            curve = _validation_curve(rows, y, count, with_dependence(table.series))
            size = int(curve.n_variables[curve.loss.idxmin()])
        else:
            size = max(count, int(np.count_nonzero(correlations > (threshold or 0))))
        kept = np.sort(np.argsort(-correlations, kind="stable")[:size])

        vectors = np.zeros((p, count))
        vectors[kept], fitted = principal_axes(
            narrowed(table, kept), data.subset(kept), count, self.covariance, weights[kept]
        )
        vectors *= signs(vectors)
        scores = self._store_modes(table, data, vectors, vectors * weights[:, None], vectors / weights[:, None])
        self._slopes = np.linalg.lstsq(scores - scores.mean(axis=0), y - y.mean())[0]
        self._score_intercept = y.mean() - scores.mean(axis=0) @ self._slopes
        coefficients = self.projection_.filters @ self._slopes
        self.coef_ = np.nan_to_num(table.layout.expand(coefficients))
        self.intercept_ = float(self._score_intercept - data.location @ coefficients)
        self.support_ = np.isin(np.arange(table.layout.size), table.layout.kept[kept])
        self.threshold_, self.selection_, self.estimator_ = float(correlations[kept].min()), curve, fitted
        return self

    def predict(self, X: Any, groups: Any = None, confounds: Any = None) -> Array:
        """Predict the target.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A missing value is replaced by its expectation given the rest of its row.
        groups : array-like of shape (n,), optional
            A group of the fit has its fitted mean removed, and a new group its own. By default none is removed.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are removed. By default they stay in. A row that lacks one has scores of zero.

        Returns
        -------
        y : ndarray of shape (n,)
            The predictions, less the effects of any ``groups`` and ``confounds`` given.
        """
        return self._project(X, groups, confounds)[0] @ self._slopes + self._score_intercept


def _absolute_correlations(rows: Array, y: Array) -> Array:
    """Return the size of each centred column's correlation with a centred y."""
    return np.abs(y @ rows) / (np.linalg.norm(rows, axis=0) * np.linalg.norm(y) + 1e-300)


def _validation_curve(rows: Array, y: Array, count: int, series: Series) -> pd.DataFrame:
    """Return the held-out mean squared error for each number of variables kept."""
    sizes = subset_sizes(count, rows.shape[1], _SIZE_RATIO)

    def predict(train: Array, test: Array) -> Array:
        moments, intercept = RowMoments(rows[train], np.ones(len(train))), y[train].mean()
        data = Anomalies(rows[train], moments.location, moments.variances, np.zeros(moments.size))
        ranking = np.argsort(-_absolute_correlations(data.block(), y[train] - intercept), kind="stable")
        predictions = []
        for size in sizes:
            part = data.subset(ranking[:size])
            vectors = part.axes(min(count, len(train) - 1), np.ones(size))
            slopes = vectors @ np.linalg.lstsq(part.times(vectors), y[train] - intercept)[0]
            predictions.append((rows[test][:, ranking[:size]] - part.location) @ slopes + intercept)
        return np.array(predictions)

    losses = grid_search(predict, blocked_splits(series, _FOLDS), lambda fitted, test: np.mean((y[test] - fitted) ** 2))
    return pd.DataFrame({"n_variables": sizes, "loss": losses})
