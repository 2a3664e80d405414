import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covtide.matrices.products import (
    Vectors,
    _reaching,
    _shortened,
    concatenate_entries,
    large_products,
    rounding_margin,
)


def products_above(left, right, least):
    return concatenate_entries(
        large_products(*(Vectors(np.ascontiguousarray(side.T, float)) for side in (left, right)), least)
    )


def as_table(entries, shape):
    table = np.zeros(shape)
    np.add.at(table, entries[:2], entries[2])
    return table


@given(
    sizes=st.tuples(*[st.integers(1, 70)] * 3), share=st.floats(0, 1), spread=st.floats(0, 30), seed=st.integers(0, 99)
)
def test_exactly_the_large_products_are_found(sizes, share, spread, seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.standard_normal((sizes[0], p)) * 10 ** rng.uniform(-spread, spread, p) for p in sizes[1:])
    exact = left.T @ right
    least = np.quantile(abs(exact), share) * (1 - 1e-9)
    found = as_table(products_above(left, right, least), exact.shape)
    np.testing.assert_allclose(found, exact * (abs(exact) >= least), rtol=1e-9)


def test_products_closer_to_the_cut_than_float32_can_tell(rng):
    axis, other = np.linalg.qr(rng.standard_normal((300, 2)))[0].T
    cosines = 0.3 + 1e-11 * (np.arange(-100, 100) + 0.5)
    right = np.outer(axis, cosines) + np.outer(other, np.sqrt(1 - cosines**2))
    assert products_above(axis[:, None], right, 0.3)[1].tolist() == list(range(100, 200))


def test_coordinates_spared_from_the_screen_still_count(rng):
    left, right = (rng.standard_normal((p, 400)) / 20 for p in (1100, 1200))
    kept = _shortened(left, right, 0.35)[0]
    assert kept < 360
    # These pairs agree fully in the spared coordinates, and only just reach the cut with the others.
    right[:99, kept:] = left[:99, kept:]
    lacking = 0.35 + 1e-9 - (left[:99] * right[:99]).sum(axis=1)
    right[:99, :kept] += left[:99, :kept] * (lacking / np.square(left[:99, :kept]).sum(axis=1))[:, None]
    assert _shortened(left, right, 0.35)[0] < 380
    i, j, _ = products_above(left.T, right.T, 0.35)
    assert i.tolist() == j.tolist() == list(range(99))


@pytest.mark.parametrize("gaps", [False, True])
def test_vectors_with_themselves_give_each_pair_once(gaps, rng):
    masks = (rng.random((75, 12)) < (0.4 if gaps else 2)) * 12**-0.5
    rows = rng.standard_normal((75, 12)) * masks
    vectors = Vectors(rows, masks if gaps else None)
    exact = np.triu(rows @ rows.T / np.maximum(masks @ masks.T, 1e-9), 1)
    found = as_table(concatenate_entries(large_products(vectors, vectors, 0.4, width=16)), exact.shape)
    np.testing.assert_allclose(found, exact * (abs(exact) >= 0.4))


@pytest.mark.parametrize("precision", [np.float16, np.float32])
def test_the_margin_covers_errors_that_all_point_one_way(precision):
    below_half_a_step = 0.499 * float(np.finfo(precision).eps)
    vector = np.full(4096, (1 + below_half_a_step) / 64)
    coarse = vector.astype(precision)
    assert 0 < vector @ vector - float(coarse @ coarse) < rounding_margin(4096, precision)


@pytest.mark.parametrize("cut", [0.0, 2.0**-20, 0.25, 1.0])
def test_the_packed_scan_agrees_on_every_finite_half(cut):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    tile = halves[np.isfinite(halves)].reshape(-1, 8)
    assert np.array_equal(_reaching(tile.copy(), cut), np.flatnonzero(abs(tile.astype(float)) >= cut))
