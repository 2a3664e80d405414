"""The estimator that chooses among the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator, family_of
from covtide.estimators.factor import FactorCovariance
from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.registry import METHODS, WITH_FACTORS, Needs


@dataclass(repr=False, eq=False)
class BestCovariance(CovarianceEstimator):
    """Validate every family on the same held-out blocks of time, and blend the best. Start here.

    Parameters
    ----------
    candidates : list or dict of estimators, optional
        What to choose among. By default: shrinkage, factor models, thresholding, the graphical lasso and
        (where variables have an order) banded Cholesky, each with and without factors, and tapering.
    coords, metric
        Where the variables lie, as for `TaperedCovariance`. A DataArray's latitudes and longitudes are used unasked.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual. The last four apply to all candidates, in place of their own.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("factor", 50, random_state=0), 300, phi=0.5, random_state=1)
    >>> ct.BestCovariance().fit(rows).ranking_.candidate[0].startswith("factor")
    True
    """

    candidates: Sequence[CovarianceEstimator] | Mapping[str, CovarianceEstimator] | None = None
    _: KW_ONLY
    coords: Any = None
    metric: str = "euclidean"

    def _family(self, layout: Layout) -> Family:
        candidates, needs = self._defaults(layout) if self.candidates is None else (self.candidates, {})
        if not len(candidates):
            raise ValueError("candidates is empty: give at least one estimator, or None for the usual ones.")
        if isinstance(candidates, Mapping):
            members = {label: family_of(each, layout, "candidates") for label, each in candidates.items()}
        else:
            members = _labelled([family_of(each, layout, "candidates") for each in candidates])
        return Blend(members=members, needs=needs, standardize=self.standardize)

    def _defaults(self, layout: Layout) -> tuple[dict[str, CovarianceEstimator], dict[str, Needs]]:
        """Return the registry's candidates, and what each needs of the data."""
        has_coords = self.coords is not None or layout.sphere() is not None
        estimators, needs = {}, {}
        for method in METHODS.values():
            for candidate in method.candidates:
                label = WITH_FACTORS * candidate.with_factors + (candidate.label or method.name)
                estimator, needs[label] = method.estimator(**candidate.parameters), candidate.needs
                if "coords" in estimator.get_params():
                    estimator.set_params(coords=self.coords, metric=self.metric)
                    if has_coords:
                        needs[label] &= ~Needs.ORDER
                if candidate.with_factors:
                    estimator = FactorCovariance(residual=estimator)
                estimators[label] = estimator.set_params(standardize=self.standardize)
        return estimators, needs

    @property
    def ranking_(self) -> pd.DataFrame:
        """Each `candidate`, best first: its held-out `loss`, how far it is `behind`, its `weight`, and a `note`."""
        return self._frame("ranking", ["candidate", "loss", "behind", "weight", "settings", "note"])


def _labelled(families: list[Family]) -> dict[str, Family]:
    seen: Counter[str] = Counter()
    labelled = {}
    for family in families:
        seen[family.name] += 1
        labelled[family.name if seen[family.name] == 1 else f"{family.name} {seen[family.name]}"] = family
    return labelled
