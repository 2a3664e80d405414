"""The parts of a fitted factor model: loadings, factors, and the estimate of the residual."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import stream
from covtide.data.table import Table
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.shrinkage import ShrinkageCovariance
from covtide.families.factor import Factor
from covtide.fitting.fit import Fit
from covtide.matrices.base import Matrix
from covtide.matrices.imputation import conditional_mean
from covtide.matrices.low_rank import LowRank
from covtide.moments.columns import Columns, blocks, part, read

_COPIES = 4  # of the factors' values, or of rows with gaps, that are held at once
_OF_THE_FACTORS = ("n_factors", "residual", "restored_modes")  # settings that say nothing of the residual


def fitted_residual(owner: Any, result: Fit, table: Table | None = None) -> CovarianceEstimator:
    """Return a copy of the `residual` of a fitted factor model that holds this result.

    By default it is a diagonal: correlations that are shrunk all the way.
    """
    estimator = ShrinkageCovariance("linear", shrinkage=1.0) if owner.residual is None else clone(owner.residual)
    estimator.assume_centered, estimator.group_means = owner.assume_centered, owner.group_means
    settings = {name: value for name, value in result.settings.items() if name not in _OF_THE_FACTORS}
    settings["method"] = owner.settings_.get("residual", "diagonal")
    family = estimator._family(owner.layout_)
    if isinstance(family, Factor):  # which has factors of its own
        settings["n_factors"] = result.settings["n_factors"]
    return estimator._adopt(replace(result, family=family, settings=settings), owner.layout_, table)


def with_variances(model: Matrix, matrix: Matrix) -> Matrix:
    """Return a factor model, rescaled to the variances of the final estimate."""
    return model if model is matrix else model.scaled(np.sqrt(matrix.diagonal() / model.diagonal()))


def latent_scores(model: LowRank, table: Table, location: Array) -> Array:
    """Return the expectation of the factors in each row, given its observed cells."""
    values, (n, p) = table.series.values, table.series.shape
    require(8 * _COPIES * n * (p if table.series.gappy else model.factors.shape[1]), "The factors' values", "")
    weights = model.solve(model.factors)
    if table.series.gappy:
        return conditional_mean(model, read(values) - location) @ weights
    jobs = [(part(values, columns), location[columns], weights[columns]) for columns in blocks(values.shape)]
    return sum(stream(_projected, jobs), np.zeros((n, weights.shape[1])))


def _projected(job: tuple[Columns, Array, Array]) -> Array:
    values, location, weights = job
    return (read(values) - location) @ weights


def by_row(values: Array, table: Table, names: pd.Index) -> Any:
    """Return values for the rows of a table in the order of the input, with NaN in any row that was left out."""
    count = table.source.count or table.order.max() + 1  # a table that an application made has no source
    full = np.full((count, values.shape[1]), np.nan)
    full[table.order] = values
    return pd.DataFrame(full, table.source.index, names) if table.layout.is_labelled else full


def combined(rest: Fit, loadings: Array, covariance: Array, name: str) -> Fit:
    """Return the fit of Σ = BCBᵀ + the residual's estimate, for loadings B and the factors' `covariance` C."""
    values, vectors = np.linalg.eigh(covariance)
    matrix = LowRank(loadings @ (vectors * np.sqrt(np.maximum(values, 0))), rest.matrix)
    settings = rest.settings | {"method": "factor", "n_factors": len(values), "residual": name, "factors": "observed"}
    return replace(rest, matrix=matrix, settings=settings, rank=None, factor_model=None)
