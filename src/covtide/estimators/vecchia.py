"""Precision matrices from each variable's nearest neighbours."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.estimators.places import fields_of, places_of
from covtide.families.vecchia import Vecchia

_HEAVIEST = 1e12  # alpha; far beyond the penalty at which every slope is zero


@dataclass(repr=False, eq=False)
class VecchiaPrecision(CovarianceEstimator):
    """A precision matrix from regressing each variable on its nearest earlier neighbours, by place or by correlation.

    The variables are ordered so that each is the farthest from those before it. The first ones then carry the
    long-range structure, and the later ones the detail [1]_. The estimate is positive definite, and is held as its
    sparse Cholesky factor. Given places, time and memory are linear in p. Without, nearness is correlation [2]_.

    Parameters
    ----------
    n_neighbors : "auto" or int, default="auto"
        How many earlier variables each regression uses. "auto" cross-validates it.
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
        a DataArray, with its levels and fields one cell apart, or else one step apart along its two or more dimensions.
        Without any of these, the nearest variables are the most correlated.
    metric : {"euclidean", "sphere", "precomputed", "correlation"}, default="euclidean"
        For "sphere", ``coords`` are degrees of latitude and longitude. For "precomputed", ``coords`` is the p × p
        matrix of distances. "correlation" ignores the places that X has.
    alpha : "auto" or float, default="auto"
        The ridge. In units of the standard deviations, the slope on the k-th nearest neighbour has the prior variance
        1 / (alpha·k²). "auto" cross-validates it, and the power of k too.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        The precision matrix, without forming a dense one. Absent if a strong mode had to be restored.
    n_neighbors_ : int
        The number of neighbours that was used.
    alpha_ : float
        The ridge that was used.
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
    CholeskyPrecision : The same regressions, on the columns just before each.
    TaperedCovariance : A sparse covariance, for variables with places or an order.

    Notes
    -----
    Two more settings are cross-validated, and listed in ``settings_``: a ``nugget`` of noise, which is larger for the
    cells of a field that hardly vary, and an ``inflation`` of all residual variances.

    Giving numbers for both ``n_neighbors`` and ``alpha`` turns the automatic steps off: "auto" then means False for
    ``prewhiten`` and ``robust``, residual variances are those of the fitted rows, and the variances and leading modes
    are not restored. With ``alpha=0`` the result is the textbook one.

    References
    ----------
    .. [1] Kidd, B. and Katzfuss, M. (2022). Bayesian nonstationary and nonparametric covariance estimation for large
       spatial data. Bayesian Analysis 17, 291–351.
    .. [2] Kang, M. and Katzfuss, M. (2023). Correlation-based sparse inverse Cholesky factorization for fast
       Gaussian-process inference. Statistics and Computing 33, 56.

    Examples
    --------
    >>> import covtide as ct
    >>> X = ct.simulate.series(ct.simulate.design("chain", 30), 300, random_state=0)
    >>> ct.VecchiaPrecision(coords=range(30)).fit(X).n_neighbors_
    2
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    coords: Any = None
    metric: str = "euclidean"
    alpha: float | str = "auto"

    def _family(self, layout: Layout) -> Vecchia:
        places = places_of(layout, self.coords, self.metric)
        return Vecchia.given(
            auto_or_number("n_neighbors", self.n_neighbors, whole=True),
            auto_or_number("alpha", self.alpha, most=_HEAVIEST),
            places=places,
            fields=fields_of(layout, places is not None),
            standardize=self.standardize,
        )
