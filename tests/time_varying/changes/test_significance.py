from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import covtide as ct
from covtide.simulate.cells import cell
from covtide.time_varying.changes.detection import _autocovariance_bias
from covtide.time_varying.changes.scores import _common_scale
from covtide.time_varying.changes.steps import Step


def constant(rng, n=200, p=5, phi=0.8, df=None):
    return ct.simulate.series(ct.simulate.ar1(p, 0.6), n, phi, df=df, random_state=rng)


@pytest.mark.parametrize("kind", ["gaussian", "heavy tails", "late start", "moving mean"])
def test_a_constant_covariance_is_seldom_rejected(rng, kind):
    p_values = []
    for _ in range(40):
        X = constant(rng, df=3 if kind == "heavy tails" else None, phi=0.2 if kind == "moving mean" else 0.8)
        if kind == "late start":
            X[:100, :2] = np.nan
        X += np.linspace(0, 3, 200)[:, None] * (kind == "moving mean")
        p_values.append(ct.change_test(X, level=1e-6).p_value)
    assert np.mean(np.array(p_values) <= 0.05) <= 0.15
    assert 0.3 < np.mean(p_values) < 0.75


def test_several_jumps_are_placed(rng):
    parts = [ct.simulate.series(ct.simulate.ar1(8, rho), 300, 0.5, random_state=rng) for rho in (0.6, -0.5, 0.6)]
    frame = pd.DataFrame(np.concatenate(parts), pd.date_range("2001", periods=900))
    result = ct.change_test(frame[::-1])
    assert result.p_value <= 0.005
    np.testing.assert_allclose(frame.index.get_indexer(result.times), [300, 600], atol=9)
    assert frame[::-1].index[result.rows].tolist() == result.times


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("columns", [slice(None), slice(0, 1)], ids=["all", "one"])
def test_a_jump_in_variance_is_placed(rng, columns, gaps):
    X = constant(rng, 1000, 12, 0.3)
    X[700:, columns] *= 2.5
    X[rng.random(X.shape) < gaps] = np.nan
    np.testing.assert_allclose(ct.change_test(X).times, [700], atol=20)


def test_a_drift_is_a_change_but_not_a_jump():
    result = ct.change_test(ct.simulate.changing("drift", 15, 1000, 0.5, random_state=0)[0])
    assert result.p_value <= 0.005
    assert result.times == []


def test_units_change_nothing(rng):
    X = constant(rng)
    assert ct.change_test(X).statistic == pytest.approx(ct.change_test(X * [1e-8, 1, 3, 1e5, 1e9] + 1e-4).statistic)


def test_too_few_rows_are_refused(rng):
    with pytest.raises(ValueError, match="at least 24 rows"):
        ct.change_test(rng.standard_normal((20, 3)))


@pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning")
@pytest.mark.parametrize(
    ("margin", "dynamics", "n", "p"),
    [
        ("gaussian", "filtered", 200, 100),
        ("lognormal", "seasonal", 200, 60),
        ("rain", "long_memory", 200, 60),
        ("rare", "runs", 600, 8),
        ("counts", "runs", 200, 100),
    ],
)
def test_stationary_cells_are_seldom_rejected(rng, margin, dynamics, n, p):
    cells = [cell(margin, dynamics, n, p, rng) for _ in range(12)]
    assert sum(ct.change_test(each.rows, groups=each.groups, level=1e-6).p_value <= 0.05 for each in cells) <= 3


def test_rows_are_rescaled_only_by_what_their_columns_share(rng):
    rain, scales = cell("rain", "white", 4000, 8, rng).rows, rng.lognormal(0, 0.5, 4000)
    apart = _common_scale((rain - rain.mean(axis=0)) / rain.std(axis=0))
    shared = _common_scale(rng.standard_normal((4000, 30)) * scales[:, None])
    assert np.log(apart).std() < 0.04
    assert np.log(shared).std() > 0.15
    assert np.corrcoef(shared, scales)[0, 1] > 0.9


def test_long_memory_is_no_jump_in_level(rng):
    noise = cell("gaussian", "long_memory", 10_000, 200, rng).rows.T
    assert sum(Step.best(each).evidence(long_memory=True) >= 1 for each in noise) <= 4
    shifted = noise[:20] + 3 * (np.arange(10_000) >= 4000)
    assert all(Step.best(each).evidence(long_memory=True) >= 1 for each in shifted)


@pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning", "ignore::covtide.OutlierWarning")
@pytest.mark.parametrize(
    ("margin", "dynamics", "jump"),
    [("gaussian", "garch", 1), ("gaussian", "filtered", 1), ("rain", "long_memory", 1), ("student", "own_ar", 3)],
)
def test_windows_end_only_at_jumps_that_the_test_finds(rng, margin, dynamics, jump):
    tracked = 0
    for _ in range(3):
        X = cell(margin, dynamics, 300, 5, rng).rows
        X[130:] *= jump
        changes = ct.TimeVarying(ct.ShrinkageCovariance()).fit(X).changes_.tolist()
        assert changes in ([], ct.change_test(X, level=0.01).times)
        tracked += bool(changes)
    assert tracked >= 2 if jump > 1 else tracked <= 1


def test_band_passed_rows_that_are_rescaled_have_changed(rng):
    scales = np.where(np.arange(300) < 130, 1, 3)[:, None]
    draws = (cell("gaussian", "filtered", 300, 6, rng).rows * scales for _ in range(10))
    assert sum(ct.change_test(X, level=1e-6).p_value <= 0.05 for X in draws) >= 7


def test_passing_volatility_is_no_jump(rng):
    assert sum(len(ct.change_test(cell("gaussian", "garch", 600, 5, rng).rows).rows) > 0 for _ in range(12)) <= 3


def test_more_volatile_series_than_rows_have_no_jump(rng):
    assert ct.change_test(cell("gaussian", "garch", 200, 220, rng).rows).times == []


def test_a_jump_is_found_in_volatile_rows(rng):
    X = cell("gaussian", "garch", 1000, 8, rng).rows
    X[400:] = X[400:] @ np.linalg.cholesky(ct.simulate.ar1(8, 0.7)).T
    np.testing.assert_allclose(ct.change_test(X).times, [400], atol=20)


def test_a_jump_is_found_in_band_passed_rows(rng):
    X = cell("gaussian", "filtered", 600, 20, rng).rows
    X[250:] = X[250:] @ np.linalg.cholesky(ct.simulate.ar1(20, 0.8)).T
    np.testing.assert_allclose(ct.change_test(X).times, [250], atol=20)


@pytest.mark.filterwarnings("ignore::covtide.NonstationaryWarning")
def test_a_skewed_series_that_is_rescaled_has_changed(rng):
    X = np.exp(0.6 * constant(rng, 1000, 8))
    X[400:] *= 3
    assert ct.change_test(X).p_value <= 0.01


def test_the_bias_sums_the_squared_autocovariances_within_runs(rng):
    values, runs, ends = constant(rng, 40, 3), np.repeat([0, 1], [23, 17]), [0, 9, 20, 30, 40]
    inner, lags = values @ values.T, np.abs(np.subtract.outer(np.arange(40), np.arange(40)))
    squares = np.zeros((40, 40))
    for lag in range(1, 23):
        pairs = (lags == lag) & np.equal.outer(runs, runs)
        squares[pairs] = inner[pairs].mean() ** 2
    members = np.repeat(np.eye(4), np.diff(ends), axis=0)
    members -= members.mean(axis=0)
    found = _autocovariance_bias(values, runs, [slice(*each) for each in pairwise(ends)])
    np.testing.assert_allclose(found, members.T @ squares @ members, atol=1e-8)
