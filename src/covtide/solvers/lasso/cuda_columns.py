"""The kernels of `columns`, for a GPU: one thread block solves the lasso of one column.

Every thread of a block takes the same branches, and sums go through shared memory in a fixed order, so results
repeat exactly and the CUDA simulator can run the kernels.
"""

import math
import warnings
from typing import Any

import numpy as np
from numba import cuda, float64

from covtide.compute.device import DeviceArray, namespace, require_on_device, simulated
from covtide.solvers.lasso import columns
from covtide.solvers.lasso.columns import DROP_ALL_ROUNDS, FAILED, FULL, RIDGE, SOLVED

# numba-cuda looks for this alias when it first compiles, and NumPy 2.5 has removed it.
vars(np).setdefault("row_stack", np.vstack)

THREADS = 3 if simulated() else 256
BLOCKS = 528  # as many as a large GPU runs at once

# Small problems need few blocks, and a user can do nothing about that.
warnings.filterwarnings("ignore", message=".*Grid size .* will likely result in GPU under-utilization")

_step = cuda.jit(device=True)(columns.step.py_func)  # type: ignore[attr-defined]


def argument(array: DeviceArray) -> Any:
    """Return an array in the form that a launch takes without converting it."""
    return array if simulated() else cuda.as_cuda_array(array, sync=False)


def scratch(blocks: int, room: int) -> tuple[DeviceArray, DeviceArray]:
    """Return, for each block, space for a Cholesky factor and for three vectors."""
    require_on_device(8.0 * blocks * room**2, f"A lasso with {room:,} nonzero coefficients", "Use a larger alpha.")
    return namespace().empty((blocks, room, room + 1)), namespace().empty((blocks, 3, room))


@cuda.jit(device=True)
def _total(part: float, shared: Any) -> float:
    """Return the sum of every thread's `part`."""
    shared[cuda.threadIdx.x] = part
    cuda.syncthreads()
    total = 0.0
    for thread in range(THREADS):
        total += shared[thread]
    cuda.syncthreads()
    return total


@cuda.jit(device=True)
def _solve_working_set(gram: Any, b: Any, penalty: Any, index: Any, value: Any, k: int, factor: Any, work: Any) -> bool:
    """Set the trial coefficients; False if G is indefinite. The right-hand side is column `k` of the factor."""
    me = cuda.threadIdx.x
    trial, sign, inverse = work[0], work[1], work[2]
    for i in range(k):
        row = index[i]
        pivot = (1.0 + RIDGE) * gram[row, row]
        # Each thread finds the pivot for itself, which saves a barrier.
        for c in range(i + 1 + me, k + 1, THREADS):
            entry = (
                gram[row, index[c]] if c < k else b[row] - penalty[row] * sign[i] + RIDGE * gram[row, row] * value[i]
            )
            square = 0.0
            for m in range(i):
                above = factor[m, i]
                square += above * above
                entry -= above * factor[m, c]
            scale = 1.0 / math.sqrt(pivot - square) if pivot > square else 0.0
            factor[i, c] = entry * scale
            if c == k:
                inverse[i] = scale
        cuda.syncthreads()
        if inverse[i] == 0.0:
            return False
    for i in range(k - 1, -1, -1):
        x = factor[i, k] * inverse[i]
        if me == 0:
            trial[i] = x
        for m in range(me, i, THREADS):
            factor[m, k] -= x * factor[m, i]
        cuda.syncthreads()
    return True


@cuda.jit(device=True)
def _combine(gram: Any, index: Any, value: Any, k: int, limit: int, w: Any) -> None:
    """Set `w` to Gβ, four entries at a time to keep more loads in flight."""
    for c0 in range(cuda.threadIdx.x, limit, 4 * THREADS):
        c1 = c0 + THREADS if c0 + THREADS < limit else c0
        c2 = c0 + 2 * THREADS if c0 + 2 * THREADS < limit else c0
        c3 = c0 + 3 * THREADS if c0 + 3 * THREADS < limit else c0
        w0 = w1 = w2 = w3 = 0.0
        for m in range(k):
            row, weight = index[m], value[m]
            w0 += weight * gram[row, c0]
            w1 += weight * gram[row, c1]
            w2 += weight * gram[row, c2]
            w3 += weight * gram[row, c3]
        w[c0], w[c1], w[c2], w[c3] = w0, w1, w2, w3
    cuda.syncthreads()


