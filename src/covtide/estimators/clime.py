"""CLIME."""

from dataclasses import KW_ONLY, dataclass

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of, switch
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.clime import ClimeFamily
from covtide.matrices.repair import REPAIRS


@dataclass(repr=False, eq=False)
class Clime(PenaltyPath, CovarianceEstimator):
    """A sparse precision matrix by constrained ℓ₁ minimisation.

    CLIME [1]_ finds the Θ of least ℓ₁ norm for which no entry of SΘ − I exceeds ``alpha`` in size, where S is the
    sample covariance, and then makes it symmetric.

    Parameters
    ----------
    alpha : "auto" or float, default="auto"
        The bound on the entries of SΘ − I, from 0 to 1. "auto" chooses it by cross-validation.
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
    refit : "auto" or bool, default="auto"
        Undo the shrinkage by fitting the likelihood on the graph that CLIME finds. "auto" does so unless ``alpha`` is
        given.
    ridge : "auto" or float, default="auto"
        Added to the diagonal of S, which is a correlation matrix unless ``standardize=False``. "auto" adds 0.05 of the
        median variance if S is singular, or if ``alpha`` is being chosen and p exceeds 0.6 n.
    repair : {"auto", "floor", None}, default="auto"
        How an indefinite estimate is made positive definite. "auto" keeps its zeros. "floor" raises its small
        eigenvalues, which fills the zeros in. None leaves it as it is.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        The precision matrix, without forming a dense one.
    alpha_ : float
        The bound that was used.
    ridge_ : float
        What was added to the diagonal of S.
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
    clime : The solver, for a given covariance matrix.
    GraphicalLasso : A sparse precision matrix by penalised likelihood.
    NeighborhoodSelection : A graph alone, by one lasso for each variable.

    Notes
    -----
    Giving a number for ``alpha`` turns the automatic steps off: "auto" then means False for ``prewhiten``, ``refit``
    and ``robust``, and the variances and leading modes are not restored after regularising. With ``standardize=False``
    and ``repair=None`` as well, the result is the textbook one.

    References
    ----------
    .. [1] Cai, T., Liu, W. and Luo, X. (2011). A constrained ℓ₁ minimization approach to sparse precision matrix
       estimation. Journal of the American Statistical Association 106, 594–607.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.Clime().fit(rows).edges().head(19)
    >>> bool((edges.target - edges.source == 1).all())
    True
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    refit: bool | str = "auto"
    ridge: float | str = "auto"
    repair: str | None = "auto"

    def _family(self, layout: Layout) -> Family:
        alpha = auto_or_number("alpha", self.alpha, most=1)
        return ClimeFamily(
            value=alpha,
            ridge=auto_or_number("ridge", self.ridge),
            refit=bool(switch("refit", self.refit, automatic=alpha is None)),
            repair=one_of("repair", self.repair, REPAIRS),
            standardize=self.standardize,
        )
