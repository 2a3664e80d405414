import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from covtide.matrices.factorizations import SparseLU, is_definite


@given(p=st.integers(1, 8), seed=st.integers(0, 999), order=st.sampled_from("CF"))
def test_definiteness_follows_the_least_eigenvalue(p, seed, order):
    rng = np.random.default_rng(seed)
    root, margin = rng.normal(size=(p, p)), rng.normal(size=p)
    values = np.array(root + root.T, order=order)
    least = np.linalg.eigvalsh(values - np.diag(margin))[0]
    assert is_definite(values, margin + least - 1e-6)
    assert not is_definite(values, margin + least + 1e-6)
    np.testing.assert_array_equal(values, root + root.T)


@given(p=st.integers(1, 120), links=st.floats(0, 4), seed=st.integers(0, 999))
def test_a_sparse_factor_gives_the_diagonal_of_the_inverse(p, links, seed):
    rng = np.random.default_rng(seed)
    root = np.eye(p) + rng.standard_normal((p, p)) * (rng.random((p, p)) < links / p / 2)
    values = root @ root.T + 0.1 * np.eye(p)
    np.testing.assert_allclose(SparseLU(sparse.csr_array(values)).inverse_diagonal, np.linalg.inv(values).diagonal())
