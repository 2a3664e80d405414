import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import covtide as ct
from covtide.families.cholesky import BandedCholesky
from covtide.moments.rows import RowMoments


def by_regression(X, fit_row):
    """Assemble the precision from one plain regression for each column."""
    X = X - X.mean(axis=0)
    filters = np.eye(X.shape[1])
    for j in range(1, X.shape[1]):
        filters[j, :j] = -fit_row(X[:, :j], X[:, j])
    return filters.T @ (filters / np.mean((X @ filters.T) ** 2, axis=0)[:, None])


def least_squares(band):
    def fit_row(before, y):
        used = before * (np.arange(before.shape[1]) >= before.shape[1] - band)
        return np.linalg.lstsq(used, y)[0]

    return fit_row


@pytest.mark.parametrize(("p", "band"), [(12, 0), (12, 1), (12, 5), (12, 11), (12, 40), (150, 9)])
def test_band_matches_plain_regressions(rng, p, band):
    X = rng.standard_normal((60, p)).cumsum(axis=1) * rng.uniform(0.1, 10, p)
    fitted = ct.CholeskyPrecision(band).fit(X)
    np.testing.assert_allclose(fitted.precision_, by_regression(X, least_squares(band)), rtol=1e-7, atol=1e-9)
    assert not np.triu(fitted.precision_, band + 1).any()
    assert fitted.matrix_.log_det == pytest.approx(-np.linalg.slogdet(fitted.precision_)[1])


def test_a_path_in_any_order_equals_separate_fits(rng):
    X = rng.standard_normal((20, 30))
    shared = RowMoments(X, np.ones(20))
    for band in (1, 9, 25, 3, 3, 12):
        recipe = BandedCholesky(value=band)
        alone = recipe.estimate(RowMoments(X, np.ones(20)))
        np.testing.assert_allclose(recipe.estimate(shared).matrix.dense(), alone.matrix.dense(), atol=1e-9)


@given(st.integers(2, 25), st.integers(2, 25), st.integers(0, 30), st.booleans(), st.integers(0, 99))
def test_definite_for_any_shape_and_with_duplicates(n, p, band, lasso, seed):
    X = np.random.default_rng(seed).standard_normal((n, p))
    X[:, -1] = X[:, seed % (p - 1)]
    fitted = (ct.CholeskyPrecision(alpha=0.01 + band / 60) if lasso else ct.CholeskyPrecision(band)).fit(X)
    assert np.array_equal(fitted.precision_, fitted.precision_.T)
    assert np.linalg.eigvalsh(fitted.precision_)[0] > 0
    np.testing.assert_allclose(fitted.covariance_ @ fitted.precision_, np.eye(p), atol=1e-6)


def test_lasso_form_matches_alternation_with_scikit_learn(rng):
    X = ct.simulate.series(ct.simulate.design("er", 10, rng), 80, random_state=rng)

    def fit_row(before, y):
        variance = y.var()
        for _ in range(15):
            coefficients = Lasso(0.1 * variance, fit_intercept=False, tol=1e-12).fit(before, y).coef_
            variance = np.mean((y - before @ coefficients) ** 2)
        return coefficients

    precision = ct.CholeskyPrecision(alpha=0.1, standardize=False).fit(X).precision_
    assert 10 < np.count_nonzero(precision) < 100
    np.testing.assert_allclose(precision, by_regression(X, fit_row), atol=1e-4)


def test_validation_finds_the_order_and_a_useful_penalty(rng):
    X = rng.standard_normal((300, 40))
    for j in range(3, 40):
        X[:, j] += 0.4 * X[:, j - 1] - 0.5 * X[:, j - 3]
    assert ct.CholeskyPrecision().fit(X[:150]).band_ == 3
    lasso = ct.CholeskyPrecision(alpha="auto").fit(X[:150])
    assert lasso.score(X[150:]) > ct.ShrinkageCovariance().fit(X[:150]).score(X[150:]) + 0.5


@pytest.mark.parametrize("gaps", [False, True])
def test_wide_data_never_gets_a_dense_matrix(rng, gaps):
    X = rng.standard_normal((30, 8000))
    X[3, ::7] = np.nan if gaps else 0
    tracemalloc.start()
    fitted = ct.CholeskyPrecision(2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitted.sparse_precision_.nnz == 5 * 8000 - 6
    assert peak < 8 * 8000**2 / 10


def test_band_and_alpha_exclude_each_other(rng):
    with pytest.raises(ValueError, match="only one"):
        ct.CholeskyPrecision(2, alpha=0.1).fit(rng.standard_normal((20, 4)))
