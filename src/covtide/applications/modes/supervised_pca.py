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
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.dependence import with_dependence
from covtide.selection.folds import FEWEST_ROWS, blocked_splits
from covtide.selection.search import grid_search

_FOLDS = 10  # the usual number for regression, which leaves nine tenths of the rows to screen on
_SIZE_RATIO = 1.4  # between the numbers of variables tried: about two for each doubling


@dataclass(repr=False, eq=False)
class SupervisedPCA(ScoresByLabel, RegressorMixin, Decomposition):
    """Keep the variables that correlate with y, and regress y on their leading components (Bair and others 2006).

    Parameters
    ----------
    n_components : int
    covariance : estimator, optional
        It is fitted to the kept variables, and the components are its eigenvectors.
    threshold : "auto" or a number from 0 to 1
        The correlation with y that a variable needs. "auto" validates it, screening anew within each fold.
    standardize : bool
        Take the components of the correlations, so that units do not matter.
    independent : bool
        The rows are exchangeable. With False, folds are blocks of time.
    group_means : bool
        Give each of the `groups` its own mean. False, here or on an inner estimator, pools them.

    Attributes
    ----------
    components_ : array of shape (k, p)
    support_, threshold_, selection_
        Which variables were kept, the least correlation among them, and the validation curve.
    coef_, intercept_
        The prediction as a linear function of the variables.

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

    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Fit rows X, of shape (n, p), to the numbers y.

        The mean of each of the `groups` and any `confounds` are taken out first, of y too, as for every estimator.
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
        """Return the prediction for each row of X. Given `groups` or `confounds`, it is of y less what they add."""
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
