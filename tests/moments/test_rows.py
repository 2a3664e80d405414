import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covtide.moments.base import GivenMoments
from covtide.moments.rows import RowMoments


def plain_pairwise(table, weights):
    table = np.ma.masked_invalid(table)
    centred = table - np.ma.average(table, axis=0, weights=weights)
    return np.array([[np.ma.average(a * b, weights=weights) for a in centred.T] for b in centred.T])


@given(n=st.integers(6, 20), p=st.integers(2, 8), gappy=st.booleans(), seed=st.integers(0, 99))
def test_every_form_agrees_with_the_plain_sums(n, p, gappy, seed):
    rng = np.random.default_rng(seed)
    table, weights = rng.normal(5, 1, (n, p)) * 10 ** rng.uniform(-3, 3, p), rng.random(n)
    weights[-1] = 0
    table[3:][rng.random((n - 3, p)) < 0.3 * gappy] = np.nan
    expected = plain_pairwise(table, weights)
    raw = RowMoments(table, weights, gappy=gappy)
    assert raw.n_rows == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    for moments, values in ((raw, expected), (raw.standardized, expected / np.outer(raw.scale, raw.scale))):
        np.testing.assert_allclose(moments.tile(slice(1), np.arange(p)), values[:1])
        np.testing.assert_allclose(moments.part(slice(1, p)).dense, values[1:, 1:])
        np.testing.assert_allclose(moments.vectors().products(moments.vectors()), values)
        np.testing.assert_allclose(moments.dense, values)
        assert np.array_equal(moments.dense, moments.dense.T)


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_spectrum_and_root(shape, rng):
    table = rng.standard_normal(shape)
    expected = np.cov(table.T, bias=True)
    for moments in (RowMoments(table, np.ones(shape[0])), GivenMoments(expected, table.mean(axis=0), shape[0])):
        values, vectors = moments.spectrum
        assert len(values) == min(shape[0] - 1, shape[1])
        assert (np.diff(values) < 0).all()
        np.testing.assert_allclose(vectors * values @ vectors.T, expected, atol=1e-12)
        np.testing.assert_allclose(moments.root.T @ moments.root, expected, atol=1e-12)


def test_pairwise_moments_are_made_definite_with_their_variances(rng):
    table = np.where(rng.random((30, 10)) < 0.5, np.nan, rng.standard_normal((30, 10)))
    moments = RowMoments(table, np.ones(30), gappy=True)
    assert np.linalg.eigvalsh(moments.dense)[0] < 0 < np.linalg.eigvalsh(moments.definite.dense)[0]
    np.testing.assert_allclose(moments.definite.variances, np.nanvar(table, axis=0))
