"""dot, solve, correlation_with, whiten and sample, against dense algebra and through every container."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse

import covtide as ct
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.factorizations import ConjugateGradients, SparseLU
from covtide.matrices.low_rank import LowRank

ESTIMATORS = [ct.SampleCovariance(), ct.GraphicalLasso(0.1), ct.FactorCovariance(2), ct.ShrinkageCovariance()]


@pytest.fixture(scope="module")
def frame():
    rows = ct.simulate.series(ct.simulate.design("chain", 6), 80, random_state=0) * np.arange(1, 7) + 5
    return pd.DataFrame(rows, pd.date_range("2020", periods=80), list("abcdef"))


@pytest.fixture(scope="module")
def field():
    values = ct.simulate.series(ct.simulate.design("chain", 12), 60, random_state=1).reshape(60, 3, 4)
    values[:, 0, 0], values[:, 2, 3] = np.nan, 7
    coords = {"time": pd.date_range("2020", periods=60), "lat": [-10.0, 0, 10], "lon": [340.0, 350, 0, 10]}
    return xr.DataArray(values, coords, name="sst")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_against_dense_algebra(estimator, frame):
    fitted = estimator.fit(frame)
    sigma, weights = fitted.to_frame(), pd.Series([0.5, -1, 2], list("fca"))
    b = frame.iloc[:2, ::-1].T
    pd.testing.assert_frame_equal(fitted.dot(b), sigma @ b)
    np.testing.assert_allclose(fitted.dot(fitted.solve(b)), b[::-1])
    for key in ("c", 2):
        np.testing.assert_allclose(fitted.correlation_with(key), fitted.to_frame("correlation")["c"])
    full = weights.reindex(frame.columns, fill_value=0)
    expected = sigma @ full / np.sqrt(np.diag(sigma) * (full @ sigma @ full))
    for form in (weights, weights.to_dict(), full.to_numpy()):
        pd.testing.assert_series_equal(fitted.correlation_with(form), expected)
    transform = fitted.whiten(np.eye(6) + fitted.location_)
    np.testing.assert_allclose(transform.T @ sigma.to_numpy() @ transform, np.eye(6), atol=1e-10)
    draws = fitted.sample(40_000, random_state=0)
    assert draws.columns.equals(frame.columns)
    white = fitted.whiten(draws)
    np.testing.assert_allclose(np.c_[white.mean(), white.cov()], np.eye(6, 7, 1), atol=0.025)
    pd.testing.assert_frame_equal(fitted.sample(3, 1), fitted.sample(3, 1))


def test_whitened_rows_keep_their_container_and_distance(frame):
    fitted, gappy = ct.ShrinkageCovariance().fit(frame), frame.mask(np.eye(80, 6, dtype=bool))
    white = fitted.whiten(gappy)
    np.testing.assert_allclose((white**2).sum(axis=1), fitted.mahalanobis(gappy))
    pd.testing.assert_frame_equal(fitted.whiten(gappy.iloc[:, ::-1]), white.iloc[:, ::-1])
    pd.testing.assert_frame_equal(fitted.whiten(gappy.reset_index()), white.reset_index())
    np.testing.assert_allclose(fitted.whiten(pl.DataFrame(gappy.to_dict("list")))["b"], white["b"])


def test_maps(field):
    fitted = ct.ShrinkageCovariance().fit(field)
    b = field[0].drop_vars("time")
    expected = fitted.covariance_[:-1, :-1] @ b.to_numpy().ravel()[1:-1]
    for form in (b, b.T[::-1], b.to_numpy(), b.assign_coords(lat=b.lat.astype("float32"))):
        product = fitted.dot(form)
        assert product.dims == ("lat", "lon")
        np.testing.assert_allclose(product.to_numpy().ravel(), np.r_[np.nan, expected, 0])
    stack = fitted.solve(fitted.dot(field[:2]))
    xr.testing.assert_allclose(stack[:, 1], field[:2, 1])
    column = fitted.to_frame("correlation")["lat=0.0 lon=350.0"]
    for key in ({"lat": 1, "lon": -9}, {"longitude": 350, "latitude": 0}, (0, 350), column.name, b[1:2, 1:2] * 0 + 3):
        np.testing.assert_allclose(fitted.correlation_with(key).to_numpy().ravel()[1:], column)
    shuffled = field.transpose("lon", "time", "lat")[::-1]
    xr.testing.assert_allclose(fitted.whiten(shuffled), fitted.whiten(field).transpose(*shuffled.dims)[::-1])
    draws = fitted.sample(2, 0)
    assert draws.dims == ("sample", "lat", "lon") and (draws[:, 2, 3] == 7).all() and draws[:, 0, 0].isnull().all()


def test_mismatches_are_named(frame, field):
    fitted, mapped = ct.SampleCovariance().fit(frame), ct.SampleCovariance().fit(field)
    for call, b, message in [
        (fitted.dot, frame.iloc[0].rename({"b": "z"}), "has 'z', which the fit lacks, and lacks 'b'"),
        (fitted.solve, frame.iloc[0].mask(frame.columns == "e"), "missing or infinite at 'e'"),
        (fitted.dot, np.c_[np.ones(6), [1, 1, np.inf, 1, 1, 1]], "missing or infinite at 'c'"),
        (fitted.dot, np.ones(5), r"shape \(6,\)"),
        (fitted.correlation_with, "z", "no variable 'z'"),
        (fitted.correlation_with, {"a": 1, "z": 1}, "'z'"),
        (fitted.correlation_with, np.zeros(6), "no variance"),
        (fitted.sample, 2.5, "whole number"),
        (mapped.dot, field[0, 1:], "lacks lat = -10.0"),
        (mapped.dot, field[0].rename(lat="y"), "dimensions"),
        (mapped.correlation_with, (-10, 340), "masked"),
        (mapped.correlation_with, (60, 0), "outside"),
        (mapped.correlation_with, (10, 10), "no variance"),
        (mapped.correlation_with, {"lat": 0}, "Give 'lon' too"),
        (mapped.correlation_with, {"depth": 0}, "no coordinate 'depth'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(b)


def test_a_singular_estimate_gives_draws_but_cannot_whiten(frame):
    fitted = ct.SampleCovariance().fit(frame[:4])
    draws = fitted.sample(40_000, 0).to_numpy() - fitted.location_
    assert np.linalg.matrix_rank(draws, 1e-6) == 3
    np.testing.assert_allclose(np.corrcoef(draws.T), fitted.to_frame("correlation"), atol=0.02)
    with pytest.raises(NotDefiniteError):
        fitted.whiten(frame)
    with pytest.raises(NotDefiniteError):
        Explicit(np.array([[1.0, 2], [2, 1]])).draw(1, np.random.default_rng(0))


@pytest.mark.parametrize("solver", [SparseLU, ConjugateGradients])
def test_roots_of_sparse_solvers(solver):
    scale = sparse.diags_array(np.geomspace(0.1, 10, 50))
    values = sparse.csr_array(scale @ sparse.diags_array([-1, 2.01, -1], offsets=[-1, 0, 1], shape=(50, 50)) @ scale)
    factor = solver(values)
    root = factor.root(np.eye(50))
    np.testing.assert_allclose(root @ root.T, values.toarray(), atol=1e-7)
    np.testing.assert_allclose(factor.root(np.eye(50), transposed=True), root.T, atol=1e-10)


def test_root_with_negative_factors():
    matrix = LowRank(np.array([[1.0, 0.5], [2, 0], [0, 0.5]]), Diagonal(np.ones(3)), np.array([1.0, -1]))
    root = matrix.color(np.eye(3))
    np.testing.assert_allclose(root @ root.T, matrix.dense(), atol=1e-12)
    np.testing.assert_allclose(matrix.whiten(root), np.eye(3), atol=1e-12)
    np.testing.assert_allclose(np.cov(matrix.draw(50_000, np.random.default_rng(0))), matrix.dense(), atol=0.1)
