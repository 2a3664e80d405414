from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from covtide.inference.all_pairs import partial_correlation_table


@given(p=st.integers(2, 20), density=st.floats(0, 0.6), copy=st.booleans(), seed=st.integers(0, 999))
def test_each_pair_is_the_correlation_of_its_residuals(p, density, copy, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((60, p)) + rng.standard_normal((60, 1))
    rows[:, 0] = rows[:, -1] if copy else rows[:, 0]
    rows /= np.linalg.norm(rows, axis=0)
    linked = (rng.random((p, p)) < density) & ~np.eye(p, dtype=bool)
    some = np.sort(rng.permutation(p)[: max(2, p - 3)])
    table = partial_correlation_table(rows.T @ rows, sparse.csr_array(linked.astype(float)), some)
    for (a, j), (b, k) in combinations(enumerate(some), 2):
        others = rows[:, np.setdiff1d(np.flatnonzero(linked[j] | linked[k]), [j, k])]
        left = rows[:, [j, k]] - others @ np.linalg.lstsq(others, rows[:, [j, k]], rcond=1e-9)[0]
        sizes = np.linalg.norm(left, axis=0)
        expected = left[:, 0] @ left[:, 1] / sizes.prod() if sizes.min() > 1e-6 else 0
        assert table[a, b] == pytest.approx(expected, abs=1e-9)
