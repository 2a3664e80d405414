"""Partial correlations of pairs of variables, each given its own small set of others."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel

COLLINEAR = 1e-10  # a variable with this little of its variance left is a function of those before it
_SPARE_ROWS = 10  # with missing values, a conditional test needs this many more complete rows than conditions
_NEGLIGIBLE_TERM = 0.004  # Bartlett's sum ends once a moving average of its terms is below this (empirical)
_LEAST_INFLATION = 0.5  # a truncated sum is noisy, and can even be negative


class PcData(NamedTuple):
    """What the tests of the PC algorithm read. `columns` and `waves` have a row for each variable, or are empty."""

    correlations: Array
    rows: float
    serial: bool  # whether to allow for autocorrelation
    columns: Array  # with NaN for missing values, if there are any
    waves: Array  # cosine coefficients, if `serial` and there are no missing values
    edges: Array  # of their frequency bands


@kernel
def _partial(work: Array, given: int) -> float:
    """Return the partial correlation of the last two of `given + 2` variables; NaN if either has no variance left.

    The upper triangle of `work` holds their correlations, and becomes their Cholesky factor in its first `given` rows.
    """
    size = uint64(given + 2)  # unsigned indices need no test for being negative, so the loops vectorise
    for a in range(given + 2):
        done, start = min(a, given), uint64(a)
        for b in range(0, done - 3, 4):
            w0, w1, w2, w3 = work[b, a], work[b + 1, a], work[b + 2, a], work[b + 3, a]
            for c in range(start, size):
                work[a, c] -= w0 * work[b, c] + w1 * work[b + 1, c] + w2 * work[b + 2, c] + w3 * work[b + 3, c]
        for b in range(done - done % 4, done):
            weight = work[b, a]
            for c in range(start, size):
                work[a, c] -= weight * work[b, c]
        if a < given:
            scale = 1 / np.sqrt(work[a, a]) if work[a, a] > COLLINEAR else 0.0
            for c in range(start, size):
                work[a, c] *= scale
    left, right = work[given, given], work[given + 1, given + 1]
    if min(left, right) <= COLLINEAR:
        return np.nan
    return max(-1.0, min(1.0, work[given, given + 1] / np.sqrt(left * right)))


@kernel
def _gather(correlations: Array, members: Array, size: int, work: Array) -> None:
    for a in range(size):
        row = uint64(members[a])
        for b in range(uint64(a), uint64(size)):
            work[a, b] = correlations[row, uint64(members[b])]


@kernel
def given_neighbors(correlations: Array, starts: Array, neighbors: Array, sources: Array, targets: Array) -> Array:
    """Return the partial correlation of each source with its target, given the neighbours of both."""
    most = 2 + 2 * np.diff(starts).max()
    members, work, result = np.empty(most, np.int64), np.empty((most, most)), np.empty(len(sources))
    taken_for = np.full(len(correlations), -1)
    for pair in range(len(sources)):
        j, k, given = sources[pair], targets[pair], np.int64(0)
        taken_for[j] = taken_for[k] = pair
        for end in (j, k):
            for other in neighbors[starts[end] : starts[end + 1]]:
                if taken_for[other] != pair:
                    taken_for[other], members[given] = pair, other
                    given += 1
        members[given], members[given + 1] = j, k
        _gather(correlations, members, given + 2, work)
        result[pair] = _partial(work, given)
    return result


@kernel
def _dot(x: Array, y: Array) -> float:
    total = 0.0
    for t in range(len(x)):
        total += x[t] * y[t]
    return total


@kernel
def _gather_complete(columns: Array, members: Array, size: int, work: Array, buffer: Array) -> float:
    """Like `_gather`, from the rows in which all the members are observed; return how many there are.

    `buffer` is left with those rows, centred, zeros in the others, and then the indicator of the complete rows.
    """
    complete = buffer[size]
    complete[:] = 1.0
    for a in range(size):
        own = columns[members[a]]
        for t in range(len(own)):
            complete[t] *= own[t] == own[t]
    count = _dot(complete, complete)
    for a in range(size):
        own, kept = columns[members[a]], buffer[a]
        for t in range(len(own)):
            kept[t] = own[t] if complete[t] else 0.0
        mean = _dot(kept, complete) / max(count, 1.0)
        for t in range(len(own)):
            kept[t] -= mean * complete[t]
        for b in range(a + 1):
            work[b, a] = _dot(buffer[b], kept)
    return count


@kernel
def _residuals(work: Array, given: int, buffer: Array) -> None:
    """Regress the conditions out of the pair in `buffer`, by the factor that `_partial` left in `work`."""
    for a in range(given + 2):
        for b in range(min(a, given)):
            weight, residual, earlier = work[b, a] / work[b, b] if work[b, b] > 0.0 else 0.0, buffer[a], buffer[b]
            for t in range(len(residual)):
                residual[t] -= weight * earlier[t]


@kernel
def _variance_inflation_by_bands(x: Array, y: Array, edges: Array) -> float:
    """Return the factor by which autocorrelation widens the variance of a correlation (see `Bands`)."""
    both = 0.0
    for band in range(len(edges) - 1):
        first, second = 0.0, 0.0
        for t in range(edges[band], edges[band + 1]):
            first += x[t] ** 2
            second += y[t] ** 2
        both += first * second / (edges[band + 1] - edges[band])
    return (len(x) - 1) * both / (_dot(x, x) * _dot(y, y))


@kernel
def _variance_inflation_by_lags(x: Array, y: Array, complete: Array) -> float:
    """Return the same for rows with missing values, by Bartlett's sum, truncated at negligible terms."""
    scale = _dot(complete, complete) / (_dot(x, x) * _dot(y, y))
    total, recent = 1.0, 0.01
    for lag in range(1, len(x) // 4):
        pairs = _dot(complete[lag:], complete)
        term = scale * _dot(x[lag:], x) * _dot(y[lag:], y) / max(pairs, 1.0)
        total, recent = total + 2 * term, 0.6 * recent + 0.4 * abs(term) if pairs else recent
        if recent < _NEGLIGIBLE_TERM:
            break
    return max(total, _LEAST_INFLATION)


@kernel
def _fisher_z(correlation: float, rows: float) -> float:
    """Fisher's z, where `rows` is the number of independent rows less the number of conditions."""
    return np.sqrt(max(rows - 3.0, 0.0)) * np.arctanh(min(abs(correlation), 1.0 - 1e-15))


@kernel
def _test(data: PcData, members: Array, given: int, work: Array, buffer: Array) -> tuple[float, float]:
    """Return the score and the partial correlation of the last two members. A test that cannot be made scores inf."""
    correlations, rows, serial, columns, waves, edges = data
    if len(columns):
        count = _gather_complete(columns, members, given + 2, work, buffer)
        if count < (given + _SPARE_ROWS if given else 4):
            return np.inf if given else 0.0, 0.0
        rows *= count / columns.shape[1]
    else:
        _gather(correlations, members, given + 2, work)
    correlation = _partial(work, given)
    if np.isnan(correlation):
        return np.inf if given else 0.0, 0.0
    inflation = 1.0
    if serial and len(columns):
        _residuals(work, given, buffer)
        inflation = _variance_inflation_by_lags(buffer[given], buffer[given + 1], buffer[given + 2])
    elif serial:
        for a in range(given + 2):
            for t in range(waves.shape[1]):
                buffer[a, t] = waves[members[a], t]
        _residuals(work, given, buffer)
        inflation = _variance_inflation_by_bands(buffer[given], buffer[given + 1], edges)
    return _fisher_z(correlation, (rows - given) / inflation), correlation


@kernel
def _condition(correlations: Array, others: Array, levels: Array, pair: Array, d: int, s: int) -> None:
    """Fill level d + 1 by regressing `others[s]` out of the pair, and out of the others that follow it.

    A level holds the covariances of the others with each end, their variances, and their loadings on `others[s]`.
    """
    scale = levels[d, 2, s] ** -0.5 if levels[d, 2, s] > COLLINEAR else 0.0
    a, b, row = levels[d, 0, s] * scale, levels[d, 1, s] * scale, others[s]
    pair[d + 1, 0], pair[d + 1, 1], pair[d + 1, 2] = pair[d, 0] - a * a, pair[d, 1] - b * b, pair[d, 2] - a * b
    first, last = uint64(s + 1), uint64(len(others))  # unsigned, so that the loops vectorise
    for m in range(first, last):
        levels[d, 3, m] = correlations[row, uint64(others[m])] * scale
    for e in range(d):
        weight = levels[e, 3, s] * scale
        for m in range(first, last):
            levels[d, 3, m] -= weight * levels[e, 3, m]
    for m in range(first, last):
        levels[d + 1, 0, m] = levels[d, 0, m] - a * levels[d, 3, m]
    for m in range(first, last):
        levels[d + 1, 1, m] = levels[d, 1, m] - b * levels[d, 3, m]
    for m in range(first, last):
        levels[d + 1, 2, m] = levels[d, 2, m] - levels[d, 3, m] ** 2


@kernel
def _any_below(levels: Array, pair: Array, d: int, first: int, last: int, least: float) -> bool:
    """Whether some last condition in a range would leave a squared partial correlation of at most `least`."""
    ii, jj, ij, found = pair[d, 0], pair[d, 1], pair[d, 2], 0
    for m in range(uint64(first), uint64(last)):
        a, b, v = levels[d, 0, m], levels[d, 1, m], levels[d, 2, m]
        found += (ij * v - a * b) ** 2 <= least * (ii * v - a * a) * (jj * v - b * b)
    return found > 0


@kernel
def _least_significant(
    data: PcData,
    others: Array,
    depth: int,
    critical: float,
    members: Array,
    best: Array,
    chosen: Array,
    levels: Array,
    work: Array,
    buffer: Array,
) -> None:
    """Test the pair at the end of `members` given each `depth` of `others`, until a score is at most `critical`.

    `best` keeps the lowest score and its partial correlation, and `chosen` its set. Sets are taken in dictionary
    order, and `levels[d]` holds what is left of the covariances after the first d members, so the last one is cheap.
    """
    correlations, rows = data.correlations, data.rows
    iid = not data.serial and len(data.columns) == 0
    i, j, count = members[depth], members[depth + 1], len(others)
    for m in range(count):
        levels[0, 0, m], levels[0, 1, m], levels[0, 2, m] = correlations[i, others[m]], correlations[j, others[m]], 1.0
    pair, place = np.empty((depth, 3)), np.empty(depth, np.int64)
    pair[0, 0], pair[0, 1], pair[0, 2] = 1.0, 1.0, correlations[i, j]
    least = np.tanh(best[0] / np.sqrt(max(rows - depth - 3.0, 1e-300))) ** 2
    d, place[0] = np.int64(0), -1
    while d >= 0:
        place[d] = s = place[d] + 1
        if s > count - (depth - d):
            d -= 1
        elif d < depth - 1:
            members[d], place[d + 1] = others[s], s
            if iid:
                _condition(correlations, others, levels, pair, d, s)
            d += 1
        elif iid and not _any_below(levels, pair, d, s, count, least):
            d -= 1
        else:
            while iid and s < count - 1 and not _any_below(levels, pair, d, s, s + 1, least):
                place[d] = s = s + 1
            members[d] = others[s]
            score, correlation = _test(data, members, depth, work, buffer)
            if score < best[0]:
                best[0], best[1], least = score, correlation, correlation**2
                for e in range(depth):
                    chosen[e] = members[e]
                if score <= critical:
                    return


@kernel
def _likeliest_first(correlations: Array, i: int, j: int, others: Array) -> None:
    """Move the variables that are most correlated with both ends to the front, to find a separating set early."""
    for front in range(8):
        top = front
        for m in range(front + 1, len(others)):
            a, b = others[m], others[top]
            if abs(correlations[i, a] * correlations[j, a]) > abs(correlations[i, b] * correlations[j, b]):
                top = m
        others[front], others[top] = others[top], others[front]


@kernel
def separate(
    data: PcData, pairs: Array, starts: Array, neighbors: Array, depth: int, critical: float
) -> tuple[Array, Array]:
    """Test each pair given every `depth` other neighbours of either end, stopping at a score of at most `critical`.

    Returns each pair's lowest score (inf if no test was made) with its partial correlation, and the set that gave it.
    """
    most = np.diff(starts).max() + 1
    members, others = np.empty(depth + 2, np.int64), np.empty(most, np.int64)
    levels, work = np.zeros((depth, 4, most)), np.empty((depth + 2, depth + 2))
    buffer = np.empty((depth + 3, max(data.columns.shape[1], data.waves.shape[1])))
    best, chosen = np.full((len(pairs), 2), np.inf), np.full((len(pairs), depth), -1)
    for at in range(len(pairs)):
        members[depth], members[depth + 1] = pairs[at, 0], pairs[at, 1]
        if depth == 0:
            best[at, 0], best[at, 1] = _test(data, members, depth, work, buffer)
            continue
        for end in pairs[at]:
            count = np.int64(0)
            for other in neighbors[starts[end] : starts[end + 1]]:
                others[count] = other
                count += other != pairs[at, 0] and other != pairs[at, 1]
            if count >= depth and best[at, 0] > critical:
                if depth > 1 and count > 16:
                    _likeliest_first(data.correlations, pairs[at, 0], pairs[at, 1], others[:count])
                _least_significant(
                    data, others[:count], depth, critical, members, best[at], chosen[at], levels, work, buffer
                )
    return best, chosen


@kernel
def retest(data: PcData, pairs: Array, sets: Array, best: Array) -> None:
    """Test each pair given its one set, and put the result in `best` if it scores lower."""
    depth = sets.shape[1]
    members, work = np.empty(depth + 2, np.int64), np.empty((depth + 2, depth + 2))
    buffer = np.empty((depth + 3, max(data.columns.shape[1], data.waves.shape[1])))
    for at in range(len(pairs)):
        if best[at, 0] < np.inf:
            for m in range(depth + 2):
                members[m] = sets[at, m] if m < depth else pairs[at, m - depth]
            score, correlation = _test(data, members, depth, work, buffer)
            if score < best[at, 0]:
                best[at, 0], best[at, 1] = score, correlation
