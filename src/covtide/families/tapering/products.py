"""Multiplying a taper by the moments, for its nonzero pairs alone.

The variables are cut into compact pieces. Each is a task that needs the data of its own variables and of their
neighbours, and no more.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import to_host
from covtide.compute.jit import kernel
from covtide.compute.memory import budget
from covtide.compute.tasks import run_here, stream, workers
from covtide.families.tapering.geometry import Weights
from covtide.moments.base import Moments
from covtide.moments.columns import Index

_MOST_DENSE = 4000  # variables
_LEAST_CELLS, _MOST_CELLS = 2**19, 2**24  # of data, for the variables of one piece
_MOST_WORK = 2**31  # multiply-adds in one piece, so that Ctrl-C is answered soon


def tapered(weights: Weights, moments: Moments, pairwise: bool = True) -> sparse.csr_array:
    """Return S ∘ R, in the place of R. Unless `pairwise`, gaps count as the mean, and the variances are kept."""
    matrix, p = weights.matrix, moments.size
    # One matrix product does some thirty times more in a second than separate inner products, and a path reuses it.
    crowded = p <= 300 or (p <= _MOST_DENSE and 30 * matrix.nnz > p**2 and 64 * p**2 <= budget())
    if moments.weights is None or crowded or "dense" in vars(moments):
        _scale_by_table(matrix.indptr, matrix.indices, matrix.data, moments.dense)
        return matrix
    pieces = run_here(_piece, _cut(weights, len(moments.weights)), matrix)
    jobs = [(moments.part(piece.needed), piece.own, piece.starts, piece.columns, piece.offset) for piece in pieces]
    for piece, values in zip(pieces, stream(_products, jobs, pairwise, label="Tapering"), strict=True):
        _scale_rows(matrix.indptr, matrix.data, piece.rows, values)
    return matrix


def _cut(weights: Weights, n_rows: int) -> list[Array]:
    """Return the variables of each piece: many more than the neighbours that they have outside it, where they fit."""
    matrix, p = weights.matrix, weights.matrix.shape[0]
    sampled = [matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]] for row in range(0, p, 1 + p // 31)]
    order, spread = np.arange(p), np.median([np.ptp(row) for row in sampled])
    if weights.order is not None and spread > p / 16:
        ranks = np.argsort(weights.order)
        if (better := np.median([np.ptp(ranks[row]) for row in sampled])) < spread / 4:
            order, spread = weights.order, better
    cells = min(max(4 * spread * n_rows, _LEAST_CELLS), _MOST_CELLS, budget() / 256 / workers())
    length = max(64, int(min(cells, _MOST_WORK * p / matrix.nnz) / n_rows))
    return [order[start : start + length] for start in range(0, p, length)]


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some rows of the taper. They need the variables `needed`, among which `own` and `columns - offset` count."""

    rows: Array
    needed: Index
    own: Array
    starts: Array
    columns: Array
    offset: int


def _piece(rows: Array, matrix: sparse.csr_array) -> _Piece:
    first, last = rows.min(), rows.max()
    if last - first < len(rows):
        rows, starts = np.arange(first, last + 1), matrix.indptr[first : last + 2]
        columns = matrix.indices[starts[0] : starts[-1]]
        low, high = int(columns.min()), int(columns.max()) + 1
        if high - low <= 3 * len(rows):
            return _Piece(rows, slice(low, high), rows - low, starts - starts[0], columns, low)
    rows = np.sort(rows)
    return _Piece(rows, *_renumbered(matrix.indptr, matrix.indices, rows), 0)


def _products(job: tuple[Moments, Array, Array, Array, int], pairwise: bool) -> Array:
    moments, own, starts, columns, offset = job
    vectors = moments.vectors()
    values = _inner_products(to_host(vectors.rows), own, starts, columns, offset)
    if vectors.masks is not None:
        masks = to_host(vectors.masks)
        if pairwise:
            shared = _inner_products(masks, own, starts, columns, offset)
        else:
            observed = np.linalg.norm(masks, axis=1)
            shared = np.repeat(observed[own], np.diff(starts)) * observed[columns - offset]
        values /= np.maximum(shared, 1e-300)
    # A variable may be constant within a fold or a window, where the moments keep its variance above zero.
    _set_diagonal(values, own, starts, columns, offset, copy(moments).variances)  # the copy takes their cache with it
    return values


@kernel
def _scale_by_table(starts: Array, columns: Array, values: Array, table: Array) -> None:
    for i in range(len(starts) - 1):
        for slot in range(starts[i], starts[i + 1]):
            values[slot] *= table[i, columns[slot]]


@kernel
def _scale_rows(starts: Array, values: Array, rows: Array, factors: Array) -> None:
    used = 0
    for i in rows:
        row = values[starts[i] : starts[i + 1]]
        for k in range(len(row)):
            row[k] *= factors[used + k]
        used += len(row)


@kernel
def _renumbered(starts: Array, columns: Array, rows: Array) -> tuple[Array, Array, Array, Array]:
    """Return the columns that some rows use, and in their numbering the rows, and the pattern of the rows."""
    local = np.zeros(len(rows) + 1, starts.dtype)
    for k, i in enumerate(rows):
        local[k + 1] = local[k] + starts[i + 1] - starts[i]
    used, seen = np.empty(local[-1], columns.dtype), np.zeros(len(starts) - 1, np.bool_)
    for k, i in enumerate(rows):
        for step in range(local[k + 1] - local[k]):
            used[local[k] + step] = j = columns[starts[i] + step]
            seen[j] = True
    needed, places = np.flatnonzero(seen), np.empty(len(seen), np.int32)
    for k, j in enumerate(needed):
        places[j] = k
    for slot in range(len(used)):
        used[slot] = places[used[slot]]
    return needed, places[rows].astype(np.int64), local, used


@kernel
def _inner_products(vectors: Array, own: Array, starts: Array, columns: Array, offset: int) -> Array:
    """Each pair is summed in the same order from both its ends, so the matrix is exactly symmetric."""
    values = np.empty(len(columns))
    for k in range(len(own)):
        left = vectors[own[k]]
        for slot in range(starts[k], starts[k + 1]):
            right, total = vectors[columns[slot] - offset], 0.0
            for t in range(len(left)):
                total += left[t] * right[t]
            values[slot] = total
    return values


@kernel
def _set_diagonal(values: Array, own: Array, starts: Array, columns: Array, offset: int, diagonal: Array) -> None:
    for k in range(len(own)):
        for slot in range(starts[k], starts[k + 1]):
            if columns[slot] - offset == own[k]:
                values[slot] = diagonal[own[k]]
                break
