"""Single passes over a matrix, compiled so that none needs a temporary of its size.

A penalty is a matrix, or one row that stands for every row; its diagonal is ignored.
"""

import numpy as np
from numba import uint64

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.solvers.panels import PANEL, transpose_panel

_TILE = 32  # rows that are compared with their columns at a time, to stay in cache


@kernel
def log_sum(values: Array) -> float:
    """Return the sum of the logarithms, which is finite only if every value is positive and finite."""
    total = 0.0
    for value in values:
        total += np.log(value)
    return total


@kernel
def inverse_scale(matrix: Array) -> Array:
    """Return |m_jj|^−½, or 1 where that entry is zero."""
    weight = np.empty(len(matrix))
    for j in range(len(matrix)):
        weight[j] = 1.0 / np.sqrt(abs(matrix[j, j])) if abs(matrix[j, j]) > 0 else 1.0
    return weight


@kernel
def asymmetry(matrix: Array) -> float:
    """Return the sum of squares of m_jk − m_kj on the scale of correlations, which is not finite if an entry is not."""
    p, weight = len(matrix), inverse_scale(matrix)
    total, whole, turned = 0.0, p - p % _TILE, np.empty((_TILE, p))
    for top in range(0, p, _TILE):
        if top < whole:  # these columns, down to the last whole tile
            for k in range(top, whole, PANEL):
                for j in range(0, _TILE, PANEL):
                    transpose_panel(matrix, k, top + j, turned, j, k)
        for j in range(min(_TILE, p - top)):
            row = uint64(top + j)
            for k in range(uint64(max(top, whole)), uint64(p)):
                turned[j, k] = matrix[k, row]
            for k in range(uint64(top), uint64(p)):
                total += ((matrix[row, k] - turned[j, k]) * weight[row] * weight[k]) ** 2
    return total


@kernel
def components(S: Array, penalty: Array) -> Array:
    """Label each variable with the first member of its connected component in the graph |S| > penalty."""
    p = len(S)
    label, queue = np.empty(p, np.int64), np.empty(p, np.int64)
    for j in range(p):
        label[j] = -1
    head = tail = 0
    for root in range(p):
        if label[root] >= 0:
            continue
        label[root], queue[tail] = root, root
        tail += 1
        while head < tail < p:
            s, bound = S[queue[head]], penalty[queue[head] % len(penalty)]
            head += 1
            for left in range(root, p, 64):
                found = 0
                for k in range(uint64(left), uint64(min(left + 64, p))):
                    found += (abs(s[k]) > bound[k]) & (label[k] < 0)
                for c in range(left, min(left + 64, p) if found else left):
                    if abs(s[c]) > bound[c] and label[c] < 0:
                        label[c], queue[tail] = root, c
                        tail += 1
    return label


@kernel
def max_feasible_step(S: Array, penalty: Array, anchor: Array) -> float:
    """Return the largest t ≤ 1 for which S + t(anchor − S) is within the penalty of S; `anchor` may be one row."""
    t = 1.0
    for j in range(len(S)):
        s, bound, a = S[j], penalty[j % len(penalty)], anchor[j % len(anchor)]
        outside = 0
        for k in range(j):
            outside += t * abs(a[k] - s[k]) > bound[k]
        for k in range(j if outside else 0):
            if t * abs(a[k] - s[k]) > bound[k]:
                t = bound[k] / abs(a[k] - s[k])
    return t


@kernel
def interpolate(S: Array, anchor: Array, t: float, out: Array, top: int, bottom: int) -> None:
    """Set rows `top` to `bottom` of `out` to those of S + t(anchor − S); `anchor` may be one row."""
    for j in range(uint64(top), uint64(bottom)):
        a = anchor[j % uint64(len(anchor))]
        for k in range(len(S)):
            out[j, k] = S[j, k] + t * (a[k] - S[j, k])


@kernel
def soft_threshold(S: Array, penalty: Array, most: float, out: Array) -> bool:
    """Set `out` to S soft-thresholded. Stop, with False, at a row whose correlations then sum to more than `most`."""
    weight = inverse_scale(S)
    for j in range(uint64(len(S))):
        bound, total = penalty[j % uint64(len(penalty))], 0.0
        for k in range(len(S)):
            out[j, k] = value = _clip_to_box(0.0, S[j, k], bound[k])
            total += abs(value) * weight[k]
        if not (total - abs(out[j, j]) * weight[j]) * weight[j] <= most:
            return False
    return True


@kernel
def _clip_to_box(value: float, centre: float, bound: float) -> float:
    value = centre - bound if value < centre - bound else value
    return centre + bound if value > centre + bound else value


@kernel
def clip(S: Array, penalty: Array, dual: Array, out: Array, top: int, bottom: int) -> None:
    """Set rows `top` to `bottom` of `out` to the nearest values to those of `dual` within the penalty of S."""
    for j in range(uint64(top), uint64(bottom)):
        bound = penalty[j % uint64(len(penalty))]
        for k in range(len(S)):
            out[j, k] = _clip_to_box(np.float64(dual[j, k]), S[j, k], bound[k])


@kernel
def extrapolate(S: Array, penalty: Array, dual: Array, previous: Array, momentum: float, top: int, bottom: int) -> None:
    """Do `Dual.extrapolate` on rows `top` to `bottom`."""
    for j in range(uint64(top), uint64(bottom)):
        bound, variance = penalty[j % uint64(len(penalty))], dual[j, j]
        for k in range(len(S)):
            now = dual[j, k]
            dual[j, k] = _clip_to_box(now + momentum * (now - previous[j, k]), S[j, k], bound[k])
            previous[j, k] = now
        dual[j, j] = variance


