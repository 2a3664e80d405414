"""Conditional means and variances of every form against the textbook formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from covtide.matrices import gaussian, imputation
from covtide.matrices.imputation import conditional_mean, conditional_variance
from covtide.matrices.low_rank import LowRank

from .test_forms import BASES, make


@pytest.mark.parametrize("most_inverted", [0, 1000])
@pytest.mark.parametrize("form", BASES)
@settings(max_examples=6)
@given(p=st.integers(1, 12), rank=st.integers(0, 3), seed=st.integers(0, 99), negative=st.booleans())
def test_every_way_agrees_with_the_formula(form, most_inverted, p, rank, seed, negative):
    rng = np.random.default_rng(seed)
    matrix, sigma = make(form, p, rank, rng)
    if negative and rank:
        part = matrix.factors[:, :1] / 2
        matrix, sigma = LowRank(part, matrix, -np.ones(1)), sigma - part @ part.T
    rows, missing = rng.standard_normal((7, p)), rng.random((7, p)) < 0.4
    missing[0], missing[1], missing[2] = True, False, missing[5]
    means, variances, densities = rows.copy(), np.zeros(rows.shape), np.zeros(7)
    for t, gap in enumerate(missing):
        slopes = np.linalg.solve(sigma[~gap][:, ~gap], sigma[~gap][:, gap]).T
        means[t, gap] = slopes @ rows[t, ~gap]
        variances[t, gap] = (sigma[gap][:, gap] - slopes @ sigma[~gap][:, gap]).diagonal()
        if not gap.all():
            densities[t] = stats.multivariate_normal(cov=sigma[~gap][:, ~gap]).logpdf(rows[t, ~gap])
    rows[missing] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian, "MOST_INVERTED", most_inverted)
        patch.setattr(imputation, "_MOST_INVERTED_FOR_VARIANCES", most_inverted)
        np.testing.assert_allclose(conditional_mean(matrix, rows), means, atol=1e-6)
        np.testing.assert_allclose(conditional_variance(matrix, missing), variances, atol=1e-9)
        np.testing.assert_allclose(gaussian.log_likelihood(matrix, rows), densities, atol=1e-8)


@pytest.mark.parametrize("count", [20, 170])
def test_large_blocks_agree_with_the_formula(count, rng):
    matrix, sigma = make("dense", 200, 2, rng)
    gap, row = np.arange(200) < count, rng.standard_normal(200)
    rows = np.array([np.where(np.arange(200) < count + 5, np.nan, row), np.where(gap, np.nan, row)])
    seen = sigma[count:, count:]
    slopes = np.linalg.solve(seen, sigma[count:, :count]).T
    np.testing.assert_allclose(conditional_mean(matrix, rows)[1, gap], slopes @ row[count:], atol=1e-9)
    expected = (sigma[:count, :count] - slopes @ sigma[count:, :count]).diagonal()
    np.testing.assert_allclose(conditional_variance(matrix, np.isnan(rows))[1, gap], expected)
    assert gaussian.log_likelihood(matrix, rows)[1] == pytest.approx(
        stats.multivariate_normal(cov=seen).logpdf(row[count:])
    )
