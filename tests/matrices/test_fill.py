import numpy as np
import pytest
from scipy import sparse

import covtide as ct
from covtide.matrices.fill import factor_cost, is_affordable

P = 40_000


def can_factorize(values):
    return is_affordable(*factor_cost(values))


def graph(i, j):
    links = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(P, P))
    return sparse.csr_array(links + links.T + sparse.eye_array(P))


def mesh(*steps):
    return graph(*np.concatenate([(np.arange(P - step), np.arange(step, P)) for step in steps], axis=1))


def test_meshes_trees_and_chains_with_shortcuts_can(rng):
    shortcuts = graph(*rng.integers(P, size=(2, 500)))
    tree = graph(np.arange(P), (np.arange(P) * rng.random(P)).astype(int))
    with ct.config(memory_limit=10**9):
        assert can_factorize(mesh(1, 200))
        assert can_factorize(tree)
        assert can_factorize(mesh(1, 2) + shortcuts)


@pytest.mark.parametrize("degree", [8, 40])
def test_random_graphs_cannot(degree, rng):
    assert not can_factorize(graph(*rng.integers(P, size=(2, P * degree // 2))))


def test_the_memory_limit_counts():
    with ct.config(memory_limit=5 * 10**7):
        assert not can_factorize(mesh(1, 200))
