"""Gaussian classifiers on regularised covariances."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from covtide.applications.decomposition import restored
from covtide.applications.estimates import fit_covariance, matrix_of, targets_of
from covtide.applications.iterative import conditional_mean
from covtide.applications.modes import signs
from covtide.compute.arrays import Array
from covtide.data.table import Table, align
from covtide.estimators.base import SeriesEstimator
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.base import Matrix
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import read
from covtide.moments.rows import RowMoments

_STILL = 1e-3  # the spread, beside the total, given to a variable that varies between classes only


@dataclass(frozen=True, eq=False)
class Classes:
    """Rows split into class means and within-class `contrasts`: independent rows of mean zero, one fewer a class."""

    table: Table
    counts: Array
    means: Array
    contrasts: list[Array]

    def within(self, rows: Array, stand_in: Array) -> Table:
        """Return contrasts as a table. A variable with no spread in them gets noise, of the scale `stand_in`."""
        still = np.flatnonzero(~(np.fmax.reduce(np.abs(rows)) > 1e-9 * stand_in))
        if len(still):
            rows = rows.copy()
            rows[:, still] = np.random.default_rng(0).standard_normal((len(rows), len(still))) * stand_in[still]
        n, gappy = len(rows), bool(np.isnan(rows).any())
        series = replace(
            self.table.series, values=rows, weights=np.ones(n), runs=np.zeros(n, int), centered=True, gappy=gappy
        )
        return Table(series, self.table.layout, np.arange(n), None)

    def pooled(self) -> Table:
        return self.within(np.concatenate(self.contrasts), _STILL * self.table.series.moments().scale)


def _split(table: Table, codes: Array) -> Classes:
    """Subtract from each row the mean of the earlier ones in its class (Helmert's contrasts).

    Plain residuals sum to zero in each class, so with many variables the held-out ones could be read off the rest.
    """
    location = table.series.moments().location
    deviations = read(table.series.values) - location
    means, contrasts = [], []
    for code in range(codes.max() + 1):
        rows = deviations[codes == code]
        seen, sums = np.cumsum(~np.isnan(rows), axis=0), np.nancumsum(rows, axis=0)
        means.append(location + sums[-1] / np.maximum(seen[-1], 1))
        earlier = np.where(seen[:-1] > 0, seen[:-1], np.nan)
        contrasts.append((rows[1:] - sums[:-1] / earlier) * np.sqrt(earlier / (earlier + 1)))
    return Classes(table, np.bincount(codes), np.array(means), contrasts)


@dataclass(frozen=True, eq=False)
class Overlap:
    """A loss: how close the linear rule brings the classes, in held-out standard deviations along its directions."""

    means: Array
    counts: Array
    __name__ = "overlap"

    def __call__(self, matrix: Matrix, test: RowMoments, scale: Array) -> float:
        means = self.means - self.means.mean(axis=0)
        directions = matrix.solve(means.T)
        projected = test.rows @ directions
        first, second = np.triu_indices(len(means), 1)

        def between(gram: Array) -> Array:
            return gram[first, first] + gram[second, second] - 2 * gram[first, second]

        # The noise in two sample means lengthens the distance between them by this much.
        chance = matrix.quadratic(test.rows).sum() * (1 / self.counts[first] + 1 / self.counts[second])
        margins = (between(means @ directions) - chance) / np.sqrt(between(projected.T @ projected) + 1e-300)
        return float(special.logsumexp(special.log_ndtr(-margins / 2)) - np.log(len(margins)))


class _Discriminant(ClassifierMixin, SeriesEstimator):
    """A subclass fits its matrices, and gives each class's log-density up to a term that they share."""

    independent = True

    def __init__(self, covariance: Any = None, *, priors: Any = None) -> None:
        self.covariance = covariance
        self.priors = priors

    def _classes(self, X: Any, y: Any) -> Classes:
        table = self._ingest(X)
        y = targets_of(self, y, table)
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two classes, but y has one class.")
        if len(y) < len(labels) + 2:
            raise ValueError(f"{len(y)} samples are too few for {len(labels)} classes: at least two more are needed.")
        classes = _split(table, codes)
        priors = np.asarray(classes.counts if self.priors is None else self.priors, dtype=float)
        if priors.shape != labels.shape or not (np.isfinite(priors).all() and priors.min() > 0):
            raise ValueError(f"priors must be {len(labels)} positive numbers, one for each class in sorted order.")
        self._store_layout(table.layout)
        self.classes_, self.priors_, self.means_ = labels, priors / priors.sum(), restored(classes.means, table.layout)
        return classes

    def _log_densities(self, rows: Array) -> Array:
        raise NotImplementedError

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return align(X, self.layout_, type(self).__name__)[0]

    def _log_odds(self, X: Any) -> Array:
        return self._log_densities(self._rows(X)) + np.log(self.priors_)

    def decision_function(self, X: Any) -> Array:
        """Return a score for each row and class; with two classes, the log-odds of the second."""
        scores = self._log_odds(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row, judged by its observed cells."""
        best = np.argmax(self._log_odds(X), axis=1)
        return self.classes_[best]

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log-probability of each class, of shape (n, classes)."""
        return special.log_softmax(self._log_odds(X), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, of shape (n, classes)."""
        return np.exp(self.predict_log_proba(X))


class LinearDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Discriminant):
    """Linear discriminant analysis on one pooled within-class covariance, regularised once.

    Parameters
    ----------
    covariance : estimator, optional
        By default, validated shrinkage. It is tuned by how well it separates the classes.
    priors : array of shape (classes,), optional
        By default, the shares of the classes in y.

    Attributes
    ----------
    classes_, priors_, means_, coef_, intercept_
        As in scikit-learn.
    components_, explained_variance_ratio_
        Fisher's directions, of shape (k, p), and their shares of the variance between classes.
    estimator_
        The fitted copy of `covariance`.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> y = np.arange(40) % 2
    >>> X = np.random.default_rng(0).normal(size=(40, 200)) + y[:, None]
    >>> ct.LinearDiscriminant().fit(X[:30], y[:30]).score(X[30:], y[30:])
    1.0
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit rows X, of shape (n, p), to their labels y."""
        classes = self._classes(X, y)
        covariance = ShrinkageCovariance() if self.covariance is None else self.covariance
        self.estimator_ = fit_covariance(covariance, classes.pooled(), Overlap(classes.means, classes.counts))
        self._centre, self._scale = self.priors_ @ classes.means, classes.table.series.moments().scale
        self._offsets = classes.means - self._centre
        self._directions = matrix_of(self.estimator_).solve(self._offsets.T)

        coefficients = self.layout_.expand(self._directions).T
        intercepts = self._log_densities(np.zeros((1, len(self._centre))))[0] + np.log(self.priors_)
        binary = len(self.classes_) == 2
        self.coef_ = np.nan_to_num(np.diff(coefficients, axis=0) if binary else coefficients)
        self.intercept_ = np.diff(intercepts) if binary else intercepts

        roots = np.sqrt(self.priors_)
        values, vectors = np.linalg.eigh(self._offsets @ self._directions * np.outer(roots, roots))
        count = min(len(roots) - 1, len(self._centre))
        values, vectors = np.maximum(values[::-1][:count], 1e-12 * values[-1] + 1e-300), vectors[:, ::-1][:, :count]
        fisher = self._directions * roots @ vectors / np.sqrt(values)
        self.components_ = self.layout_.expand(fisher * signs(fisher)).T
        self.explained_variance_ratio_ = values / values.sum()
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _filled(self, deviations: Array) -> Array:
        return conditional_mean(matrix_of(self.estimator_), deviations, self._scale**2)

    def _log_densities(self, rows: Array) -> Array:
        rows = rows - self._centre
        scores = rows @ self._directions - np.einsum("cj,jc->c", self._offsets, self._directions) / 2
        gappy = np.isnan(scores[:, 0])
        if gappy.any():
            # The distance over the observed cells is the least that any filling of the others gives.
            matrix = matrix_of(self.estimator_)
            scores[gappy] = np.array([matrix.quadratic(self._filled(rows[gappy] - mean)) for mean in self._offsets]).T
            scores[gappy] *= -0.5
        return scores

    def transform(self, X: Any) -> Array:
        """Project rows on Fisher's directions, along which the classes have unit variance."""
        return self._filled(self._rows(X) - self._centre) @ self.components_[:, self.layout_.kept].T


class QuadraticDiscriminant(_Discriminant):
    """Quadratic discriminant analysis, with a regularised covariance for each class.

    Parameters
    ----------
    covariance : estimator, optional
        By default, validated shrinkage. It is tuned for each class by held-out likelihood.
    priors : array of shape (classes,), optional

    Attributes
    ----------
    classes_, priors_, means_
    estimators_
        The fitted copy of `covariance` for each class. A class of fewer than three rows has the pooled one.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> y = np.arange(100) % 2
    >>> X = np.random.default_rng(0).normal(size=(100, 50)) * (1 + y[:, None])
    >>> ct.QuadraticDiscriminant().fit(X[:80], y[:80]).score(X[80:], y[80:])
    1.0
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit rows X, of shape (n, p), to their labels y."""
        classes = self._classes(X, y)
        covariance = ShrinkageCovariance() if self.covariance is None else self.covariance
        pooled = classes.pooled()
        spread = pooled.series.moments().scale
        tables = [classes.within(rows, spread / 3) if len(rows) > 1 else pooled for rows in classes.contrasts]
        self.estimators_ = [fit_covariance(covariance, table, "likelihood") for table in tables]
        return self

    def _log_densities(self, rows: Array) -> Array:
        pairs = zip(self.estimators_, self.means_[:, self.layout_.kept], strict=True)
        return np.column_stack([log_likelihood(matrix_of(fitted), rows - mean) for fitted, mean in pairs])
