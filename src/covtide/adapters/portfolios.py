"""A covariance estimator for skfolio, which must be installed."""

from typing import Any, Self

import numpy as np
import pandas as pd
from skfolio.moments import BaseCovariance
from sklearn.base import clone

from covtide.applications.estimates import latest
from covtide.compute.arrays import Array
from covtide.data.containers import is_time, unpack
from covtide.estimators.best import BestCovariance
from covtide.estimators.parameters import whole_number
from covtide.moments.columns import read
from covtide.time_varying.estimator import TimeVarying


class SkfolioCovariance(BaseCovariance):
    """Any covtide estimator as a covariance estimator of skfolio.

    Parameters
    ----------
    estimator : estimator, optional
        By default ``BestCovariance()``. A ``TimeVarying`` gives its forecast.
    min_history : int, default=20
        The returns that an asset needs before `partial_fit` offers it, unless no asset has so many.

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

    def __init__(self, estimator: Any = None, min_history: int = 20) -> None:
        super().__init__(nearest=False)  # the estimate is definite already
        self.estimator = estimator
        self.min_history = min_history

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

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
        estimator = self._unfitted().fit(X)
        if excluded := latest(estimator).excluded_:
            raise ValueError(f"These assets are constant or never observed; drop them: {excluded[:10]}.")
        rows = _frame(X)
        self._counts, self._rows = rows.count(), None if isinstance(estimator, TimeVarying) else rows
        return self._store(estimator, rows.columns, np.ones(rows.shape[1], dtype=bool))

    def partial_fit(self, X: Any, y: Any = None, *, active_mask: Any = None) -> Self:
        """Add later returns, in a universe that may change. The results are for the columns of this X, in its order.

        As skfolio expects, an asset that cannot be held has NaN for its mean, row and column: one that is inactive in
        the last row, is constant, or lacks ``min_history`` returns. A ``TimeVarying`` is updated. Any other estimator
        is fitted again to all the rows so far.

        Parameters
        ----------
        X : array-like or DataFrame of shape (m, p)
            The returns. Named columns may come and go.
        y : None
            Ignored; present for scikit-learn's interface.
        active_mask : array-like of bool of shape (m, p), optional
            False where an asset is out of the universe. Its return there is not used.

        Returns
        -------
        self
            The fitted estimator.
        """
        least, rows = whole_number("min_history", self.min_history, 0), _frame(X)
        active = np.ones(rows.shape, dtype=bool) if active_mask is None else np.asarray(active_mask, dtype=bool)
        if active.shape != rows.shape or not len(rows):
            raise ValueError(f"X needs a row, and active_mask its shape; got {rows.shape} and {active.shape}.")
        rows, started = rows.where(active), hasattr(self, "estimator_")
        if started and isinstance(rows.columns, pd.RangeIndex) and rows.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {rows.shape[1]} assets, not {self.n_features_in_}. Name them to let them change.")
        estimator, kept = self.estimator_ if started else self._unfitted(), None
        if isinstance(estimator, TimeVarying):
            estimator.partial_fit(rows)
        else:
            kept = pd.concat([self._rows, rows], ignore_index=not is_time(rows.index)) if started else rows
            estimator = self._unfitted().fit(kept)
        self._counts, self._rows = self._counts.add(rows.count(), fill_value=0) if started else rows.count(), kept
        seasoned = self._counts[rows.columns].to_numpy() >= min(least, self._counts.max())
        return self._store(estimator, rows.columns, active[-1] & seasoned)

    def _unfitted(self) -> Any:
        return BestCovariance() if self.estimator is None else clone(self.estimator)

    def _store(self, estimator: Any, assets: pd.Index, usable: Array) -> Self:
        """Store the results for some assets, with NaN for those that are not `usable` or were not estimated."""
        result = latest(estimator)
        names = result.layout_.names()
        places = (
            np.arange(len(assets))
            if names.equals(assets) or result.layout_.columns is None
            else names.get_indexer(assets)
        )
        usable = usable & np.isin(places, result.layout_.kept)
        self.estimator_, self.n_features_in_ = estimator, len(assets)
        self.__dict__.pop("feature_names_in_", None)
        if assets.inferred_type == "string":
            self.feature_names_in_ = assets.to_numpy(dtype=object)
        self.location_ = np.where(usable, result.location_[places], np.nan)
        self.covariance_ = np.where(np.outer(usable, usable), result.covariance_[np.ix_(places, places)], np.nan)
        return self


def _frame(X: Any) -> pd.DataFrame:
    source = unpack(X)
    return pd.DataFrame(read(source.values), source.index, source.columns, copy=True)
