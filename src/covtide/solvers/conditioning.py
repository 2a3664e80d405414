"""Partial correlations of pairs of variables, each given its own small set of others."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel

_DETERMINED = 1e-10  # a variable with this little of its variance left is a function of those before it
_SPARE_ROWS = 10  # with gaps, a conditional test needs this many more complete rows than it has conditions

# The correlation matrix and the number of rows; then, each empty unless it is needed, the variables with their gaps,
# their cosine coefficients, and the edges of the frequency bands.
Evidence = tuple[Array, float, Array, Array, Array]


@kernel
def _partial(work: Array, given: int) -> float:
    """Return the partial correlation of the last two of `given + 2` variables; NaN if either has no variance left.

    The upper triangle of `work` holds their correlations, and becomes their Cholesky factor in its first `given` rows.
    """
    size = given + 2
    for a in range(given):
        row = work[a, a:size]
        scale = row[0] ** -0.5 if row[0] > _DETERMINED else 0.0
        for c in range(len(row)):
            row[c] *= scale
        for b in range(1, len(row)):
            weight, source, target = row[b], row[b:], work[a + b, a + b : size]
            for c in range(len(target)):
                target[c] -= weight * source[c]
    left, right = work[given, given], work[given + 1, given + 1]
    if min(left, right) <= _DETERMINED:
        return np.nan
    return max(-1.0, min(1.0, work[given, given + 1] / np.sqrt(left * right)))


@kernel
def _gather(correlations: Array, members: Array, size: int, work: Array) -> None:
    for a in range(size):
        row = correlations[members[a]]
        for b in range(a, size):
            work[a, b] = row[members[b]]


@kernel
def given_neighbors(correlations: Array, starts: Array, neighbors: Array, j: int) -> Array:
    """Return the partial correlation of variable j with each later one, given the neighbours of both."""
    p = len(correlations)
    most = 2 + 2 * np.diff(starts).max()
    members, work, result = np.empty(most, np.int64), np.empty((most, most)), np.empty(p - j - 1)
    taken_for = np.full(p, -1)
    for k in range(j + 1, p):
        taken_for[j] = taken_for[k] = k
        given = np.int64(0)
        for end in (j, k):
            for other in neighbors[starts[end] : starts[end + 1]]:
                if taken_for[other] != k:
                    taken_for[other], members[given] = k, other
                    given += 1
        members[given], members[given + 1] = j, k
        _gather(correlations, members, given + 2, work)
        result[k - j - 1] = _partial(work, given)
    return result


@kernel
def _gather_complete(columns: Array, members: Array, size: int, work: Array, spare: Array) -> int:
    """Like `_gather`, from the rows in which all the members are observed; return how many there are."""
    n = columns.shape[1]
    complete = spare[size]
    complete[:] = 0.0
    for a in range(size):
        for t in range(n):
            complete[t] += columns[members[a], t]
    count = 0
    for t in range(n):
        count += complete[t] == complete[t]
    for a in range(size):
        total = 0.0
        for t in range(n):
            spare[a, t] = columns[members[a], t] if complete[t] == complete[t] else 0.0
            total += spare[a, t]
        work[a, size] = total
    for a in range(size):
        for b in range(a, size):
            total = 0.0
            for t in range(n):
                total += spare[a, t] * spare[b, t]
            work[a, b] = total - work[a, size] * work[b, size] / max(count, 1)
    return count


@kernel
def _inflation(waves: Array, edges: Array, members: Array, given: int, work: Array, spare: Array) -> float:
    """Return the factor by which serial dependence widens the variance of a partial correlation (see `Bands`)."""
    n = waves.shape[1]
    for a in range(given + 2):
        residual, own = spare[a], waves[members[a]]
        for t in range(n):
            residual[t] = own[t]
        for b in range(min(a, given)):
            weight, earlier = work[b, a] / work[b, b] if work[b, b] > 0.0 else 0.0, spare[b]
            for t in range(n):
                residual[t] -= weight * earlier[t]
    left, right, both = 0.0, 0.0, 0.0
    for band in range(len(edges) - 1):
        first, second = 0.0, 0.0
        for t in range(edges[band], edges[band + 1]):
            first += spare[given, t] ** 2
            second += spare[given + 1, t] ** 2
        left, right, both = left + first, right + second, both + first * second / (edges[band + 1] - edges[band])
    return (n - 1) * both / (left * right)


@kernel
def _score(correlation: float, rows: float) -> float:
    """Fisher's z, where `rows` is the number of independent rows less the number of conditions."""
    return np.sqrt(max(rows - 3.0, 0.0)) * np.arctanh(min(abs(correlation), 1.0 - 1e-15))


