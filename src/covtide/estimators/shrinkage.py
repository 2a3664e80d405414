"""Shrinkage of the eigenvalues."""

from dataclasses import KW_ONLY, dataclass

from covtide import cutoffs
from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of
from covtide.families.base import Family
from covtide.families.shrinkage import TARGETS, LinearShrinkage, NonlinearShrinkage


@dataclass(repr=False, eq=False)
class ShrinkageCovariance(CovarianceEstimator):
    """Ledoit–Wolf shrinkage that allows for weighted and autocorrelated rows. It assumes no structure.

    With many more variables than rows the estimate is held as low rank plus a diagonal, in O(np) memory.

    Parameters
    ----------
    method : "nonlinear" or "linear"
        Correct each eigenvalue separately, or mix the sample covariance with a target.
    target : "identity", "diagonal" or "constant-correlation"
        What the linear method shrinks towards.
    shrinkage : "auto" or a number from 0 to 1
        The weight of the target in the linear method. The one used is `shrinkage_`.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = [[1, 6, 0], [-1, 0, 1], [2, 3, -1], [0, -9, 1], [-2, 0, -1]]
    >>> round(ct.ShrinkageCovariance("linear", standardize=False, independent=True).fit(rows).shrinkage_, 4)
    0.4986
    """

    method: str = "nonlinear"
    _: KW_ONLY
    target: str = "identity"
    shrinkage: float | str = "auto"

    def _family(self, layout: Layout) -> Family:
        intensity = auto_or_number("shrinkage", self.shrinkage, most=1)
        target = one_of("target", self.target, TARGETS)
        if one_of("method", self.method, ("nonlinear", "linear")) == "linear":
            value = "formula" if intensity is None else intensity
            return LinearShrinkage(value=value, target=target, standardize=self.standardize)
        if intensity is not None or target != "identity":
            raise ValueError('target and shrinkage belong to the linear method: pass method="linear".')
        return NonlinearShrinkage(
            value=1.0 if len(layout.kept) > cutoffs.MOST_DENSE else None, standardize=self.standardize
        )
