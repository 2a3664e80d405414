"""The weights of the minimum-variance portfolio."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from covtide.applications.estimates import latest, layout_for, matrix_of
from covtide.compute.arrays import Array
from covtide.data.inactive import inactive
from covtide.data.naming import first_few
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.moments.columns import read
from covtide.time_varying.estimator import TimeVarying

_MOST_NAMED = 10  # assets in a message
_ABSENT = "left the universe"
_OPTIMAL = 1e-4  # the largest violation of the optimality conditions, far above the solver's tolerance


def minimum_variance(fitted: Any, long_only: bool = False) -> Any:
    """Return the weights of the portfolio with the least variance under a fitted estimate.

    Without constraints they are proportional to the row sums of the precision matrix [1]_.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance estimator. ``TimeVarying`` gives its forecast. Assets that it excluded get no weight.
    long_only : bool, default=False
        Allow no negative weight.

    Returns
    -------
    weights : Series or ndarray of shape (p,)
        They sum to 1. A Series if the assets had names.

    Warns
    -----
    UserWarning
        Names the assets that only look safe, and so get no weight: those with no return in the last ten rows, a frozen
        price, or nearly no risk. Likewise for those that the last ``partial_fit`` left out.

    See Also
    --------
    covtide.backtest : Test such portfolios on later returns.

    References
    ----------
    .. [1] Markowitz, H. (1952). Portfolio selection. Journal of Finance 7, 77–91.

    Examples
    --------
    >>> import covtide as ct
    >>> returns = [[0.01, 0.02], [-0.01, 0.02], [0.01, -0.02], [-0.01, -0.02]]
    >>> ct.minimum_variance(ct.SampleCovariance().fit(returns)).round(6)
    array([0.8, 0.2])
    """
    given, fitted = fitted, latest(fitted)
    matrix = matrix_of(fitted)
    layout = layout_for(fitted, matrix.size)
    reasons = getattr(fitted, "_inactive", None) or {}
    if isinstance(given, TimeVarying):
        tracker = given.tracker_
        kept = tracker.layout.kept
        followed = {kept[j]: why for j, why in inactive(read(tracker.series.values, kept)).items()}
        followed |= dict.fromkeys(tracker.absent, _ABSENT)
        reasons = {j: followed[variable] for j, variable in enumerate(fitted.layout_.kept) if variable in followed}
    if reasons:
        named = describe_excluded(fitted.layout_.names(fitted.layout_.kept[list(reasons)]), reasons.values())
        if len(reasons) == matrix.size:
            raise ValueError(f"No asset can be held: {named}.")
        warnings.warn(f"Not held: {named}.", stacklevel=2)
    weights = optimal_weights(matrix, long_only, list(reasons))
    weights = np.nan_to_num(layout.expand(weights))
    return pd.Series(weights, layout.names()) if layout.is_labelled else weights


def describe_excluded(assets: Iterable[Any], reasons: Iterable[str]) -> str:
    named = list(dict.fromkeys(f"{asset} ({reason})" for asset, reason in zip(assets, reasons, strict=True)))
    return first_few(named, _MOST_NAMED)


def optimal_weights(matrix: Matrix, long_only: bool, excluded: Sequence[int] = ()) -> Array:
    held = np.ones(matrix.size, dtype=bool)
    held[list(excluded)] = False
    weights = _long_only(matrix, held) if long_only else matrix.solve(1.0 * held)
    if excluded and not long_only:  # a Lagrange multiplier for each brings its weight to zero
        units = np.zeros((matrix.size, len(excluded)))
        units[~held] = np.diag(np.sqrt(matrix.diagonal()[~held]))
        solved = matrix.solve(units)
        weights = np.where(held, weights - solved @ np.linalg.solve(units.T @ solved, units.T @ weights), 0)
    return weights / weights.sum()


def _long_only(matrix: Matrix, held: Array) -> Array:
    """Minimise ½wᵀΣw − Σwⱼ over w ≥ 0, whose solution is a multiple of the portfolio, from products with Σ alone."""
    scale = np.sqrt(matrix.diagonal())
    gains = held * scale[held].min() / scale

    def objective(risks: Array) -> tuple[float, Array]:  # of weight × volatility, which takes the units out
        marginal = matrix.dot(risks / scale) / scale
        return risks @ (marginal / 2 - gains), marginal - gains

    options = {"ftol": 0.0, "gtol": 1e-10, "maxcor": 20}
    bounds = optimize.Bounds(0, np.where(held, np.inf, 0))
    result = optimize.minimize(objective, 0 * gains, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    # A matrix that lets some portfolio have no risk leaves the problem without a minimum.
    if not np.abs(np.minimum(result.x, result.jac)[held]).max() < _OPTIMAL:
        raise NotDefiniteError
    return result.x / scale
