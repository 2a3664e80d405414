"""What held-out errors say: which mixture of weights is best, and how large its error is."""

import numpy as np
from scipy.optimize import nnls

from covtide.compute.arrays import Array
from covtide.moments.series import Series
from covtide.preprocess.dependence import autocorrelation, variance_inflation_of

_FEWEST_DOF = 2.0  # however persistent the errors
_MOST_LOST = 0.5  # of the variance, to centring; a record that loses more cannot tell how much


def _correlations(errors: Array, series: Series) -> Array:
    """Return the autocorrelation from lag 0: that of a first-order autoregression, or any that is clearly larger."""
    n = len(errors)
    if series.independent or not errors.any():
        return np.ones(1)
    found = autocorrelation(errors[:, None], series.runs)
    first = found.values[1]
    # Kendall's correction, for each mean that was removed.
    first += ((1 + series.n_regressors) * (1 + first) + 2 * first) / n
    decay = np.clip(first, 0, 1 - 2 / n) ** np.arange(np.bincount(series.runs).max())
    measured = np.pad(found.significant, (0, len(decay)))[: len(decay)]
    return np.where(abs(measured) > decay, measured, decay)


def held_out_variance(errors: Array, series: Series) -> tuple[float, float]:
    """Return the variance of centred errors in time order, and its degrees of freedom (Satterthwaite's)."""
    n, means, correlations = len(errors), 1 + series.n_regressors, _correlations(errors, series)
    pairs = np.bincount(series.lags())[::-1].cumsum()[::-1][: len(correlations)] / n  # of rows, at each lag
    lost = np.clip(means * (2 * correlations @ pairs - 1) / n, 0, _MOST_LOST)
    dof = n * (1 - lost) / variance_inflation_of(correlations * np.sqrt(pairs))
    return float(errors @ errors / n / (1 - lost)), float(max(dof, _FEWEST_DOF))


def _least_variance(errors: Array) -> Array:
    """Return the shares, not negative and with a sum of one, that give the columns the least sum of squares."""
    scaled = errors / max(np.linalg.norm(errors, axis=0).min(), np.finfo(float).tiny)
    # Only the length of the solution depends on the last equation, and not its direction.
    shares = nnls(np.vstack([scaled, np.ones(errors.shape[1])]), np.r_[np.zeros(len(errors)), 1], maxiter=1000)[0]
    return shares / shares.sum()


def combination(errors: Array, folds: Array) -> tuple[Array, Array]:
    """Return the best shares for rows × candidates of errors, and each row's error under shares chosen without it."""
    mixed = np.empty(len(errors))
    for fold in np.unique(folds):
        mixed[folds == fold] = errors[folds == fold] @ _least_variance(errors[folds != fold])
    return _least_variance(errors), mixed
