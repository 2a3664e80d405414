"""Fitting a list of penalties, each from the solution for the one before."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import clone

from covtide.estimators.base import FamilyEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.fitting.fit import Fit, afford
from covtide.fitting.preparation import prepare


class PenaltyPath(FamilyEstimator):
    """An estimator whose main setting is a penalty `alpha`."""

    alpha: Any

    def path(self, X: Any, alphas: Iterable[float], sample_weight: Any = None, groups: Any = None) -> list[Self]:
        """Return a fitted copy for each penalty, in the order given: what `fit` gives with that alpha, but quicker.

        >>> import covtide as ct
        >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, random_state=0)
        >>> [len(fitted.edges()) for fitted in ct.NeighborhoodSelection().path(rows, [0.9, 0.25])]
        [0, 19]
        """
        copies = [clone(self).set_params(alpha=alpha) for alpha in alphas]
        if not copies or any(auto_or_number("alpha", copy.alpha) is None for copy in copies):
            raise ValueError("alphas must be a list of numbers.")
        table = copies[0]._ingest(X, sample_weight, groups)
        if table.series.gappy:  # the moments may then depend on the estimate
            return [copy.fit_table(table) for copy in copies]
        families = [copy.family(table.layout) for copy in copies]
        afford(families[0], *table.series.shape)
        options = self.options(families[0], table)
        prepared = prepare(table.series, options.prewhiten, options.robust)
        moments, estimate = prepared.series.moments(), None
        location = (moments if prepared.mixing is None else prepared.raw.moments()).location
        for copy, family in sorted(zip(copies, families, strict=True), key=lambda pair: -pair[0].alpha):
            estimate = family.estimate(moments, estimate)
            settings = {"method": family.name, **family.settings(), **estimate.details, **prepared.settings}
            n_effective = moments.n_rows / prepared.raw.memory
            result = Fit(
                estimate.matrix, location, family, n_effective, settings | {"selection": "given"}, wild=prepared.wild
            )
            copy.adopt(result, table.layout, table)
        return copies
