"""Quadratic discriminant analysis."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from covtide.applications.classification.classes import Classes, split_classes
from covtide.applications.classification.discriminants import Discriminant
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.compute.arrays import Array
from covtide.data.table import Table
from covtide.estimators.parameters import auto_or_number
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint
from covtide.selection.folds import stratified_splits
from covtide.selection.search import grid_search

# Denser near 1, since in many variables the quadratic log-odds are far larger than the linear ones.
_POOLINGS = np.array([0, 0.25, 0.5, 0.75, 0.9, 0.97, 1])
_FOLDS = 4  # few, since each refits the covariance of every class
_TEMPERATURES = 2.0 ** np.arange(12)  # divisors of the log-odds, which grow with the number of variables


@dataclass(kw_only=True, repr=False, eq=False)
class QuadraticDiscriminant(Discriminant):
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

    _footprint = Footprint(copies=14, vectors=72, gap_copies=20)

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

        def brier(scores: Array, rows: Array) -> float:
            """Score at the best temperature, so that a rule is not marked down for mere overconfidence."""
            truth = np.eye(scores.shape[1])[classes.codes[rows]]
            return min(np.square(special.softmax(scores / each, axis=1) - truth).sum() for each in _TEMPERATURES)

        losses = grid_search(predict, stratified_splits(classes.codes, _FOLDS), brier)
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
