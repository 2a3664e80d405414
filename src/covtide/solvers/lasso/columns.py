"""The lasso of one column, and the two sweeps that are built on it.

A column's lasso is: minimise ½ βᵀGβ − bᵀβ + Σ penalty·|β|. It is solved on a working set by Cholesky factors,
because coordinate descent stalls on the nearly singular G that small penalties give.

The graphical lasso changes G as it goes. Writing a column of a large matrix is slow, so a block of new columns is
kept as buffer rows below G, and `_commit` writes them together. `pending` is (first variable, count, first row).
"""

from collections.abc import Callable

import numpy as np
from numba import uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.solvers.lasso.intrinsics import atomic_advance, atomic_read, borrowed, prefetch
from covtide.solvers.panels import PANEL, backward_panel, eliminate_panel, forward_panel, transpose_panel

PAUSED, SOLVED, FULL, FAILED = 1, 0, -1, -2
DROP_ALL_ROUNDS = 6  # rounds that may drop several variables at once; later ones drop one, so that the solver ends
_SCANNED = 64  # variables whose violations are marked in one integer
_AHEAD = 24  # rows by which a transposition prefetches its target
_WORK_PER_CALL = 10**9  # operations between returns to Python, which answers Ctrl-C
# Added to the Gram matrix's diagonal, so that a collinear variable has a tiny pivot, and the long step that follows
# swaps another one out. It is centred on the current coefficients, so it leaves no bias.
RIDGE = 1e-11

Pending = tuple[int, int, int]
Problem = tuple[Array, Array, Array]
State = tuple[Array, Array, Array, Array, Array, Array]
Scratch = tuple[Array, Array, Array, Array, Array, Array]


def aligned(height: int, width: int, allocate: Callable[[int], Array] = np.zeros) -> Array:
    """Return a matrix that begins on a cache line, so that fewer loads straddle two."""
    flat = allocate(height * width + 8)
    skip = _to_cache_line(flat)
    return flat[skip : skip + height * width].reshape(height, width)


