import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from covtide.matrices.krylov import extreme_eigenvalues, lower_bound, matrix_function
from covtide.matrices.repair import keep_variances, repaired


def lowest(values):
    scale = np.sqrt(values.diagonal())
    return np.linalg.eigvalsh(values / np.outer(scale, scale))[0]


def noisy_band(p, rng, links=(0.62, 0.4)):
    upper = sparse.diags_array([rng.normal(link, 0.06, p - k) for k, link in enumerate(links, 1)], offsets=[1, 2])
    return sparse.csr_array(upper + upper.T + sparse.eye_array(p))


@given(p=st.integers(2, 25), share=st.floats(0.1, 1), floor=st.floats(0.01, 0.3), seed=st.integers(0, 999))
def test_zeros_and_variances_are_kept(p, share, floor, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.uniform(-1.2, 1.2, (p, p)) * (rng.random((p, p)) < share), 1)
    scale = 10 ** rng.uniform(-5, 5, p)
    values = (upper + upper.T + np.eye(p)) * np.outer(scale, scale)
    result = repaired(values, "auto", floor)
    assert np.array_equal(result, result.T)
    assert np.array_equal(result != 0, values != 0)
    assert np.array_equal(result.diagonal(), values.diagonal())
    assert result is values if lowest(values) > floor / 4 else lowest(result) > floor / 2 - 1e-12
    assert np.array_equal(repaired(sparse.csr_array(values), "auto", floor).toarray(), result)


def test_it_comes_near_the_nearest(rng):
    values = noisy_band(9, rng, (0.9, 0.2)).toarray()
    i, j = np.nonzero(np.triu(values, 1))

    def built(entries):
        result = np.eye(9)
        result[i, j] = result[j, i] = entries
        return result

    definite = {"type": "ineq", "fun": lambda entries: np.linalg.eigvalsh(built(entries)) - 0.05}
    nearest = optimize.minimize(lambda x: np.square(built(x) - values).sum(), 0 * values[i, j], constraints=definite)
    assert nearest.success
    assert np.square(repaired(values, "auto", 0.05) - values).sum() < 1.5 * nearest.fun


def test_a_large_sparse_matrix_is_mended_only_where_it_is_broken(rng):
    values = sparse.csr_array(sparse.block_diag([noisy_band(400, rng), noisy_band(400, rng, (0.3, 0.1))]))
    before, after = values.toarray(), repaired(values, "auto", 0.05).toarray()
    assert lowest(before) < -0.1
    assert lowest(after) >= 0.025
    assert np.array_equal(after, after.T)
    assert np.array_equal(after != 0, before != 0)
    assert np.array_equal(after.diagonal(), before.diagonal())
    assert abs(after - before)[400:].max() < 0.02
    shrunk = (before - np.eye(800)) * (1 - 0.975 / (1 - lowest(before)))
    assert np.square(after - before).sum() < 0.5 * np.square(shrunk).sum()


def test_a_large_definite_matrix_is_left_alone(rng):
    values = noisy_band(500, rng, (0.4, 0.2))
    assert repaired(values, "auto") is values


def test_many_equal_blocks():
    values = sparse.csr_array(sparse.block_diag([np.ones((2, 2))] * 200))
    assert 0.025 <= lowest(repaired(values, "auto", 0.05).toarray()) < 0.1


def test_filling_in_keeps_the_variances():
    values = np.array([[4, 3.6, -3.6], [3.6, 4, 3.6], [-3.6, 3.6, 4]])
    result = keep_variances(values, 0.1)
    np.testing.assert_allclose(result.diagonal(), 4)
    assert lowest(result) > 0.05


@pytest.mark.parametrize("stray", [-1, -1.01, -1.3])
def test_the_bound_is_close_below_an_eigenvalue_that_its_span_missed(stray):
    matrix, diagonal = sparse.diags_array(np.r_[np.linspace(-1, 5, 5000), stray], format="csr"), np.arange(5001)
    assert extreme_eigenvalues(matrix) == pytest.approx((stray, 5), abs=0.03)
    assert stray - 0.02 + (stray + 1) / 4 < lower_bound(matrix, diagonal, (-1, 5), 0.01, 600) < stray
    assert -3 < lower_bound(matrix, diagonal, (-1, 5), 0.01, 20) < stray


def test_a_filter_applies_its_function():
    values = np.linspace(-1, 3, 50)
    result = matrix_function(sparse.diags_array(values, format="csr"), np.arange(50), np.cos, (-1, 3), 60, np.ones(50))
    np.testing.assert_allclose(result, np.cos(values), atol=0.005)
