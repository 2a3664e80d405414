"""Banding and tapering."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of
from covtide.estimators.places import geometry_of
from covtide.families.taper import Taper
from covtide.families.tapering.kernels import KERNELS


@dataclass(repr=False, eq=False)
class TaperedCovariance(CovarianceEstimator):
    """The sample covariance, multiplied entry by entry by a weight that falls with the distance between variables.

    Only pairs within the reach of the kernel are computed, so time and memory are linear in p. The estimate is
    `sparse_covariance_`, and the width used is `width_`.

    Parameters
    ----------
    width : "auto" or a number
        k for the band 1(d ≤ k) and the triangle (1 − d/(k + 1))₊, σ for exp(−d/σ), and the distance at which
        Gaspari–Cohn reaches zero.
    kernel : "gaspari-cohn", "band", "triangular" or "exponential"
    coords : array, series or data frame of shape (p,) or (p, d), optional
        Where each variable lies; labels are matched to the columns of X. By default, at the latitudes and longitudes
        of a DataArray, or else one step apart along its dimensions or in the order of the columns.
    metric : "euclidean", "sphere" or "precomputed"
        For "sphere", `coords` are degrees of latitude and longitude, and distances are chords in km. For
        "precomputed", `coords` is the p × p matrix of distances.
    period : a number, or one for each axis, optional
        The length after which an axis wraps around: p for a ring of p columns. `None` leaves an axis open.
    repair : "auto", "floor" or None
        What to do where the taper, or gaps, leave the estimate indefinite. "auto" keeps its zeros and variances.
    cv
        As for every estimator. "random-split" is the rule of Bickel and Levina, for independent rows: 50 random
        thirds of the rows are tapered, and compared with the rest in the (1,1) norm.
    standardize, assume_centered, independent, group_means, prewhiten, robust, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = [[1, 2, 0], [-1, -2, -2], [0, 0, 2]]
    >>> (3 * ct.TaperedCovariance(1, "triangular").fit(rows).covariance_).round(6)
    array([[2., 2., 0.],
           [2., 8., 2.],
           [0., 2., 8.]])
    """

    width: float | str = "auto"
    kernel: str = "gaspari-cohn"
    _: KW_ONLY
    coords: Any = None
    metric: str = "euclidean"
    period: Any = None
    repair: str | None = "auto"

    def _family(self, layout: Layout) -> Taper:
        kernel = one_of("kernel", self.kernel, KERNELS)
        # The triangle reaches to k + 1, so one that is narrower than a unit of distance has a negative k.
        narrow = kernel == "triangular" and isinstance(self.width, Real) and -1 < float(self.width) < 0
        return Taper(
            value=self.width if narrow else auto_or_number("width", self.width, most=1e150),
            geometry=geometry_of(layout, self.coords, self.metric, self.period),
            kernel=kernel,
            repair=one_of("repair", self.repair, ("auto", "floor", None)),
            every_band=kernel == "band" and isinstance(self.cv, str) and self.cv == "random-split",
            standardize=self.standardize,
        )
