"""Gaussian classifiers on regularised covariances."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from covtide.applications.classification.classes import Classes, ClassOverlapLoss, split_classes
from covtide.applications.estimates import ScoresByLabel, fit_covariance, matrix_of, targets_of
from covtide.applications.iterative import conditional_mean
from covtide.applications.modes.projection import signs
from covtide.compute.arrays import Array
from covtide.data.table import Table, align
from covtide.estimators.base import SeriesEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import read
from covtide.selection.folds import stratified_splits
from covtide.selection.search import grid_search

# Denser near 1, since in many variables the quadratic log-odds are far larger than the linear ones.
_POOLINGS = np.array([0, 0.25, 0.5, 0.75, 0.9, 0.97, 1])
_FOLDS = 4  # few, since each refits the covariance of every class
_TEMPERATURES = 2.0 ** np.arange(12)  # divisors of the log-odds, which grow with the number of variables


@dataclass(repr=False, eq=False)
class _Discriminant(ScoresByLabel, ClassifierMixin, SeriesEstimator):
    """A subclass fits its matrices, and gives each class's log-density up to a term that they share."""

    independent = True
    covariance: Any = None
    _: KW_ONLY
    priors: Any = None

    def _classes(self, X: Any, y: Any) -> Classes:
        table = self._ingest(X)
        y = targets_of(self, y, table)
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two classes, but y has one class.")
        if len(y) < len(labels) + 2:
            raise ValueError(f"{len(y)} samples are too few for {len(labels)} classes: at least two more are needed.")
        classes = split_classes(table, codes)
        priors = np.asarray(classes.counts if self.priors is None else self.priors, dtype=float)
        if priors.shape != labels.shape or not (np.isfinite(priors).all() and priors.min() > 0):
            raise ValueError(f"priors must be {len(labels)} positive numbers, one for each class in sorted order.")
        self._store_layout(table.layout)
        self.classes_, self.priors_, self.means_ = labels, priors / priors.sum(), table.layout.restored(classes.means)
        return classes

    def _log_densities(self, rows: Array) -> Array:
        raise NotImplementedError

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return align(X, self.layout_, type(self).__name__)[0]

    def _log_odds(self, X: Any) -> Array:
        return self._log_densities(self._rows(X)) + np.log(self.priors_)

    def decision_function(self, X: Any) -> Array:
        """Return the log posterior of each class, up to a term that the classes share.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A row with missing values is judged by its observed variables.

        Returns
        -------
        scores : ndarray of shape (n, n_classes) or (n,)
            With two classes, the log-odds of the second.
        """
        scores = self._log_odds(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A row with missing values is judged by its observed variables.

        Returns
        -------
        labels : ndarray of shape (n,)
            Entries of ``classes_``.
        """
        best = np.argmax(self._log_odds(X), axis=1)
        return self.classes_[best]

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log-probability of each class.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A row with missing values is judged by its observed variables.

        Returns
        -------
        ndarray of shape (n, n_classes)
            In the order of ``classes_``.
        """
        return special.log_softmax(self._log_odds(X), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A row with missing values is judged by its observed variables.

        Returns
        -------
        ndarray of shape (n, n_classes)
            In the order of ``classes_``; each row sums to 1.
        """
        return np.exp(self.predict_log_proba(X))


class LinearDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Discriminant):
    """Linear discriminant analysis on a regularised within-class covariance.

    This is Fisher's rule [1]_, with the pooled covariance regularised once. The rows are taken as independent.

    Parameters
    ----------
    covariance : estimator, optional
        It is tuned by how well it separates the classes on held-out rows. By default, nonlinear shrinkage.
    priors : array-like of shape (n_classes,), optional
        Positive weights of the classes, in sorted order. By default, their shares in y.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities.
    means_ : ndarray of shape (n_classes, p)
        The mean of each class.
    coef_ : ndarray of shape (n_classes, p), or (1, p) for two classes
        The slopes of ``decision_function``.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        Its constant terms.
    components_ : ndarray of shape (k, p)
        Fisher's directions, where k is at most n_classes − 1.
    explained_variance_ratio_ : ndarray of shape (k,)
        Their shares of the variance between classes.
    estimator_ : estimator
        The fitted copy of ``covariance``.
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
    covtide.QuadraticDiscriminant : A covariance for each class.
    covtide.ShrinkageCovariance : The default estimator.

    References
    ----------
    .. [1] Fisher, R. A. (1936). The use of multiple measurements in taxonomic problems. Annals of Eugenics 7,
       179–188.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> y = np.arange(40) % 2
    >>> X = np.random.default_rng(0).normal(size=(40, 200)) + y[:, None]
    >>> ct.LinearDiscriminant().fit(X[:30], y[:30]).score(X[30:], y[30:])
    1.0
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate the means of the classes and the covariance within them.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like of shape (n,)
            The class of each row. An index is matched to that of X.

        Returns
        -------
        self
            The fitted estimator.
        """
        classes = self._classes(X, y)
        # An outlier moves its class mean, so it should also widen its variable.
        covariance = ShrinkageCovariance(robust=False) if self.covariance is None else self.covariance
        self.estimator_ = fit_covariance(covariance, classes.pooled(), ClassOverlapLoss(classes.means, classes.counts))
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
        if (incomplete := np.isnan(scores[:, 0])).any():
            # The distance over the observed variables is the minimum over all values of the missing ones.
            matrix, rows = matrix_of(self.estimator_), rows[incomplete]
            distances = [matrix.quadratic(self._filled(rows - mean)) for mean in self._offsets]
            scores[incomplete] = -np.transpose(distances) / 2
        return scores

    def transform(self, X: Any) -> Array:
        """Project rows on Fisher's directions.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A missing value is replaced by its expectation given the rest of its row.

        Returns
        -------
        scores : ndarray of shape (n, k)
            Of unit variance within the classes, under the estimated covariance.
        """
        return self._filled(self._rows(X) - self._centre) @ self.components_[:, self.layout_.kept].T


@dataclass(kw_only=True, repr=False, eq=False)
class QuadraticDiscriminant(_Discriminant):
    """Quadratic discriminant analysis, with a regularised covariance for each class.

    Like regularised discriminant analysis [1]_ it can move towards the linear rule, but it mixes the log-odds of the
    two rules and not their covariances. The rows are taken as independent.

    Parameters
    ----------
    covariance : estimator, optional
        It is tuned for each class by held-out likelihood. By default, nonlinear shrinkage.
    priors : array-like of shape (n_classes,), optional
        Positive weights of the classes, in sorted order. By default, their shares in y.
    pooling : "auto" or float from 0 to 1, default="auto"
        The weight of the linear rule in the log-odds. Small classes in many variables need it. "auto" cross-validates
        it for the default covariance, and is 0 for one that is given.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities.
    means_ : ndarray of shape (n_classes, p)
        The mean of each class.
    pooling_ : float
        The weight given to the linear rule.
    estimators_ : list of estimators
        The fitted copy of ``covariance`` for each class. A class of fewer than three rows has the pooled one.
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
    covtide.LinearDiscriminant : One covariance for all classes.
    covtide.ShrinkageCovariance : The default estimator.

    References
    ----------
    .. [1] Friedman, J. H. (1989). Regularized discriminant analysis. Journal of the American Statistical Association
       84, 165–175.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> y = np.arange(100) % 2
    >>> X = np.random.default_rng(0).normal(size=(100, 50)) * (1 + y[:, None])
    >>> ct.QuadraticDiscriminant().fit(X[:80], y[:80]).score(X[80:], y[80:])
    1.0
    """

    pooling: float | str = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate the means of the classes and the covariance within them.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like of shape (n,)
            The class of each row. An index is matched to that of X.

        Returns
        -------
        self
            The fitted estimator.
        """
        pooling = auto_or_number("pooling", self.pooling, most=1)
        classes = self._classes(X, y)
        if pooling is None:
            pooling = self._validated_pooling(classes) if self.covariance is None else 0.0
        self.pooling_ = pooling
        self.estimators_ = [self._fitted(table) for table in classes.separate()]
        self._pooled = self._fitted(classes.pooled()) if pooling else None
        return self

    def _fitted(self, table: Table) -> Any:
        covariance = ShrinkageCovariance() if self.covariance is None else self.covariance
        return fit_covariance(covariance, table, "likelihood")

    def _validated_pooling(self, classes: Classes) -> float:
        """Return the weight of the linear rule with the lowest cross-validated Brier score."""
        if classes.counts.max() < _FOLDS:
            return 1.0

        def predict(train: Array, test: Array) -> Array:
            part, rows = split_classes(classes.table, classes.codes, train), read(classes.table.series.values)[test]
            quadratic = _log_densities(list(map(self._fitted, part.separate())), part.means, rows)
            linear = _log_densities([self._fitted(part.pooled())] * len(part.means), part.means, rows)
            return np.array([(1 - share) * quadratic + share * linear for share in _POOLINGS]) + np.log(self.priors_)

        splits = stratified_splits(classes.codes, _FOLDS)
        losses = grid_search(predict, splits, lambda scores, rows: _calibrated_brier(scores, classes.codes[rows]))
        return float(_POOLINGS[np.argmin(losses)])

    def _log_densities(self, rows: Array) -> Array:
        means = self.means_[:, self.layout_.kept]
        scores = (1 - self.pooling_) * _log_densities(self.estimators_, means, rows)
        if self.pooling_:
            scores += self.pooling_ * _log_densities([self._pooled] * len(means), means, rows)
        return scores


def _log_densities(fits: list[Any], means: Array, rows: Array) -> Array:
    pairs = zip(fits, means, strict=True)
    return np.column_stack([log_likelihood(matrix_of(fitted), rows - mean) for fitted, mean in pairs])


def _calibrated_brier(scores: Array, codes: Array) -> float:
    """Return the Brier score at the best temperature, so that a rule is not marked down for mere overconfidence."""
    truth = np.eye(scores.shape[1])[codes]
    return min(np.square(special.softmax(scores / temperature, axis=1) - truth).sum() for temperature in _TEMPERATURES)
