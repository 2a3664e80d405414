import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from covtide import simulate, theory

MEASURES = [theory.smallness, theory.share_above, theory.column_smallness, theory.column_count]


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, np.ndarray.tolist])
def test_reference_values(form):
    matrix = form(simulate.ar1(4, 0.5))
    assert [measure(matrix, 0.3) for measure in MEASURES] == pytest.approx([0.073828125, 0.625, 1.15, 3])
    precision = form(np.linalg.inv(simulate.ar1(4, 0.5)))
    assert theory.precision_smallness(precision, 0.3) == pytest.approx(0.05625)
    assert theory.precision_smallness(precision, 0.3, diagonal=False) == pytest.approx(0.05625 - 0.09 / 4)
    assert [theory.closed_walks(form(simulate.ma1(5, 0.5)), k) for k in (2, 4)] == [13, 73]


@given(seed=st.integers(0, 99), u=st.floats(0, 1), r=st.floats(0, 0.99))
def test_inequalities_between_measures_and_radii(seed, u, r):
    sigma, p = simulate.design("er", 20, seed), 20
    share, radius = theory.share_above(sigma, u), theory.strong_radius(sigma, r)
    assert u**2 * share - 1e-12 <= theory.smallness(sigma, u) <= min(u**2, theory.smallness(sigma, u + 0.1)) + 1e-12
    assert theory.column_smallness(sigma, u) <= radius * u ** (1 - r) + 1e-12
    assert theory.weak_radius(sigma, r) <= p * radius + 1e-9


def test_radii_are_the_least_that_hold():
    sigma = simulate.design("factor", 12, 0)
    levels = np.minimum(np.abs(sigma).ravel(), 1)
    counts = np.array([(np.abs(sigma) >= u).sum() for u in levels])
    assert theory.weak_radius(sigma, 1.2) == pytest.approx((counts * levels**1.2).max())
    assert theory.log_radius(sigma, 2) == pytest.approx((counts / np.log(2 + 1 / levels) ** 2).max())
    distance = np.abs(np.subtract.outer(range(12), range(12)))
    radius = max(k**1.5 * np.abs(sigma * (distance > k)).sum(axis=0).max() for k in range(1, 12))
    values = np.linalg.eigvalsh(sigma)
    assert theory.bandable_radius(sigma, 1.5) == pytest.approx((min(values[0], 1 / values[-1]), radius))


def test_arrow_is_weakly_but_not_strongly_sparse():
    sigma = simulate.arrow(101, 0.09)
    assert theory.weak_radius(sigma, 0) == 3 * 101 - 2
    assert theory.strong_radius(sigma, 0.5) == pytest.approx(1 + 100 * 0.3)


def test_sparsity_index_of_blocks_is_their_exponent():
    assert theory.sparsity_index(np.kron(np.eye(64), np.ones((4, 4)))) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("matrix", "u", "cause"), [(np.ones((2, 3)), 1, "square"), ([[np.nan]], 1, "NaN"), (np.eye(2), -1, "negative")]
)
def test_bad_input_is_refused(matrix, u, cause):
    with pytest.raises(ValueError, match=cause):
        theory.smallness(matrix, u)
