"""Factor models."""

from dataclasses import KW_ONLY, dataclass

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator, family_of
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Family
from covtide.families.factor import Factor


@dataclass(repr=False, eq=False)
class FactorCovariance(CovarianceEstimator):
    """A few common factors, plus a regularised estimate of what they leave.

    Parameters
    ----------
    n_factors : "auto" or int
        The number used is `n_factors_`. It is at most one less than the rank of the data.
    residual : estimator, optional
        How to estimate the residual covariance: a diagonal by default, `ThresholdedCovariance()` for POET,
        `GraphicalLasso()` for a graph given the factors. Its own `prewhiten`, `robust`, `cv` and `loss` are not used.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("factor", 100, random_state=0), 400, random_state=1)
    >>> ct.FactorCovariance().fit(rows).n_factors_
    5
    """

    n_factors: int | str = "auto"
    _: KW_ONLY
    residual: CovarianceEstimator | None = None

    def _family(self, layout: Layout) -> Family:
        return Factor(
            value=auto_or_number("n_factors", self.n_factors, whole=True),
            residual=None if self.residual is None else family_of(self.residual, layout, "residual"),
            standardize=self.standardize,
        )