@cuda.jit(device=True)
def _lasso(
    gram: Any,
    b: Any,
    penalty: Any,
    weight: Any,
    own: int,
    limit: int,
    tol: float,
    index: Any,
    value: Any,
    k: int,
    w: Any,
    factor: Any,
    work: Any,
    shared: Any,
) -> tuple[int, int]:
    """Solve one lasso as `columns._lasso` does; return the status and the new `k`."""
    me, sign = cuda.threadIdx.x, work[1]
    for m in range(me, k, THREADS):
        sign[m] = -1.0 if value[m] < 0.0 else 1.0
    cuda.syncthreads()
    for attempt in range(100 + 10 * limit):
        before = -1
        while k != before:
            if not _solve_working_set(gram, b, penalty, index, value, k, factor, work):
                return FAILED, 0
            kept = 0
            if me == 0:
                kept = _step(penalty, index, value, k, attempt < DROP_ALL_ROUNDS, work[0], sign, index)[1]
            before, k = k, int(_total(float(kept), shared))

        _combine(gram, index, value, k, limit, w)
        for m in range(me, k, THREADS):
            w[index[m]] = b[index[m]] - penalty[index[m]] * sign[m]
        cuda.syncthreads()

        violation, worst, candidate = 0.0, 0.0, 0
        for c in range(me, limit, THREADS):
            over = abs(b[c] - w[c]) - penalty[c]
            if c != own and over > 1e-15 * (abs(b[c]) + penalty[c]):
                over *= weight[c]
                violation += over * over
                if over > worst:
                    worst, candidate = over, c
        if _total(violation, shared) <= tol:
            return SOLVED, k
        if k == len(index):
            return FULL, k

        # Each thread offers its worst violator, and the worst of those join.
        shared[me] = worst
        cuda.syncthreads()
        rank = offered = 0
        for thread in range(THREADS):
            offered += 1 if shared[thread] > 0.0 else 0
            rank += 1 if shared[thread] > worst or (shared[thread] == worst and thread < me) else 0
        added = min(offered, max(16, k), len(index) - k)
        if rank < added:
            index[k + rank], value[k + rank] = candidate, 0.0
            sign[k + rank] = -1.0 if b[candidate] < w[candidate] else 1.0
        k += added
        cuda.syncthreads()
    return FAILED, 0


@cuda.jit
def regress(
    gram: Any,
    targets: Any,
    penalty: Any,
    weight: Any,
    tol: Any,
    own: Any,
    limit: Any,
    index: Any,
    value: Any,
    count: Any,
    products: Any,
    factors: Any,
    vectors: Any,
    status: Any,
) -> None:
    """Do the work of `columns.regress`, with a status for each regression."""
    shared = cuda.shared.array(THREADS, float64)
    block = cuda.blockIdx.x
    for j in range(block, len(targets), cuda.gridDim.x):
        code, k = _lasso(
            gram, targets[j], penalty[j % len(penalty)], weight, own[j], limit[j], tol[j],
            index[j], value[j], count[j], products[block], factors[block], vectors[block], shared,
        )  # fmt: skip
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            status[j], count[j] = code, k


@cuda.jit
def update(
    duals: Any,
    covariances: Any,
    penalties: Any,
    requests: Any,
    index: Any,
    value: Any,
    count: Any,
    outcomes: Any,
    buffer: Any,
    factors: Any,
    vectors: Any,
    slots: Any,
    first: int,
    stride: int,
) -> None:
    """Update columns `first`, `first + stride`, … of each problem in `slots` from the same W, into `buffer`.

    A problem's request is its weights, then its tolerance and relaxation. Its outcomes are each column's residual
    variance, squared change and status.
    """
    shared = cuda.shared.array(THREADS, float64)
    me, q, p = cuda.threadIdx.x, slots[cuda.blockIdx.y], duals.shape[1]
    j, block = first + cuda.blockIdx.x * stride, cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
    if j >= p:
        return
    dual, s, bound, weight, w = (
        duals[q],
        covariances[q, j],
        penalties[q, j % penalties.shape[1]],
        requests[q],
        buffer[block],
    )
    code, k = _lasso(
        dual, s, bound, weight, j, p, weight[p] / (weight[j] * weight[j]),
        index[q, j], value[q, j], count[q, j], w, factors[block], vectors[block], shared,
    )  # fmt: skip
    explained = 0.0
    for m in range(me, k, THREADS):
        explained += value[q, j, m] * w[index[q, j, m]]
    variance = dual[j, j] - _total(explained, shared)
    if code == SOLVED and not variance > 0.0:
        code = FAILED
    moved = 0.0
    for c in range(me, p, THREADS):
        new = old = dual[j, c]
        if code == SOLVED and c != j:
            new = min(max(old + weight[p + 1] * (w[c] - old), s[c] - bound[c]), s[c] + bound[c])
        moved += (new - old) * weight[c] * (new - old) * weight[c]
        w[c] = new
    moved = _total(moved, shared)
    if me == 0:
        count[q, j] = k
        outcomes[q, 0, j], outcomes[q, 2, j] = variance, code
        outcomes[q, 1, j] = moved / variance if code == SOLVED else 0.0


@cuda.jit
def commit(duals: Any, buffer: Any, slots: Any, first: int, stride: int) -> None:
    """Write the rows that `update` made. Where two of them share an entry, it gets their mean."""
    q, p = slots[cuda.blockIdx.y], duals.shape[1]
    j, base = first + cuda.blockIdx.x * stride, cuda.blockIdx.y * cuda.gridDim.x
    if j >= p:
        return
    for c in range(cuda.threadIdx.x, p, THREADS):
        new = buffer[base + cuda.blockIdx.x, c]
        if c % stride == first:
            new = 0.5 * (new + buffer[base + c // stride, j])
        duals[q, j, c] = duals[q, c, j] = new