@kernel
def _test(evidence: Evidence, members: Array, given: int, work: Array, spare: Array) -> tuple[float, float]:
    """Return the score and the partial correlation of the last two members. A test that cannot be made scores inf."""
    correlations, rows, columns, waves, edges = evidence
    if len(columns):
        count = _gather_complete(columns, members, given + 2, work, spare)
        if count < (given + _SPARE_ROWS if given else 4):
            return np.inf if given else 0.0, 0.0
        rows *= count / columns.shape[1]
    else:
        _gather(correlations, members, given + 2, work)
    correlation = _partial(work, given)
    if np.isnan(correlation):
        return np.inf if given else 0.0, 0.0
    inflation = _inflation(waves, edges, members, given, work, spare) if len(waves) else 1.0
    return _score(correlation, (rows - given) / inflation), correlation


@kernel
def _weakest(
    evidence: Evidence,
    others: Array,
    depth: int,
    enough: float,
    members: Array,
    best: Array,
    chosen: Array,
    levels: Array,
    work: Array,
    spare: Array,
) -> None:
    """Test the pair at the end of `members` given each `depth` of `others`, until a score is at most `enough`.

    `best` keeps the lowest score and its partial correlation, and `chosen` its set. Sets are taken in dictionary
    order, and `levels[d]` holds what is left of the covariances after the first d members, so the last one is cheap.
    """
    correlations, rows = evidence[0], evidence[1]
    plain = len(evidence[2]) == 0 and len(evidence[3]) == 0
    i, j, count = members[depth], members[depth + 1], len(others)
    for m in range(count):
        levels[0, 0, m], levels[0, 1, m], levels[0, 2, m] = correlations[i, others[m]], correlations[j, others[m]], 1.0
    pair, place = np.empty((depth, 3)), np.empty(depth, np.int64)
    pair[0, 0], pair[0, 1], pair[0, 2] = 1.0, 1.0, correlations[i, j]
    least = np.tanh(best[0] / np.sqrt(max(rows - depth - 3.0, 1e-300))) ** 2
    d, place[0] = 0, -1
    while d >= 0:
        with_i, with_j, variance = levels[d, 0], levels[d, 1], levels[d, 2]
        ii, jj, ij = pair[d, 0], pair[d, 1], pair[d, 2]
        if d == depth - 1:
            for m in range(place[d] + 1, count):
                if plain:
                    a, b, v = with_i[m], with_j[m], variance[m]
                    if (ij * v - a * b) ** 2 > least * (ii * v - a * a) * (jj * v - b * b):
                        continue
                members[d] = others[m]
                score, correlation = _test(evidence, members, depth, work, spare)
                if score < best[0]:
                    best[0], best[1], least = score, correlation, correlation**2
                    for e in range(depth):
                        chosen[e] = members[e]
                    if score <= enough:
                        return
            d -= 1
            continue
        place[d] = s = place[d] + 1
        if s > count - (depth - d):
            d -= 1
            continue
        members[d], place[d + 1] = others[s], s
        if plain:
            scale = variance[s] ** -0.5 if variance[s] > _DETERMINED else 0.0
            a, b, row = with_i[s] * scale, with_j[s] * scale, correlations[others[s]]
            pair[d + 1, 0], pair[d + 1, 1], pair[d + 1, 2] = ii - a * a, jj - b * b, ij - a * b
            for m in range(s + 1, count):
                shared = row[others[m]]
                for e in range(d):
                    shared -= levels[e, 3, s] * levels[e, 3, m]
                levels[d, 3, m] = shared = shared * scale
                levels[d + 1, 0, m] = with_i[m] - a * shared
                levels[d + 1, 1, m] = with_j[m] - b * shared
                levels[d + 1, 2, m] = variance[m] - shared * shared
        d += 1


@kernel
def separate(
    evidence: Evidence, pairs: Array, starts: Array, neighbors: Array, depth: int, enough: float
) -> tuple[Array, Array]:
    """Test each pair given every `depth` other neighbours of either end, stopping at a score of at most `enough`.

    Returns each pair's lowest score (inf if no test was made) with its partial correlation, and the set that gave it.
    """
    most = np.diff(starts).max() + 1
    members, others = np.empty(depth + 2, np.int64), np.empty(most, np.int64)
    levels, work = np.zeros((depth, 4, most)), np.empty((depth + 2, depth + 3))
    spare = np.empty((depth + 3, max(evidence[2].shape[1], evidence[3].shape[1])))
    best, chosen = np.full((len(pairs), 2), np.inf), np.full((len(pairs), depth), -1)
    for at in range(len(pairs)):
        members[depth], members[depth + 1] = pairs[at, 0], pairs[at, 1]
        if depth == 0:
            best[at, 0], best[at, 1] = _test(evidence, members, depth, work, spare)
            continue
        for end in pairs[at]:
            count = 0
            for other in neighbors[starts[end] : starts[end + 1]]:
                others[count] = other
                count += other != pairs[at, 0] and other != pairs[at, 1]
            if count >= depth and best[at, 0] > enough:
                _weakest(evidence, others[:count], depth, enough, members, best[at], chosen[at], levels, work, spare)
    return best, chosen
