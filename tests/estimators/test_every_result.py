"""The attributes and methods of a fitted estimate, against plain NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal

import covtide as ct


@pytest.fixture
def frame(rng):
    return pd.DataFrame(ct.simulate.series(ct.simulate.design("chain", 5), 80, random_state=rng), columns=list("abcde"))


def test_sample_covariance_is_plain(frame, rng):
    weights = rng.random(80)
    fitted = ct.SampleCovariance().fit(frame, sample_weight=weights)
    np.testing.assert_allclose(fitted.covariance_, np.cov(frame.T, aweights=weights, bias=True))
    np.testing.assert_allclose(fitted.location_, np.average(frame, axis=0, weights=weights))
    np.testing.assert_allclose(ct.SampleCovariance(assume_centered=True).fit(frame).covariance_, frame.T @ frame / 80)


def test_singular_estimate_names_a_remedy(rng):
    fitted = ct.SampleCovariance().fit(rng.standard_normal((4, 9)))
    with pytest.raises(np.linalg.LinAlgError, match="ShrinkageCovariance"):
        _ = fitted.precision_


def test_score_and_distances_use_the_observed_cells(frame):
    fitted = ct.GraphicalLasso(0.1).fit(frame)
    new = frame.iloc[:4].copy()
    new.iloc[[0, 1], 2] = new.iloc[2, [0, 4]] = np.nan
    densities, distances = [], []
    for row in new.to_numpy():
        seen = ~np.isnan(row)
        block, deviation = fitted.covariance_[np.ix_(seen, seen)], (row - fitted.location_)[seen]
        densities.append(multivariate_normal(cov=block).logpdf(deviation))
        distances.append(deviation @ np.linalg.solve(block, deviation))
    assert fitted.score(new) == pytest.approx(np.mean(densities))
    np.testing.assert_allclose(fitted.mahalanobis(new), distances)


def test_labels_are_matched(frame):
    fitted = ct.GraphicalLasso(0.1).fit(frame)
    assert fitted.score(frame[list("edcba")]) == pytest.approx(fitted.score(frame))
    np.testing.assert_allclose(fitted.solve(frame.iloc[0][::-1]), fitted.precision_ @ frame.iloc[0].to_numpy())
    with pytest.raises(ValueError, match="'z'"):
        fitted.score(frame.rename(columns={"a": "z"}))


def test_edges_are_the_partial_correlations(frame):
    fitted = ct.GraphicalLasso(0.2).fit(frame)
    partial, edges = fitted.to_frame("partial-correlation"), fitted.edges()
    assert len(edges) == np.count_nonzero(np.triu(fitted.precision_, 1)) > 0
    np.testing.assert_allclose([partial.loc[edge.source, edge.target] for edge in edges.itertuples()], edges.weight)
    precision = fitted.precision_
    assert partial.loc["a", "b"] == pytest.approx(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))
    np.testing.assert_array_equal(fitted.sparse_precision_.toarray(), precision)
    assert not hasattr(fitted, "sparse_covariance_")


def test_a_mask_is_told_from_gaps(rng):
    values = rng.standard_normal((60, 3, 4))
    values[rng.random(values.shape) < 0.05] = np.nan
    values[:, 0, :2] = np.nan
    field = xr.DataArray(values, {"lat": [0, 10, 20], "lon": [0, 5, 10, 15]}, ("time", "lat", "lon"))
    fitted = ct.BestCovariance().fit(field)
    assert fitted.excluded_ == [] and fitted.covariance_.shape == (10, 10)
    square = fitted.to_xarray("correlation")
    assert np.isfinite(square).all() and (square.source_lat[0], square.source_lon[0]) == (0, 10)
    assert fitted.score(field.transpose("lon", "time", "lat")) == pytest.approx(fitted.score(field))


def test_a_second_fit_leaves_the_first_result_alone(frame):
    estimator = ct.ShrinkageCovariance()
    first = estimator.fit(frame).covariance_
    kept = first.copy()
    assert estimator.fit(2 * frame.to_numpy()).covariance_[0, 0] == pytest.approx(4 * kept[0, 0])
    np.testing.assert_array_equal(first, kept)
    assert not hasattr(estimator, "feature_names_in_")
