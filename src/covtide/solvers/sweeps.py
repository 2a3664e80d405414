"""The dual matrix of a graphical lasso, and the passes over it, on the CPU."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.settings import current
from covtide.solvers import columns, determinant, scans
from covtide.solvers.coefficients import Coefficients

_BLOCK = 32


@lru_cache(maxsize=64)
def _rounds(p: int, lanes: int) -> Array:
    """Return, for each round and lane, a block's first and last column and its first spare row."""
    edges = p * np.arange(lanes + 1) // lanes
    first = np.minimum(edges[:-1] + np.arange(0, np.diff(edges).max(), _BLOCK)[:, None], edges[1:])
    spare = np.broadcast_to(p + _BLOCK * np.arange(lanes), first.shape)
    return np.stack([first, np.minimum(first + _BLOCK, edges[1:]), spare], axis=2)


class Sweeps:
    """Holds W, with |W − S| ≤ penalty, and the regression of each variable on the others under W."""

    def __init__(self, S: Array, penalty: Array) -> None:
        self.S, self.penalty = S, penalty
        p = len(S)
        # Lanes are blocks of columns that are updated from the same W. Their number depends on p alone, so that
        # the result does not depend on the number of threads.
        self.lanes = 1 if p < 700 else 2 if p < 3000 else 4 if p < 6000 else 8
        self.threads = min(current().threads, self.lanes)
        self.pool = ThreadPoolExecutor(self.threads)
        self.closed = False
        self.shares = list(pairwise(p * part // self.lanes for part in range(self.lanes + 1)))
        self.store = np.empty((p + self.lanes * _BLOCK, p))
        self.dual = self.store[:p]
        self.residual, self.change = np.empty(p), np.empty(p)

    def close(self) -> None:
        self.closed = True
        self.pool.shutdown(wait=False)

    def _together(self, call: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return the results of all jobs, in order. This thread does a share, which saves waking another."""

        def share(part: int) -> list[Any]:
            return [call(*job) for job in jobs[len(jobs) * part // self.threads : len(jobs) * (part + 1) // self.threads]]

        others = [self.pool.submit(share, part) for part in range(1, self.threads)]
        return share(0) + [result for other in others for result in other.result()]

    def reach(self, anchor: Array) -> float:
        return float(scans.reach(self.S, self.penalty, anchor))

    def begin(self, anchor: Array, t: float, coefficients: Coefficients) -> None:
        """Start from W = S + t(anchor − S)."""
        scans.blend(self.S, anchor, t, self.dual)
        self.coefficients = coefficients

    def set_diagonal(self, diagonal: Array) -> None:
        np.fill_diagonal(self.dual, diagonal)

    def sweep(self, weight: Array, tol: float, relaxation: float, careful: bool) -> tuple[Array, float] | None:
        """Update every column; return the residual variances and the squared change, or None on a breakdown."""
        rounds = _rounds(len(self.S), 1 if careful else self.lanes)
        lanes, sets, begin = rounds.shape[1], self.coefficients, 0
        while True:
            ledger = np.array([begin, begin] + [columns.SOLVED] * lanes, np.int64)
            state = self.store, sets.index, sets.value, sets.count, self.residual, self.change
            arguments = (self.S, self.penalty, weight), state, tol, relaxation, rounds, ledger
            for _ in range(min(self.threads, lanes) - 1):
                self.pool.submit(self._work, arguments)
            status = self._work(arguments)
            if status != columns.FULL:
                return (self.residual, float(self.change.sum())) if status == columns.SOLVED else None
            sets.grow(len(self.S))
            begin = ledger[columns.CLAIMED] - lanes

    def _work(self, arguments: tuple[Any, ...]) -> int:
        while (status := columns.sweep(*arguments)) == columns.PAUSED and not self.closed:
            time.sleep(0)  # the thread that is waited for may need this processor
        return int(status)

    def precision(self) -> sparse.csr_array:
        sets = self.coefficients
        parts = scans.symmetric_precision(sets.index, sets.value, sets.count, self.residual)
        return sparse.csr_array(parts, self.S.shape)

    def mismatch(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        """Return the slack of Θ (see `scans.slack`), tr(E) and tr(E²), where E = ΘW − I."""
        data, indices, indptr = precision.data, precision.indices, precision.indptr
        error = np.empty(self.S.shape)
        matrix = self.store, indptr, indices.view(np.uint32), data
        self._together(columns.defect, [(*matrix, *share, error) for share in self.shares])
        square = sum(self._together(scans.trace_of_square, [(error, part, self.lanes) for part in range(self.lanes)]))
        return scans.slack(self.S, self.penalty, self.dual, data, indices, indptr), float(error.trace()), square

    def log_det(self, precision: sparse.csr_array) -> float:
        """Return log det Θ, or raise `NotDefiniteError`."""
        return determinant.log_det(precision)

    def host_dual(self) -> Array:
        return self.dual
