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

_WIDEST = 1e150  # its square is still finite


@dataclass(repr=False, eq=False)
class TaperedCovariance(CovarianceEstimator):
    """The sample covariance, multiplied entry by entry by a weight that falls with the distance between variables.

    This is banding or tapering [1]_, known in data assimilation as localisation. Only pairs within the reach of the
    kernel are computed, so time and memory are linear in p.

    Parameters
    ----------
    width : "auto" or float, default="auto"
        k for the band 1(d ≤ k) and the triangle (1 − d/(k + 1))₊, σ for exp(−d/σ), and the distance at which
        Gaspari–Cohn reaches zero. "auto" chooses it by cross-validation.
    kernel : {"gaspari-cohn", "band", "triangular", "exponential"}, default="gaspari-cohn"
        The weight as a function of the distance d. Gaspari–Cohn [2]_ is smooth and has compact support.
    standardize : bool, default=True
        Regularise the correlation matrix and scale it back, so that the units of the variables never change a graph.
    assume_centered : bool, default=False
        Take the mean as zero, and do not estimate it.
    independent : bool, default=False
        Treat the rows as exchangeable samples, not as a time series: no prewhitening, no allowance for autocorrelation,
        and shuffled folds in any cross-validation.
    group_means : bool, default=True
        Give each of the ``groups`` passed to `fit` its own mean. False gives them all one mean.
    prewhiten : "auto" or bool, default="auto"
        Remove autocorrelation with one autoregressive filter for all series; the target is still the covariance of the
        rows. "auto" does so only if the series share their dynamics, and True skips that check.
    robust : "auto" or bool, default="auto"
        Replace outliers by the median of their column, and give heavy-tailed rows Student-t weights. "auto" replaces
        only isolated values beyond 32 robust standard deviations that the tail of their column does not explain; True
        cuts at six.
    cv : "auto", "random-split", int, splitter or iterable, default="auto"
        The cross-validation scheme. "auto" holds out contiguous blocks of time, with a buffer of rows beside each. Also
        accepted: a number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or "random-split",
        the repeated random splits of Bickel and Levina for independent rows.
    loss : {"auto", "likelihood", "frobenius", "spectral", "l1", "portfolio"}, default="auto"
        What cross-validation minimises: the negative Gaussian log-likelihood, a norm of the difference from the
        held-out covariance, or the held-out variance of the minimum-variance portfolio. "auto" is "frobenius" for
        thresholding and tapering, "l1" with ``cv="random-split"``, and otherwise "likelihood".
    coords : array-like of shape (p,) or (p, d), optional
        Where each variable lies; labels are matched to the columns of X. By default, at the latitudes and longitudes of
        a DataArray, or else one step apart along its dimensions or in the order of the columns.
    metric : {"euclidean", "sphere", "precomputed"}, default="euclidean"
        For "sphere", ``coords`` are degrees of latitude and longitude, and distances are chords in km. For
        "precomputed", ``coords`` is the p × p matrix of distances.
    period : float, or one for each axis, optional
        The length after which an axis wraps around: p for a ring of p columns. None leaves an axis open.
    repair : {"auto", "floor", None}, default="auto"
        How an indefinite estimate is made positive definite. "auto" keeps its zeros and variances. "floor" raises its
        small eigenvalues, which fills the zeros in. None leaves it as it is.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    sparse_covariance_ : scipy.sparse.csr_array of shape (p, p)
        The covariance matrix, without forming a dense one.
    width_ : float
        The width that was used.
    location_ : ndarray of shape (p,)
        The mean of each variable.
    selection_ : DataFrame
        The cross-validation curve: each setting that was tried, with its held-out ``loss``.
    outliers_ : DataFrame
        The ``row``, ``time``, ``variable`` and ``value`` of each outlier that was replaced.
    rank_ : int
        The dimensions that the variables span: their number, less any exact linear relations among them.
    matrix_ : Matrix
        The estimate for the variables that were not excluded, in its dense, sparse or low-rank form.
    settings_ : dict
        Every choice that the fit made.
    effective_sample_size_ : float
        How many independent, complete rows the data are worth.
    excluded_ : list
        The variables left out: constant, never observed, or explained by groups and confounds.
    group_labels_ : Index of length g, or None
        The groups that were given their own means.
    group_means_ : ndarray of shape (g, p), or None
        The mean of each group, with any confounds at their own means.
    confound_names_ : Index of length c, or None
        The names of the confounds.
    confound_means_ : ndarray of shape (c,), or None
        The mean of each confound.
    confound_coef_ : ndarray of shape (c, p), or None
        The effect of one unit of each confound on each variable.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    ThresholdedCovariance : A sparse covariance, for variables without an order.
    CholeskyPrecision : A sparse precision matrix, for variables with an order.

    Notes
    -----
    Giving a number for ``width`` turns the automatic steps off: "auto" then means False for ``prewhiten`` and
    ``robust``, and the variances and leading modes are not restored after regularising. With ``standardize=False`` and
    ``repair=None`` as well, the result is the textbook one. With ``cv="random-split"``, 50 random thirds of the rows
    are tapered, and compared with the rest in the (1,1) norm, as in [1]_.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.
    .. [2] Gaspari, G. and Cohn, S. E. (1999). Construction of correlation functions in two and three dimensions.
       Quarterly Journal of the Royal Meteorological Society 125, 723–757.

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
            value=self.width if narrow else auto_or_number("width", self.width, most=_WIDEST),
            geometry=geometry_of(layout, self.coords, self.metric, self.period),
            kernel=kernel,
            repair=one_of("repair", self.repair, ("auto", "floor", None)),
            every_band=kernel == "band" and isinstance(self.cv, str) and self.cv == "random-split",
            standardize=self.standardize,
        )
