"""The dual matrix of a graphical lasso, and the passes over it, on the CPU."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, to_host
from covtide.compute.memory import require
from covtide.compute.settings import current
from covtide.compute.tasks import ThreadPool, run_here
from covtide.solvers import scans
from covtide.solvers.glasso import determinant
from covtide.solvers.glasso.ascent import Block, BlockAscent, BlockSolution
from covtide.solvers.glasso.dual import Outcome, Sweep, SweepMode
from covtide.solvers.lasso import columns
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.panels import PANEL

_BLOCK = 32  # columns that are updated before they are written to W
_TILE = 256  # rows of ΘW − I that are formed at a time
_LARGE = 700  # variables from which threads and single precision speed up one problem (empirical)
_DENSE_COLUMN = 15  # mean nonzeros in a column from which threads speed up a smaller one (empirical)
_WEAK = 3.0  # the greatest sum of a row of thresholded correlations, for a start from them (empirical)
_SINGLE_TOL = 1e-10  # the least tolerance of a lasso that single precision is used for


def solve_blocks(blocks: list[Block]) -> list[BlockSolution]:
    """Solve each block: small ones side by side, and large ones in turn, each on all threads."""
    if len(blocks) == 1:
        return [_solve_block(blocks[0])]
    small = [block for block in blocks if len(block.S) < _LARGE]
    solved = iter(run_here(_solve_block, small) if len(small) > 1 else map(_solve_block, small))
    return [next(solved) if len(block.S) < _LARGE else _solve_block(block) for block in blocks]


def _solve_block(block: Block) -> BlockSolution:
    settings = current()
    with ThreadPool(settings.threads - 1, settings) as pool:
        dual = HostDual(block.S, block.penalty, pool)
        steps = BlockAscent(block, dual).steps()
        try:
            request = next(steps)
            while True:
                request = steps.send(dual.sweep(request))
        except StopIteration as finished:
            return finished.value


@lru_cache(maxsize=64)
def _rounds(p: int, partitions: int) -> Array:
    """Return, for each round and partition, a block's first and last column and its first buffer row."""
    edges = p * np.arange(partitions + 1) // partitions
    first = np.minimum(edges[:-1] + np.arange(0, np.diff(edges).max(), _BLOCK)[:, None], edges[1:])
    buffer = np.broadcast_to(p + _BLOCK * np.arange(partitions), first.shape)
    return np.stack([first, np.minimum(first + _BLOCK, edges[1:]), buffer], axis=2)


class HostDual:
    """A `Dual` in main memory."""

    def __init__(self, S: Array, penalty: Array, pool: ThreadPool) -> None:
        self.S, self.penalty, self.pool = S, penalty, pool
        p = len(S)
        require(2.0 * S.nbytes, f"A graphical lasso with {p:,} connected variables", "Use a larger alpha.")
        # Partitions are ranges of columns that are updated in parallel from the same W. Their number depends on p
        # alone, so that the result does not depend on the number of threads.
        self.partitions = 1 if p < 400 else 2 if p < 2000 else 4 if p < 4000 else 8
        self.threads = min(current().threads, self.partitions) if p >= _LARGE else 1
        self.residual, self.change, self.begun = np.empty(p), np.empty(p), False
        self.space = columns.aligned(p + self.partitions * _BLOCK, p, np.empty)  # W, then the buffer rows

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        p, variances = len(self.S), self.S.diagonal()
        first_cold = anchor is None and not self.begun
        anchor = np.zeros((1, p)) if anchor is None else to_host(anchor)
        t = float(scans.max_feasible_step(self.S, self.penalty, anchor))
        # Sweeps over a large W wait on memory, so the first attempt begins in single precision, unless W is nearly
        # singular or out of its range.
        single = not self.begun and p >= _LARGE and t > 0.05 and variances.min() > 1e-15 and variances.max() < 1e15
        self.store, self.problem = self.space, (self.S, self.penalty)
        if single:
            rounded, self.store = self.space.view(np.float32).reshape(2, -1, p)
            rounded[:p] = self.S
            self.problem = rounded[:p], self.penalty.astype(np.float32)
        self.matrix = self.store[:p]
        # Where correlations are weak, soft thresholding is near the solution, and almost always definite.
        if not (first_cold and scans.soft_threshold(*self.problem, _WEAK, self.matrix)):
            self._by_rows(scans.interpolate, p, self.problem[0], anchor, t, self.matrix)
        self.coefficients, self.begun = coefficients, True
        return t

    def set_diagonal(self, diagonal: Array) -> None:
        self.diagonal = diagonal
        self.matrix.reshape(-1)[:: len(diagonal) + 1] = diagonal

    def _use_double(self) -> None:
        """Switch to double precision, in which W is exactly feasible."""
        if self.store.dtype == np.float32:
            p, single = len(self.S), self.matrix
            self.store, self.matrix = self.space, self.space[:p]
            self.problem = self.S, self.penalty
            # The single rows lie in the second half of the same space, where each is read before it is overwritten.
            self._by_rows(scans.clip, p // 2, self.S, self.penalty, single, self.matrix)
            scans.clip(self.S, self.penalty, single, self.matrix, p // 2, p)
            self.set_diagonal(self.diagonal)

    def _by_rows(self, scan: Callable[..., None], rows: int, *arguments: Any) -> None:
        """Share the first `rows` rows of a scan among the threads."""
        edges = [rows * thread // self.threads for thread in range(self.threads + 1)]
        self.pool.map(scan, [(*arguments, *ends) for ends in pairwise(edges)], self.threads)

    def sweep(self, request: Sweep) -> Outcome:
        if request.tol < _SINGLE_TOL:
            self._use_double()
        if self.threads < self.partitions and self.coefficients.count.mean() > _DENSE_COLUMN:
            self.threads = min(current().threads, self.partitions)
        partitions = self.partitions if request.mode == SweepMode.FAST else 1
        rounds, threads = _rounds(len(self.S), partitions), min(self.threads, partitions)
        problem = (*self.problem, request.weight.astype(self.store.dtype, copy=False))
        sets, phase = self.coefficients, 0
        while True:
            counters = np.array([phase * partitions] + [phase] * partitions + [columns.SOLVED] * partitions, np.int64)
            state = self.store, sets.index, sets.value, sets.count, self.residual, self.change
            work = partial(columns.sweep, problem, state, request.tol, request.relaxation, rounds, counters)
            status = self.pool.repeat(work, partitions, columns.PAUSED, threads)
            if status != columns.FULL:
                return (self.residual, float(self.change.sum())) if status == columns.SOLVED else None
            sets.grow(len(self.S))
            phase = counters[0] // partitions - 1  # that round again

    def extrapolate(self, previous: Array, momentum: float) -> None:
        self._by_rows(scans.extrapolate, len(self.S), self.S, self.penalty, self.matrix, previous, momentum)

    def precision(self) -> sparse.csr_array:
        return self.coefficients.to_precision(self.residual)

    def gap_terms(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        data, indices, indptr = precision.data, precision.indices, precision.indptr
        self._use_double()
        arrays, p = (self.store, indptr, indices.view(np.uint32), data), len(self.S)
        stripes = [(arrays, top, min(_TILE, p + -p % PANEL)) for top in range(0, p, _TILE)]  # the longest is first
        trace, square = map(sum, zip(*self.pool.map(columns.error_traces, stripes, self.threads), strict=True))
        return scans.complementary_slackness(self.S, self.penalty, self.matrix, data, indices, indptr), trace, square

    def log_det(self, precision: sparse.csr_array) -> float:
        return determinant.log_det(precision)
