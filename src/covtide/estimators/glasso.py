"""The graphical lasso."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, switch
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.glasso import Glasso, SizedGlasso
from covtide.solvers.checks import checked_penalty


@dataclass(repr=False, eq=False)
class GraphicalLasso(PenaltyPath, CovarianceEstimator):
    """A sparse precision matrix, whose nonzeros are a graph of conditional dependence.

    Parameters
    ----------
    alpha : "auto", a number, or a p × p matrix
        The penalty, on the scale of correlations unless `standardize=False`. In a matrix, `inf` forces a zero.
    penalize_diagonal : bool
        Penalise the diagonal too, as R's glasso does.
    refit : "auto" or bool
        Undo the shrinkage of real edges. With `alpha="auto"` the penalty is reweighted by a first fit, where
        validation favours that. With a given alpha, True fits again on the same graph.
    n_edges : int, optional
        Choose alpha to give a graph of this size.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.GraphicalLasso(n_edges=19).fit(rows).edges()
    >>> bool((edges.target - edges.source == 1).all())
    True
    """

    alpha: Any = "auto"
    _: KW_ONLY
    penalize_diagonal: bool = False
    refit: bool | str = "auto"
    n_edges: int | None = None

    def _family(self, layout: Layout) -> Family:
        alpha = self._penalty_matrix(layout) if np.ndim(self.alpha) else auto_or_number("alpha", self.alpha)
        given = alpha is not None or self.n_edges is not None
        refit = switch("refit", self.refit, automatic=not given)
        plain = Glasso(
            value=alpha,
            penalize_diagonal=self.penalize_diagonal,
            standardize=self.standardize,
            refit=refit and ("support" if given else "try" if refit == "auto" else "insist"),
        )
        if self.n_edges is None:
            return plain
        if alpha is not None:
            raise ValueError("Give alpha or n_edges, not both.")
        pairs = len(layout.kept) * (len(layout.kept) - 1) // 2
        count = auto_or_number("n_edges", self.n_edges, whole=True, most=pairs)
        return SizedGlasso(value=count, plain=plain, standardize=self.standardize)

    def _penalty_matrix(self, layout: Layout) -> Any:
        alpha = self.alpha
        if isinstance(alpha, pd.DataFrame) and layout.columns is not None and set(alpha) == set(layout.columns):
            alpha = alpha.loc[layout.columns, layout.columns]
        return np.asarray(checked_penalty(alpha, layout.size))[np.ix_(layout.kept, layout.kept)]
