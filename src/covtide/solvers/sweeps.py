"""The dual matrix of a graphical lasso, and the passes over it, on the CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.settings import current
from covtide.matrices.factorizations import factorize
from covtide.solvers import columns, scans
from covtide.solvers.coefficients import Coefficients

_BLOCK = 32


class Sweeps:
    """Holds W, with |W − S| ≤ penalty, and the regression of each variable on the others under W."""

    def __init__(self, S: Array, penalty: Array) -> None:
        self.S, self.penalty = S, penalty
        p = len(S)
        # Lanes are blocks of columns that are updated from the same W. Their number depends on p alone, so that
        # the result does not depend on the number of threads.
        self.lanes = 1 if p < 700 else 2 if p < 3000 else 4 if p < 6000 else 8
        self.threads = min(current().threads, self.lanes)
        self.pool = ThreadPoolExecutor(self.threads - 1) if self.threads > 1 else None
        self.shares = list(pairwise(p * part // self.lanes for part in range(self.lanes + 1)))
        self.store = np.empty((p + self.lanes * _BLOCK, p))
        self.dual = self.store[:p]
        self.residual, self.change = np.empty(p), np.empty(p)

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()

    def _together(self, call: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return the results of all jobs, in order. This thread does a share, which saves waking another."""

        def share(part: int) -> list[Any]:
            return [call(*job) for job in jobs[len(jobs) * part // self.threads : len(jobs) * (part + 1) // self.threads]]

        others = [self.pool.submit(share, part) for part in range(1, self.threads)] if self.pool else []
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
        p = len(self.S)
        shares = [(0, p)] if careful else self.shares
        for offset in range(0, shares[-1][1] - shares[-1][0], _BLOCK):
            blocks = [
                (min(top + offset, bottom), min(top + offset + _BLOCK, bottom), p + lane * _BLOCK)
                for lane, (top, bottom) in enumerate(shares)
            ]
            while True:
                sets = self.coefficients
                state = self.store, self.S, self.penalty, weight, sets.index, sets.value, sets.count
                common = (*state, self.residual, self.change, tol, relaxation)
                status = min(self._together(columns.update_block, [common + block for block in blocks]))
                if status != columns.FULL:
                    break
                sets.grow(p)
            if status != columns.SOLVED:
                return None
            table = np.array(blocks)
            self._together(columns.commit, [(self.store, table, *share) for share in self.shares])
        return self.residual, float(self.change.sum())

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
        return factorize(precision).log_det

    def host_dual(self) -> Array:
        return self.dual
