"""The PC algorithm."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from covtide.compute.memory import require
from covtide.data.screening import warn_of_outliers
from covtide.data.table import Table, without_empty_rows
from covtide.estimators.base import SeriesEstimator
from covtide.estimators.parameters import switch
from covtide.estimators.results import edge_frame
from covtide.moments.footprint import Footprint
from covtide.preprocess.preparation import prepare
from covtide.solvers.pc.skeleton import Pattern, pc

_BYTES_PER_PAIR = 80  # room for ten p × p arrays of floats


@dataclass(repr=False, eq=False)
class PCAlgorithm(SeriesEstimator):
    """A partly directed graph: the pattern shared by the acyclic models that fit the rows.

    In the PC algorithm [1]_ [2]_, an edge stays if no set of neighbours makes the partial correlation of its ends
    insignificant. The arrows describe dependence within a row. They are causal only if the system is linear and
    acyclic, and no common cause is missing from the table; the past of the series is such a cause. Where the sets of
    neighbours are too many to test, they are drawn from each variable's strongest neighbours, and
    ``settings_["exhaustive"]`` is False.

    Parameters
    ----------
    level : float, default=0.01
        The significance level of each test. Smaller gives a sparser graph.
    max_depth : int, optional
        The most variables that a test may condition on.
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

    Attributes
    ----------
    adjacency_ : scipy.sparse.csr_array of shape (p, p)
        True at [a, b] for a → b, and at both [a, b] and [b, a] for an undirected edge.
    pattern_ : Pattern
        The graph among the variables that were not excluded, by position. `edges` gives it with labels.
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
    NeighborhoodSelection : A graph alone, by one lasso for each variable.
    GraphicalLasso : A sparse precision matrix by penalised likelihood.
    edge_test : A p-value for each edge.

    Notes
    -----
    ``independent=True`` gives the textbook Fisher test, and "auto" then means False for ``prewhiten`` and ``robust``.
    Otherwise each test allows for the autocorrelation of its own pair.

    References
    ----------
    .. [1] Spirtes, P., Glymour, C. and Scheines, R. (2000). Causation, Prediction, and Search, 2nd edition. MIT Press.
    .. [2] Kalisch, M. and Bühlmann, P. (2007). Estimating high-dimensional directed acyclic graphs with the
       PC-algorithm. Journal of Machine Learning Research 8, 613–636.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((500, 3))
    >>> rows[:, 1] += rows[:, 0] + 0.5 * rows[:, 2]
    >>> ct.PCAlgorithm().fit(rows).edges()[["source", "target", "directed"]].to_numpy().tolist()
    [[0, 1, True], [2, 1, True]]
    """

    level: float = 0.01
    _: KW_ONLY
    max_depth: int | None = None
    independent: bool = False
    group_means: bool = True
    prewhiten: bool | str = "auto"
    robust: bool | str = "auto"

    _footprint = Footprint(copies=3, sampled=3, vectors=32, gap_copies=4)

    def _robust(self, table: Table) -> bool | str:
        return switch("robust", self.robust, automatic=not self.independent)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the graph of X. Each test uses the rows in which all its variables are observed.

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
            False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first. A row in which one is missing is left out.

        Returns
        -------
        self
            The fitted estimator.

        Notes
        -----
        Labelled weights, groups and confounds are matched to the rows of X by label.
        """
        return self._fit_table(self._ingest(X, sample_weight, groups, confounds))

    def _fit_table(self, table: Table) -> Self:
        """Fit input that `covtide.data.table.ingest` has checked already."""
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise ValueError(f"level must be a number between 0 and 1; got {self.level!r}.")
        if self.max_depth is not None and not (isinstance(self.max_depth, Integral) and self.max_depth >= 0):
            raise ValueError(f"max_depth must be None or a whole number from 0; got {self.max_depth!r}.")
        table = without_empty_rows(table)
        p = table.series.shape[1]
        require(_BYTES_PER_PAIR * p**2, f"The PC algorithm on {p:,} variables", "Try NeighborhoodSelection.")
        prewhiten, robust = switch("prewhiten", self.prewhiten, automatic=not self.independent), self._robust(table)
        prepared = prepare(table.series, prewhiten, robust, testing=True)
        warn_of_outliers(table.outliers(prepared.outliers))
        pattern = pc(prepared.series, self.level, self.max_depth)
        self._store_table(table)
        self.pattern_: Pattern = pattern
        self.effective_sample_size_ = prepared.n_effective
        self.settings_ = {"method": "pc", "level": self.level, "depth": pattern.depth, "serial_tests": pattern.serial}
        self.settings_ |= {"exhaustive": pattern.exhaustive, **prepared.settings}
        return self

    @property
    def adjacency_(self) -> sparse.csr_array:
        """The graph, as a boolean CSR array: True at [a, b] for a → b, and both ways for an undirected edge."""
        check_is_fitted(self)
        pairs = self.pattern_.pairs
        ends = self.layout_.kept[np.r_[pairs, pairs[~self.pattern_.directed, ::-1]]].T
        return sparse.csr_array((np.ones(ends.shape[1], dtype=bool), tuple(ends)), shape=(self.layout_.size,) * 2)

    def edges(self) -> pd.DataFrame:
        """List the edges of the graph, strongest first.

        Returns
        -------
        DataFrame
            ``source``, ``target``, ``weight`` and ``directed`` for each edge. The weight is the partial correlation in
            the test that came nearest to removing the edge.
        """
        check_is_fitted(self)
        pattern = self.pattern_
        order = np.argsort(-np.abs(pattern.weights), kind="stable")
        graph = sparse.coo_array((pattern.weights[order], tuple(pattern.pairs[order].T)), (self.layout_.size,) * 2)
        return edge_frame(self.layout_, graph).assign(directed=pattern.directed[order])
