"""The dual matrix of a graphical lasso, and the passes over it, on the CPU."""

from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, to_host
from covtide.compute.memory import require
from covtide.solvers import columns, determinant, scans
from covtide.solvers.ascent import Ascent, Block, Certified, Outcome, Pace, Sweep
from covtide.solvers.coefficients import Coefficients
from covtide.solvers.crew import Crew

_BLOCK = 32


def certify(blocks: list[Block]) -> list[Certified]:
    """Solve each block."""
    return [_certify(block) for block in blocks]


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
        require(3 * S.nbytes, f"A graphical lasso with {p:,} connected variables", "Use a larger alpha.")
        # Lanes are blocks of columns that are updated from the same W. Their number depends on p alone, so that
        # the result does not depend on the number of threads.
        self.lanes = 1 if p < 400 else 2 if p < 2000 else 4 if p < 4000 else 8
        self.crew = Crew(self.lanes)
        self.store = columns.aligned(p + self.lanes * _BLOCK, p)
        self.matrix = self.store[:p]
        self.residual, self.change = np.empty(p), np.empty(p)

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        anchor = np.zeros((1, len(self.S))) if anchor is None else to_host(anchor)
        t = float(scans.reach(self.S, self.penalty, anchor))
        scans.blend(self.S, anchor, t, self.matrix)
        self.coefficients = coefficients
        return t

    def set_diagonal(self, diagonal: Array) -> None:
        np.fill_diagonal(self.matrix, diagonal)

    def sweep(self, request: Sweep) -> Outcome:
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

    def precision(self) -> sparse.csr_array:
        return self.coefficients.to_precision(self.residual)

    def mismatch(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        data, indices, indptr = precision.data, precision.indices, precision.indptr
        p, error = len(self.S), columns.aligned(*self.S.shape)
        pieces = self.lanes * (1 + precision.nnz * p // 10**9)
        shares = pairwise(p * piece // pieces for piece in range(pieces + 1))
        self.crew.map(
            columns.defect, [(self.store, indptr, indices.view(np.uint32), data, *at, error) for at in shares]
        )
        square = sum(self.crew.map(scans.trace_of_square, [(error, part, self.lanes) for part in range(self.lanes)]))
        return scans.slack(self.S, self.penalty, self.matrix, data, indices, indptr), float(error.trace()), square

    def log_det(self, precision: sparse.csr_array) -> float:
        return determinant.log_det(precision)
