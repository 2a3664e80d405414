"""Predicting whether a sparse matrix can be factorised, since an attempt that is too large cannot be stopped."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.memory import budget

_MOST_WORK = 2e11  # multiply-adds: a minute or so
_ENTRY_BYTES = 100  # for an entry of the factor: two triangles, their copies, and room for the rest of the job
_FEW_NEIGHBOURS = 16


def is_affordable(entries: float, work: float) -> bool:
    """Whether a sparse factorisation of this cost fits in memory and takes about a minute at most."""
    return entries * _ENTRY_BYTES <= budget() and work <= _MOST_WORK


def factor_cost(values: sparse.csr_array) -> tuple[float, float]:
    """Predict the entries in the factor of a symmetric matrix with a full diagonal, and the multiply-adds."""
    if not is_affordable(values.nnz / 2, 0):
        return values.nnz / 2, np.inf
    pattern = sparse.csr_array((np.ones(values.nnz, dtype=bool), values.indices, values.indptr), shape=values.shape)
    entries, work = _cost_by_widths(pattern)
    if work > 100 * values.nnz and (core := _core(pattern)) is not pattern:
        core_entries, core_work = _cost_by_widths(core)
        return min(entries, core_entries + values.nnz), min(work, core_work + _FEW_NEIGHBOURS * values.nnz)
    return entries, work


def _cost_by_widths(pattern: sparse.csr_array) -> tuple[float, float]:
    """Judge by the widths of a breadth-first order. They bound the cost, and on a mesh dissection does better still."""
    p = pattern.shape[0]
    if p == 0:
        return 0, 0
    place = np.empty(p, dtype=np.int32)
    place[reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(p)
    widths = (place - np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1])).astype(float)
    entries = min(widths.sum(), 10 * pattern.nnz + widths.max() ** 2)
    return entries, min(widths @ widths, 3 * pattern.nnz * widths.mean() + widths.max() ** 3)


def _core(pattern: sparse.csr_array) -> sparse.csr_array:
    """Eliminate variables with few neighbours, which is cheap. Trees and chains with shortcuts are wide, yet melt."""
    rng = np.random.default_rng(0)
    while (p := pattern.shape[0]) > 300:
        degrees = np.diff(pattern.indptr)
        turn = degrees + 4 * rng.random(p)
        first = np.minimum.reduceat(turn[pattern.indices], pattern.indptr[:-1])
        going = (turn <= first) & (degrees <= _FEW_NEIGHBOURS)
        if going.mean() < 0.02:
            break
        staying = pattern[~going]
        through = staying[:, going]
        pattern = staying[:, ~going] + through @ through.T
    return pattern
