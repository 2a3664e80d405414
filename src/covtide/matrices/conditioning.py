"""The covariance of each row's missing cells given its observed ones, under a dense precision matrix.

That is the inverse of a block of the precision. Rows with one pattern of gaps share its factorisation.
"""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.matrices.base import NotDefiniteError

_LEAST_FOR_LAPACK = 160  # missing cells in a row; a smaller block is quicker without the call


class Gaps:
    """The missing cells of a table. A vector over them lists the cells row by row, as `table[missing]` does."""

    def __init__(self, missing: Array) -> None:
        self.missing = np.ascontiguousarray(missing)
        self.cells = np.flatnonzero(self.missing)
        # Row t has the cells starts[t] to starts[t + 1]. Pattern k is found in order[firsts[k] : firsts[k + 1]].
        self.starts, self.columns, keys = _index(self.cells, *missing.shape)
        gappy = np.flatnonzero(np.diff(self.starts))
        self.order = gappy[np.argsort(keys[gappy])]
        self.firsts = _firsts(self.order, self.starts, self.columns)
        self.index = self.order, self.firsts, self.starts, self.columns

    def patterns(self) -> list[tuple[Array, Array]]:
        """Return the rows and the missing columns of each pattern."""
        groups = np.split(self.order, self.firsts[1:-1]) if len(self.order) else []
        return [(rows, self.columns[self.starts[rows[0]] : self.starts[rows[0] + 1]]) for rows in groups]

    def table(self, values: Array) -> Array:
        """Return a table with these values in the missing cells, and zero in the others."""
        table = np.zeros(self.missing.size)
        table[self.cells] = values
        return table.reshape(self.missing.shape)


class Conditional:
    """Holds the covariance of each pattern."""

    def __init__(self, gaps: Gaps, precision: Array) -> None:
        self.gaps, self.precision = gaps, np.ascontiguousarray(precision, float)
        self._blocks = _inverse_blocks(self.precision, *gaps.index)
        if np.isnan(self._blocks.sum()):
            raise NotDefiniteError

    def dot(self, values: Array) -> Array:
        """Multiply a vector over the missing cells by their covariance."""
        return _times(self._blocks, values, *self.gaps.index)

    def mean(self, rows: Array) -> Array:
        """Return centred rows with each missing value replaced by its conditional mean."""
        filled = np.array(rows, dtype=float, order="C")
        filled.ravel()[self.gaps.cells] = 0
        filled.ravel()[self.gaps.cells] = -self.dot((filled @ self.precision).take(self.gaps.cells))
        return filled

    def variances(self) -> Array:
        """Return the variance of each missing cell, as a vector over them."""
        return _diagonals(self._blocks, *self.gaps.index)

    def total(self, weights: Array) -> Array:
        """Return the weighted sum of the rows' covariances, as a p × p matrix."""
        return _total(self._blocks, np.ascontiguousarray(weights, float), len(self.precision), *self.gaps.index)


def block_terms(gaps: Gaps, precision: Array, values: Array) -> tuple[Array, Array]:
    """Return vᵀQ⁻¹v and log det Q for each row, where Q is its block of `precision` and v its part of `values`."""
    forms, log_dets = _terms(np.ascontiguousarray(precision, float), values, *gaps.index)
    if np.isnan(log_dets.sum()):
        raise NotDefiniteError
    return forms, log_dets


@kernel
def _index(cells: Array, n: int, p: int) -> tuple[Array, Array, Array]:
    """Return where each row's cells start, the column of each cell, and a hash of each row's pattern."""
    starts, columns, keys, at = np.zeros(n + 1, np.int64), np.empty(len(cells), np.uint32), np.zeros(n, np.int64), 0
    for t in range(n):
        while at < len(cells) and cells[at] < (t + 1) * p:
            columns[at] = cells[at] - t * p
            keys[t] = keys[t] * 1_000_003 + columns[at] + 1
            at += 1
        starts[t + 1] = at
    return starts, columns, keys


@kernel
def _firsts(order: Array, starts: Array, columns: Array) -> Array:
    """Return the places in `order` at which the pattern changes, and its length."""
    firsts, count = np.empty(len(order) + 1, np.int64), 0
    for k in range(len(order)):
        own, last = starts[order[k]], starts[order[k - 1]]
        m = starts[order[k] + 1] - own
        same = k > 0 and m == starts[order[k - 1] + 1] - last
        for a in range(m if same else 0):
            same &= columns[own + a] == columns[last + a]
        if not same:
            firsts[count] = k
            count += 1
    firsts[count] = len(order)
    return firsts[: count + 1]


