"""What the Gaussian classifiers share, and the linear one."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from covtide.applications.classification.classes import Classes, ClassOverlapLoss, split_classes
from covtide.applications.estimates import ScoresByLabel, fit_covariance, matrix_of, targets_of
from covtide.applications.modes.projection import signs
from covtide.compute.arrays import Array
from covtide.data.table import align
from covtide.estimators.base import SeriesEstimator
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.imputation import conditional_mean
from covtide.moments.footprint import Footprint


@dataclass(repr=False, eq=False)
class Discriminant(ScoresByLabel, ClassifierMixin, SeriesEstimator):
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


class LinearDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):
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

    _footprint = Footprint(copies=4, sampled=2, vectors=64, gap_copies=20)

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
