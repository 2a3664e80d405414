"""The partial correlation of every pair of variables, given the neighbours of both.

A source's own neighbours are regressed out of all variables once. What is left for a pair is a Cholesky factor as
small as the target's neighbourhood, and a panel of sources works through it side by side, one in each lane.
"""

import numpy as np
from numba import uint64
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import stream
from covtide.inference.sampling import row_blocks
from covtide.solvers.lasso.columns import aligned
from covtide.solvers.panels import LANE_ROWS, PANEL, eliminate_lanes
from covtide.solvers.pc.conditioning import COLLINEAR, given_neighbors


def partial_correlation_table(gram: Array, graph: sparse.csr_array, some: Array) -> Array:
    """Return the table among `some` variables, to be read above the diagonal. Row j of `graph` has j's neighbours.

    It is zero where the neighbours leave an end no variance.
    """
    starts, neighbors, table = graph.indptr, graph.indices, np.zeros((len(some), len(some)))
    order = np.argsort(-np.diff(starts)[some], kind="stable")  # the end with more neighbours is the source
    shared = gram, starts, neighbors, some[order], *_neighborhood_blocks(gram, starts, neighbors, some[order])
    tops = range(0, len(some), PANEL)
    for top, found in zip(tops, stream(_from_sources, tops, *shared, label="Testing edges"), strict=True):
        table[np.ix_(order[top : top + PANEL], order[top:])] = found
    for part in row_blocks(*table.shape):
        table[part, part.start :] += table[part.start :, part].T
    # A variable is no condition in its own pairs, so pairs of neighbours share nothing with the others.
    first, second = np.sort(graph[some][:, some].tocoo().coords, axis=0)
    table[first, second] = np.nan_to_num(given_neighbors(gram, starts, neighbors, some[first], some[second]))
    return table


def _from_sources(
    top: int, gram: Array, starts: Array, neighbors: Array, variables: Array, blocks: Array, offsets: Array
) -> Array:
    """Return the partial correlations of a panel of `variables` with each later one."""
    sources, most = variables[top : top + PANEL], starts[variables[top] + 1] - starts[variables[top]]
    loadings = aligned(len(gram), PANEL * (most + 1))
    _regress_out(gram, starts, neighbors, sources, loadings)
    work = aligned(most + 2 + LANE_ROWS, PANEL * (2 * most + 1))
    return np.triu(_with_targets(gram, starts, neighbors, variables[top:], blocks, offsets[top:], loadings, work), 1)


@kernel
def _neighborhood_blocks(gram: Array, starts: Array, neighbors: Array, variables: Array) -> tuple[Array, Array]:
    """Return the lower triangle of `gram` among each variable's neighbours and itself, and where each begins."""
    offsets, at = np.zeros(len(variables) + 1, np.int64), 0
    for place, k in enumerate(variables):
        size = starts[k + 1] - starts[k] + 1
        offsets[place + 1] = offsets[place] + size * (size + 1) // 2
    blocks = np.empty(offsets[-1])
    for k in variables:
        first, last = starts[k], starts[k + 1]
        for a in range(first, last + 1):
            for b in range(first, a + 1):
                blocks[at] = gram[neighbors[a] if a < last else k, neighbors[b] if b < last else k]
                at += 1
    return blocks, offsets


@kernel
def _regress_out(gram: Array, starts: Array, neighbors: Array, sources: Array, loadings: Array) -> None:
    """Give each variable its Cholesky loadings on each source's neighbours, then its covariance with the source."""
    p, most = len(gram), loadings.shape[1] // PANEL - 1
    rows = np.empty((most, p))
    for lane, j in enumerate(sources):
        given = neighbors[starts[j] : starts[j + 1]]
        for a, other in enumerate(given):
            row = rows[a]
            for c in range(p):
                row[c] = gram[other, c]
            for b in range(a):
                earlier, weight = rows[b], rows[b, other]
                for c in range(p):
                    row[c] -= weight * earlier[c]
            scale = row[other] ** -0.5 if row[other] > COLLINEAR else 0.0
            for c in range(p):
                row[c] *= scale
        for c in range(p):
            for a in range(len(given)):
                loadings[c, uint64(PANEL * a + lane)] = rows[a, c]
            loadings[c, uint64(PANEL * most + lane)] = gram[j, c]


@kernel
def _with_targets(
    gram: Array, starts: Array, neighbors: Array, targets: Array, blocks: Array, offsets: Array, loadings: Array,
    work: Array,
) -> Array:  # fmt: skip
    """The sources are the first targets. The rows of `work` are a target's neighbours, the target, and the source."""
    sources, known = targets[:PANEL], loadings.shape[1] - PANEL
    result, own, variances = np.zeros((len(sources), len(targets))), np.zeros(known), np.zeros(PANEL)
    for lane, j in enumerate(sources):
        for c in range(lane, known, PANEL):
            own[c] = loadings[j, c]
        variances[lane] = gram[j, j] - np.square(own[lane::PANEL]).sum()
    for place, k in enumerate(targets):
        first, count, at = starts[k], starts[k + 1] - starts[k], offsets[place]
        source = uint64(count + 1)
        for a in range(count + 1):
            member, row = uint64(neighbors[first + a] if a < count else k), uint64(a)
            for c in range(uint64(known)):
                work[row, c] = loadings[member, c]
            for b in range(a + 1):
                entry = blocks[uint64(at + b)]
                for lane in range(PANEL):
                    work[row, uint64(known + PANEL * b + lane)] = entry
            for lane in range(PANEL):
                work[source, uint64(known + PANEL * a + lane)] = loadings[member, uint64(known + lane)]
            at += a + 1
        for c in range(uint64(known)):
            work[source, c] = own[c]
        for b in range(count + 1):
            for top in range(b + 1, count + 2, LANE_ROWS):
                eliminate_lanes(work, b, top, known + PANEL * b, COLLINEAR)
        for lane in range(len(sources)):
            left = variances[lane]
            for b in range(count):
                left -= work[source, uint64(known + PANEL * b + lane)] ** 2
            if left > COLLINEAR:
                result[lane, place] = max(-1.0, min(1.0, work[source, known + PANEL * count + lane] / np.sqrt(left)))
    return result
