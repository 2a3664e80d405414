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
from covtide.compute.tasks import run_here
from covtide.solvers import scans
from covtide.solvers.crew import Crew
from covtide.solvers.glasso import determinant
from covtide.solvers.glasso.ascent import Ascent, Block, Certified, Outcome, Pace, Sweep
from covtide.solvers.lasso import columns
from covtide.solvers.lasso.coefficients import Coefficients

_BLOCK = 32
_TILE = 256
_LARGE = 700


def certify(blocks: list[Block]) -> list[Certified]:
    """Solve each block: small ones side by side, and large ones in turn, each on all threads."""
    small = [block for block in blocks if len(block.S) < _LARGE]
    solved = iter(run_here(_certify, small) if len(small) > 1 else map(_certify, small))
    return [next(solved) if len(block.S) < _LARGE else _certify(block) for block in blocks]


def _certify(block: Block) -> Certified:
    dual = HostDual(block.S, block.penalty)
    steps = Ascent(block, dual).steps()
    try:
        request = next(steps)
        while True:
            request = steps.send(dual.sweep(request))
    except StopIteration as finished:
        return finished.value
    finally:
        dual.crew.close()


@lru_cache(maxsize=64)
def _rounds(p: int, lanes: int) -> Array:
    """Return, for each round and lane, a block's first and last column and its first spare row."""
    edges = p * np.arange(lanes + 1) // lanes
    first = np.minimum(edges[:-1] + np.arange(0, np.diff(edges).max(), _BLOCK)[:, None], edges[1:])
    spare = np.broadcast_to(p + _BLOCK * np.arange(lanes), first.shape)
    return np.stack([first, np.minimum(first + _BLOCK, edges[1:]), spare], axis=2)


class HostDual:
    """A `Dual` in main memory."""

    def __init__(self, S: Array, penalty: Array) -> None:
        self.S, self.penalty = S, penalty
        p = len(S)
        require(2.0 * S.nbytes, f"A graphical lasso with {p:,} connected variables", "Use a larger alpha.")
        # Lanes are blocks of columns that are updated from the same W. Their number depends on p alone, so that
        # the result does not depend on the number of threads.
        self.lanes = 1 if p < 400 else 2 if p < 2000 else 4 if p < 4000 else 8
        self.crew = Crew(self.lanes if p >= _LARGE else 1)
        self.residual, self.change, self.begun = np.empty(p), np.empty(p), False
        self.space = columns.aligned(p + self.lanes * _BLOCK, p)  # W, then the spare rows

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        p, variances = len(self.S), self.S.diagonal()
        anchor = np.zeros((1, p)) if anchor is None else to_host(anchor)
        t = float(scans.reach(self.S, self.penalty, anchor))
        # Sweeps over a large W wait on memory, so the first attempt begins in single precision, unless W is nearly
        # singular or out of its range.
        single = not self.begun and p >= _LARGE and t > 0.05 and variances.min() > 1e-15 and variances.max() < 1e15
        self.store = self.space.view(np.float32).reshape(2, -1, p)[1] if single else self.space
        self.matrix = self.store[:p]
        self._by_rows(scans.blend, p, self.S, anchor, t, self.matrix)
        self.coefficients, self.begun = coefficients, True
        return t

    def set_diagonal(self, diagonal: Array) -> None:
        self.diagonal = diagonal
        np.fill_diagonal(self.matrix, diagonal)

    def _refine(self) -> None:
        """Go over to double precision, in which W is exactly feasible."""
        if self.store.dtype == np.float32:
            p, single = len(self.S), self.matrix
            self.store, self.matrix = self.space, self.space[:p]
            # The single rows lie in the second half of the same space, where each is read before it is overwritten.
            self._by_rows(scans.clip, p // 2, self.S, self.penalty, single, self.matrix)
            scans.clip(self.S, self.penalty, single, self.matrix, p // 2, p)
            self.set_diagonal(self.diagonal)

    def _by_rows(self, scan: Callable[..., None], rows: int, *arguments: Any) -> None:
        """Share the first `rows` rows of a scan among the threads."""
        edges = [rows * thread // self.crew.size for thread in range(self.crew.size + 1)]
        self.crew.map(scan, [(*arguments, *share) for share in pairwise(edges)])

    def sweep(self, request: Sweep) -> Outcome:
        if request.tol < 1e-10:
            self._refine()
        if self.crew.size < self.lanes and self.coefficients.count.mean() > 15:  # now there is work enough to share
            self.crew.grow(self.lanes)
        lanes = self.lanes if request.pace == Pace.QUICK else 1
        rounds, sets, phase = _rounds(len(self.S), lanes), self.coefficients, 0
        while True:
            ledger = np.array([phase * lanes] + [phase] * lanes + [columns.SOLVED] * lanes, np.int64)
            state = self.store, sets.index, sets.value, sets.count, self.residual, self.change
            arguments = (self.S, self.penalty, request.weight), state, request.tol, request.relaxation, rounds, ledger
            status = self.crew.share(partial(columns.sweep, *arguments), lanes, columns.PAUSED)
            if status != columns.FULL:
                return (self.residual, float(self.change.sum())) if status == columns.SOLVED else None
            sets.grow(len(self.S))
            phase = ledger[0] // lanes - 1  # that round again

    def extrapolate(self, previous: Array, share: float) -> None:
        self._by_rows(scans.extrapolate, len(self.S), self.S, self.penalty, self.matrix, previous, share)

    def precision(self) -> sparse.csr_array:
        return self.coefficients.to_precision(self.residual)

    def mismatch(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        data, indices, indptr = precision.data, precision.indices, precision.indptr
        self._refine()
        arrays = self.store, indptr, indices.view(np.uint32), data
        stripes = [(arrays, top, _TILE) for top in reversed(range(0, len(self.S), _TILE))]  # the longest is taken first
        trace, square = map(sum, zip(*self.crew.map(columns.defect, stripes), strict=True))
        return scans.slack(self.S, self.penalty, self.matrix, data, indices, indptr), trace, square

    def log_det(self, precision: sparse.csr_array) -> float:
        return determinant.log_det(precision)
