"""Spreading the arrows of v-structures through a graph, by the rules of Meek (1995)."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Arrow = tuple[int, int]


def orient(graph: sparse.csr_array, colliders: set[Arrow]) -> set[Arrow]:
    """Return the arrows of `colliders` and all that they force, in a symmetric graph.

    Each round draws its arrows together, so the order of the variables does not matter. Tests can err and disagree:
    an edge that is forced both ways, or that would lie on a directed cycle, stays undirected.
    """
    adjacent = [set(row.tolist()) for row in np.split(graph.indices, graph.indptr[1:-1])]
    undecided = [set(row) for row in adjacent]
    parents: list[set[int]] = [set() for _ in adjacent]
    children: list[set[int]] = [set() for _ in adjacent]

    def forced(a: int, b: int) -> bool:
        """Whether b → a would make a new v-structure or a cycle. The fourth rule is never needed here."""
        return (
            not parents[a] <= adjacent[b]
            or not children[a].isdisjoint(parents[b])
            or any(d not in adjacent[c] for c, d in combinations(undecided[a] & parents[b], 2))
        )

    new = colliders
    while new:
        for a, b in new:
            undecided[a].discard(b)
            undecided[b].discard(a)
            if (b, a) not in new:
                children[a].add(b)
                parents[b].add(a)
        nearby = {(a, b) for a in {end for arrow in new for end in arrow} for b in undecided[a]}
        new = {arrow for a, b in nearby for arrow in ((a, b), (b, a)) if forced(*arrow)}

    arrows = [(a, b) for a, heads in enumerate(children) for b in heads]
    ends = np.array(arrows, dtype=np.int32).reshape(-1, 2).T
    _, loop = connected_components(sparse.csr_array((np.ones(len(arrows)), tuple(ends)), graph.shape), True, "strong")
    return {(a, b) for a, b in arrows if loop[a] != loop[b]}
