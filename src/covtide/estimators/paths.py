"""Fitting a list of penalties, each from the solution for the one before."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from covtide.compute import blas
from covtide.data.screening import warn_of_outliers
from covtide.data.table import Table
from covtide.estimators.base import FamilyEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Estimate
from covtide.fitting.fit import as_fit, require_memory
from covtide.moments.base import Moments

_SMALL_TABLE = 2**20  # cells, up to which BLAS gets one thread; this changes only the speed


class PenaltyPath(FamilyEstimator):
    """An estimator whose main setting is a penalty `alpha`."""

    alpha: Any

    def path(
        self, X: Any, alphas: Iterable[float], sample_weight: Any = None, groups: Any = None, confounds: Any = None
    ) -> list[Self]:
        """Fit several penalties, each starting from the solution for the next larger one.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Rows are times, and NaN is a missing value.
        alphas : iterable of float
            The penalties, in any order.
        sample_weight : array-like of shape (n,), optional
            The weight of each row. It scales the row, and never repeats it in time.
        groups : array-like of shape (n,), optional
            Marks separate runs, across which rows are not neighbours. Each has its own mean, unless ``group_means`` is
            False or ``assume_centered`` is True.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first. A row in which one is missing is left out.

        Returns
        -------
        list of estimators
            A fitted copy for each penalty, in the order given: what `fit` gives with that ``alpha``. The estimator
            itself is not changed.

        Examples
        --------
        >>> import covtide as ct
        >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, random_state=0)
        >>> [len(fitted.edges()) for fitted in ct.NeighborhoodSelection().path(rows, [0.9, 0.25])]
        [0, 19]
        """
        blank, copies = clone(self), []
        for alpha in alphas:  # shallow copies: cloning each would take longer than a sparse fit
            copies.append(copy(blank))
            copies[-1].alpha = alpha
        if not copies or any(auto_or_number("alpha", each.alpha) is None for each in copies):
            raise ValueError("alphas must be a list of numbers.")
        # BLAS threads spin for a while after each product, and on a small table would crowd out the solver's own.
        with blas.capped(1) if np.prod(getattr(X, "shape", np.inf)) <= _SMALL_TABLE else nullcontext():
            self._fit_all(copies, copies[0]._ingest(X, sample_weight, groups, confounds))
        warn_of_outliers(copies[0]._records["outliers"])
        return copies

    def _fit_all(self, copies: list[Self], table: Table) -> list[Self]:
        if table.series.gappy:  # the moments may then depend on the estimate
            return [each._fit_table(table) for each in copies]
        descending = sorted(copies, key=lambda each: -each.alpha)
        families = [each._family(table.layout) for each in descending]
        require_memory(families[0], *table.series.shape)
        prepared = self._options(families[0], table).prepare_for(families[0], table.series)
        moments = prepared.moments
        for each, family, estimate in zip(descending, families, self._estimates(families, moments), strict=True):
            each._adopt(as_fit(family, estimate, prepared, moments, {"selection": "given"}), table.layout, table)
        return copies

    def _estimates(self, families: Sequence[Any], moments: Moments) -> Iterator[Estimate]:
        estimate = None
        for family in families:
            yield (estimate := family.estimate(moments, estimate))