@kernel
def _factor(precision: Array, columns: Array, first: int, m: int, lower: Array) -> None:
    """Put the Cholesky factor of a block in `lower`, with the reciprocals of its diagonal. NaN if it has none."""
    for a in range(np.uint64(m)):  # unsigned indices need no check for wrapping around, so the loops vectorise
        row = columns[np.uint64(first) + a]
        for b in range(a + np.uint64(1)):
            lower[a, b] = precision[row, columns[np.uint64(first) + b]]
    if m >= _LEAST_FOR_LAPACK:
        lower[:m, :m] = np.linalg.cholesky(lower[:m, :m])
        for k in range(m):
            lower[k, k] = 1 / lower[k, k]
        return
    for b in range(np.uint64(m)):
        for a in range(b, np.uint64(m)):
            total = lower[a, b]
            for c in range(b):
                total -= lower[a, c] * lower[b, c]
            if a > b:
                lower[a, b] = total * lower[b, b]
            else:
                lower[b, b] = 1 / np.sqrt(total) if total > 0 else np.nan


@kernel
def _terms(
    precision: Array, values: Array, order: Array, firsts: Array, starts: Array, columns: Array
) -> tuple[Array, Array]:
    most = (starts[1:] - starts[:-1]).max() if len(order) else 0
    lower, solved = np.zeros((most, most)), np.empty(most)
    forms, log_dets = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1)
    for k in range(len(firsts) - 1):
        first = starts[order[firsts[k]]]
        m = starts[order[firsts[k]] + 1] - first
        _factor(precision, columns, first, m, lower)
        log_det, product = 0.0, 1.0
        for a in range(m):
            product *= lower[a, a]
            if a == m - 1 or not 1e-100 < product < 1e100:  # one logarithm serves many cells
                log_det, product = log_det - 2 * np.log(product), 1.0
        for place in range(firsts[k], firsts[k + 1]):
            t, form = order[place], 0.0
            for a in range(np.uint64(m)):
                total = values[np.uint64(starts[t]) + a]
                for c in range(a):
                    total -= lower[a, c] * solved[c]
                solved[a] = total * lower[a, a]
                form += solved[a] ** 2
            forms[t], log_dets[t] = form, log_det
    return forms, log_dets


@kernel
def _inverse_blocks(precision: Array, order: Array, firsts: Array, starts: Array, columns: Array) -> Array:
    """Return the inverse of each pattern's block, one after another."""
    most, size, at = 0, 0, 0
    for k in range(len(firsts) - 1):
        m = starts[order[firsts[k]] + 1] - starts[order[firsts[k]]]
        most, size = max(most, m), size + m * m
    blocks, lower, upper = np.empty(size), np.zeros((most, most)), np.zeros((most, most))
    for k in range(len(firsts) - 1):
        first = starts[order[firsts[k]]]
        m = starts[order[firsts[k]] + 1] - first
        _factor(precision, columns, first, m, lower)
        for a in range(np.uint64(m)):  # row b of `upper` becomes column b of the factor's inverse
            upper[a, a] = lower[a, a]
            for b in range(a):
                total = 0.0
                for c in range(b, a):
                    total -= lower[a, c] * upper[b, c]
                upper[b, a] = total * lower[a, a]
        if m > 16:
            root = np.ascontiguousarray(upper[:m, :m])
            blocks[at : at + m * m] = (root @ root.T).ravel()
        for a in range(0 if m > 16 else m):
            for b in range(a + 1):
                total = 0.0
                for c in range(np.uint64(a), np.uint64(m)):
                    total += upper[a, c] * upper[b, c]
                blocks[at + a * m + b] = blocks[at + b * m + a] = total
        at += m * m
    return blocks


@kernel
def _times(blocks: Array, values: Array, order: Array, firsts: Array, starts: Array, columns: Array) -> Array:
    result, at = np.empty(len(values)), np.uint64(0)
    for k in range(len(firsts) - 1):
        m = np.uint64(starts[order[firsts[k]] + 1] - starts[order[firsts[k]]])
        for place in range(firsts[k], firsts[k + 1]):
            first = np.uint64(starts[order[place]])
            for a in range(m):
                total = 0.0
                for b in range(m):
                    total += blocks[at + a * m + b] * values[first + b]
                result[first + a] = total
        at += m * m
    return result


@kernel
def _diagonals(blocks: Array, order: Array, firsts: Array, starts: Array, columns: Array) -> Array:
    result, at = np.empty(len(columns)), 0
    for k in range(len(firsts) - 1):
        m = starts[order[firsts[k]] + 1] - starts[order[firsts[k]]]
        for place in range(firsts[k], firsts[k + 1]):
            for a in range(m):
                result[starts[order[place]] + a] = blocks[at + a * (m + 1)]
        at += m * m
    return result


@kernel
def _total(blocks: Array, weights: Array, p: int, order: Array, firsts: Array, starts: Array, columns: Array) -> Array:
    result, at = np.zeros((p, p)), np.uint64(0)
    for k in range(len(firsts) - 1):
        first, weight = np.uint64(starts[order[firsts[k]]]), 0.0
        m = np.uint64(starts[order[firsts[k]] + 1]) - first
        for place in range(firsts[k], firsts[k + 1]):
            weight += weights[order[place]]
        for a in range(m if weight else np.uint64(0)):
            for b in range(m):
                result[columns[first + a], columns[first + b]] += weight * blocks[at + a * m + b]
        at += m * m
    return result
