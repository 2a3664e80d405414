"""What a careful user would fit in place of covtide: standard estimators on standardised, centred, filled rows."""

import warnings

import numpy as np
import pandas as pd
from sklearn.covariance import GraphicalLassoCV, LedoitWolf
from sklearn.decomposition import FactorAnalysis

MOST_FOR_GLASSO = 100  # variables; GraphicalLassoCV takes minutes beyond


def quadratic_inverse(sample: np.ndarray, n: int) -> np.ndarray:
    """Shrink a sample covariance of n degrees of freedom, as Ledoit and Wolf (2022, Bernoulli 28) do by QIS."""
    values, vectors = np.linalg.eigh(sample)
    p = len(values)
    c = p / n
    inverse = 1 / values[max(0, p - n) :]
    bandwidth = (min(c, 1 / c) ** 2 / p) ** 0.35
    # The real part is the smoothed Stein shrinker, and the imaginary part its conjugate.
    shrinker = np.mean(inverse / (inverse * (1 - 1j * bandwidth) - inverse[:, None]), axis=1)
    if p <= n:
        shrunk = 1 / (inverse * np.abs(1 - c + c * shrinker) ** 2)
    else:
        shrunk = np.r_[np.full(p - n, 1 / ((c - 1) * inverse.mean())), 1 / (inverse * np.abs(shrinker) ** 2)]
    return vectors * (shrunk * values.sum() / shrunk.sum()) @ vectors.T


def covariances(rows: np.ndarray, groups: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return each peer's estimate in the units of the rows, leaving out a peer that crashes."""
    runs = pd.DataFrame(rows).groupby(np.zeros(len(rows)) if groups is None else groups)
    centred, freedom = rows - runs.transform("mean").to_numpy(), len(rows) - runs.ngroups
    deviations = np.nanstd(centred, axis=0)
    scores = np.nan_to_num(centred / deviations)
    sample = scores.T @ scores / freedom
    unbiased = len(rows) / freedom  # scikit-learn divides by n
    peers = {
        "sample": lambda: sample,
        "LedoitWolf": lambda: unbiased * LedoitWolf(store_precision=False).fit(scores).covariance_,
        "QIS": lambda: quadratic_inverse(sample, freedom),
        "FactorAnalysis": lambda: unbiased * FactorAnalysis(5).fit(scores).get_covariance(),
    }
    if rows.shape[1] <= MOST_FOR_GLASSO:
        peers["GraphicalLassoCV"] = lambda: unbiased * GraphicalLassoCV().fit(scores).covariance_
    estimates = {}
    for name, peer in peers.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                estimate = peer()
        except (FloatingPointError, ValueError, OverflowError):
            continue
        if np.isfinite(estimate).all():
            estimates[name] = estimate * np.outer(deviations, deviations)
    return estimates
