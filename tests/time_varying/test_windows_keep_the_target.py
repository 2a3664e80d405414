"""A window's estimate is the covariance of its rows: of their tails, their modes and their degrees of freedom."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import covtide as ct
from covtide.norms import stein_loss


def weighted(X, t, bandwidth):
    return np.cov(X.T, aweights=np.maximum(1 - ((np.arange(len(X)) - t) / bandwidth) ** 2, 0), bias=True)


def band_passed(rng, n=140, p=50):
    passed = (np.fft.rfftfreq(n) > 0.02) & (np.fft.rfftfreq(n) < 0.14)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal((n, p)), axis=0) * passed[:, None], n, axis=0)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("size", [12, 60])
def test_joint_events_stay(rng, causal, size):
    X = rng.standard_normal((1500, 6))
    X[rng.choice(1500, 25, replace=False), :2] += size
    estimate = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=5000, causal=causal).fit(X).at(1499)
    assert estimate.outliers_.empty
    assert estimate.covariance_[0, 1] == pytest.approx(weighted(X, 1499, 5000)[0, 1], rel=0.1)


@pytest.mark.parametrize(("causal", "bandwidth"), [(False, "auto"), (False, 150), (True, 150)])
def test_outliers_are_listed_and_warned_of(rng, tmp_path, causal, bandwidth):
    X = pd.DataFrame(rng.standard_normal((400, 4)), pd.date_range("2020", periods=400), list("abcd"))
    X.iloc[100, 1], X.iloc[350, 3] = 900, -700
    with pytest.warns(ct.OutlierWarning, match="2 outlier.*900 in variable b"):
        model = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=bandwidth, causal=causal).fit(X)
    ct.save(model, tmp_path / "fit")
    for each in (model, ct.load(tmp_path / "fit")):
        estimate = each.at(399)
        assert estimate.outliers_.to_numpy().tolist() == [[100, X.index[100], "b", 900], [350, X.index[350], "d", -700]]
        assert estimate.covariance_.max() < 1.6
    assert len(model.at(349).outliers_) == (1 if causal else 2)


def test_a_stream_warns_of_each_outlier_once(rng):
    X = rng.standard_normal((120, 3))
    X[90, 0] = 500
    model = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=50, causal=True).partial_fit(X[:80])
    with pytest.warns(ct.OutlierWarning, match="at 90"):
        model.partial_fit(X[80:100])
    with warnings.catch_warnings(action="error", category=ct.OutlierWarning):
        model.partial_fit(X[100:])


@pytest.mark.parametrize("inner", [None, ct.CholeskyPrecision()], ids=["default", "cholesky"])
def test_variances_and_the_leading_mode_are_kept(rng, inner):
    sector = np.arange(40) // 5
    X = ct.simulate.series(1 + (sector[:, None] == sector) + 0.5 * np.eye(40), 240, 0.0, random_state=rng)
    estimate, sample = ct.TimeVarying(inner, bandwidth=90).fit(X).at(120).covariance_, weighted(X, 120, 90)
    np.testing.assert_allclose(estimate.diagonal(), sample.diagonal(), rtol=0.01)
    if inner is None:
        assert estimate.sum() == pytest.approx(sample.sum(), rel=0.15)


def test_filtered_rows_give_no_singular_estimate(rng):
    X, inner = band_passed(rng), ct.ShrinkageCovariance()
    both_sides = ct.TimeVarying(inner, bandwidth=50).fit(X)
    causal = ct.TimeVarying(inner, causal=True).fit(X)
    for estimate in (both_sides.at(70), both_sides.forecast(), *causal.path([15, 30, 50, 100, 139])):
        assert np.linalg.eigvalsh(estimate.to_frame("correlation"))[0] > 0.03


def test_a_seasonal_lag_is_filtered_out(rng):
    sigma = ct.simulate.design("chain", 10)
    X = signal.lfilter([0.6], np.r_[1, np.zeros(11), -0.8], ct.simulate.series(sigma, 900, 0.0, random_state=rng), 0)
    model = ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=200).fit(X[240:])
    assert model.settings_["autoregression"][11] == pytest.approx(0.8, abs=0.08)
    assert model.settings_["mean_half_life"] is None
    trending = X[240:] + np.linspace(0, 8, 660)[:, None]
    assert (
        ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=200).fit(trending).at(330).covariance_.max()
        < 2 * sigma.max()
    )
    plain = stein_loss(np.linalg.inv(weighted(X[240:], 330, 200)), sigma)
    assert stein_loss(model.at(330).precision_, sigma) < plain / 2
    given = ct.TimeVarying(ct.SampleCovariance(), bandwidth=200).fit(X[240:])
    assert given.at(300).effective_sample_size_ < 200  # of 333


def test_confounds_cost_degrees_of_freedom(rng):
    X, confounds = rng.standard_normal((200, 30)), rng.standard_normal((200, 80))
    inner = ct.ShrinkageCovariance(independent=True)
    estimate = ct.TimeVarying(inner, bandwidth=2000).fit(X, confounds=confounds).at(100)
    assert estimate.covariance_.diagonal().mean() == pytest.approx(1, abs=0.07)
    assert estimate.effective_sample_size_ == pytest.approx(120, rel=0.02)


@pytest.mark.parametrize("inner", [ct.SampleCovariance, ct.ShrinkageCovariance])
def test_gaps_count_once_and_only_where_they_are(rng, inner):
    X = rng.standard_normal((800, 8))
    X[400:][rng.random((400, 8)) < 0.3] = np.nan
    model = ct.TimeVarying(inner(independent=True), bandwidth=100, kernel="uniform").fit(X)
    assert model.at(200).effective_sample_size_ == pytest.approx(201, rel=0.01)
    assert model.at(600).effective_sample_size_ == pytest.approx(201 * 0.7**2, rel=0.1)


def test_a_window_knows_the_rank(rng):
    X = rng.standard_normal((200, 5))
    X[:, 4] = X[:, 0] + X[:, 1]
    assert ct.TimeVarying(ct.ShrinkageCovariance(), bandwidth=60).fit(X).at(100).rank_ == 4


def test_stability_resamples_filtered_rows(rng):
    X = band_passed(rng, 200, 70)
    X[:, 1] = X[:, 0] + 0.4 * X[:, 1]
    found = ct.stability(ct.NeighborhoodSelection(), X, n_resamples=10)
    assert found.attrs["block_length"] == 1
    assert found.query("frequency > 0.9")[["source", "target"]].to_numpy().tolist() == [[0, 1]]


def test_eof_and_pc_count_the_rows_that_confounds_leave(rng):
    X, confounds = rng.standard_normal((200, 30)), rng.standard_normal((200, 120))
    assert ct.EOF(30).fit(X, confounds=confounds).explained_variance_.mean() == pytest.approx(1, abs=0.08)
    graph = ct.PCAlgorithm(0.05, max_depth=0, independent=True).fit(X, confounds=confounds)
    assert len(graph.edges()) < 0.09 * 435  # 22% if every row counted
