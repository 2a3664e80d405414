"""Predicting whether a sparse matrix can be factorised, since an attempt that is too large cannot be stopped."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.memory import budget

_MOST_WORK = 2e11  # multiply-adds: a minute or so
_ENTRY_BYTES = 100  # for an entry of the factor: two triangles, their copies, and room for the rest of the job
_FEW_NEIGHBOURS = 16


def can_factorize(values: sparse.csr_array) -> bool:
    """Whether the factors of a symmetric matrix with a full diagonal should fit in memory and take under a minute."""
    p = values.shape[0]
    if _affordable(p**2 / 2, p**3 / 3):
        return True
    if not _affordable(values.nnz / 2, 0):
        return False
    pattern = sparse.csr_array((np.ones(values.nnz, dtype=bool), values.indices, values.indptr), shape=values.shape)
    return _is_narrow(pattern) or _is_narrow(_core(pattern))


def _affordable(entries: float, work: float) -> bool:
    return entries * _ENTRY_BYTES <= budget() and work <= _MOST_WORK


def _is_narrow(pattern: sparse.csr_array) -> bool:
    """Judge by the widths of a breadth-first order. They bound the cost, and on a mesh dissection does better still."""
    p = pattern.shape[0]
    if p == 0:
        return True
    place = np.empty(p, dtype=np.int32)
    place[reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(p)
    earliest = np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1].clip(max=pattern.nnz - 1))
    widths = (place - earliest).astype(float)
    entries = min(widths.sum(), 10 * pattern.nnz + widths.max() ** 2)
    return _affordable(entries, min(widths @ widths, 3 * pattern.nnz * widths.mean() + widths.max() ** 3))


def _core(pattern: sparse.csr_array) -> sparse.csr_array:
    """Eliminate variables with few neighbours, which is cheap. Trees and chains with shortcuts are wide, yet melt."""
    rng = np.random.default_rng(0)
    while (p := pattern.shape[0]) > 1000:
        degrees = np.diff(pattern.indptr)
        turn = degrees + 4 * rng.random(p)
        first = np.minimum.reduceat(turn[pattern.indices], pattern.indptr[:-1].clip(max=pattern.nnz - 1))
        going = (turn <= first) & (degrees <= _FEW_NEIGHBOURS)
        if going.mean() < 0.02:
            break
        staying = pattern[~going]
        through = staying[:, going]
        pattern = staying[:, ~going] + through @ through.T
    return pattern
