"""Factor models."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError
from covtide.data.containers import unpack
from covtide.data.inactive import inactive_in
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.rows import confound_rows, split_confounds
from covtide.data.screening import warn_of_outliers
from covtide.data.table import Table, without_empty_rows
from covtide.data.vectors import listed
from covtide.estimators import factor_parts as parts
from covtide.estimators.base import CovarianceEstimator, family_of
from covtide.estimators.parameters import auto_or_number
from covtide.families.factor import Factor
from covtide.fitting.fit import Fit, fit
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.matrices.low_rank import LowRank


@dataclass(repr=False, eq=False)
class FactorCovariance(CovarianceEstimator):
    """A few common factors, plus a regularised estimate of the residual covariance.

    The factors are estimated, or else observed and passed to `fit`. With estimated factors and a thresholded residual
    covariance, this is POET [1]_.

    Parameters
    ----------
    n_factors : "auto" or int, default="auto"
        The number of factors. "auto" chooses it by cross-validation.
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
    residual : estimator, optional
        How to estimate the residual covariance: a diagonal by default, ``ThresholdedCovariance()`` for POET,
        ``GraphicalLasso()`` for a graph given the factors, which `edges` then lists. Its own ``prewhiten``, ``robust``,
        ``cv`` and ``loss`` are not used.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    n_factors_ : int
        The number of factors that was used: at most one less than the rank of the data.
    loadings_ : DataFrame or ndarray of shape (p, k)
        The effect of one unit of each factor on each variable. This and the next two are frames if X had labels.
    factors_ : DataFrame or ndarray of shape (n, k)
        The observed factors, or the expectation of the estimated ones in each row. NaN in a row that was left out.
    factor_covariance_ : DataFrame or ndarray of shape (k, k)
        The covariance of the factors: the identity for estimated ones.
    residual_ : estimator
        A fitted estimate of what the factors leave, with its own ``covariance_`` and ``edges()``.
    sparse_covariance_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse covariance.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse precision.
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
    ShrinkageCovariance : Ledoit–Wolf shrinkage, which assumes no structure.
    ThresholdedCovariance : A sparse covariance, for variables without an order.
    BestCovariance : Chooses among the methods by cross-validation.

    Notes
    -----
    Giving a number for ``n_factors`` turns the automatic steps off: "auto" then means False for ``prewhiten`` and
    ``robust``.

    ``covariance_`` is ``loadings_ @ factor_covariance_ @ loadings_.T + residual_.covariance_``. Where the number of
    factors is chosen, a last step restores the variances and strong modes of the rows. The sum then has the same
    variances as ``covariance_``, and nearly the same correlations.

    References
    ----------
    .. [1] Fan, J., Liao, Y. and Mincheva, M. (2013). Large covariance estimation by thresholding principal orthogonal
       complements. Journal of the Royal Statistical Society B 75, 603–680.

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

    if TYPE_CHECKING:
        n_factors_: int = field(init=False)
        _model: Matrix | None = field(init=False)  # as in `Fit.factor_model`
        _factors: Any = field(init=False)
        _observed: dict[str, Any] | None = field(init=False)  # the residual, and the factors' covariance and names

    def _family(self, layout: Layout) -> Factor:
        return Factor(
            value=auto_or_number("n_factors", self.n_factors, whole=True),
            residual=None if self.residual is None else family_of(self.residual, layout, "residual"),
            standardize=self.standardize,
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        confounds: Any = None,
        *,
        factors: Any = None,
    ) -> Self:
        """Fit the model to the rows of X.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            Rows are times, and NaN is a missing value.
        y : None
            Ignored; present for scikit-learn's interface.
        sample_weight : array-like of shape (n,), optional
            The weight of each row. It scales the row, and never repeats it in time.
        groups : array-like of shape (n,), optional
            Marks separate runs, across which rows are not neighbours. Each has its own mean, unless ``group_means`` is
            False or ``assume_centered`` is True.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable, and left out of the covariance.
        factors : array-like of shape (n, k), or names of columns of X, optional
            Observed factors, such as the market's return, in place of estimated ones. Each variable is regressed on
            them, and their part stays in the covariance. For estimated factors besides, pass
            ``residual=FactorCovariance()``.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        OutlierWarning
            If outliers were replaced.
        NonstationaryWarning
            If the columns look like prices, or have a trend or a seasonal cycle.

        Notes
        -----
        Labelled weights, groups, confounds and factors are matched to the rows of X by label. A row that lacks a
        confound or a factor is left out.
        """
        if factors is None:
            return super().fit(X, y, sample_weight, groups, confounds)
        groups = groups_of(X, groups)
        X, factors = split_confounds(X, factors, "factors")
        X, confounds = split_confounds(X, confounds)
        source = unpack(X)
        index, n = source.index, source.values.shape[0]
        values, names = confound_rows(factors, index, n, "factors")
        others, other_names = confound_rows(confounds, index, n)
        if not (count := values.shape[1]):
            raise ValueError("factors has no columns. To estimate the factors, leave it out.")
        if auto_or_number("n_factors", self.n_factors, whole=True) not in (None, count):
            raise ValueError(
                f"n_factors is {self.n_factors}, but {count} factor(s) were given. For estimated factors besides "
                "them, pass residual=FactorCovariance()."
            )
        names = pd.RangeIndex(count) if names is None else names
        both = pd.concat([pd.DataFrame(others, index, other_names), pd.DataFrame(values, index, names)], axis=1)
        table = self._ingest(X, sample_weight, groups, both)
        # What the user's confounds and groups alone take out, on the same rows.
        used = np.zeros(n)
        used[table.order] = table.series.weights
        whole = self._table(X, used, groups, confounds)
        if len(explained := np.setdiff1d(whole.layout.kept, table.layout.kept)):
            raise ValueError(
                f"The factors explain all of {listed(table.layout.names(explained))}. Leave out any variable that is "
                f"a factor itself, or has under {count + 2} values."
            )
        self._fit_observed(table, whole, values, names)
        warn_of_outliers(self._records["outliers"])
        return self

    def _fit_observed(self, table: Table, whole: Table, values: Array, names: pd.Index) -> None:
        """Fit the residuals in `table`, whose last confounds are the factors. `whole` still has the factors in it."""
        assert table.means is not None and whole.design is not None
        layout, family, count = table.layout, self._family(table.layout), len(names)
        weights, design = table.series.weights, whole.design
        deviations = design.residuals(rows := values[whole.order], design.fit(rows))
        covariance = deviations.T * (weights / weights.sum()) @ deviations
        if len(flat := np.flatnonzero(np.ptp(rows, axis=0) == 0)):
            raise ValueError(f"factors must vary, but these are constant: {listed(names[flat])}.")
        loadings, filled = table.means.coefficients[-count:].T, without_empty_rows(table)
        inner = family.residual or replace(family, value=0)
        rest = fit(inner, filled.series, self._options(inner, filled))
        name = "diagonal" if family.residual is None else inner.name
        result = parts.combined(rest, loadings[layout.kept], covariance, name)
        self._adopt(replace(result, family=family), layout, replace(filled, means=whole.means, source=whole.source))
        self._null_space, self._inactive = None, inactive_in(whole)
        residual = parts.fitted_residual(self, rest, filled)
        self._factors = parts.by_row(rows, whole, names)
        self._observed = {"residual": residual, "covariance": covariance, "names": names}

    def _adopt(self, result: Fit, layout: Layout, table: Table | None = None) -> Self:
        super()._adopt(result, layout, table)
        self._model, self._factors, self._observed = result.factor_model, None, None
        self._residual_graph = self.residual is not None
        if table is not None and "factors" not in result.settings:
            model, scores = self._unscaled(), np.zeros((len(table.order), 0))
            if isinstance(model, LowRank) and self.n_factors_:
                with suppress(NotDefiniteError, TooLargeError):  # the estimate stands without them
                    self._factors = parts.by_row(
                        parts.latent_scores(model, table, result.location), table, self._names()
                    )
            else:
                self._factors = parts.by_row(scores, table, self._names())
        return self

    def _unscaled(self) -> Matrix:
        matrix = self._fitted_matrix()
        return matrix if self._model is None else self._model

    def _split(self) -> tuple[Array, Matrix]:
        """Return the loadings of the kept variables on factors of unit variance, and the residual's matrix."""
        model = parts.with_variances(self._unscaled(), self.matrix_)
        if not self.n_factors_:
            return np.zeros((model.size, 0)), model
        if not isinstance(model, LowRank) or model.factors.shape[1] != self.n_factors_:
            raise AttributeError("This fit was saved without its loadings and residual. Fit it again.")
        return model.factors, model.base

    def _graph_matrix(self) -> Matrix:
        # Rescaling changes no edge's weight.
        model = self._unscaled()
        if not self._residual_graph:
            return self.matrix_
        return model.base if isinstance(model, LowRank) and self.n_factors_ else model

    def _names(self) -> pd.Index:
        return pd.RangeIndex(self.n_factors_, name="factor") if self._observed is None else self._observed["names"]

    @property
    def loadings_(self) -> Any:
        """The effect of one unit of each factor on each variable, of shape (p, k)."""
        self._fitted_matrix()
        if self._observed is None:
            values = self.layout_.expand(self._split()[0].copy())
        else:
            values = self.residual_.confound_coef_[-self.n_factors_ :].T.copy()
        return pd.DataFrame(values, self.layout_.names(), self._names()) if self.layout_.is_labelled else values

    @property
    def factors_(self) -> Any:
        """The factors in each row of the input, of shape (n, k)."""
        self._fitted_matrix()
        if self._factors is None:
            raise AttributeError(
                "This estimate has no factors_: it is a window's, is singular, had too little memory for them, or was "
                "saved without them."
            )
        return self._factors

    @property
    def factor_covariance_(self) -> Any:
        """The covariance of the factors, of shape (k, k)."""
        self._fitted_matrix()
        values = np.eye(self.n_factors_) if self._observed is None else self._observed["covariance"].copy()
        return pd.DataFrame(values, self._names(), self._names()) if self.layout_.is_labelled else values

    @property
    def residual_(self) -> Any:
        """A fitted estimate of what the factors leave."""
        self._fitted_matrix()
        if self._observed is not None:
            return self._observed["residual"]
        layout, matrix = self.layout_, self._split()[1]
        settings = self.settings_ | {"n_factors": matrix.factors.shape[1] if isinstance(matrix, LowRank) else 0}
        result = Fit(matrix, self.location_[layout.kept], self._family(layout), self.effective_sample_size_, settings)
        return parts.fitted_residual(self, result)
