"""Matrix norms, and the losses of an estimate against the truth."""

import numpy as np


def stein_loss(precision: np.ndarray, sigma: np.ndarray) -> float:
    """Return tr(ΘΣ) − log det(ΘΣ) − p, twice the Kullback–Leibler divergence from the truth to the estimate."""
    precision, sigma = np.asarray(precision), np.asarray(sigma)
    log_det = np.linalg.slogdet(precision)[1] + np.linalg.slogdet(sigma)[1]
    return float(np.vdot(precision, sigma) - log_det - len(sigma))
