"""Tall tables are read by strips: the same answers, in a few copies of the table."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.families.factor import factor_loadings, residual_moments
from covtide.moments import columns
from covtide.moments.rows import RowMoments


def lifelike(rng, n, p):
    rows = rng.standard_normal((n, p)) @ (np.eye(p) + 0.4 * np.eye(p, k=1)) + rng.standard_normal((n, 1))
    rows = lfilter([1], [1, -0.5], rows * rng.lognormal(0, 0.4, (n, 1)), axis=0) * rng.lognormal(0, 1, p) + 7
    rows[n // 3, 1] = 1e6
    return np.ascontiguousarray(rows)


@pytest.fixture
def shrink_sizes(monkeypatch):
    def apply():
        for name, cells in (("_TALL_CELLS", 1000), ("_STRIP_CELLS", 3000), ("_BLOCK_CELLS", 20_000)):
            monkeypatch.setattr(columns, name, cells)

    return apply


@pytest.mark.filterwarnings("ignore::covtide.OutlierWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        ct.BestCovariance(),
        ct.FactorCovariance(residual=ct.ThresholdedCovariance()),
        ct.ShrinkageCovariance(method="linear", target="constant-correlation", assume_centered=True),
        ct.GraphicalLasso(),
    ],
)
def test_strips_give_the_estimate_of_whole_rows(estimator, shrink_sizes, rng):
    rows, weights = lifelike(rng, 3000, 12), rng.uniform(0.5, 1, 3000)
    rows -= 7 * estimator.assume_centered
    expected = estimator.fit(rows, sample_weight=weights).covariance_
    shrink_sizes()
    np.testing.assert_allclose(estimator.fit(rows, sample_weight=weights).covariance_, expected, rtol=1e-6, atol=1e-9)


def test_mapped_residuals_have_the_rows_of_copied_ones(shrink_sizes, rng):
    rows, weights = lifelike(rng, 1000, 10)[400:], rng.integers(0, 3, 600).astype(float)
    whole = RowMoments(rows, weights).standardized
    loadings = factor_loadings(whole, 2)
    copied = residual_moments(whole, loadings)
    shrink_sizes()
    mapped, some = residual_moments(RowMoments(rows, weights).standardized, loadings), np.array([1, 4, 5])
    assert mapped.tall and not copied.tall
    np.testing.assert_allclose(mapped.dense, copied.dense, atol=1e-10)
    np.testing.assert_allclose(mapped.rows, copied.rows, atol=1e-10)
    np.testing.assert_allclose(mapped.part(some).vectors().rows, copied.vectors(some).rows, atol=1e-10)


@pytest.mark.filterwarnings("ignore::covtide.OutlierWarning")
def test_a_fit_holds_its_limit_or_is_refused(shrink_sizes, rng):
    rows = lifelike(rng, 140_000, 16)
    shrink_sizes()
    with ct.config(threads=1, memory_limit=3 * rows.nbytes), pytest.raises(TooLargeError, match="140,000 rows"):
        ct.ShrinkageCovariance().fit(rows)
    tracemalloc.start()
    try:
        with ct.config(threads=1, memory_limit=(limit := int(7 * rows.nbytes))):
            ct.ShrinkageCovariance().fit(rows)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
