"""Thresholding."""

from dataclasses import KW_ONLY, dataclass

import pandas as pd
from scipy import sparse

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of, switch
from covtide.estimators.results import edge_frame
from covtide.families.base import Family
from covtide.families.threshold import Threshold
from covtide.families.threshold_rules import RULES
from covtide.matrices.base import edge_weights
from covtide.matrices.repair import REPAIRS


@dataclass(repr=False, eq=False)
class ThresholdedCovariance(CovarianceEstimator):
    """A sparse covariance matrix: small entries are set to zero. It suits data in which most pairs are uncorrelated.

    Beyond a few thousand variables the work goes tile by tile, and only `sparse_covariance_` is ever formed.
    Where a tuned threshold and its repair would remove near copies or a strong mode, none is used: `threshold_` is 0.

    Parameters
    ----------
    threshold : "auto" or float
        The size that a correlation (a covariance, if not `standardize`) must reach. The one used is `threshold_`.
    rule : "hard", "soft" or "scad"
        Keep the entries that reach it, shrink them by it, or shrink only the smaller of them.
    adaptive : "auto", True or False
        Multiply the threshold of each correlation by the long-run standard deviation of the product of its two series,
        which is 1 for independent Gaussian noise. "auto" validates this where tails, memory or gaps call for it.
    threshold_diagonal : bool
        Apply the rule to the variances too.
    repair : "auto", "floor" or None
        "auto" makes the estimate safely positive definite and keeps its zeros and variances. "floor" raises its small
        eigenvalues, which fills the zeros in. None leaves it as it is.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("banded", 50), 2000, phi=0.5, random_state=0)
    >>> fitted = ct.ThresholdedCovariance().fit(rows)
    >>> fitted.covariance_[0].nonzero()[0]
    array([0, 1, 2, 3])
    """

    threshold: float | str = "auto"
    _: KW_ONLY
    rule: str = "hard"
    adaptive: bool | str = "auto"
    threshold_diagonal: bool = False
    repair: str | None = "auto"

    def _family(self, layout: Layout) -> Family:
        value = auto_or_number("threshold", self.threshold)
        return Threshold(
            value=value,
            rule=one_of("rule", self.rule, tuple(RULES)),
            adaptive=switch("adaptive", self.adaptive, automatic=value is None),
            threshold_diagonal=bool(one_of("threshold_diagonal", self.threshold_diagonal, (False, True))),
            repair=one_of("repair", self.repair, REPAIRS),
            standardize=self.standardize,
        )

    def _entries(self) -> sparse.csr_array:
        """Return the estimate for the kept variables. A wide one with no threshold is held as its rows until asked."""
        matrix = self._fitted_matrix()
        held = matrix.held_sparse("covariance")
        return sparse.csr_array(matrix.dense()) if held is None else held

    @property
    def sparse_covariance_(self) -> sparse.csr_array:
        """The covariance as a CSR array."""
        entries = self._entries()
        return self.layout_.expand_sparse(entries)

    def edges(self) -> pd.DataFrame:
        """Return `source`, `target` and the correlation, as `weight`, of each pair that is kept, strongest first."""
        graph = edge_weights(self._entries(), "covariance")
        return edge_frame(self.layout_, graph)
