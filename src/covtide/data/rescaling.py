"""Transforms of the columns of one run, each by its own values. What is not finite stays as it is."""

import numpy as np
import pandas as pd
from scipy import special

from covtide.compute.arrays import Array


def _centred(block: Array, seen: Array) -> Array:
    for _ in range(2):  # the second pass takes out the rounding error of the first
        block = np.where(seen, block, 0)
        block = block - block.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return block * seen


def detrended(block: Array, times: Array) -> Array:
    """Return the departures from each column's least-squares line."""
    seen = np.isfinite(block)
    values, clock = _centred(block, seen), _centred(times[:, None], seen)
    spread = np.einsum("ij,ij->j", clock, clock)
    for _ in range(2):
        values -= clock * (np.einsum("ij,ij->j", clock, values) / np.where(spread > 0, spread, 1))
    return np.where(seen, values, block)


def standardized(block: Array, varying: Array) -> Array:
    """Return z-scores (divisor n), and zeros in the columns that are not `varying`."""
    seen = np.isfinite(block)
    values = _centred(block, seen) * varying
    scale = np.sqrt(np.einsum("ij,ij->j", values, values) / np.maximum(seen.sum(axis=0), 1))
    return np.where(seen, values / np.where(scale > 0, scale, 1), block)


def normal_scores(block: Array, varying: Array) -> Array:
    """Return the normal quantile of rank/(n + 1), and zeros in the columns that are not `varying`."""
    seen = np.isfinite(block)
    ranks = pd.DataFrame(np.where(seen, block, np.nan)).rank().to_numpy()  # ties share their mean rank
    return np.where(seen, np.where(varying, special.ndtri(ranks / (seen.sum(axis=0) + 1)), 0), block)
