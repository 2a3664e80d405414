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

    Thresholding [1]_ remains consistent for dependent rows [2]_. Beyond a few thousand variables the work goes tile by
    tile, and only ``sparse_covariance_`` is ever formed.

    Parameters
    ----------
    threshold : "auto" or float, default="auto"
        The size that a correlation (a covariance, if ``standardize=False``) must reach. "auto" chooses it by
        cross-validation.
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
    rule : {"hard", "soft", "scad"}, default="hard"
        Keep the entries that reach the threshold, shrink them by it, or shrink only the smaller of them [3]_.
    adaptive : "auto" or bool, default="auto"
        Multiply the threshold of each correlation by the long-run standard deviation of the product of its two series
        [4]_, which is 1 for independent Gaussian noise. "auto" cross-validates this where heavy tails, autocorrelation
        or missing values call for it.
    threshold_diagonal : bool, default=False
        Apply the rule to the variances too.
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
    threshold_ : float
        The threshold that was used. It is 0 where a cross-validated threshold and its repair would remove near copies
        or a strong mode.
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
    TaperedCovariance : A sparse covariance, for variables with places or an order.
    FactorCovariance : Common factors plus a regularised residual covariance.
    GraphicalLasso : A sparse precision matrix by penalised likelihood.

    Notes
    -----
    Giving a number for ``threshold`` turns the automatic steps off: "auto" then means False for ``prewhiten``,
    ``adaptive`` and ``robust``, and the variances and leading modes are not restored after regularising. With
    ``standardize=False`` and ``repair=None`` as well, the result is the textbook one.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Covariance regularization by thresholding. Annals of Statistics 36,
       2577–2604.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.
    .. [3] Rothman, A. J., Levina, E. and Zhu, J. (2009). Generalized thresholding of large covariance matrices. Journal
       of the American Statistical Association 104, 177–186.
    .. [4] Cai, T. and Liu, W. (2011). Adaptive thresholding for sparse covariance matrix estimation. Journal of the
       American Statistical Association 106, 672–684.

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
        """List the pairs whose covariance was not set to zero, strongest first.

        Returns
        -------
        DataFrame
            ``source``, ``target`` and ``weight`` for each pair. The weight is the correlation.
        """
        graph = edge_weights(self._entries(), "covariance")
        return edge_frame(self.layout_, graph)