@kernel
def symmetric_precision(index: Array, value: Array, count: Array, residual: Array) -> tuple[Array, Array, Array]:
    """Return Θ as sorted CSR (data, indices, indptr): each entry is the mean of what its two regressions imply."""
    p = len(count)
    begin, end, merged = np.empty(p + 1, np.int64), np.empty(p, np.int64), np.empty(p, np.int64)
    for j in range(p):
        end[j] = count[j] + 1
    for j in range(p):
        for m in range(count[j]):
            end[index[j, m]] += 1
    begin[0] = 0
    for j in range(p):
        begin[j + 1] = begin[j] + end[j]
        end[j] = merged[j] = begin[j]
    unsorted_index, unsorted_data = np.empty(begin[p], np.uint32), np.empty(begin[p])
    for j in range(p):
        unsorted_index[end[j]], unsorted_data[end[j]] = j, 1.0 / residual[j]
        end[j] += 1
        for m in range(count[j]):
            k, half = index[j, m], -0.5 * value[j, m] / residual[j]
            unsorted_index[end[j]], unsorted_data[end[j]] = k, half
            unsorted_index[end[k]], unsorted_data[end[k]] = j, half
            end[j] += 1
            end[k] += 1
    # Transposing sorts each row, which brings the two halves of an entry together.
    indices, data = np.empty(begin[p], np.int32), np.empty(begin[p])
    for j in range(p):
        for at in range(begin[j], end[j]):
            k = unsorted_index[at]
            if merged[k] > begin[k] and indices[merged[k] - 1] == j:
                data[merged[k] - 1] += unsorted_data[at]
            else:
                indices[merged[k]], data[merged[k]] = j, unsorted_data[at]
                merged[k] += 1
    indptr = np.empty(p + 1, np.int32)
    indptr[0] = size = 0
    for j in range(p):
        for at in range(begin[j], merged[j]):
            indices[size], data[size] = indices[at], data[at]
            size += data[size] != 0.0
        indptr[j + 1] = size
    return data[:size], indices[:size], indptr


@kernel
def regressions(data: Array, indices: Array, indptr: Array, penalty: Array, room: int) -> tuple[Array, ...]:
    """Undo `symmetric_precision` where the penalty is finite: return index, value, count and the diagonal of Θ."""
    p, longest = len(indptr) - 1, 0
    for j in range(p):
        longest = max(longest, indptr[j + 1] - indptr[j] - 1)
    shape = p, min(p, longest + room)
    index, value, count, pivots = np.zeros(shape, np.uint32), np.zeros(shape), np.zeros(p, np.int64), np.empty(p)
    for j in range(p):
        bound = penalty[j % len(penalty)]
        for at in range(indptr[j], indptr[j + 1]):
            if indices[at] == j:
                pivots[j] = data[at]
            elif bound[indices[at]] < np.inf:
                index[j, count[j]], value[j, count[j]] = indices[at], -data[at]
                count[j] += 1
        for m in range(count[j]):
            value[j, m] /= pivots[j]
    return index, value, count, pivots


@kernel
def complementary_slackness(S: Array, penalty: Array, dual: Array, data: Array, indices: Array, indptr: Array) -> float:
    """Return the sum of penalty·|θ| + (s − w)·θ off the diagonal, for Θ in CSR form."""
    total = 0.0
    for j in range(len(S)):
        bound = penalty[j % len(penalty)]
        for at in range(indptr[j], indptr[j + 1]):
            k = indices[at]
            if k < j:
                total += 2.0 * (bound[k] * abs(data[at]) + (S[j, k] - dual[j, k]) * data[at])
    return total


@kernel
def envelope(indices: Array, indptr: Array, order: Array) -> tuple[Array, Array, int]:
    """For a symmetric CSR pattern put in `order`, return each variable's position, where each row of its Cholesky
    factor ends, and the most columns that the elimination of a panel spans."""
    p = len(order)
    position, ends = np.empty(p, np.int64), np.empty(p, np.int64)
    for i in range(p):
        position[order[i]] = i
    end = begin = width = 0
    for i in range(p):
        end = max(end, i + 1)
        for at in range(indptr[order[i]], indptr[order[i] + 1]):
            end = max(end, position[indices[at]] + 1)
        ends[i] = end
        while ends[begin] <= (i & -PANEL):
            begin += 1
        width = max(width, ((end + PANEL - 1) & -PANEL) - (begin & -PANEL))
    return position, ends, width


@kernel
def scatter_upper(data: Array, indices: Array, indptr: Array, position: Array, width: int, out: Array) -> None:
    """Write each entry of a symmetric CSR matrix, at positions i ≤ j, to `out[i * width + j]`."""
    for row in range(len(position)):
        for at in range(indptr[row], indptr[row + 1]):
            i, j = position[row], position[indices[at]]
            out[min(i, j) * width + max(i, j)] = data[at]


@kernel
def submatrix(matrix: Array, members: Array) -> Array:
    """Return `matrix[np.ix_(members, members)]`, several times faster."""
    out = np.empty((len(members), len(members)))
    for j in range(len(members)):
        row = matrix[members[j]]
        for k in range(len(members)):
            out[j, k] = row[uint64(members[k])]
    return out
