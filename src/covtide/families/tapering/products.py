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
from covtide.compute.settings import current
from covtide.compute.tasks import run_here, stream, workers
from covtide.families.tapering.geometry import Weights
from covtide.matrices.pairwise import pairwise_mean
from covtide.moments.base import Moments
from covtide.moments.columns import Index

_MOST_BY_PRODUCT = 4000  # variables for which all of S may be formed by one product; only the cost depends on it
_LEAST_CELLS, _MOST_CELLS = 2**19, 2**24  # of data, for the variables of one piece
_MOST_WORK = 2**31  # multiply-adds in one piece, so that Ctrl-C is answered soon


def tapered(weights: Weights, moments: Moments) -> sparse.csr_array:
    """Overwrite R with S ∘ R."""
    matrix, p = weights.matrix, moments.size
    # One matrix product does some thirty times more in a second than separate inner products, and a path reuses it.
    by_product = p <= 300 or (p <= _MOST_BY_PRODUCT and 30 * matrix.nnz > p**2 and 64 * p**2 <= budget())
    if moments.weights is None or by_product or "dense" in vars(moments):
        _scale_by_table(matrix.indptr, matrix.indices, matrix.data, moments.dense)
        return matrix
    pieces = run_here(_piece, _cut(weights, len(moments.weights)), matrix)
    jobs = [(moments.part(piece.needed), piece.own, piece.starts, piece.columns, piece.offset) for piece in pieces]
    for piece, values in zip(pieces, stream(_products, jobs, label="Tapering"), strict=True):
        _scale_rows(matrix.indptr, matrix.data, piece.rows, values)
    return matrix


def _cut(weights: Weights, n_rows: int) -> list[Array]:
    """Return the variables of each piece: many more than the neighbours that they have outside it, where they fit."""
    matrix, p = weights.matrix, weights.matrix.shape[0]
    sampled = [matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]] for row in range(0, p, 1 + p // 31)]
    order, spread = np.arange(p), np.median([np.ptp(row) for row in sampled])
    if weights.order is not None and spread > p / 16:
        ranks = np.empty_like(order)
        ranks[weights.order] = order
        if (better := np.median([np.ptp(ranks[row]) for row in sampled])) < spread / 4:
            order, spread = weights.order, better
    n_workers = workers()
    cells = min(max(4 * spread * n_rows, _LEAST_CELLS), _MOST_CELLS, budget() / 256 / min(n_workers, current().threads))
    length = max(64, int(min(cells / n_rows, _MOST_WORK * p / matrix.nnz / n_rows, max(1024, p / (4 * n_workers)))))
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
    pattern, p = matrix[rows], matrix.shape[0]
    needed = np.sort(pattern.indices)
    needed = needed[np.r_[True, needed[1:] != needed[:-1]]]
    return _Piece(rows, needed, np.searchsorted(needed, rows), pattern.indptr, _places(needed, pattern.indices, p), 0)


def _products(job: tuple[Moments, Array, Array, Array, int]) -> Array:
    moments, own, starts, columns, offset = job
    vectors = moments.vectors()
    values = _inner_products(to_host(vectors.rows), own, starts, columns, offset)
    if vectors.masks is not None:
        values = pairwise_mean(values, _inner_products(to_host(vectors.masks), own, starts, columns, offset))
    if moments.floored:
        # A copy, since the moments would keep the rows that they read for this.
        diagonal = np.repeat(own, np.diff(starts)) == columns - offset
        values[diagonal] = copy(moments).variances[own]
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
def _places(needed: Array, columns: Array, size: int) -> Array:
    """Return `searchsorted(needed, columns)`, from a table of where each short range of columns begins."""
    shift = max(0, int(np.log2(size / len(needed))) - 1)
    begins = np.zeros((size >> shift) + 2, np.int32)
    for column in needed:
        begins[(column >> shift) + 1] += 1
    begins = np.cumsum(begins)
    places = np.empty(len(columns), np.int32)
    for slot, column in enumerate(columns):
        place = begins[column >> shift]
        while needed[place] < column:
            place += 1
        places[slot] = place
    return places


@kernel
def _inner_products(vectors: Array, own: Array, starts: Array, columns: Array, offset: int) -> Array:
    """A pair within the piece is summed once. Across pieces, both ends sum in the same order, and so agree exactly."""
    values = np.empty(len(columns))
    # For each variable whose row is done, how far its entries have been mirrored; rows and columns are both sorted.
    mirrored, diagonal = np.full(len(vectors), -1), np.int64(0)
    for k in range(len(own)):
        i, label = np.uint64(own[k]), own[k] + offset  # unsigned indices need no check for wrapping around
        for slot in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            j = np.uint64(columns[slot] - offset)
            if mirrored[j] >= 0:
                while columns[np.uint64(mirrored[j])] < label:
                    mirrored[j] += 1
                values[slot] = values[np.uint64(mirrored[j])]
                mirrored[j] += 1
            else:
                total = 0.0
                for t in range(vectors.shape[1]):
                    total += vectors[i, t] * vectors[j, t]
                values[slot] = total
                if j == i:
                    diagonal = np.int64(slot)
        mirrored[i] = diagonal + 1
    return values
