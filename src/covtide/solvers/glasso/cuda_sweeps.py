"""The dual matrices of a stack of graphical lassos, and the passes over them, on a GPU."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, free_memory, namespace, require_on_device, to_device, to_host
from covtide.matrices.base import NotDefiniteError
from covtide.solvers.glasso.ascent import Block, BlockAscent, BlockSolution
from covtide.solvers.glasso.dual import Outcome, Sweep, SweepMode
from covtide.solvers.lasso import cuda_columns
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.lasso.columns import FAILED, FULL
from covtide.solvers.lasso.cuda_columns import BLOCKS, THREADS, argument

_ROOM = 256  # coefficients that a column has space for at first
_SHARE = 12  # one column in this many is updated at once; with more, they disturb each other


def solve_blocks(blocks: list[Block]) -> list[BlockSolution]:
    """Solve each block. Those of one size are swept together, in stacks that fit the GPU."""
    alike = defaultdict(list)
    for at, block in enumerate(blocks):
        alike[block.penalty.shape].append(at)
    results: dict[int, BlockSolution] = {}
    for (rows, p), members in alike.items():
        size = 8.0 * p * (6 * p + rows)
        require_on_device(size, f"A graphical lasso with {p:,} connected variables", "Use a larger alpha.")
        height = int(np.clip(free_memory() / (2 * size), 1, BLOCKS))
        for top in range(0, len(members), height):
            some = members[top : top + height]
            results.update(zip(some, _Stack([blocks[at] for at in some]).solve(), strict=True))
    return [results[at] for at in range(len(blocks))]


class _Stack:
    """Problems of one size. Every array has one entry for each along its first axis."""

    def __init__(self, blocks: list[Block]) -> None:
        xp, self.blocks = namespace(), blocks
        self.p = p = len(blocks[0].S)
        self.S = xp.stack([to_device(block.S) for block in blocks])
        self.penalty = xp.stack([to_device(block.penalty) for block in blocks])
        self.duals = xp.empty_like(self.S)
        shape = len(blocks), p, min(p, _ROOM)
        self.sets = Coefficients(xp.zeros(shape, np.uint32), xp.zeros(shape), xp.zeros(shape[:2], np.int64))
        self.outcomes, self.sweeps = np.empty((len(blocks), 3, p)), 0

    def solve(self) -> list[BlockSolution]:
        drivers = [BlockAscent(block, _DeviceDual(self, slot)).steps() for slot, block in enumerate(self.blocks)]
        waiting = {slot: next(driver) for slot, driver in enumerate(drivers)}
        results = {}
        while waiting:
            mode = min(request.mode for request in waiting.values())
            for slot, outcome in self._sweep({s: r for s, r in waiting.items() if r.mode == mode}, mode).items():
                try:
                    waiting[slot] = drivers[slot].send(outcome)
                except StopIteration as finished:
                    results[slot] = finished.value
                    del waiting[slot]
        return [results[slot] for slot in range(len(drivers))]

    def _sweep(self, requests: dict[int, Sweep], mode: SweepMode) -> dict[int, Outcome]:
        xp, p, slots = namespace(), self.p, list(requests)
        table = np.zeros((len(self.blocks), p + 2))
        for slot, request in requests.items():
            table[slot, :p], table[slot, p:] = request.weight, (request.tol, request.relaxation)
        most = (p // _SHARE, p // (8 * _SHARE), 1)[mode]
        stride = -(-p // max(1, min(most, BLOCKS // len(slots))))
        self.sweeps += 1
        stride += self.sweeps % 5 if mode == SweepMode.DAMPED else 0  # so that the same columns do not always meet
        grid = -(-p // stride), len(slots)
        outcomes, buffer, chosen = xp.empty(self.outcomes.shape), xp.empty((grid[0] * grid[1], p)), to_device(slots)
        while True:
            sets = self.sets
            scratch = cuda_columns.scratch(len(buffer), sets.index.shape[-1])
            state = self.duals, self.S, self.penalty, to_device(table), sets.index, sets.value, sets.count, outcomes
            updating = [argument(array) for array in (*state, buffer, *scratch, chosen)]
            committing = [argument(array) for array in (self.duals, buffer, chosen)]
            for first in range(stride):
                cuda_columns.update[grid, THREADS](*updating, first, stride)
                cuda_columns.commit[grid, THREADS](*committing, first, stride)
            self.outcomes[slots] = to_host(outcomes)[slots]
            status = self.outcomes[:, 2].min(axis=1)
            if FULL not in status[slots]:
                break
            sets.grow(p)  # a column without room was left as it was, so sweep again
        return {
            slot: None if status[slot] == FAILED else (self.outcomes[slot, 0], float(self.outcomes[slot, 1].sum()))
            for slot in slots
        }


class _DeviceDual:
    """A `Dual` that is one slot of a stack. Dense products are quick here, so the certificate uses them."""

    def __init__(self, stack: _Stack, slot: int) -> None:
        self.stack, self.slot, self.xp = stack, slot, namespace()
        self.S, self.penalty, self.matrix = stack.S[slot], stack.penalty[slot], stack.duals[slot]

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        xp, sets, room = self.xp, self.stack.sets, coefficients.index.shape[1]
        xp.subtract(0.0 if anchor is None else to_device(anchor), self.S, out=self.matrix)
        xp.fill_diagonal(self.matrix, 0)
        distance = abs(self.matrix)
        outside = distance > self.penalty
        t = float((xp.where(outside, self.penalty, 1) / xp.where(outside, distance, 1)).min())
        self.matrix *= t
        self.matrix += self.S
        while sets.index.shape[-1] < room:
            sets.grow(self.stack.p)
        sets.index[self.slot, :, :room] = to_device(coefficients.index)
        sets.value[self.slot, :, :room] = to_device(coefficients.value)
        sets.count[self.slot] = to_device(coefficients.count)
        return t

    def set_diagonal(self, diagonal: Array) -> None:
        self.xp.fill_diagonal(self.matrix, to_device(diagonal))

    def extrapolate(self, previous: DeviceArray, momentum: float) -> None:
        ahead = self.matrix + momentum * (self.matrix - previous) - self.S
        previous[...] = self.matrix
        self.xp.add(self.S, self.xp.clip(ahead, -self.penalty, self.penalty), out=self.matrix)
        self.xp.fill_diagonal(self.matrix, previous.diagonal())

    def precision(self) -> sparse.csr_array:
        sets, slot = self.stack.sets, self.slot
        on_host = Coefficients(to_host(sets.index[slot]), to_host(sets.value[slot]), to_host(sets.count[slot]))
        return on_host.to_precision(self.stack.outcomes[slot, 0])

    def _dense(self, precision: sparse.csr_array) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        """Return Θ on the device, and the rows and columns of its entries."""
        entries = precision.tocoo()
        dense, rows, columns = self.xp.zeros(precision.shape), to_device(entries.row), to_device(entries.col)
        dense[rows, columns] = to_device(entries.data)
        return dense, rows, columns

    def gap_terms(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        xp = self.xp
        theta, rows, columns = self._dense(precision)
        values = theta[rows, columns]
        bound = xp.where(rows == columns, 0, self.penalty[rows % len(self.penalty), columns])
        moved = xp.where(rows == columns, 0, self.S[rows, columns] - self.matrix[rows, columns])
        error = theta @ self.matrix
        xp.fill_diagonal(error, error.diagonal() - 1)
        square = xp.multiply(error, error.T, out=theta).sum()
        return float((bound * abs(values) + moved * values).sum()), float(error.trace()), float(square)

    def log_det(self, precision: sparse.csr_array) -> float:
        try:
            pivots = to_host(self.xp.linalg.cholesky(self._dense(precision)[0]).diagonal())
        except np.linalg.LinAlgError:
            raise NotDefiniteError from None
        if not np.all(pivots > 0):  # CuPy leaves NaN instead of raising
            raise NotDefiniteError
        return 2 * float(np.log(pivots).sum())
