"""The PC algorithm."""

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
from covtide.preprocess.preparation import prepare
from covtide.solvers.pc.skeleton import Pattern, pc


class PCAlgorithm(SeriesEstimator):
    """A partly directed graph: the pattern shared by the acyclic models that fit the rows.

    An edge stays if no set of neighbours makes the partial correlation of its ends insignificant. The arrows describe
    dependence within a row. They are causal only if the system is linear and acyclic, and no common cause is missing
    from the table; the past of the series is such a cause. Where the sets of neighbours are too many to test, they are
    drawn from each variable's strongest neighbours, and `settings_["exhaustive"]` is False.

    Parameters
    ----------
    level : float
        The level of each test. Smaller gives a sparser graph.
    max_depth : int, optional
        The most variables that a test may condition on.
    independent : bool
        True gives the textbook Fisher test. Otherwise each test allows for the serial dependence of its own pair.
    group_means : bool
        Give each of the `groups` its own mean. False pools them.
    prewhiten, robust : "auto" or bool
        As for every estimator; see the manual. With `independent=True`, "auto" means off.

    Attributes
    ----------
    adjacency_ : CSR array of shape (p, p)
        True at [a, b] for a → b, and at both [a, b] and [b, a] for an undirected edge.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((500, 3))
    >>> rows[:, 1] += rows[:, 0] + 0.5 * rows[:, 2]
    >>> ct.PCAlgorithm().fit(rows).edges()[["source", "target", "directed"]].to_numpy().tolist()
    [[0, 1, True], [2, 1, True]]
    """

    def __init__(
        self,
        level: float = 0.01,
        *,
        max_depth: int | None = None,
        independent: bool = False,
        group_means: bool = True,
        prewhiten: bool | str = "auto",
        robust: bool | str = "auto",
    ) -> None:
        self.level = level
        self.max_depth = max_depth
        self.independent = independent
        self.group_means = group_means
        self.prewhiten = prewhiten
        self.robust = robust

    def _robust(self, table: Table) -> bool | str:
        return switch("robust", self.robust, automatic=not self.independent)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the graph of X, of shape (n, p). Each test uses the rows in which all its variables are observed.

        `sample_weight`, `groups` and `confounds` are as for every estimator; see the manual.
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
        require(80 * p**2, f"The PC algorithm on {p:,} variables", "Try NeighborhoodSelection.")
        automatic = not self.independent
        prewhiten, robust = switch("prewhiten", self.prewhiten, automatic), switch("robust", self.robust, automatic)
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
        check_is_fitted(self)
        pairs = self.pattern_.pairs
        ends = self.layout_.kept[np.r_[pairs, pairs[~self.pattern_.directed, ::-1]]].T
        return sparse.csr_array((np.ones(ends.shape[1], dtype=bool), tuple(ends)), shape=(self.layout_.size,) * 2)

    def edges(self) -> pd.DataFrame:
        """Return `source`, `target`, `weight` and `directed` for each edge, strongest first.

        The weight is the partial correlation in the test that came nearest to removing the edge.
        """
        check_is_fitted(self)
        pattern = self.pattern_
        order = np.argsort(-np.abs(pattern.weights), kind="stable")
        graph = sparse.coo_array((pattern.weights[order], tuple(pattern.pairs[order].T)), (self.layout_.size,) * 2)
        return edge_frame(self.layout_, graph).assign(directed=pattern.directed[order])
