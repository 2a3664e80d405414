"""A covariance estimator for skfolio, which must be installed."""

from typing import Any, Self

from skfolio.moments import BaseCovariance
from sklearn.base import clone

from covtide.estimators.best import BestCovariance


class SkfolioCovariance(BaseCovariance):
    """Any covtide estimator as a skfolio one: `EmpiricalPrior(covariance_estimator=SkfolioCovariance())`.

    `estimator` is `BestCovariance()` by default; a `TimeVarying` gives its forecast. The fitted copy is `estimator_`.
    """

    def __init__(self, estimator: Any = None) -> None:
        super().__init__(nearest=False)  # the estimate is definite already
        self.estimator = estimator

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the covariance of the returns X, of shape (n, p)."""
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
