import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from covtide.matrices.factorizations import is_definite


@given(p=st.integers(1, 8), seed=st.integers(0, 999), order=st.sampled_from("CF"))
def test_definiteness_follows_the_least_eigenvalue(p, seed, order):
    rng = np.random.default_rng(seed)
    root, margin = rng.normal(size=(p, p)), rng.normal(size=p)
    values = np.array(root + root.T, order=order)
    least = np.linalg.eigvalsh(values - np.diag(margin))[0]
    assert is_definite(values, margin + least - 1e-6)
    assert not is_definite(values, margin + least + 1e-6)
    np.testing.assert_array_equal(values, root + root.T)
