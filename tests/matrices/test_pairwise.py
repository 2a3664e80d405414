import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from covtide.matrices.pairwise import pairwise_covariance, pairwise_mean


@given(p=st.integers(1, 6), seed=st.integers(0, 999))
def test_pairwise_covariances_agree_with_pandas_and_masked_arrays(p, seed):
    rng = np.random.default_rng(seed)
    seen = rng.random((40, p)) < 0.8
    values = np.where(seen, 3 + rng.normal(size=seen.shape), np.nan)
    rows, masks = np.nan_to_num(values), seen.astype(float)
    products, sums, shared = rows.T @ rows, rows.T @ masks, masks.T @ masks
    by_pair = pairwise_covariance(products, sums, shared, sums / shared)
    np.testing.assert_allclose(by_pair * shared / (shared - 1), pd.DataFrame(values).cov(), atol=1e-12)
    by_column = pairwise_covariance(products, sums, shared, np.nanmean(values, axis=0)[:, None])
    deviations = np.ma.masked_invalid(values - np.nanmean(values, axis=0))
    np.testing.assert_allclose(by_column, (deviations[:, :, None] * deviations[:, None]).mean(axis=0), atol=1e-12)


def test_pairs_with_too_little_shared_weight_get_zero():
    assert pairwise_mean(np.array([0.0, 1e-12, 3.0]), np.array([0.0, 1e-12, 2.0]), 1e-10).tolist() == [0, 0, 1.5]
