"""A covariance estimator for skfolio, which must be installed."""

from typing import Any, Self

from skfolio.moments import BaseCovariance
from sklearn.base import clone

from covtide.estimators.best import BestCovariance


class SkfolioCovariance(BaseCovariance):
    """Any covtide estimator as a covariance estimator of skfolio.

    Parameters
    ----------
    estimator : estimator, optional
        By default ``BestCovariance()``. A ``TimeVarying`` gives its forecast.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The estimate.
    location_ : ndarray of shape (p,)
        The mean return of each asset.
    estimator_ : estimator
        The fitted copy of ``estimator``.
    n_features_in_ : int
        The number of assets, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the assets, if all are strings.

    See Also
    --------
    covtide.minimum_variance : Portfolio weights without skfolio.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> from skfolio.prior import EmpiricalPrior
    >>> prior = EmpiricalPrior(covariance_estimator=ct.adapters.SkfolioCovariance(ct.ShrinkageCovariance()))
    >>> prior.fit(np.random.default_rng(0).normal(0, 0.01, (100, 5))).covariance_estimator_.covariance_.shape
    (5, 5)
    """

    def __init__(self, estimator: Any = None) -> None:
        super().__init__(nearest=False)  # the estimate is definite already
        self.estimator = estimator

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the covariance of the returns.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n, p)
            The returns. An asset that is constant or never observed is an error.
        y : None
            Ignored; present for scikit-learn's interface.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.estimator_ = (BestCovariance() if self.estimator is None else clone(self.estimator)).fit(X)
        result = self.estimator_.forecast() if hasattr(self.estimator_, "forecast") else self.estimator_
        if result.excluded_:
            raise ValueError(f"These assets are constant or never observed; drop them: {result.excluded_[:10]}.")
        self.n_features_in_, self.location_ = result.n_features_in_, result.location_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(result, "feature_names_in_"):
            self.feature_names_in_ = result.feature_names_in_
        self.covariance_ = result.covariance_
        return self
