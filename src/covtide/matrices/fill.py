"""Predicting whether a sparse matrix can be factorised, since a factorisation cannot be interrupted."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.memory import budget

_MOST_WORK = 2e11  # multiply-adds: a minute or so
_ENTRY_BYTES = 100  # for an entry of the factor: two triangles, their copies, and room for the rest of the job
_LOW_DEGREE = 16  # eliminating such a vertex adds at most 16² entries


def is_affordable(entries: float, work: float) -> bool:
    """Whether a sparse factorisation of this cost fits in memory and takes about a minute at most."""
    return entries * _ENTRY_BYTES <= budget() and work <= _MOST_WORK


def factor_cost(values: sparse.csr_array) -> tuple[float, float]:
    """Predict the entries in the factor of a symmetric matrix with a full diagonal, and the multiply-adds."""
    if not is_affordable(values.nnz / 2, 0):
        return values.nnz / 2, np.inf
    pattern = sparse.csr_array((np.ones(values.nnz, dtype=bool), values.indices, values.indptr), shape=values.shape)
    entries, work = _envelope_cost(pattern)
    if work > 100 * values.nnz and (core := _without_low_degrees(pattern)) is not pattern:
        core_entries, core_work = _envelope_cost(core)
        return min(entries, core_entries + values.nnz), min(work, core_work + _LOW_DEGREE * values.nnz)
    return entries, work


def _envelope_cost(pattern: sparse.csr_array) -> tuple[float, float]:
    """Bound the cost by the envelope of a reverse Cuthill–McKee order, and by nested dissection as on a mesh."""
    p = pattern.shape[0]
    if p == 0:
        return 0, 0
    position = np.empty(p, dtype=np.int32)
    position[reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(p)
    widths = (position - np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])).astype(float)
    entries = min(widths.sum(), 10 * pattern.nnz + widths.max() ** 2)
    return entries, min(widths @ widths, 3 * pattern.nnz * widths.mean() + widths.max() ** 3)


def _without_low_degrees(pattern: sparse.csr_array) -> sparse.csr_array:
    """Eliminate vertices of low degree, which is cheap. Bandwidth overestimates the fill of tree-like graphs."""
    rng = np.random.default_rng(0)
    while (p := pattern.shape[0]) > 300:
        degrees = np.diff(pattern.indptr)
        priority = degrees + 4 * rng.random(p)
        first = np.minimum.reduceat(priority[pattern.indices], pattern.indptr[:-1])
        eliminated = (priority <= first) & (degrees <= _LOW_DEGREE)
        if eliminated.mean() < 0.02:
            break
        kept = pattern[~eliminated]
        coupling = kept[:, eliminated]
        pattern = kept[:, ~eliminated] + coupling @ coupling.T
    return pattern
