from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covtide.moments.rows import RowMoments
from covtide.preprocess.levels import Smoother
from covtide.time_varying.kernels import KERNELS, Smoothing, Timeline
from covtide.time_varying.running_sums import RunningSums, Sums


def timeline(n):
    return Timeline(np.arange(n, dtype=float), np.ones(n), np.zeros(n, dtype=int))


@pytest.mark.parametrize(
    ("degree", "expected"), [(0, [0.32, 0.30, 0.24, 0.14]), (1, [0.746667, 0.366667, 0.026667, -0.14])]
)
def test_weights_match_the_reference(degree, expected):
    weights = timeline(10).window(Smoothing(4, degree=degree), 0).weights
    np.testing.assert_allclose(weights / weights.sum(), [*expected, 0], atol=1e-6)


def test_an_empty_window_is_widened():
    line = Timeline(np.array([0.0, 1, 2, 100]), np.ones(4), np.zeros(4, dtype=int))
    window = line.window(Smoothing(5), 3)
    assert window.bandwidth > 98
    assert np.count_nonzero(window.weights) >= 2


@given(st.integers(0, 99), st.integers(1, 29), st.booleans())
def test_sums_add_up_to_the_pairwise_moments(seed, split, centered):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((30, 4)) + 5, rng.uniform(0.1, 1, 30)
    X[:, :3][rng.random((30, 3)) < 0.2] = np.nan
    sums = Sums.of(X[:split], weights[:split]).plus(Sums.of(X[split:], weights[split:]))
    expected = RowMoments(X, weights, np.zeros(4) if centered else None, gappy=True)
    means, values = sums.statistics(centered)
    np.testing.assert_allclose(values, expected.dense, atol=1e-10)
    np.testing.assert_allclose(means, expected.location)
    assert sums.n_rows == pytest.approx(expected.n_rows)


@pytest.mark.parametrize("kernel", ["epanechnikov", "uniform", "triangular", "biweight", "exponential"])
@pytest.mark.parametrize(("degree", "causal"), [(0, False), (1, False), (0, True)])
def test_running_sums_equal_fresh_ones_and_are_seldom_restarted(rng, kernel, degree, causal):
    n = 1200
    X = rng.standard_normal((n, 3)) + 1e6
    X[::7, 1], X[450, 0] = np.nan, 1e15
    line = Timeline(np.cumsum(rng.uniform(0.5, 1.5, n)), rng.uniform(0.5, 1, n), np.zeros(n, dtype=int))
    smoothing = Smoothing(12 if kernel == "exponential" else 300, kernel, degree, causal)
    running, windows = RunningSums(X, line, KERNELS[kernel], degree), [line.window(smoothing, t) for t in range(600, n)]
    with mock.patch.object(Sums, "of", wraps=Sums.of) as fresh:
        results = [running(window).statistics(False)[1] for window in windows]
    assert fresh.call_count < len(windows) / 5
    for window, values in list(zip(windows, results, strict=True))[::10]:
        expected = Sums.of(X[window.rows], window.weights).statistics(False)[1]
        scale = np.sqrt(np.maximum(np.abs(expected.diagonal()), 1))
        assert np.abs((values - expected) / np.outer(scale, scale)).max() < 1e-8


@pytest.mark.parametrize(("causal", "gap"), [(True, 0), (True, 3), (False, 0), (False, 3)])
def test_the_smoother_is_a_weighted_mean_within_segments(rng, causal, gap):
    X, segments = rng.standard_normal((40, 2)), np.repeat([0, 1], 20)
    X[5, 0] = np.nan
    lags = np.subtract.outer(np.arange(40), np.arange(40))
    weights = 0.5 ** (np.abs(lags) / 4) * ((lags if causal else np.abs(lags)) >= gap) * (segments == segments[:, None])
    expected = (weights @ np.nan_to_num(X) + 2 * 0.5) / (weights @ ~np.isnan(X) + 2)
    np.testing.assert_allclose(Smoother(np.ones(40), segments, causal, 40)(X, 4, gap, np.array([0.5]), 2), expected)