@kernel
def _to_cache_line(flat: Array) -> int:
    return int(-(np.int64(flat.ctypes.data) // 8) % 8)


@kernel
def _scratch(gram: Array, room: int) -> Scratch:
    """Return the factor, trial coefficients, signs, rows of G, violators and their excess."""
    p, side = gram.shape[1], (room // PANEL + 1 | 1) * PANEL  # an odd number of cache lines a row avoids conflicts
    flat = np.empty(side * side + 8)
    skip = _to_cache_line(flat)
    factor = flat[skip : skip + side * side].reshape(side, side)
    violators, excess = np.empty(p + 1, np.uint32), np.empty(p + 1, gram.dtype)
    return factor, np.zeros(side), np.empty(side), np.empty(side, np.uint32), violators, excess


@kernel
def combine(matrix: Array, rows: Array, weights: Array, count: int, out: Array, left: int = 0) -> None:
    """Set `out` to the weighted sum of `count` rows of `matrix`, from column `left` on."""
    for c in range(0 if count else len(out)):
        out[c] = 0.0
    last, real = count - 1, out.dtype.type
    for m in range(0, count, 4):
        r0, r1, r2, r3 = rows[m], rows[min(m + 1, last)], rows[min(m + 2, last)], rows[min(m + 3, last)]
        w0 = real(weights[m])
        w1 = real(weights[m + 1] if m + 1 < count else 0.0)
        w2 = real(weights[m + 2] if m + 2 < count else 0.0)
        w3 = real(weights[m + 3] if m + 3 < count else 0.0)
        for c in range(len(out)):
            at = uint64(left + c)
            four = w0 * matrix[r0, at] + w1 * matrix[r1, at] + w2 * matrix[r2, at] + w3 * matrix[r3, at]
            out[c] = out[c] + four if m else four


@kernel
def _eliminate(factor: Array, begin: int, top: int, k: int, left: int, right: int) -> bool:
    """Turn columns `left` to `right` of the panels at row `top` into those of an upper Cholesky factor of size `k`.

    The diagonal is stored inverted. Rows before `begin` are zero here. False if the matrix is not definite.
    """
    for i in range(uint64(k), uint64(top + PANEL)):
        factor[i, i] = 1.0
    for column in range(left, right, PANEL):
        eliminate_panel(factor, begin, top, column)
    definite = True
    for i in range(PANEL):
        definite &= factor[uint64(top + i), uint64(top + i)] < np.inf
    return definite


@kernel
def _factorise(gram: Array, index: Array, rows: Array, valid: int, k: int, factor: Array) -> bool:
    """Extend the Cholesky factor of the working set from `valid` variables to `k`; False if G is indefinite."""
    p, left, right = gram.shape[1], valid & -PANEL, (k + PANEL - 1) & -PANEL
    for i in range(uint64(k), uint64(right)):
        rows[i] = rows[0]
    for top in range(0, k, PANEL):
        for i in range(uint64(top), uint64(top + PANEL), uint64(4)):
            r0, r1, r2, r3 = rows[i], rows[i + uint64(1)], rows[i + uint64(2)], rows[i + uint64(3)]
            for c in range(max(uint64(left), uint64(top)), uint64(k)):
                at = index[c]
                factor[i, c], factor[i + uint64(1), c] = gram[r0, at], gram[r1, at]
                factor[i + uint64(2), c], factor[i + uint64(3), c] = gram[r2, at], gram[r3, at]
        for c in range(uint64(k), uint64(right)):
            for i in range(PANEL):
                factor[uint64(top + i), c] = 0.0
    for c in range(uint64(left), uint64(k)):
        for i in range(c if rows[c] >= p else uint64(0)):  # a pending column is newer than the rows that cross it
            factor[i, c] = gram[rows[c], index[i]]
        factor[c, c] *= 1.0 + RIDGE
    done = np.int64(0)
    while done < k and _eliminate(factor, np.int64(0), done, k, max(left, done), right):
        done += PANEL
    return bool(done >= k)


@kernel
def _substitute(factor: Array, k: int, x: Array) -> None:
    """Solve UᵀU x = x in place."""
    right = (k + PANEL - 1) & -PANEL
    for top in range(0, k, PANEL):
        forward_panel(factor, x, top)
    for i in range(uint64(k), uint64(right)):
        x[i] = 0.0
    for top in range(right - PANEL, -1, -PANEL):
        backward_panel(factor, x, top, right)


@kernel
def step(
    penalty: Array, index: Array, value: Array, k: int, drop_all: bool, trial: Array, sign: Array, rows: Array
) -> tuple[int, int]:
    """Move towards the trial coefficients until one is zero, and drop it; return the first dropped and the new size.

    With `drop_all`, drop all that would change sign. That saves factorisations, but the objective may not fall.
    """
    length = 1.0
    for m in range(k):
        if trial[m] * sign[m] < 0.0 and penalty[index[m]] > 0.0:
            length = min(length, value[m] / (value[m] - trial[m]))
    first, kept = k, 0
    for m in range(k):
        crosses = trial[m] * sign[m] < 0.0 and penalty[index[m]] > 0.0
        if crosses and (drop_all or value[m] / (value[m] - trial[m]) <= length * (1.0 + 1e-12)):
            first = min(first, m)
        else:
            value[kept] = value[m] + length * (trial[m] - value[m])
            index[kept], sign[kept], rows[kept] = index[m], sign[m], rows[m]
            kept += 1
    return first, kept


@kernel
def _largest_violators(excess: Array, most: int, violators: Array) -> int:
    """List up to `most` of the variables whose `excess` is positive and largest; `excess` is overwritten."""
    found = 0
    for left in range(0, len(excess), _SCANNED):
        bits = uint64(0)
        for c in range(uint64(min(_SCANNED, len(excess) - left))):
            bits |= uint64(excess[uint64(left) + c] > 0) << c
        while bits:
            at = uint64(left) + trailing_zeros(bits)
            violators[found], excess[found] = at, excess[at]
            found, bits = found + 1, bits & (bits - uint64(1))
    while found > most:  # keeping those above the mean is much cheaper than sorting
        mean = 0.0
        for m in range(found):
            mean += excess[m] / found
        kept = 0
        for m in range(found):
            above = excess[m] > mean
            if above:
                violators[kept], excess[kept] = violators[m], excess[m]
                kept += 1
        found = kept if 0 < kept < found else most
    return found


@kernel
def _lasso(
    gram: Array,
    pending: Pending,
    b: Array,
    penalty: Array,
    weight: Array,
    own: int,
    tol: float,
    index: Array,
    value: Array,
    k: int,
    w: Array,
    scratch: Scratch,
) -> tuple[int, int]:
    """Solve one lasso from the `k` coefficients in `index` and `value`; return the status and the new `k`.

    The predictors are the first `len(w)` variables, less `own`. On return `w` is Gβ, and the sum of squares of
    weight·(|b − w| − penalty)₊ is at most `tol`.
    """
    factor, trial, sign, rows, violators, excess = scratch
    first, done, buffer = pending
    real = w.dtype.type
    zero, rounding = (
        real(0),
        real(4 * np.finfo(w.dtype).eps),
    )  # a bound that is broken by no more than this share is kept
    for m in range(k):
        sign[m] = -1.0 if value[m] < 0.0 else 1.0
    valid = np.int64(0)
    for attempt in range(100 + 10 * len(w)):
        for m in range(valid, k):
            rows[m] = index[m] - first + buffer if first <= index[m] < first + done else index[m]
        while True:
            if valid < k and not _factorise(gram, index, rows, valid, k, factor):
                return FAILED, 0
            for m in range(k):
                trial[m] = b[index[m]] - penalty[index[m]] * sign[m] + RIDGE * gram[rows[m], index[m]] * value[m]
            _substitute(factor, k, trial)
            before = k
            valid, k = step(penalty, index, value, k, attempt < DROP_ALL_ROUNDS, trial, sign, rows)
            if k == before:
                break

        combine(gram, rows, value, k, w, np.int64(0))
        for c in range(uint64(0), uint64(done), uint64(4)):  # the pending columns, four at a time
            r0, final = uint64(buffer) + c, uint64(buffer + done - 1)
            r1, r2, r3 = min(r0 + uint64(1), final), min(r0 + uint64(2), final), min(r0 + uint64(3), final)
            t0 = t1 = t2 = t3 = zero
            for m in range(k):
                at, slope = index[m], real(value[m])
                t0, t1 = t0 + slope * gram[r0, at], t1 + slope * gram[r1, at]
                t2, t3 = t2 + slope * gram[r2, at], t3 + slope * gram[r3, at]
            back = uint64(buffer - first)
            w[r0 - back], w[r1 - back], w[r2 - back], w[r3 - back] = t0, t1, t2, t3
        for m in range(k):
            w[index[m]] = b[index[m]] - penalty[index[m]] * sign[m]
        if own < len(w):
            w[own] = b[own]

        violation = zero
        for c in range(len(w)):
            excess[c] = over = (abs(b[c] - w[c]) - penalty[c] - rounding * (abs(b[c]) + penalty[c])) * weight[c]
            violation += over * over if over > zero else zero
        if violation <= tol:
            return SOLVED, k
        if k == len(index):
            return FULL, k
        for m in range(_largest_violators(excess[: len(w)], min(max(16, k), len(index) - k), violators)):
            new = violators[m]
            index[k], value[k], sign[k] = new, 0.0, -1.0 if b[new] < w[new] else 1.0
            k += 1
    return FAILED, 0


@kernel
def regress(arrays: tuple[Array, ...]) -> int:
    """Solve the lasso of each row of `targets` on the first `limit` variables, less `own`; return the status."""
    gram, targets, penalty, weight, tol, own, limit, index, value, count = borrowed(arrays)
    p = gram.shape[1]
    scratch = _scratch(gram, index.shape[1])
    w = np.empty(p)
    none = np.int64(0)
    for j in range(len(targets)):
        status, count[j] = _lasso(
            gram, (none, none, none), targets[j], penalty[j % len(penalty)], weight, own[j], tol[j],
            index[j], value[j], count[j], w[: limit[j]], scratch,
        )  # fmt: skip
        if status != SOLVED:
            return status
    return SOLVED


@kernel
def _update_block(problem: Problem, state: State, tol: float, relaxation: float, block: Array, scratch: Scratch) -> int:
    """Update the columns of a block (first, last, buffer) in turn, into the buffer rows; return the status.

    Each column also gets its residual variance, 1/θ_jj, and its squared change in units of `weight`.
    """
    (S, penalty, weight), scratch = problem, borrowed(scratch)
    dual, index, value, count, residual, change = state
    p, first, last, buffer = len(S), block[0], block[1], block[2]
    for j in range(first, last):
        done = j - first
        prefetch(S, j + 1, 0, p)
        prefetch(index, j + 1, 0, count[min(j + 1, p - 1)] + 1)
        prefetch(value, j + 1, 0, count[min(j + 1, p - 1)] + 1)
        s, bound, w, old = S[j], penalty[j % len(penalty)], dual[buffer + done], scratch[5]
        status, count[j] = _lasso(
            dual, (first, done, buffer), s, bound, weight, j, tol / np.float64(weight[j]) ** 2,
            index[j], value[j], count[j], w, scratch,
        )  # fmt: skip
        if status != SOLVED:
            return status
        variance = dual[j, j]
        for m in range(count[j]):
            variance -= value[j, m] * w[index[j, m]]
        if not variance > 0.0:
            return FAILED

        for c in range(p):
            old[c] = dual[j, c]
        prefetch(dual, j + 1, 0, p)
        for c in range(done):
            old[first + c] = dual[buffer + c, j]
        old[j] = w[j]
        moved, stride = dual.dtype.type(0), dual.dtype.type(relaxation)
        for c in range(p):
            new = old[c] + stride * (w[c] - old[c])
            low, high = s[c] - bound[c], s[c] + bound[c]
            new = low if new < low else new
            new = high if new > high else new
            shift = (new - old[c]) * weight[c]
            moved += shift * shift
            w[c] = new
        w[j] = dual[j, j]
        for c in range(done):
            dual[buffer + c, j] = w[first + c]
        residual[j], change[j] = variance, moved / variance
    return SOLVED


@kernel
def _transpose(
    source: Array, top: int, left: int, target: Array, row: int, column: int, height: int, width: int
) -> None:
    """Transpose `height` × `width` entries of `source`, from (`top`, `left`), into `target` at (`row`, `column`)."""
    if min(height, width) < PANEL:
        for j in range(width):
            for i in range(height):
                target[row + j, column + i] = source[top + i, left + j]
        return
    for across in range(0, width, PANEL):
        for ahead in range(PANEL):
            prefetch(target, row + across + _AHEAD + ahead, column, column + height + PANEL)
        for down in range(0, height, PANEL):
            i, j = min(down, height - PANEL), min(across, width - PANEL)  # the last panels overlap their neighbours
            transpose_panel(source, top + i, left + j, target, row + j, column + i)


@kernel
def _commit(dual: Array, blocks: Array, top: int, bottom: int) -> None:
    """Write the buffer rows of `blocks` (first, last, buffer) in rows `top` to `bottom` of the dual matrix.

    Blocks that were updated side by side both have a value for the entries they share; these get the mean.
    """
    p = dual.shape[1]
    for part in range(len(blocks)):
        first, last, buffer = blocks[part, 0], blocks[part, 1], blocks[part, 2]
        _transpose(dual, buffer, top, dual, top, first, last - first, bottom - top)
    for own in range(len(blocks)):
        for i in range(uint64(max(top, blocks[own, 0])), uint64(min(bottom, blocks[own, 1]))):
            source = uint64(blocks[own, 2] - blocks[own, 0]) + i
            for c in range(p):
                dual[i, c] = dual[source, c]
            for part in range(len(blocks)):
                shift = uint64(blocks[part, 2] - blocks[part, 0])
                for c in range(uint64(blocks[part, 0]), uint64(blocks[part, 0 if part == own else 1])):
                    dual[i, c] = 0.5 * (dual[c + shift, i] + dual[source, c])


@kernel
def sweep(
    problem: Problem, state: State, tol: float, relaxation: float, rounds: Array, counters: Array, preferred: int
) -> int:
    """Work on a sweep, beside any number of other threads; return its status, or PAUSED to be called again.

    Each of `rounds` is a block for each part of the columns, and two phases: update all, then commit all. Waking a
    thread takes longer than a phase, so threads claim parts through `counters`. They try their `preferred` part
    first, whose rows are in their cache. A thread that gets no processor claims nothing, and so blocks no other.

    `counters` holds the number of steps finished, then each part's number of phases claimed, then each one's status.
    """
    problem, state = borrowed(problem), borrowed(state)
    dual, index, count = state[0], state[1], state[3]
    p, parts = dual.shape[1], rounds.shape[1]
    scratch = _scratch(dual, index.shape[1])
    work = 0
    while work < _WORK_PER_CALL:
        phase = atomic_read(counters, 0) // parts
        if phase == 2 * len(rounds):
            return SOLVED
        status, part = SOLVED, -1
        for other in range(parts if phase % 2 else 0):
            status = min(status, atomic_read(counters, 1 + parts + other))
        if status != SOLVED and atomic_read(counters, 0) // parts == phase:
            return status
        for other in range(preferred, preferred - parts, -1):
            if atomic_read(counters, 1 + other % parts) == phase and atomic_advance(counters, 1 + other % parts, phase):
                part = other % parts
                break
        if part < 0:
            work += _WORK_PER_CALL // 100_000
            continue
        blocks = rounds[phase // 2]
        if phase % 2:
            _commit(dual, blocks, p * part // parts, p * (part + 1) // parts)
        else:
            counters[1 + parts + part] = _update_block(problem, state, tol, relaxation, blocks[part], scratch)
            for j in range(blocks[part, 0], blocks[part, 1]):
                work += (count[j] + 10) * (p + count[j] ** 2)
        while not atomic_advance(counters, 0, atomic_read(counters, 0)):
            pass
    return PAUSED


@kernel
def error_traces(arrays: tuple[Array, ...], top: int, size: int) -> tuple[float, float]:
    """For E = ΘW − I, with Θ in CSR form, return the parts of tr(E) and tr(E²) that `size` rows from `top` begin.

    Each tile of E is made together with its mirror image, so that E is never stored.
    """
    dual, indptr, indices, data = borrowed(arrays)
    p = dual.shape[1]
    tiles, turned = np.empty((2, size, size + 8)), np.empty((PANEL, size + 8))
    trace = square = 0.0
    for left in range(top, p, size):
        height, width = min(size, p - top), min(size, p - left)
        mirror = int(left > top)
        for side in range(1 + mirror):
            row, rows, column, length = (left, width, top, height) if side else (top, height, left, width)
            for j in range(rows):
                at, count = indptr[row + j], np.int64(indptr[row + j + 1] - indptr[row + j])
                combine(dual, indices[at:], data[at:], count, tiles[side, j, :length], column)
        for j in range(0 if mirror else height):
            tiles[0, j, j] -= 1.0
            trace += tiles[0, j, j]
        for row in range(0, height, PANEL):
            _transpose(
                tiles[mirror], np.int64(0), row, turned, np.int64(0), np.int64(0), width, min(PANEL, height - row)
            )
            for j in range(min(PANEL, height - row)):
                for k in range(width):
                    square += (1 + mirror) * tiles[0, uint64(row + j), k] * turned[j, k]
    return trace, square


@kernel
def factorise_band(factor: Array, ends: Array) -> bool:
    """Factorise in place a matrix whose row i is zero from `ends[i]` on, which never falls; False if not definite.

    The rows of `factor` need be only as long as the band is wide, as they are indexed without bounds.
    """
    p, begin = len(ends), np.int64(0)
    for top in range(0, p, PANEL):
        while ends[begin] <= top:
            begin += 1
        right = ends[min(top + PANEL, p) - 1]
        if not _eliminate(factor, begin, top, p, top, right + -right % PANEL):
            return False
    return True
